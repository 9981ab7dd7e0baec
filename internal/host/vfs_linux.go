package host

import (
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

// readVFs makes its own request, because the netlink library passes over GUIDs, and asks for each
// VF's counters, which costs some drivers a call to the firmware.
func readVFs(name string) (netlink.Link, []VFSettings, error) {
	const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_ACK)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(nl.RTEXT_FILTER_VF|skipStatistics)))
	request.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)))
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err == nil && len(messages) == 0 {
		err = unix.ENODEV
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading the VFs of %s: %w", name, err)
	}
	link, err := netlink.LinkDeserialize(nil, messages[0])
	if err != nil {
		return nil, nil, fmt.Errorf("reading the VFs of %s: %w", name, err)
	}
	// The library has just accepted the same attributes.
	attributes, _ := nl.ParseRouteAttrAsMap(messages[0][unix.SizeofIfInfomsg:])
	entries, _ := nl.ParseRouteAttr(attributes[unix.IFLA_VFINFO_LIST].Value)
	var all []VFSettings
	for index, vf := range link.Attrs().Vfs[:min(len(link.Attrs().Vfs), len(entries))] {
		settings := VFSettings{
			VLAN: vf.Vlan, QoS: vf.Qos, QinQ: vf.VlanProto == unix.ETH_P_8021AD, MinRate: int(vf.MinTxRate), MaxRate: int(vf.MaxTxRate),
			SpoofCheck: vf.Spoofchk, Trust: vf.Trust == 1, QueryRSS: vf.RssQuery == 1, LinkState: vf.LinkState,
		}
		if link.Attrs().EncapType == "infiniband" { // IPoIB gives its own address for every VF's MAC.
			entry, _ := nl.ParseRouteAttrAsMap(entries[index].Value)
			settings.NodeGUID, settings.PortGUID = guid(entry[nl.IFLA_VF_IB_NODE_GUID].Value), guid(entry[nl.IFLA_VF_IB_PORT_GUID].Value)
		} else {
			settings.MAC = unlessZero(vf.Mac)
		}
		all = append(all, settings)
	}
	return link, all, nil
}

func guid(attribute []byte) string {
	if len(attribute) < nl.SizeofVfGUID {
		return ""
	}
	return unlessZero(binary.BigEndian.AppendUint64(nil, nl.DeserializeVfGUID(attribute).GUID))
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
