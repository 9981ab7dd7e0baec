package host

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func (linux) VFSettings(name string) ([]VFSettings, error) {
	_, settings, err := readVFs(name)
	return settings, err
}

// readVFs does not ask for the VFs' counters, which cost some drivers a call to the firmware for each.
func readVFs(name string) (netlink.Link, []VFSettings, error) {
	const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	link, message, err := getLink(name, nl.RTEXT_FILTER_VF|skipStatistics)
	if err != nil {
		return nil, nil, err
	}
	return link, vfSettings(link, message), nil
}

// listedVF is a VF in a message about its card's interface.
type listedVF struct {
	netlink.VfInfo
	nodeGUID, portGUID string
}

// listVFs returns the VFs in a link's message by index, and how many the card has. The kernel leaves out a VF for which
// the driver does not answer. The netlink library numbers the rest by their places in the list, and passes over GUIDs.
func listVFs(link netlink.Link, message []byte) (listed map[int]listedVF, count int) {
	// The library has accepted the same attributes.
	attributes, _ := nl.ParseRouteAttrAsMap(message[unix.SizeofIfInfomsg:])
	entries, _ := nl.ParseRouteAttr(attributes[unix.IFLA_VFINFO_LIST].Value)
	listed = map[int]listedVF{}
	for place, vf := range link.Attrs().Vfs[:min(len(link.Attrs().Vfs), len(entries))] {
		entry, _ := nl.ParseRouteAttrAsMap(entries[place].Value)
		if mac := entry[nl.IFLA_VF_MAC].Value; len(mac) >= nl.SizeofVfMac {
			listed[int(nl.DeserializeVfMac(mac).Vf)] = listedVF{vf, guid(entry[nl.IFLA_VF_IB_NODE_GUID].Value), guid(entry[nl.IFLA_VF_IB_PORT_GUID].Value)}
		}
	}
	if value := attributes[unix.IFLA_NUM_VF].Value; len(value) == 4 {
		count = int(nl.NativeEndian().Uint32(value))
	}
	return listed, count
}

// vfSettings returns nil if the driver answers for no VF.
func vfSettings(link netlink.Link, message []byte) []VFSettings {
	listed, count := listVFs(link, message)
	if len(listed) == 0 {
		return nil
	}
	all := make([]VFSettings, count)
	for index := range all {
		vf, known := listed[index]
		settings := VFSettings{
			VLAN: vf.Vlan, QoS: vf.Qos, QinQ: vf.VlanProto == unix.ETH_P_8021AD, MinRate: int(vf.MinTxRate), MaxRate: int(vf.MaxTxRate),
			SpoofCheck: vf.Spoofchk, Trust: vf.Trust == 1, QueryRSS: vf.RssQuery == 1, LinkState: vf.LinkState, Unknown: !known,
		}
		if link.Attrs().EncapType == "infiniband" { // IPoIB gives its own address for every VF's MAC.
			settings.NodeGUID, settings.PortGUID = vf.nodeGUID, vf.portGUID
		} else {
			settings.MAC = unlessZero(vf.Mac)
		}
		all[index] = settings
	}
	return all
}

func guid(attribute []byte) string {
	if len(attribute) < nl.SizeofVfGUID {
		return ""
	}
	address := binary.BigEndian.AppendUint64(nil, nl.DeserializeVfGUID(attribute).GUID)
	if bytes.Equal(address, NoGUID) {
		return ""
	}
	return unlessZero(address)
}

func unlessZero(address net.HardwareAddr) string {
	if !slices.ContainsFunc(address, func(b byte) bool { return b != 0 }) {
		return ""
	}
	return address.String()
}

func (linux) SetVFSettings(name string, settings map[int]VFSettings) error {
	link, current, err := readVFs(name)
	if err != nil {
		return err
	}
	var errs []error
	for _, index := range slices.Sorted(maps.Keys(settings)) {
		if index >= len(current) {
			return fmt.Errorf("%s has no VF %d: %w", name, index, unix.EINVAL)
		}
		if current[index].Unknown {
			errs = append(errs, fmt.Errorf("reading VF %d: %w", index, unix.EAGAIN))
			continue
		}
		errs = append(errs, changeVF(link, index, current[index], settings[index])...)
	}
	return errors.Join(errs...)
}

// changeVF tries every setting that differs, and returns the refusals in the words of ip-link.
func changeVF(link netlink.Link, index int, from, to VFSettings) (errs []error) {
	change := func(what string, differs bool, set func() error) {
		if !differs {
			return
		}
		if err := set(); err != nil {
			errs = append(errs, fmt.Errorf("setting the %s of VF %d: %w", what, index, err))
		}
	}
	address := func(what, from, to string, set func(netlink.Link, int, net.HardwareAddr) error) {
		change(what, to != "" && to != from, func() error {
			parsed, err := net.ParseMAC(to)
			if err != nil {
				return err
			}
			return set(link, index, parsed)
		})
	}
	// The MAC comes first, as some drivers check for spoofing only once there is one.
	address("mac", from.MAC, to.MAC, netlink.LinkSetVfHardwareAddr)
	address("node_guid", from.NodeGUID, to.NodeGUID, netlink.LinkSetVfNodeGUID)
	address("port_guid", from.PortGUID, to.PortGUID, netlink.LinkSetVfPortGUID)
	change("vlan", from.VLAN != to.VLAN || from.QoS != to.QoS || from.QinQ != to.QinQ, func() error {
		if to.QinQ {
			return netlink.LinkSetVfVlanQosProto(link, index, to.VLAN, to.QoS, unix.ETH_P_8021AD)
		}
		return netlink.LinkSetVfVlanQos(link, index, to.VLAN, to.QoS)
	})
	change("spoofchk", from.SpoofCheck != to.SpoofCheck, func() error { return netlink.LinkSetVfSpoofchk(link, index, to.SpoofCheck) })
	change("trust", from.Trust != to.Trust, func() error { return netlink.LinkSetVfTrust(link, index, to.Trust) })
	change("query_rss", from.QueryRSS != to.QueryRSS, func() error { return setQueryRSS(link, index, to.QueryRSS) })
	change("state", from.LinkState != to.LinkState, func() error { return netlink.LinkSetVfState(link, index, to.LinkState) })
	change("rate", from.MinRate != to.MinRate || from.MaxRate != to.MaxRate, func() error {
		return netlink.LinkSetVfRate(link, index, to.MinRate, to.MaxRate)
	})
	return errs
}

// setQueryRSS is the one setter that the netlink library lacks.
func setQueryRSS(link netlink.Link, index int, on bool) error {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(link.Attrs().Index)
	setting := nl.VfRssQueryEn{Vf: uint32(index)}
	if on {
		setting.Setting = 1
	}
	list := nl.NewRtAttr(unix.IFLA_VFINFO_LIST, nil)
	list.AddRtAttr(nl.IFLA_VF_INFO, nil).AddRtAttr(nl.IFLA_VF_RSS_QUERY_EN, setting.Serialize())
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	request.AddData(header)
	request.AddData(list)
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}
