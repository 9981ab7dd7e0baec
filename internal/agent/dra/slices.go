package dra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

const (
	// sliceSize is the limit of a slice in which a device has a taint or counters.
	sliceSize = 64
	// requestTimeout bounds the few requests that a pass waits for.
	requestTimeout = 3 * time.Second
	taintUnhealthy = v1alpha1.DRADriver + "/unhealthy"
)

// publication is what is known of the node's ResourceSlices.
type publication struct {
	// handed is the list last handed to the helper, or nil before the first time.
	handed []resourceslice.Slice
	// unconfirmed is true until the slices have been seen to hold no other devices.
	unconfirmed bool
	// stillPublished holds the PCI addresses of the devices that are withdrawn, and may still be in a slice.
	stillPublished map[string]bool
	// taints says whether the API server keeps a device's taints, once that is known. askedFor names the units that were unhealthy then.
	taints   *bool
	askedFor []string
}

// StillPublished reports whether a unit may still be offered through DRA, so that no device plugin may offer it yet.
func (d *Driver) StillPublished(u device.Unit) bool {
	return d.slices.stillPublished[u.Hardware.Address] || d.slices.stillPublished[u.ID]
}

// publish returns an error until the slices hold nothing but these units. All are in one pool of
// the scheduler's, which has the node's name.
func (d *Driver) publish(ctx context.Context, units map[string]unit) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	listed, p := d.listed(ctx, units), &d.slices
	var layout Layout
	if slices.ContainsFunc(listed, func(u unit) bool { return u.gpu != nil }) {
		if layout = d.Layout(ctx); layout == LayoutUnknown {
			return errors.New("the API server has yet to say how it wants shared counters")
		}
	}
	arranged := append([]resourceslice.Slice{}, arrange(listed, layout)...)
	if p.handed == nil || !reflect.DeepEqual(p.handed, arranged) {
		p.unconfirmed = p.unconfirmed || p.handed == nil
		for _, slice := range p.handed {
			for _, was := range slice.Devices {
				p.noteIfWithdrawn(was, units)
			}
		}
		var resources resourceslice.DriverResources
		if len(arranged) > 0 {
			resources.Pools = map[string]resourceslice.Pool{d.NodeName: {Slices: arranged}}
		}
		if err := d.handOver(ctx, resources); err != nil {
			return err
		}
		p.handed = arranged
	}
	return d.confirm(ctx, units)
}

// listed returns the units for the slices. The scheduler takes the first that fits, so degraded ones come last,
// and whole GPUs before placements, which fill one GPU after another.
func (d *Driver) listed(ctx context.Context, units map[string]unit) []unit {
	var whole, placements, degraded []unit
	tainting := d.keepsTaints(ctx, units)
	for _, u := range slices.SortedFunc(maps.Values(units), func(a, b unit) int {
		return cmp.Or(cmp.Compare(a.resource, b.resource), cmp.Compare(a.wholeID(), b.wholeID()), cmp.Compare(a.rank, b.rank))
	}) {
		switch {
		case u.Unhealthy != "" && !tainting:
		case u.Degraded != "":
			degraded = append(degraded, u)
		case u.isSlice():
			placements = append(placements, u)
		default:
			whole = append(whole, u)
		}
	}
	return slices.Concat(whole, placements, degraded)
}

// handOver makes sure of the API server before the helper's first call, which waits for it without end.
func (d *Driver) handOver(ctx context.Context, resources resourceslice.DriverResources) error {
	if d.slices.handed == nil {
		if _, err := d.listSlices(ctx); err != nil {
			return err
		}
	}
	helper := d.helper
	if err := d.limit.Do("publish", func() error { return helper.PublishResources(ctx, resources) }); err != nil {
		return fmt.Errorf("publishing the node's ResourceSlices: %w", err)
	}
	return nil
}

func (p *publication) noteIfWithdrawn(published resourcev1.Device, units map[string]unit) {
	if _, stays := units[published.Name]; stays {
		return
	}
	if p.unconfirmed = true; p.stillPublished == nil {
		p.stillPublished = map[string]bool{}
	}
	p.stillPublished[ptr.Deref(published.Attributes[attributeAddress].StringValue, "")] = true
}

// confirm reads the slices back after a withdrawal, and after a start.
func (d *Driver) confirm(ctx context.Context, units map[string]unit) error {
	p := &d.slices
	if !p.unconfirmed {
		return nil
	}
	stored, err := d.listSlices(ctx)
	if err != nil {
		return err
	}
	p.unconfirmed, p.stillPublished = false, nil
	for _, slice := range stored {
		for _, published := range slice.Spec.Devices {
			p.noteIfWithdrawn(published, units)
		}
	}
	if p.unconfirmed {
		return errors.New("withdrawn devices are still in the node's ResourceSlices")
	}
	return nil
}

func (d *Driver) listSlices(ctx context.Context) ([]resourcev1.ResourceSlice, error) {
	own := fields.Set{resourcev1.ResourceSliceSelectorNodeName: d.NodeName, resourcev1.ResourceSliceSelectorDriver: v1alpha1.DRADriver}
	list, err := d.client.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{FieldSelector: own.String()})
	if err != nil {
		return nil, fmt.Errorf("listing the node's ResourceSlices: %w", err)
	}
	return list.Items, nil
}

// keepsTaints asks the API server with a dry run. A server without the feature drops a taint silently,
// and the device would then pass for healthy. An answer holds until other units are unhealthy, as the feature may be turned on or off.
func (d *Driver) keepsTaints(ctx context.Context, units map[string]unit) bool {
	unhealthy := slices.DeleteFunc(slices.Sorted(maps.Keys(units)), func(name string) bool { return units[name].Unhealthy == "" })
	if !slices.Equal(unhealthy, d.slices.askedFor) {
		d.slices.askedFor, d.slices.taints = unhealthy, nil
	}
	if d.taintDropped.Swap(false) || len(unhealthy) == 0 {
		d.slices.taints = new(false)
	}
	if d.slices.taints == nil {
		trial, err := d.client.ResourceV1().ResourceSlices().Create(ctx, &resourcev1.ResourceSlice{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "trial-"},
			Spec: resourcev1.ResourceSliceSpec{
				Driver: v1alpha1.DRADriver, NodeName: &d.NodeName, Pool: resourcev1.ResourcePool{Name: d.NodeName, ResourceSliceCount: 1},
				Devices: []resourcev1.Device{describe(units[unhealthy[0]])},
			},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return false
		}
		d.slices.taints = new(len(trial.Spec.Devices[0].Taints) > 0)
	}
	return *d.slices.taints
}
