package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Watch listens to kernel uevents, and to netlink's news of links and addresses.
func (linux) Watch(ctx context.Context, changed func()) error {
	const kernelUevents = 1
	const linksAndAddresses = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return listen(ctx, unix.NETLINK_KOBJECT_UEVENT, kernelUevents, aboutDevices, changed) })
	group.Go(func() error { return listen(ctx, unix.NETLINK_ROUTE, linksAndAddresses, notAboutVeth, changed) })
	return group.Wait()
}

// aboutDevices picks out the uevents, each of which starts "action@path", of PCI devices, their
// children, VFIO groups and modules.
func aboutDevices(uevent []byte) bool {
	header, _, _ := bytes.Cut(uevent, []byte{0})
	return slices.ContainsFunc([]string{"/pci", "/vfio/", "/misc/", "@/module/"}, func(part string) bool {
		return bytes.Contains(header, []byte(part))
	})
}

// notAboutVeth drops the link messages that every starting pod causes.
func notAboutVeth(message []byte) bool { return !bytes.Contains(message, []byte("\x01\x00veth\x00")) }

// subscribe returns a netlink socket that gets the messages of some groups, and whose reads do not block.
func subscribe(protocol int, groups uint32) (fd int, err error) {
	if fd, err = unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol); err != nil {
		return 0, fmt.Errorf("opening a netlink socket: %w", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return 0, errors.Join(fmt.Errorf("subscribing to kernel events: %w", err), unix.Close(fd))
	}
	return fd, nil
}

func listen(ctx context.Context, protocol int, groups uint32, relevant func([]byte) bool, changed func()) error {
	fd, err := subscribe(protocol, groups)
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	changed() // Whatever happened before the subscription went unheard.
	message := make([]byte, 16<<10)
	for {
		n, err := socket.Read(message)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, unix.ENOBUFS): // Events were lost.
			changed()
		case err != nil:
			return fmt.Errorf("reading kernel events: %w", err)
		case relevant(message[:n]):
			changed()
		}
	}
}
