package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/host"
)

// machine is what the commands know about a machine that they can read.
type machine struct {
	name      string
	reader    host.Reader
	inventory *device.Inventory
	// journal is the agent's, and is empty if no agent has run here.
	journal journal.Journal
}

func readMachine(ctx context.Context, root string, stderr io.Writer) (*machine, error) {
	reader, err := openMachine(root)
	if err != nil {
		return nil, err
	}
	m := &machine{name: machineName(reader, root), reader: reader}
	if m.inventory, err = inventory.Discover(ctx, reader, family.Vendors()); err != nil {
		return nil, fmt.Errorf("discovering the devices under %s: %w", root, err)
	}
	if j, err := journal.Load(reader); err != nil {
		printLine(stderr, "Leaving out what Riser has done to this machine: %v", err)
	} else {
		m.journal = *j
		j.State.Recall(m.inventory)
		m.recallLinkFaults()
	}
	return m, nil
}

// recallLinkFaults adds to the inventory what the agent has seen of the links in this boot, since errors and flaps show only over time.
func (m *machine) recallLinkFaults() {
	for _, f := range m.inventory.Functions() {
		for _, record := range m.journal.State.Faults[f.Address] {
			// A port without a cable is a fault only for a pool that needs it.
			unplugged := record.Code == device.FaultNoCarrier || record.Code == device.FaultPortDown
			seen := slices.ContainsFunc(f.LinkFaults, func(fault device.Fault) bool { return fault.Code == record.Code })
			if record.OfLink() && record.BootID == m.inventory.BootID && !record.Cleared && !unplugged && !seen {
				f.LinkFaults = append(f.LinkFaults, record.Fault)
			}
		}
	}
}

// warnOfUnknownUse warns if a capture cannot tell whether the host uses what the policies ask for, and marks the plan as partial.
func (m *machine) warnOfUnknownUse(report preview.Report, policies []v1alpha1.DevicePolicy, stderr io.Writer) {
	mayBeTheHosts := func(pool v1alpha1.Pool) bool { return pool.Match.Kind != v1alpha1.KindGPU }
	concerned := slices.ContainsFunc(policies, func(p v1alpha1.DevicePolicy) bool { return slices.ContainsFunc(p.Spec.Pools, mayBeTheHosts) })
	if why := unknownUse(m.reader); why != "" && concerned {
		printLine(stderr, "%s", why)
		for _, node := range report.Nodes {
			node.Partial = node.Partial || len(node.Steps) > 0
		}
	}
}

func openMachine(root string) (host.Reader, error) {
	switch root {
	case "":
		return nil, errors.New("--root is empty: name a directory, or leave the flag out")
	case "/":
		return host.Local(root)
	default:
		return host.OpenCapture(root)
	}
}

// machineName is the name that the kubelet would register, or else the name of the capture's directory.
func machineName(r host.Reader, root string) string {
	for _, file := range []string{"/proc/sys/kernel/hostname", "/etc/hostname"} {
		if words := strings.Fields(host.Text(r, file)); len(words) == 1 {
			return strings.ToLower(words[0])
		}
	}
	if abs, err := filepath.Abs(root); err == nil {
		root = abs
	}
	return filepath.Base(root)
}
