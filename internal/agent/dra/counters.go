package dra

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"riser.io/riser/api/v1alpha1"
)

// Layout is how an API server wants shared counters to be published.
type Layout int

// The layouts.
const (
	// LayoutUnknown is that of a server which has not answered.
	LayoutUnknown Layout = iota
	// LayoutNone is that of a server without partitionable devices, which drops the counters in silence.
	LayoutNone
	// LayoutTogether has a GPU's counters in the slice of its devices, as Kubernetes 1.34 wants.
	LayoutTogether
	// LayoutApart has counters in slices of their own, as later versions want.
	LayoutApart
)

// Refusal says why no pool can have slices on demand under a layout, as a phrase with the way out, or returns nil.
func (l Layout) Refusal() *v1alpha1.Problem {
	switch l {
	case LayoutUnknown:
		return &v1alpha1.Problem{Reason: v1alpha1.ReasonResourceSlicePending, Message: "the API server has yet to say whether it has partitionable devices. " +
			"If this lasts, see the agent's log"}
	case LayoutNone:
		return &v1alpha1.Problem{Reason: v1alpha1.ReasonFeatureGateMissing, Message: "slices on demand need partitionable devices, which the cluster lacks. " +
			"Enable the feature gate DRAPartitionableDevices on the API server and the scheduler, or remove onDemand"}
	default:
		return nil
	}
}

// AskLayout finds the layout with a dry run, which stores nothing but needs the right to create a node's ResourceSlices.
func AskLayout(ctx context.Context, client kubernetes.Interface, node string) (Layout, error) {
	trial, err := client.ResourceV1().ResourceSlices().Create(ctx, &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "trial-"},
		Spec: resourcev1.ResourceSliceSpec{
			Driver: v1alpha1.DRADriver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1},
			SharedCounters: []resourcev1.CounterSet{{Name: "trial", Counters: countersOf(map[string]int{"trial": 1})}},
			Devices:        []resourcev1.Device{{Name: "trial"}},
		},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case apierrors.IsInvalid(err):
		return LayoutApart, nil
	case err != nil:
		return LayoutUnknown, fmt.Errorf("asking the API server whether it has partitionable devices: %w", err)
	case len(trial.Spec.SharedCounters) == 0:
		return LayoutNone, nil
	default:
		return LayoutTogether, nil
	}
}

// layoutAnswer is what the API server last said of its layout.
type layoutAnswer struct {
	layout  Layout
	version string
	until   time.Time
	// doubted is set when a write of a slice has gone wrong.
	doubted atomic.Bool
}

// Layout returns the API server's layout. An answer holds while that server cannot be reached. Otherwise a server that has
// the feature is asked again only after an upgrade or a failed write, so that a settled node makes no dry runs.
func (d *Driver) Layout(ctx context.Context) Layout {
	a := &d.answer
	doubted := a.doubted.Swap(false)
	if !doubted && time.Now().Before(a.until) {
		return a.layout
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if doubted {
		a.version = ""
	}
	if err := d.renewLayout(ctx); err != nil {
		logError(err, "asking for the layout of ResourceSlices")
		a.until = time.Now().Add(requestTimeout)
	} else {
		a.until = time.Now().Add(30 * time.Second)
	}
	return a.layout
}

func (d *Driver) renewLayout(ctx context.Context) error {
	if err := d.connect(); err != nil {
		return err
	}
	a := &d.answer
	version, err := d.client.Discovery().RESTClient().Get().AbsPath("/version").DoRaw(ctx)
	if err != nil || string(version) == a.version && a.layout != LayoutNone {
		return err
	}
	layout, err := AskLayout(ctx, d.client, d.NodeName)
	if err == nil {
		a.layout, a.version = layout, string(version)
	}
	return err
}

func countersOf(counts map[string]int) map[string]resourcev1.Counter {
	counters := map[string]resourcev1.Counter{}
	for name, count := range counts {
		counters[name] = resourcev1.Counter{Value: *resource.NewQuantity(int64(count), resource.DecimalSI)}
	}
	return counters
}

// counterSet names the counters of the GPU that a unit is, or is a slice of.
func (u unit) counterSet() string {
	sum := sha256.Sum256([]byte(u.gpu.ID))
	return fmt.Sprintf("gpu-%x", sum[:8])
}

// arrange puts units into slices, in their order as far as the layout allows.
func arrange(units []unit, layout Layout) (all []resourceslice.Slice) {
	var loose []resourcev1.Device
	var sets []resourcev1.CounterSet
	bySet := map[string][]resourcev1.Device{}
	for _, u := range units {
		described := describe(u)
		switch {
		case u.gpu == nil:
			loose = append(loose, described)
			continue
		case layout == LayoutNone:
			// Without counters, nothing would keep the scheduler from giving a GPU out whole and in slices at once.
			if !u.isSlice() && len(u.gpu.OnDemand.Made) == 0 {
				loose = append(loose, described)
			}
			continue
		}
		set, uses := u.counterSet(), u.gpu.OnDemand.Room
		if u.isSlice() {
			uses = u.placement.Uses
		}
		if bySet[set] == nil {
			sets = append(sets, resourcev1.CounterSet{Name: set, Counters: countersOf(u.gpu.OnDemand.Room)})
		}
		described.ConsumesCounters = []resourcev1.DeviceCounterConsumption{{CounterSet: set, Counters: countersOf(uses)}}
		if bySet[set] = append(bySet[set], described); layout == LayoutApart {
			loose = append(loose, described)
		}
	}
	for chunk := range slices.Chunk(loose, sliceSize) {
		all = append(all, resourceslice.Slice{Devices: chunk})
	}
	if layout == LayoutApart {
		for chunk := range slices.Chunk(sets, resourcev1.ResourceSliceMaxCounterSets) {
			all = append(all, resourceslice.Slice{SharedCounters: chunk})
		}
		return all
	}
	// Kubernetes 1.34 allows a slice 32 counters in all, so each GPU gets a slice of its own.
	for _, set := range sets {
		all = append(all, resourceslice.Slice{SharedCounters: []resourcev1.CounterSet{set}, Devices: bySet[set.Name]})
	}
	return all
}
