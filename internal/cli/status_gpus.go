package cli

import (
	"cmp"
	"fmt"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// maxFaultLines bounds the faults that the fleet's view shows.
const maxFaultLines = 5

// driverTotal counts the nodes that have one version of a vendor's driver.
type driverTotal struct {
	Vendor v1alpha1.Vendor `json:"vendor"`
	// Version is empty for the nodes that have no driver, or one that states none.
	Version    string `json:"version"`
	Nodes      int    `json:"nodes"`
	ReadyNodes int    `json:"readyNodes"`
}

type nodeFault struct {
	Node string `json:"node"`
	v1alpha1.DeviceFault
}

func totalDrivers(nodes []*v1alpha1.DeviceNode) []driverTotal {
	totals := []driverTotal{}
	for _, node := range nodes {
		for _, driver := range node.Status.Drivers {
			own := driverTotal{Vendor: driver.Vendor, Version: driver.Version}
			i, found := slices.BinarySearchFunc(totals, own, func(a, b driverTotal) int {
				return cmp.Or(cmp.Compare(a.Vendor, b.Vendor), cmp.Compare(a.Version, b.Version))
			})
			if !found {
				totals = slices.Insert(totals, i, own)
			}
			totals[i].Nodes++
			if driver.Ready {
				totals[i].ReadyNodes++
			}
		}
	}
	return totals
}

func listFaults(nodes []*v1alpha1.DeviceNode) []nodeFault {
	faults := []nodeFault{}
	for _, node := range nodes {
		for _, fault := range node.Status.Faults {
			faults = append(faults, nodeFault{node.Name, fault})
		}
	}
	return faults
}

func drawDrivers(p *page, drivers []driverTotal) {
	if len(drivers) == 0 {
		return
	}
	rows := [][]string{{"DRIVER", "VERSION", "READY"}}
	for _, driver := range drivers {
		rows = append(rows, []string{string(driver.Vendor), cmp.Or(driver.Version, "-"), fmt.Sprintf("%d/%d", driver.ReadyNodes, driver.Nodes)})
	}
	p.gap()
	p.table("", rows)
}

func drawFaults(p *page, faults []nodeFault) {
	for _, fault := range faults[:min(len(faults), maxFaultLines)] {
		p.line("  %s: %s", fault.Node, checks.Fault(fault.DeviceFault))
	}
	if len(faults) > maxFaultLines {
		p.line("  and %s", checks.Count(len(faults)-maxFaultLines, "more fault"))
	}
}
