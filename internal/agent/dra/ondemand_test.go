package dra

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

var (
	lowerHalf = device.Place{Profile: "3g", Start: 0, Size: 4}
	upperHalf = device.Place{Profile: "3g", Start: 4, Size: 4}
	lastBlock = device.Place{Profile: "1g", Start: 7, Size: 1}
	wholeGPU  = device.Place{}
)

// newSlicingDriver returns a driver with one GPU, whose slices are served as soon as they are made.
func newSlicingDriver(t *testing.T) *Driver {
	d := New(host.NewRoot(t.TempDir()), Options{
		Preparing: func([]string) error { return nil }, Changed: func() {},
		Slice: func(context.Context, string, []device.Place, []device.Place) error { return nil },
	})
	_, err := d.Claims()
	require.NoError(t, err)
	onDemand := &device.OnDemand{Made: map[device.Place]*device.GPU{}}
	for _, place := range []device.Place{lowerHalf, upperHalf, lastBlock} {
		onDemand.Placements = append(onDemand.Placements, device.Placement{Place: place})
		onDemand.Made[place] = &device.GPU{Access: device.Access{Edits: &specs.ContainerEdits{}}}
	}
	d.offered, d.slicing.served = map[string]unit{}, 1000
	for _, u := range devicesOf(device.Unit{ID: "GPU-0", Device: "GPU-0", OnDemand: onDemand}, "example.com/gpu") {
		d.offered[u.name()] = u
	}
	return d
}

func prepareAt(ctx context.Context, d *Driver, uid types.UID, place device.Place, admin bool) error {
	allocation := &resourcev1.AllocationResult{}
	for name, u := range d.offered {
		if u.placement.Place == place {
			allocation.Devices.Results = []resourcev1.DeviceRequestAllocationResult{{Driver: v1alpha1.DRADriver, Device: name, AdminAccess: &admin}}
		}
	}
	results, err := d.PrepareResourceClaims(ctx, []*resourcev1.ResourceClaim{{
		ObjectMeta: metav1.ObjectMeta{Name: string(uid), UID: uid}, Status: resourcev1.ResourceClaimStatus{Allocation: allocation},
	}})
	return errors.Join(err, results[uid].Err)
}

func unprepare(ctx context.Context, d *Driver, uid types.UID) error {
	results, err := d.UnprepareResourceClaims(ctx, []kubeletplugin.NamespacedObject{{UID: uid}})
	return errors.Join(err, results[uid])
}

// The scheduler gives out what a pod that is deleted by force still has.
func TestAClaimWaitsForTheClaimThatHasItsMemory(t *testing.T) {
	for name, c := range map[string]struct {
		first, second           device.Place
		firstAdmin, secondAdmin bool
		waits                   bool
	}{
		"the whole GPU after a slice":     {first: upperHalf, second: wholeGPU, waits: true},
		"a slice after the whole GPU":     {first: wholeGPU, second: upperHalf, waits: true},
		"overlapping slices":              {first: upperHalf, second: lastBlock, waits: true},
		"slices side by side":             {first: upperHalf, second: lowerHalf},
		"an admin's claim beside a slice": {first: upperHalf, second: wholeGPU, secondAdmin: true},
		"the whole GPU beside an admin's": {first: upperHalf, firstAdmin: true, second: wholeGPU},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, d := t.Context(), newSlicingDriver(t)
			require.NoError(t, prepareAt(ctx, d, "first", c.first, c.firstAdmin))
			if c.waits {
				require.ErrorContains(t, prepareAt(ctx, d, "second", c.second, c.secondAdmin), "still held by the claim /first")
				require.NoError(t, unprepare(ctx, d, "first"))
			}
			require.NoError(t, prepareAt(ctx, d, "second", c.second, c.secondAdmin))
		})
	}
}

// The kubelet gives up on a slow release, and may then prepare the same claim for another pod.
func TestAClaimThatIsReleasedDuringItsPreparationIsNotPrepared(t *testing.T) {
	for _, place := range []device.Place{wholeGPU, upperHalf} {
		ctx, d := t.Context(), newSlicingDriver(t)
		require.NoError(t, prepareAt(ctx, d, "claim", place, false))

		undoing, preparing, released := make(chan struct{}, 2), make(chan struct{}), make(chan error)
		d.Preparing = func([]string) error {
			close(preparing)
			return nil
		}
		d.Slice = func(context.Context, string, []device.Place, []device.Place) error {
			undoing <- struct{}{}
			<-preparing
			return nil
		}
		go func() { released <- unprepare(ctx, d, "claim") }()
		<-undoing
		require.ErrorContains(t, prepareAt(ctx, d, "claim", place, false), "released", place)
		require.NoError(t, <-released)
	}
}

func TestASliceThatCannotBeUndoneIsReportedBesideAClaimedOne(t *testing.T) {
	ctx, d := t.Context(), newSlicingDriver(t)
	require.NoError(t, prepareAt(ctx, d, "claim", upperHalf, false))
	inUse, changed := errors.New("in use"), make(chan struct{}, 8)
	d.Changed = func() { changed <- struct{}{} }
	d.Slice = func(_ context.Context, _ string, _, create []device.Place) error {
		if len(create) > 0 {
			return nil // A Slicer does not fail a new slice over an old one.
		}
		return inUse
	}
	gpu := &device.GPU{OnDemand: &device.OnDemand{Made: map[device.Place]*device.GPU{lowerHalf: {}, upperHalf: {}}}}
	gpu.ID = "GPU-0"
	d.Tidy(ctx, gpu)
	<-changed // The call has ended.
	<-changed // Its outcome is known.
	require.ErrorIs(t, d.TidyError("GPU-0"), inUse)
}
