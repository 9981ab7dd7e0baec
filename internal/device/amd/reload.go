package amd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

const (
	driverDir = "/sys/bus/pci/drivers/amdgpu/"
	// reloadFile has a line of addresses for each hive that a reload has yet to bind in full. A reboot
	// binds them all, and so removes it.
	reloadFile = "/var/run/riser/amdgpu-reload"

	// settleTime bounds the wait for a hive's reset, which the driver runs after the last bind has returned.
	settleTime     = 2 * time.Minute
	settleInterval = 200 * time.Millisecond
)

// rebind unbinds GPUs and binds them again. amdgpu hands a requested memory mode to the firmware
// when it lets go of a device, so the module can stay loaded, and other hives stay in use.
func rebind(ctx context.Context, m host.Machine, addresses []string) error {
	if err := setReloading(m, append(reloading(m), addresses)); err != nil {
		return err
	}
	var err error
	for _, address := range addresses {
		if failure := m.WriteAttribute(driverDir+"unbind", address); onDriver(m, address) {
			err = fmt.Errorf("unbinding %s: %w. %s", address, cmp.Or(host.Cause(failure), errors.New("it is still bound")), pci.SeeKernelLog)
			break
		}
	}
	if err := errors.Join(err, bindAll(m, addresses)); err != nil {
		return err
	}
	return awaitKFD(ctx, m, addresses)
}

// bindAll ends a reload. It binds every GPU that has no driver, even if one fails, and leaves
// in reloadFile the hives that still lack one.
func bindAll(m host.Machine, addresses []string) error {
	var first error
	for _, address := range addresses {
		if m.Exists(pci.Path(address, "driver")) {
			continue
		}
		slog.Info("Binding a GPU to amdgpu again", "device", address)
		if err := m.WriteAttribute(driverDir+"bind", address); !onDriver(m, address) {
			first = cmp.Or(first, fmt.Errorf("binding %s: %w. %s", address, cmp.Or(host.Cause(err), errors.New("it has no driver")), pci.SeeKernelLog))
		}
	}
	// A GPU or a module that is absent needs no bind, because the kernel binds the GPU when either arrives.
	unbound := func(address string) bool {
		return !m.Exists(pci.Path(address, "driver")) && m.Exists(pci.Path(address, "vendor")) && m.Exists(driverDir)
	}
	left := slices.DeleteFunc(reloading(m), func(hive []string) bool { return !slices.ContainsFunc(hive, unbound) })
	return errors.Join(first, setReloading(m, left))
}

// awaitKFD returns once KFD lists all the GPUs again.
func awaitKFD(ctx context.Context, r host.Reader, addresses []string) error {
	var absent []string
	err := wait.PollUntilContextTimeout(ctx, settleInterval, settleTime, true, func(context.Context) (bool, error) {
		cards, _ := readCardsWithNodes(r, addresses) // KFD's tree cannot be read while it is rebuilt.
		absent = nil
		for _, c := range cards {
			if c.err != nil || len(c.nodes) == 0 {
				absent = append(absent, c.address)
			}
		}
		return len(absent) == 0, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for KFD to list %s: %w. %s", strings.Join(absent, ", "), err, pci.SeeKernelLog)
	}
	return nil
}

// reloading returns the hives in reloadFile.
func reloading(r host.Reader) (hives [][]string) {
	for line := range strings.Lines(host.Text(r, reloadFile)) {
		hives = append(hives, slices.DeleteFunc(strings.Fields(line), func(word string) bool { return !device.IsAddress(word) }))
	}
	return hives
}

func setReloading(m host.Machine, hives [][]string) error {
	var text []byte
	for _, hive := range hives {
		if len(hive) > 0 {
			text = fmt.Appendln(text, strings.Join(hive, " "))
		}
	}
	if text == nil {
		return m.Files().Remove(reloadFile)
	}
	return m.Files().WriteFile(reloadFile, text, 0o644)
}
