package host

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// upperCacheLife bounds how long the end of an upper device can go unseen, for the kinds that the
// kernel does not announce, such as a child of IPoIB.
const upperCacheLife = time.Minute

// upperCache spares a look into every pod's namespace on each scan. The kernel announces an
// interface whenever it gains or loses an upper device, in whichever namespace that is.
type upperCache struct {
	mu sync.Mutex
	// events is a socket that hears those announcements, once subscribed is true.
	events     int
	subscribed bool
	kinds      map[string]string
	until      time.Time
}

func (l linux) UppersElsewhere() (_ map[string]string, err error) {
	if os.Geteuid() != 0 {
		return nil, nil // Only root may enter a namespace. This is someone's riser inspect, and not the agent.
	}
	c := l.uppers
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.subscribed {
		if c.events, err = subscribe(unix.NETLINK_ROUTE, unix.RTMGRP_LINK); err != nil {
			return nil, err
		}
		c.subscribed = true
	}
	if c.drainEvents() || time.Now().After(c.until) {
		c.until = time.Time{}
		if c.kinds, err = l.findUppers(); err != nil {
			return nil, fmt.Errorf("looking into other network namespaces: %w", err)
		}
		c.until = time.Now().Add(upperCacheLife)
	}
	return c.kinds, nil
}

// drainEvents reports whether an interface may have changed since the last call.
func (c *upperCache) drainEvents() (changed bool) {
	message := make([]byte, 16<<10)
	for {
		switch n, err := unix.Read(c.events, message); {
		case err == nil:
			changed = changed || notAboutVeth(message[:n])
		case errors.Is(err, unix.ENOBUFS): // Messages were lost.
			changed = true
		default:
			return changed || !errors.Is(err, unix.EAGAIN)
		}
	}
}

func (l linux) findUppers() (map[string]string, error) {
	own, err := netns.Get()
	if err != nil {
		return nil, err
	}
	defer own.Close()
	files, err := l.otherNamespaces(own)
	if err != nil {
		return nil, err
	}
	byLower := map[int]string{}
	for inode, aliases := range files {
		uppers, err := l.uppersIn(inode, aliases, own)
		if err != nil {
			return nil, err
		}
		for _, upper := range uppers {
			// The least kind wins, so that the answer does not depend on the namespaces' order.
			if kind, known := byLower[upper.Attrs().ParentIndex]; !known || upper.Type() < kind {
				byLower[upper.Attrs().ParentIndex] = upper.Type()
			}
		}
	}
	links, err := net.Interfaces()
	kinds := map[string]string{}
	for _, link := range links {
		if kind, ok := byLower[link.Index]; ok {
			kinds[link.Name] = kind
		}
	}
	return kinds, err
}

// otherNamespaces returns the files that lead to each network namespace but own, by its inode. A
// runtime mounts a pod's namespace, and has its network set up, before any process is in it.
func (l linux) otherNamespaces(own netns.NsHandle) (map[uint64][]string, error) {
	var files []string
	for _, dir := range []string{"/run/netns", "/run/docker/netns"} {
		names, err := List(l, dir)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			files = append(files, dir+"/"+name)
		}
	}
	processes, err := l.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	for _, name := range processes {
		if _, err := strconv.Atoi(name); err == nil {
			files = append(files, "/proc/"+name+"/ns/net")
		}
	}

	var ownFile unix.Stat_t
	if err := unix.Fstat(int(own), &ownFile); err != nil {
		return nil, err
	}
	others := map[uint64][]string{}
	for _, file := range files {
		info, err := l.Stat(file)
		if err != nil {
			continue // The file's process has ended.
		}
		// A file whose namespace has been unmounted is on another file system.
		if stat := info.Sys().(*syscall.Stat_t); stat.Dev == ownFile.Dev && stat.Ino != ownFile.Ino {
			others[stat.Ino] = append(others[stat.Ino], file)
		}
	}
	return others, nil
}

// uppersIn returns the interfaces of the namespace with this inode whose lower device is in own. It
// goes by the first of the files that still leads there, since processes end and mounts go.
func (l linux) uppersIn(inode uint64, files []string, own netns.NsHandle) ([]netlink.Link, error) {
	for _, file := range files {
		fd, _, err := l.descriptor(file, 0)
		// The files of a process that is ending give any of these.
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, fs.ErrPermission) {
			continue
		} else if err != nil {
			return nil, err
		}
		other := netns.NsHandle(fd)
		var opened unix.Stat_t
		if unix.Fstat(fd, &opened) == nil && opened.Ino == inode {
			uppers, err := uppersOn(own, other)
			return uppers, errors.Join(err, other.Close())
		}
		_ = other.Close() // Nothing was written.
	}
	return nil, nil
}

func uppersOn(own, other netns.NsHandle) ([]netlink.Link, error) {
	handle, err := netlink.NewHandleAt(other, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	links, err := retryDump(handle.LinkList)
	if err != nil {
		return nil, err
	}
	// The ID comes second, because it is the listing that makes the kernel assign one.
	ownID, err := handle.GetNetNsIdByFd(int(own))
	if err != nil {
		return nil, err
	}
	var uppers []netlink.Link
	for _, link := range links {
		onOwn := ownID >= 0 && link.Attrs().NetNsID == ownID && link.Type() != "veth"
		if onOwn || lacksIPoIBParent(link, links) {
			uppers = append(uppers, link)
		}
	}
	return uppers, nil
}

// lacksIPoIBParent reports whether link is a child of IPoIB whose parent is not among the links of
// its namespace. IPoIB does not say where that is, and it can hardly be anywhere but on the host.
func lacksIPoIBParent(link netlink.Link, links []netlink.Link) bool {
	child := link.Type() == "ipoib" && link.Attrs().NetNsID < 0 && link.Attrs().ParentIndex != 0
	return child && !slices.ContainsFunc(links, func(other netlink.Link) bool {
		return other.Type() == "ipoib" && other.Attrs().Index == link.Attrs().ParentIndex
	})
}
