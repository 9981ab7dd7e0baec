package host

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func TestAVFThatTheKernelLeavesOutShiftsNoOther(t *testing.T) {
	list := nl.NewRtAttr(unix.IFLA_VFINFO_LIST, nil)
	for _, index := range []uint32{0, 2} {
		entry := list.AddRtAttr(nl.IFLA_VF_INFO, nil)
		entry.AddRtAttr(nl.IFLA_VF_MAC, (&nl.VfMac{Vf: index}).Serialize())
		entry.AddRtAttr(nl.IFLA_VF_VLAN, (&nl.VfVlan{Vf: index, Vlan: 100 + index}).Serialize())
	}
	message := slices.Concat(nl.NewIfInfomsg(unix.AF_UNSPEC).Serialize(), nl.NewRtAttr(unix.IFLA_NUM_VF, nl.Uint32Attr(4)).Serialize(), list.Serialize())
	link, err := netlink.LinkDeserialize(nil, message)
	require.NoError(t, err)
	require.Equal(t, []VFSettings{{VLAN: 100}, {Unknown: true}, {VLAN: 102}, {Unknown: true}}, vfSettings(link, message))
}

func TestAnInterfaceIsFoundByItsName(t *testing.T) {
	link, settings, err := readVFs("lo")
	require.NoError(t, err)
	require.Equal(t, 1, link.Attrs().Index)
	require.Empty(t, settings)
	_, _, err = getLink("riser-absent", 0)
	require.ErrorIs(t, err, unix.ENODEV)
}
