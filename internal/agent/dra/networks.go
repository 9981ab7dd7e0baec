package dra

import (
	"context"
	"maps"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"riser.io/riser/internal/agent/attach"
	"riser.io/riser/internal/agent/cdi"
)

// withNetworks is the driver as the kubelet calls it. It sees to a claim's networks while the claim
// holds its units, and outside the driver's lock, since that waits for the API server and the runtime.
type withNetworks struct{ *Driver }

// PrepareResourceClaims implements kubeletplugin.DRAPlugin.
func (d withNetworks) PrepareResourceClaims(ctx context.Context, claims []*resourcev1.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results, err := d.Driver.PrepareResourceClaims(ctx, claims)
	for _, claim := range claims {
		result, answered := results[claim.UID]
		if !answered || result.Err != nil {
			continue
		}
		switch namesNetwork, err := d.Networks.Prepare(ctx, claim, d.claimedUnit); {
		case err != nil:
			results[claim.UID] = kubeletplugin.PrepareResult{Err: err}
		case namesNetwork:
			// A container that takes only the claim's GPU shares the pod's interfaces all the same.
			for i := range result.Devices {
				result.Devices[i].CDIDeviceIDs = append(result.Devices[i].CDIDeviceIDs, cdi.NetworkName(string(claim.UID)))
			}
		}
	}
	return results, err
}

func (d *Driver) claimedUnit(name string) (attach.Unit, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	u, found := d.unitNamed(name)
	return attach.Unit{Unit: u.Unit, Resource: u.resource}, found
}

// UnprepareResourceClaims implements kubeletplugin.DRAPlugin. A claim keeps its units until its interfaces are clean.
func (d withNetworks) UnprepareResourceClaims(ctx context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	var clean []kubeletplugin.NamespacedObject
	for _, claim := range claims {
		if results[claim.UID] = d.Networks.Release(ctx, claim.UID); results[claim.UID] == nil {
			clean = append(clean, claim)
		}
	}
	released, err := d.Driver.UnprepareResourceClaims(ctx, clean)
	maps.Copy(results, released)
	return results, err
}
