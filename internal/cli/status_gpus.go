package cli

import (
	"cmp"
	"fmt"
	"slices"

	"riser.io/riser/api/v1alpha1"
)

// driverTotal counts the nodes that have one version of a vendor's driver.
type driverTotal struct {
	Vendor v1alpha1.Vendor `json:"vendor"`
	// Version is empty for the nodes that have no driver, or one that states none.
	Version    string `json:"version"`
	Nodes      int    `json:"nodes"`
	ReadyNodes int    `json:"readyNodes"`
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
