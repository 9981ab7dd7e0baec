// Command workload is the kernel tier's pod. It opens the VFIO devices that it was given, and
// prints what it can see and read, as a line of JSON, every second until it is told to end.
//
// With the argument "await-access" it waits until it may open them, and with "only-list" it does not hold them.
// With "linger" it keeps them for a while after it is told to end.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/vfio"
)

// linger is how long the devices stay open after SIGTERM, so that Riser has to wait for more than
// the start of an eviction.
const linger = 5 * time.Second

type report struct {
	// Beat counts the reports.
	Beat int
	// Nodes are the files in /dev/vfio.
	Nodes []string
	// Denied are those of Nodes that the container's cgroup does not let it open now.
	Denied []string
	// IDs has, by address, what config space says of each member of each device's IOMMU group.
	IDs map[string]string
	// Variables are those that name devices.
	Variables map[string]string
}

func main() {
	if err := hold(); err != nil {
		log.Fatal(err)
	}
}

func hold() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	seen := report{IDs: map[string]string{}, Variables: map[string]string{}}
	held := map[string]*vfio.Device{}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "PCI") {
			seen.Variables[name] = value
		}
		if !strings.HasPrefix(name, "PCI_RESOURCE_") || slices.Contains(os.Args[1:], "only-list") {
			continue
		}
		for address := range strings.SplitSeq(value, ",") {
			var err error
			held[address], err = open(address, seen.IDs)
			for errors.Is(err, fs.ErrPermission) && slices.Contains(os.Args[1:], "await-access") {
				time.Sleep(200 * time.Millisecond)
				held[address], err = open(address, seen.IDs)
			}
			if err != nil {
				return err
			}
		}
	}
	for ; ; seen.Beat++ {
		if err := seen.print(held); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			if slices.Contains(os.Args[1:], "linger") {
				time.Sleep(linger)
			}
			return nil
		case <-time.After(time.Second):
		}
	}
}

// open opens a device, after reading the IDs of the others in its group.
func open(address string, ids map[string]string) (*vfio.Device, error) {
	link := path.Join("/sys/bus/pci/devices", address, "iommu_group")
	target, groupErr := os.Readlink(link)
	members, membersErr := host.NewRoot("/").ReadDir(link + "/devices")
	if err := errors.Join(groupErr, membersErr); err != nil {
		return nil, err
	}
	group := path.Base(target)
	for _, member := range members {
		if member == address {
			continue
		}
		sibling, err := vfio.Open(group, member)
		if err != nil {
			return nil, err
		}
		ids[member], err = sibling.ID()
		if err := errors.Join(err, sibling.Close()); err != nil {
			return nil, err
		}
	}
	return vfio.Open(group, address)
}

func (r *report) print(held map[string]*vfio.Device) (err error) {
	for address, device := range held {
		if r.IDs[address], err = device.ID(); err != nil {
			return err
		}
	}
	if r.Nodes, err = host.NewRoot("/").ReadDir("/dev/vfio"); host.IgnoreAbsent(err) != nil {
		return err
	}
	r.Denied = slices.DeleteFunc(slices.Clone(r.Nodes), func(node string) bool { return !denied("/dev/vfio/" + node) })
	return json.NewEncoder(os.Stdout).Encode(r)
}

// denied opens a device anew, because a cgroup's rules do not affect a file that is open already.
func denied(node string) bool {
	fd, err := syscall.Open(node, syscall.O_RDWR, 0)
	if err == nil {
		_ = syscall.Close(fd) // Nothing was written.
	}
	return errors.Is(err, syscall.EPERM)
}
