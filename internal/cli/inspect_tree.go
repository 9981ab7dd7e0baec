package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/operator/checks"
)

// branch is a root complex, a bridge, a device, or a run of VFs or of slices.
type branch struct {
	label string
	// cells are the columns after the label. A root complex and a bridge have none.
	cells    []string
	children []*branch
}

// child returns the branch with a label, and adds it in order if it is missing.
func (b *branch) child(label string) *branch {
	i, found := slices.BinarySearchFunc(b.children, label, func(c *branch, label string) int { return cmp.Compare(c.label, label) })
	if !found {
		b.children = slices.Insert(b.children, i, &branch{label: label})
	}
	return b.children[i]
}

func drawTree(p *page, node *v1alpha1.DeviceNode, r host.Reader) {
	p.line("%s: %s", node.Name, countByKind(node.Status.Devices))
	var tree branch
	for _, dev := range node.Status.Devices {
		b := tree.child(cmp.Or(dev.PCIeRoot, "pci"))
		for _, bridge := range bridgesAbove(r, dev.Address) {
			b = b.child(bridge)
		}
		describeDevice(b.child(dev.Address), dev)
	}
	if len(tree.children) == 0 {
		return
	}
	rows := [][]string{{"ADDRESS", "KIND", "ID", "DRIVER", "NUMA", "GROUP", "INDEX", "INTERFACES", "PRODUCT"}}
	for _, root := range tree.children {
		rows = root.rows(rows, "", "")
	}
	p.gap()
	p.table("", rows)
}

// bridgesAbove returns the bridges between a function and its root complex, from the top. A status names none, so r may be nil.
func bridgesAbove(r host.Reader, address string) []string {
	if r == nil {
		return nil
	}
	target, _ := r.Readlink(pci.DevicesDir + "/" + address) // A capture may hold a directory here.
	return slices.DeleteFunc(strings.Split(target, "/"), func(part string) bool { return part == address || !device.IsAddress(part) })
}

func (b *branch) rows(rows [][]string, stem, indent string) [][]string {
	const columns = 8
	row := append([]string{stem + b.label}, make([]string, columns)...)
	copy(row[1:], b.cells)
	rows = append(rows, row)
	for i, child := range b.children {
		if i < len(b.children)-1 {
			rows = child.rows(rows, indent+"├─", indent+"│ ")
		} else {
			rows = child.rows(rows, indent+"└─", indent+"  ")
		}
	}
	return rows
}

func describeDevice(b *branch, dev v1alpha1.Device) {
	var notes []string
	if dev.TotalVFs > 0 {
		notes = append(notes, fmt.Sprintf("%d of %d VFs", dev.NumVFs, dev.TotalVFs))
	}
	if dev.GPU != nil {
		notes = append(notes, gpuNotes(dev.GPU)...)
		b.children = sliceBranches(dev.Slices)
	}
	b.cells = []string{
		string(dev.Kind), dev.Vendor + ":" + dev.DeviceID, dev.Driver, optional(dev.NUMANode), optional(dev.IOMMUGroup), optional(dev.Index),
		strings.Join(dev.Interfaces, ","), product(dev.Product, dev.DeviceState, notes),
	}
	for _, run := range dev.VFs {
		var groups []string
		for _, group := range run.IOMMUGroups {
			groups = append(groups, itoa(group))
		}
		b.children = append(b.children, &branch{label: "VF " + run.Range, cells: []string{
			string(dev.Kind), dev.Vendor + ":" + run.DeviceID, run.Driver, optional(dev.NUMANode), span(groups), "",
			span(run.Interfaces), product(span(run.Addresses), run.DeviceState, nil),
		}})
	}
}

// product is the last column: a name, then whatever else is worth knowing about a function.
func product(name string, state v1alpha1.DeviceState, notes []string) string {
	if state.LinkType == v1alpha1.LinkInfiniBand {
		notes = append(notes, string(state.LinkType))
	}
	if state.RDMA {
		notes = append(notes, "RDMA")
	}
	if state.Pool != "" {
		notes = append(notes, "in pool "+state.Pool)
	}
	if state.InUse != "" {
		notes = append(notes, "in use: "+state.InUse)
	}
	if len(notes) == 0 {
		return name
	}
	return strings.TrimSpace(name + " (" + strings.Join(notes, "; ") + ")")
}

// countByKind counts the functions of each kind, VFs included.
func countByKind(devices []v1alpha1.Device) string {
	functions := map[v1alpha1.DeviceKind]int{}
	for _, dev := range devices {
		functions[dev.Kind]++
		for _, run := range dev.VFs {
			functions[dev.Kind] += len(run.Addresses)
		}
	}
	return fmt.Sprintf("%s, %s, %s", checks.Count(functions[v1alpha1.KindGPU], "GPU"),
		checks.Count(functions[v1alpha1.KindNIC], "NIC function"), checks.Count(functions[v1alpha1.KindAccelerator], "accelerator"))
}

// span stands for a run of values by its first and last.
func span(values []string) string {
	if len(values) <= 1 {
		return strings.Join(values, "")
	}
	return values[0] + ".." + values[len(values)-1]
}

func optional(n *int32) string {
	if n == nil {
		return ""
	}
	return itoa(*n)
}
