package agent

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/metrics"
	"riser.io/riser/internal/plan"
)

// The label device is the PCI address of a unit, or of the GPU that it is a slice of.
var (
	poolUnits   = metrics.New("riser_pool_units", "A pool's units on a node, by health.", "node", "resource", "health")
	unitHealthy = metrics.New("riser_unit_healthy", "1 for a unit that can be allocated, and 0 for one that is unhealthy.", "node", "resource", "unit", "device")
	unitHolder  = metrics.New("riser_unit_holder", "1 for each pod that holds a unit.", "node", "resource", "unit", "device", "namespace", "pod")

	gpuLabels      = []string{"node", "vendor", "device"}
	gpuUtilization = metrics.New("riser_gpu_utilization_ratio", "The share of the time in which a GPU was busy.", gpuLabels...)
	gpuMemoryUsed  = metrics.New("riser_gpu_memory_used_bytes", "The memory in use on a GPU.", gpuLabels...)
	gpuMemorySize  = metrics.New("riser_gpu_memory_size_bytes", "The memory that a GPU has.", gpuLabels...)
	gpuTemperature = metrics.New("riser_gpu_temperature_celsius", "A GPU's temperature.", gpuLabels...)
	gpuPower       = metrics.New("riser_gpu_power_watts", "The power that a GPU draws.", gpuLabels...)

	vfLabels  = []string{"node", "resource", "device", "direction"}
	vfBytes   = metrics.New("riser_vf_bytes_total", "The bytes that a VF has received or sent, as its card counts them.", vfLabels...)
	vfPackets = metrics.New("riser_vf_packets_total", "The packets that a VF has received or sent, as its card counts them.", vfLabels...)
)

// served is a node's devices and pools after a pass. Nothing changes it any more.
type served struct {
	inventory *device.Inventory
	pools     []plan.Pool
}

// collectUnits asks the kubelet afresh, since a pod's end starts no pass.
func (a *agent) collectUnits(ctx context.Context, samples metrics.Samples) error {
	if len(a.served.Load().pools) == 0 {
		return nil // Before the first pass, the record of claims may be another machine's.
	}
	var held map[string][]plan.Holder
	claims, err := a.dra.Claims()
	if err == nil {
		held, err = a.finder.Pods(ctx, claims)
	}
	for _, pool := range a.served.Load().pools {
		counts := map[string]int{"healthy": 0, "unhealthy": pool.Lost}
		// Thousands of replicas would make as many series, so in such a pool a GPU has one, and one for each of its pods.
		name, added := func(unit device.Unit) string { return unit.ID }, sets.New[[3]string]()
		if len(pool.Units) > v1alpha1.MaxUnitsPerNode {
			name = func(unit device.Unit) string { return unit.Device }
		}
		isNew := func(series [3]string) bool {
			defer added.Insert(series)
			return !added.Has(series)
		}
		for _, unit := range pool.Units {
			health, value := "healthy", 1.0
			if unit.Unhealthy != "" {
				health, value = "unhealthy", 0
			}
			counts[health]++
			if isNew([3]string{name(unit)}) {
				samples.Add(unitHealthy, value, a.NodeName, pool.ResourceName, name(unit), unit.Hardware.Address)
			}
		}
		for health, count := range counts {
			samples.Add(poolUnits, float64(count), a.NodeName, pool.ResourceName, health)
		}
		for _, unit := range device.WithMadeSlices(slices.Concat(pool.Units, pool.Retired)) {
			for _, holder := range held[unit.ID] {
				if holder.Resource == pool.ResourceName && holder.Pod != "" && isNew([3]string{name(unit), holder.Namespace, holder.Pod}) {
					samples.Add(unitHolder, 1, a.NodeName, pool.ResourceName, name(unit), unit.Hardware.Address, holder.Namespace, holder.Pod)
				}
			}
		}
	}
	return err
}

func (a *agent) collectGPUs(ctx context.Context, samples metrics.Samples) error {
	var errs []error
	for _, f := range a.served.Load().inventory.Devices {
		if f.GPU == nil || f.ReadError != "" {
			continue
		}
		readings, err := a.scanner.Session(a.Vendors.NameOf(f)).Measure(ctx, f)
		errs = append(errs, err)
		for metric, value := range map[metrics.Metric]*float64{
			gpuUtilization: readings.Utilization, gpuMemoryUsed: readings.MemoryUsed, gpuMemorySize: readings.MemorySize,
			gpuTemperature: readings.Temperature, gpuPower: readings.Power,
		} {
			if value != nil {
				samples.Add(metric, *value, a.NodeName, string(a.Vendors.Of(f).Name()), f.Address)
			}
		}
	}
	return errors.Join(errs...)
}

// collectVFs asks each card, which counts for the VFs in pods and on VFIO too.
func (a *agent) collectVFs(_ context.Context, samples metrics.Samples) error {
	last, resources := a.served.Load(), map[string]string{}
	for _, pool := range last.pools {
		for _, unit := range slices.Concat(pool.Units, pool.Retired) {
			resources[unit.ID] = pool.ResourceName
		}
	}
	var errs []error
	for _, card := range last.inventory.Devices {
		if len(card.Net.Interfaces) == 0 || !slices.ContainsFunc(card.VFs, func(vf *device.Function) bool { return resources[vf.Address] != "" }) {
			continue
		}
		traffic, err := a.machine.VFTraffic(card.Net.Interfaces[0])
		errs = append(errs, err)
		for _, vf := range card.VFs {
			if counted, known := traffic[vf.Index]; known && resources[vf.Address] != "" {
				for direction, count := range map[string]host.Count{"receive": counted.Received, "transmit": counted.Sent} {
					samples.Add(vfBytes, float64(count.Bytes), a.NodeName, resources[vf.Address], vf.Address, direction)
					samples.Add(vfPackets, float64(count.Packets), a.NodeName, resources[vf.Address], vf.Address, direction)
				}
			}
		}
	}
	return errors.Join(errs...)
}
