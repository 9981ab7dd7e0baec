package fault_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// TestRandomSlices plays one short history of slices on demand, or that of RISER_SEED. With RISER_SOAK it goes on until enough faults have fired.
func TestRandomSlices(t *testing.T) {
	first, width, rounds := uint64(1), uint64(1), 1
	if text := os.Getenv("RISER_SEED"); text != "" {
		var err error
		first, err = strconv.ParseUint(text, 10, 64)
		require.NoError(t, err, "RISER_SEED must be a whole number")
	}
	if soaking() {
		width = sideBySide
	}
	if soaking() || os.Getenv("RISER_SEED") != "" {
		rounds = 4
	}
	w := newWorld(t, patience)
	var lanes sync.WaitGroup
	for lane := range width {
		lanes.Go(func() {
			for seed, goOn := first+lane, true; goOn; seed += width {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					if err := playSlices(t, w, seed, rounds); err != nil {
						t.Errorf("%v\n\nTo play the events again:\n\n\tRISER_SEED=%d go test ./test/fault -run TestRandomSlices -count 1", err, seed)
					}
				})
				goOn = soaking() && !t.Failed() && w.faults.total() < soakFaults
			}
		})
	}
	lanes.Wait()
	t.Logf("%d faults fired:\n%s\nBesides:\n%s", w.faults.total(), &w.faults, &w.activity)
}

// sliceRun is one playing of a history on one node. Its second GPU changes its MIG mode only at a reset, and is the
// one that fails. On a machine with its own driver an admin slices the first by hand, and on the other Riser upgrades the driver.
type sliceRun struct {
	*run
	watcher  *sliceWatcher
	resource string
	policy   *clustertest.Policy
	pods     []*clustertest.Pod
	// broken is true once the second GPU has failed.
	broken bool
}

func playSlices(t *testing.T, w *world, seed uint64, rounds int) error {
	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	r := &sliceRun{run: &run{world: w, Scenario: clustertest.New(t, lab), machine: []machine{bareH100s, h100s}[seed%2], trace: &trace{}, fail: fail}}
	r.resource = r.ID + ".example.com/gpu"
	n := &node{Node: r.StartNode(cluster.NodeOptions{Hardware: r.machine.hardware(), Grace: time.Second})}
	r.nodes, r.watcher = []*node{n}, watchSlices(r.run, n)
	n.Host.NVIDIA().DeferMIGMode(simhost.H100Address(1))
	n.AwaitJoined()
	r.policy = r.Policy("slices", r.spec(v1alpha1.AnyProfile, oldDriver))
	r.policy.AwaitReady()

	faults, lift := context.WithCancel(ctx)
	n.Host.Intercept(r.springTraps(faults, n))
	a := &author{Rand: rand.New(rand.NewPCG(seed, 2)), machine: r.machine}
	for range rounds {
		r.perform(ctx, r.round(a)...)
	}
	lift()
	r.lasting.Wait()
	// A fault that nothing has announced yet would still be there when the policy goes.
	r.perform(ctx, r.reboot(), r.settle(), request("delete all pods", func(ctx context.Context, _ *run) error { return r.deleteAllPods(ctx) }),
		r.claim("1g.10gb"), r.claim(v1alpha1.ProfileWhole), r.awaitPods(), r.restore())
	if ctx.Err() != nil {
		t.Cleanup(func() { t.Logf("What happened, with the history's events marked >:\n%s", r.trace) })
	}
	return context.Cause(ctx)
}

func (r *sliceRun) spec(profile, driver string) string {
	spec := fmt.Sprintf("pools: [{resourceName: %s, match: {kind: GPU}, mig: {profile: %q, onDemand: true}, api: DRA}]", r.resource, profile)
	if r.machine == bareH100s {
		spec += fmt.Sprintf("\ndrivers: {nvidia: {source: Container, image: registry.example/%s/driver, version: %q}}", r.ID, driver)
	}
	return spec
}

// round returns some events, and then the wait for the node to be right again.
func (r *sliceRun) round(a *author) (events []event) {
	for range 30 {
		e := a.choose([]choice{
			{30, func() event {
				return r.trapped(a, r.claim(pick(a, "1g.10gb", "1g.10gb", "1g.10gb+me", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb", v1alpha1.ProfileWhole)))
			}},
			{24, func() event { return r.trapped(a, r.endPod(a.IntN(100), a.chance(6))) }},
			{6, func() event { return killAgent(0) }},
			{3, func() event { return stopKubelet(0, a.upTo(time.Second)) }},
			{2, r.reboot},
			{2, func() event { return cutOff(0, a.upTo(2*time.Second)) }},
			{5, func() event { return r.sliceByHand(2 * a.IntN(4)) }},
			{2, r.breakSecondGPU},
			{2, func() event { return r.edit(pick(a, "*", "*", "*", "1g.10gb"), pick(a, oldDriver, newDriver)) }},
		})
		e.rest = a.upTo(700 * time.Millisecond)
		events = append(events, e)
	}
	return append(events, r.settle())
}

// trapped most often sets a trap for one of the calls by which a claim is prepared or released.
func (r *sliceRun) trapped(a *author, e event) event {
	if a.chance(3) {
		return e
	}
	set := setTrap(0, trap{kind: pick(a, killBefore, killBefore, killAfter, killAfter, killAfter, refuse, failAfter, ignore, hang), skip: a.IntN(3), length: a.upTo(2 * time.Second)})
	return event{text: set.text + "; " + e.text, do: func(ctx context.Context, r *run) error { return errors.Join(set.do(ctx, r), e.do(ctx, r)) }}
}

func (r *sliceRun) claim(profile string) event {
	return event{text: "start a pod that claims " + profile, do: func(context.Context, *run) error {
		r.pods = append(r.pods, r.nodes[0].Pod(nil, r.ClaimProfile(r.resource, profile)))
		return nil
	}}
}

// endPod deletes one of the pods. By force, the scheduler frees its slice before the kubelet has.
func (r *sliceRun) endPod(choice int, byForce bool) event {
	return request(fmt.Sprintf("delete a pod (by force: %t)", byForce), func(ctx context.Context, _ *run) error {
		if len(r.pods) == 0 {
			return nil
		}
		var options []client.DeleteOption
		if byForce {
			options = append(options, client.GracePeriodSeconds(0))
		}
		i := choice % len(r.pods)
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: r.pods[i].Name}}
		r.pods = slices.Delete(r.pods, i, i+1)
		return client.IgnoreNotFound(lab.Client.Delete(ctx, pod, options...))
	})
}

func (r *sliceRun) deleteAllPods(ctx context.Context) error {
	r.pods = nil
	return lab.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(metav1.NamespaceDefault), client.MatchingLabels{clustertest.Label: r.ID})
}

func (r *sliceRun) reboot() event {
	e := reboot(0, false)
	return event{text: e.text, do: func(ctx context.Context, run *run) error {
		defer r.watcher.forgetForeign()
		return e.do(ctx, run)
	}}
}

func (r *sliceRun) edit(profile, driver string) event {
	return event{text: fmt.Sprintf("offer the profile %s, under the driver %s where Riser installs it", profile, driver), do: func(context.Context, *run) error {
		r.policy.Update(r.spec(profile, driver))
		return nil
	}}
}

func (r *sliceRun) sliceByHand(start int) event {
	return event{text: fmt.Sprint("have an admin make, or destroy, a slice at ", start), do: func(context.Context, *run) error {
		if r.machine == h100s {
			r.watcher.toggleForeign(start)
		}
		return nil
	}}
}

// breakSecondGPU does so once in a history, since a GPU that keeps failing is given up on.
func (r *sliceRun) breakSecondGPU() event {
	return event{text: "give the second GPU a memory error", do: func(context.Context, *run) error {
		fault := simhost.Fault{Kind: simhost.FaultECC, Until: simhost.UntilReset}
		if !r.broken && r.nodes[0].Host.Break(simhost.H100Address(1), fault) == nil {
			r.broken = true
			r.fired("GPU fault", r.nodes[0].Name)
		}
		return nil
	}}
}

// settle waits until the GPUs have just the slices of their holders, and the node is at rest. Pods that are in the way of a change or a repair go.
func (r *sliceRun) settle() event {
	return eventually("let the node settle", noSliceLeaks, func(ctx context.Context, _ *run, _ int) error {
		r.watcher.removeForeign()
		var devices v1alpha1.DeviceNode
		var object corev1.Node
		key := client.ObjectKey{Name: r.nodes[0].Name}
		if err := errors.Join(lab.Client.Get(ctx, key, &devices), lab.Client.Get(ctx, key, &object)); err != nil {
			return err
		}
		status := devices.Status
		repairing := slices.ContainsFunc(status.Repairs, func(repairs v1alpha1.DeviceRepairs) bool { return repairs.Current != nil })
		held := slices.ContainsFunc(status.Problems, func(p v1alpha1.Problem) bool { return p.Reason == v1alpha1.ReasonDeviceHeld })
		if status.Change != nil || repairing || held {
			return errors.Join(r.deleteAllPods(ctx), errors.New("it is not at rest: "+summarise(status)))
		}
		return errors.Join(r.watcher.checkSlices(), checkAtRest(ctx, &object, &devices))
	})
}

// awaitPods shows that the GPUs still serve. Other pods may have been stranded by an edit, or by the admin's slices.
func (r *sliceRun) awaitPods() event {
	return eventually("wait until the pods run", converges, func(context.Context, *run, int) error {
		var errs []error
		for _, pod := range r.pods {
			errs = append(errs, pod.CheckRunning())
		}
		return errors.Join(errs...)
	})
}

// restore deletes the policy before the pods, so that Restore has slices to wait for.
func (r *sliceRun) restore() event {
	asFound := eventually("delete the policy and the pods", leavesNoTrace, func(context.Context, *run, int) error {
		now, err := r.nodes[0].Host.Snapshot()
		if diff := r.nodes[0].Found.Diff(now); err == nil && diff != "" {
			return errors.New("the host differs: " + diff)
		}
		return errors.Join(err, r.watcher.checkSlices())
	})
	return event{text: asFound.text, do: func(ctx context.Context, run *run) error {
		r.policy.Delete()
		return errors.Join(r.deleteAllPods(ctx), asFound.do(ctx, run))
	}}
}
