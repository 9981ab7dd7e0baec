package dra

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/device"
)

// claimsVersion goes up whenever an older agent would misread, or drop, something that is stored.
// Version 2 only adds fields, so a file of version 1 is read as it is.
const claimsVersion = 2

type claimsFile struct {
	Version int                 `json:"version"`
	Claims  map[types.UID]Claim `json:"claims,omitempty"`
}

// Claim is a ResourceClaim that has been prepared, and not yet released. Its JSON is a stored format.
type Claim struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Devices   []Device `json:"devices"`
	// Pods are the pods that the claim was reserved for when it was prepared.
	Pods []Pod `json:"pods,omitempty"`
}

// Device is one of a claim's units.
type Device struct {
	// Name is the device's name in the ResourceSlice.
	Name     string `json:"name"`
	Resource string `json:"resource"`
	ID       string `json:"id"`
	// Admin is true for a claim that only watches the unit, beside whoever uses it.
	Admin bool `json:"admin,omitempty"`
	// Slice is set if the device is a slice that is made for the claim.
	Slice device.Place `json:"slice,omitzero"`
}

// Pod is a pod in the claim's namespace.
type Pod struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// Claims returns the claims that hold units.
func (d *Driver) Claims() (map[types.UID]Claim, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.claims != nil {
		return maps.Clone(d.claims), nil
	}
	const remedy = "Put back a copy, or delete it once no pod on the node has a claim"
	var stored claimsFile
	var err error
	if d.started, err = (journal.Format{Path: journal.ClaimsPath, Version: claimsVersion, Remedy: remedy}).Read(d.root.ReadFile, &stored); err != nil {
		d.started = true // An earlier run may have left slices.
		return nil, err
	}
	d.claims = map[types.UID]Claim{}
	maps.Copy(d.claims, stored.Claims)
	return maps.Clone(d.claims), nil
}

// save replaces the claims, first on disk. It needs the lock.
func (d *Driver) save(claims map[types.UID]Claim) error {
	if d.claims == nil {
		return fmt.Errorf("%s cannot be read; `riser status %s` says why", journal.ClaimsPath, d.NodeName)
	}
	data, _ := json.Marshal(claimsFile{claimsVersion, claims}) // Plain data always encodes.
	if err := d.root.WriteFile(journal.ClaimsPath, data, 0o600); err != nil {
		return err
	}
	d.claims, d.started = claims, true
	return nil
}

// PrepareResourceClaims implements kubeletplugin.DRAPlugin.
func (d *Driver) PrepareResourceClaims(ctx context.Context, claims []*resourcev1.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		d.mu.Lock()
		devices, err := d.prepare(claim)
		d.mu.Unlock()
		if err == nil {
			err = d.makeSlices(ctx, claim.UID)
		}
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: devices, Err: err}
	}
	return results, nil
}

// prepare records a claim before it writes anything for it. After a reboot it is called again,
// and succeeds once the units are back.
func (d *Driver) prepare(claim *resourcev1.ResourceClaim) ([]kubeletplugin.Device, error) {
	var prepared []kubeletplugin.Device
	record, byPool := Claim{Namespace: claim.Namespace, Name: claim.Name}, map[string][]device.Unit{}
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver != v1alpha1.DRADriver {
			continue
		}
		u, err := d.take(claim.UID, result)
		if err == nil {
			u, err = u.forRequest(claim, result)
		}
		if err != nil {
			return nil, err
		}
		record.Devices = append(record.Devices, Device{
			Name: result.Device, Resource: u.resource, ID: u.ID, Admin: ptr.Deref(result.AdminAccess, false), Slice: u.placement.Place,
		})
		byPool[u.resource] = append(byPool[u.resource], u.Unit)
		names := []string{cdi.Name(u.resource, u.Device)}
		if len(device.Environment(u.resource, []device.Unit{u.Unit})) > 0 {
			names = append(names, cdi.ClaimName(string(claim.UID), u.resource))
		}
		prepared = append(prepared, kubeletplugin.Device{
			Requests: []string{result.Request}, PoolName: result.Pool, DeviceName: result.Device, CDIDeviceIDs: names,
			Metadata: &kubeletplugin.DeviceMetadata{Attributes: metadataOf(u)},
		})
	}
	for _, user := range claim.Status.ReservedFor {
		if user.APIGroup == "" && user.Resource == "pods" {
			record.Pods = append(record.Pods, Pod{user.Name, user.UID})
		}
	}
	// A claim that is on record may have a running pod, and an admin's only watches another's units.
	var arriving []string
	for _, given := range record.Devices {
		if !given.Admin && !slices.Contains(d.claims[claim.UID].Devices, given) {
			arriving = append(arriving, given.ID)
		}
	}
	if err := d.Preparing(arriving); err != nil {
		return nil, err
	}
	claims := map[types.UID]Claim{}
	maps.Copy(claims, d.claims)
	claims[claim.UID] = record
	if err := d.save(claims); err != nil {
		return nil, err
	}
	return prepared, cdi.WriteClaim(d.root, string(claim.UID), byPool)
}

// take returns the unit of an allocation, if the claim has it already or may have it now.
func (d *Driver) take(uid types.UID, result resourcev1.DeviceRequestAllocationResult) (unit, error) {
	isIt := func(held Device) bool { return held.Name == result.Device }
	u, offered := d.offered[result.Device]
	if slices.ContainsFunc(d.claims[uid].Devices, isIt) {
		if retired, kept := d.retired[result.Device]; kept {
			return retired, nil
		} else if offered {
			return u, nil
		}
	}
	if !offered || u.Unhealthy != "" {
		return u, fmt.Errorf("the device %s is not offered now; `riser status %s` says why", result.Device, d.NodeName)
	}
	// The scheduler frees a device when its pod is deleted by force, which is before the kubelet has stopped that pod.
	usesIt := func(held Device) bool {
		same := isIt(held) || held.clashesWith(u)
		return same && !held.Admin && !ptr.Deref(result.AdminAccess, false)
	}
	for other, claim := range d.claims {
		if other != uid && slices.ContainsFunc(claim.Devices, usesIt) {
			d.Changed() // The next pass may find that the other claim has gone.
			return u, fmt.Errorf("%s is still held by the claim %s/%s", u.ID, claim.Namespace, claim.Name)
		}
	}
	return u, nil
}

// UnprepareResourceClaims implements kubeletplugin.DRAPlugin.
func (d *Driver) UnprepareResourceClaims(ctx context.Context, released []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range released {
		// The claim stays on record, and so a holder of its GPUs, until its slices are undone.
		gpus, unlock := d.lockGPUs(claim.UID)
		if results[claim.UID] = d.undoSlices(ctx, claim.UID, gpus); results[claim.UID] == nil {
			results[claim.UID] = d.release(claim.UID)
		}
		unlock()
	}
	return results, nil
}

// release removes a claim's files, and then its record.
func (d *Driver) release(uid types.UID) error {
	defer d.Changed()
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := cdi.WriteClaim(d.root, string(uid), nil); err != nil {
		return err
	}
	claims := maps.Clone(d.claims)
	delete(claims, uid)
	return d.save(claims)
}

// Forget releases a claim that has no pod on the node, if the cluster does not have it either. A
// kubelet that has lost its own state never would.
func (d *Driver) Forget(ctx context.Context, uid types.UID) error {
	claims, err := d.Claims()
	claim, known := claims[uid]
	if !known || d.client == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	stored, err := d.client.ResourceV1().ResourceClaims(claim.Namespace).Get(ctx, claim.Name, metav1.GetOptions{})
	if replaced := err == nil && stored.UID != uid; !replaced && !apierrors.IsNotFound(err) {
		return err
	}
	if err := d.Networks.Release(ctx, uid); err != nil {
		return err
	}
	return d.release(uid) // Tidy undoes its slices, for which a pass must not wait.
}
