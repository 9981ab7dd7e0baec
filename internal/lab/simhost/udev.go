package simhost

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"riser.io/riser/internal/host"
)

// unmanagedRule is the only form of rule that the simulated udev understands.
var unmanagedRule = regexp.MustCompile(`^SUBSYSTEM=="net", ACTION!="remove", TEST=="([^"]+)", ENV\{NM_UNMANAGED\}="1"$`)

func (h *Host) startUdev() error {
	if !h.hardware.NetworkManager {
		return nil
	}
	_, err := h.files.MkdirAll("/run/udev")
	return err
}

// autoconnect does what NetworkManager does to an Ethernet VF that appears in the host's namespace and has no profile.
func (k *kernel) autoconnect(f *function) {
	if !k.hardware.NetworkManager || f.pf == nil || f.Interface.InfiniBand {
		return
	}
	index := slices.Index(f.pf.vfs, f)
	if !slices.Contains(k.unmanaged, fmt.Sprintf("/sys/bus/pci/devices/%s/virtfn%d/net/%%k", f.pf.Address, index)) {
		f.link.up = true
		f.link.addresses = []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(index + 1)}), 24)}
	}
}

func (m *machine) ReloadUdev(ctx context.Context) error {
	_, err := m.call(ctx, "ReloadUdev", Request{})
	return err
}

// ReloadUdev is the only way in which rules take effect. The real udev also notices them by itself, but seconds too late for new VFs.
func (s systemCalls) ReloadUdev(_ Request, reply *Reply) error {
	reply.fail(s.host.update(func(k *kernel) error {
		files, err := host.Glob(s.host.files.ReadDir, "/run/udev/rules.d/*.rules")
		k.unmanaged = nil
		for _, file := range files {
			text, readErr := s.host.files.ReadFile(file)
			err = errors.Join(err, readErr)
			for line := range strings.SplitSeq(string(text), "\n") {
				if match := unmanagedRule.FindStringSubmatch(line); match != nil {
					k.unmanaged = append(k.unmanaged, match[1])
				}
			}
		}
		return err
	}))
	return nil
}

// Rename gives an interface another name, as udev does some time after the interface has appeared.
func (h *Host) Rename(name, to string) error {
	return h.update(func(k *kernel) error {
		return k.withLink(name, func(f *function) error {
			renamed := *f.Interface
			renamed.Name = to
			f.Interface = &renamed
			return nil
		})
	})
}
