package host

import (
	"errors"
	"fmt"
	"math"
	"net"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Links lists the interfaces without their VFs. netlink.LinkList asks for those, which costs some
// drivers a call to the firmware for each.
func (linux) Links() (map[string]Link, error) {
	messages, err := retryDump(func() ([][]byte, error) {
		request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
		request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
		return request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	})
	if err != nil {
		return nil, fmt.Errorf("listing interfaces: %w", err)
	}
	links := map[string]Link{}
	for _, message := range messages {
		link, err := netlink.LinkDeserialize(nil, message)
		if err != nil {
			return nil, fmt.Errorf("listing interfaces: %w", err)
		}
		address := link.Attrs().PermHWAddr
		if len(address) == 0 {
			address = link.Attrs().HardwareAddr
		}
		links[link.Attrs().Name] = Link{AltNames: link.Attrs().AltNames, MaxMTU: maxMTU(message), PermanentAddress: address}
	}
	return links, nil
}

// maxMTU reads IFLA_MAX_MTU, which the netlink library passes over, from a message that it has accepted.
func maxMTU(message []byte) int {
	attributes, _ := nl.ParseRouteAttrAsMap(message[unix.SizeofIfInfomsg:])
	if value := attributes[unix.IFLA_MAX_MTU].Value; len(value) == 4 {
		return int(min(nl.NativeEndian().Uint32(value), math.MaxInt32))
	}
	return 0
}

// retryDump repeats a dump that was interrupted, as one is whenever a pod's interface comes or goes meanwhile.
func retryDump[T any](dump func() (T, error)) (T, error) {
	const attempts = 10
	for attempt := 1; ; attempt++ {
		if result, err := dump(); !errors.Is(err, netlink.ErrDumpInterrupted) || attempt == attempts {
			return result, err
		}
	}
}

// getLink returns an interface and the message that describes it, with the details that a mask of RTEXT_FILTER_* asks for.
// netlink.LinkByName always asks for the VFs and their counters, and past about 220 VFs those overflow the message.
func getLink(name string, mask uint32) (netlink.Link, []byte, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_ACK)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(mask)))
	request.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)))
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err == nil && len(messages) == 0 {
		err = unix.ENODEV
	}
	if err != nil {
		return nil, nil, fmt.Errorf("finding %s: %w", name, err)
	}
	link, err := netlink.LinkDeserialize(nil, messages[0])
	if err != nil {
		return nil, nil, fmt.Errorf("reading %s: %w", name, err)
	}
	return link, messages[0], nil
}

func withLink(name string, use func(netlink.Link) error) error {
	link, _, err := getLink(name, 0)
	if err != nil {
		return err
	}
	return use(link)
}

func (linux) SetMTU(name string, mtu int) error {
	return withLink(name, func(link netlink.Link) error { return netlink.LinkSetMTU(link, mtu) })
}

func (linux) SetLinkUp(name string, up bool) error {
	if up {
		return withLink(name, netlink.LinkSetUp)
	}
	return withLink(name, netlink.LinkSetDown)
}

func (linux) SetAddress(name string, address net.HardwareAddr) error {
	return withLink(name, func(link netlink.Link) error { return netlink.LinkSetHardwareAddr(link, address) })
}

func (linux) SetVFAddress(name string, index int, address net.HardwareAddr) error {
	return withLink(name, func(link netlink.Link) error {
		if len(address) == 6 {
			return netlink.LinkSetVfHardwareAddr(link, index, address)
		}
		return errors.Join(netlink.LinkSetVfNodeGUID(link, index, address), netlink.LinkSetVfPortGUID(link, index, address))
	})
}

func (linux) VFTraffic(name string) (map[int]Traffic, error) {
	link, message, err := getLink(name, nl.RTEXT_FILTER_VF)
	if err != nil {
		return nil, err
	}
	traffic := map[int]Traffic{}
	listed, _ := listVFs(link, message)
	for index, vf := range listed {
		traffic[index] = Traffic{Received: Count{vf.RxBytes, vf.RxPackets}, Sent: Count{vf.TxBytes, vf.TxPackets}}
	}
	return traffic, nil
}
