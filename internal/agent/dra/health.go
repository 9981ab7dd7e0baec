package dra

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"riser.io/riser/internal/plan"
)

// healthResend is how often the kubelet hears the devices' health again. It takes a device's health
// for unknown after 30 seconds without a report, and 1.34 lets no driver ask for longer.
const healthResend = 20 * time.Second

// healthOf calls a degraded unit healthy, since it works.
func (d *Driver) healthOf(u unit) kubeletplugin.DeviceHealth {
	health := kubeletplugin.DeviceHealth{
		PoolName: d.NodeName, DeviceName: u.name(), Health: kubeletplugin.HealthStatusHealthy, Message: cmp.Or(u.Unhealthy, u.Degraded),
	}
	if u.Unhealthy != "" {
		health.Health = kubeletplugin.HealthStatusUnhealthy
	}
	return health
}

// healthIn returns the health of each device that is on offer or in a claim. It needs the lock.
func (d *Driver) healthIn(pools []plan.Pool) map[string]kubeletplugin.DeviceHealth {
	all := map[string]kubeletplugin.DeviceHealth{}
	// A device that a report leaves out would keep its last health for a while.
	for _, claim := range d.claims {
		for _, held := range claim.Devices {
			health := kubeletplugin.DeviceHealth{PoolName: d.NodeName, DeviceName: held.Name, Health: kubeletplugin.HealthStatusUnknown}
			if slices.ContainsFunc(pools, func(pool plan.Pool) bool { return pool.ResourceName == held.Resource && pool.Lost > 0 }) {
				health.Health, health.Message = kubeletplugin.HealthStatusUnhealthy, "the node has lost the device"
			}
			all[held.Name] = health
		}
	}
	for _, units := range []map[string]unit{d.retired, d.offered} {
		for name, u := range units {
			all[name] = d.healthOf(u)
		}
	}
	return all
}

// setHealth needs the lock.
func (d *Driver) setHealth(health map[string]kubeletplugin.DeviceHealth) {
	if !maps.Equal(health, d.health) {
		close(d.healthChanged)
		d.health, d.healthChanged = health, make(chan struct{})
	}
}

// WatchHealthStatus implements kubeletplugin.DRAPlugin. The kubelet shows the health in the status of the pods that have the devices.
func (d *Driver) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	for ctx.Err() == nil {
		d.mu.Lock()
		devices, changed := slices.Collect(maps.Values(d.health)), d.healthChanged
		d.mu.Unlock()
		now := time.Now()
		for i := range devices {
			devices[i].LastUpdated = now
		}
		select {
		case <-ctx.Done():
		case reports <- kubeletplugin.DeviceHealthReport{Devices: devices}:
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(healthResend):
		}
	}
	return nil
}
