package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/plan"
)

// pass takes the node one round towards its spec, and reports whether to look again soon. A pass
// waits for nothing without a time limit.
func (a *agent) pass(ctx context.Context) (poll bool) {
	node := a.link.Node()
	next, err := a.nextJournal(node)
	if err != nil {
		a.reportFailure(node, lastStatus(node), v1alpha1.ReasonJournalFailed, err)
		return true
	}
	if next.Spec == nil {
		return false // Only a spec may release anything, the files of an earlier run included.
	}

	a.loadConnectionManager(ctx, next.Spec)
	in := plan.Input{Spec: *next.Spec, State: next.State}
	if node != nil {
		in.Generation = node.Generation
	}
	// Before discovery, so that no step counts as done whose effect it may have missed.
	in.Running, in.Attempts = a.runner.state(in.Generation)
	scan := inventory.Config{
		Spec: next.Spec, Serving: plan.Serving(a.Vendors, next.Spec, next.State, a.usage),
		Faults: next.State.FaultsByBoot(), Blocked: a.runner.blockedVendors(), Features: next.State.Features(), Tested: next.State.Tested(),
	}
	a.dra.Scanning()
	overlookPods := a.dra.Networks.Overlook()
	inv, scanErr := a.scanner.Scan(ctx, scan)
	if ctx.Err() != nil {
		return false
	}
	if inv == nil {
		a.markUnhealthy(func(string, string) string { return "the agent cannot read the node's devices" })
		a.keepServing(ctx, false)
		a.reportFailure(node, lastStatus(node), v1alpha1.ReasonDiscoveryFailed, scanErr)
		return true
	}
	in.Inventory, in.Now = inv, time.Now().UTC().Truncate(time.Second)
	overlookPods(inv)
	in.State.Recall(inv)
	a.scanned.Store(inv)
	in.OnDemandRefusal = a.onDemandRefusal(ctx, in)
	claims, claimsErr := a.dra.Claims()
	view := a.finder.Find(ctx, resourceNames(next.Spec), claims)
	if ctx.Err() != nil {
		return false
	}
	var problems problemList
	if claimsErr != nil {
		view.HoldClaimable(in.State.Offers)
		problems.add(v1alpha1.ReasonJournalFailed, "Nothing is offered through DRA: %v.", claimsErr)
	}
	if in.Usage = view.Usage; in.Usage.Unknown == "" {
		a.usage, a.checkpointed = in.Usage, view.Entries
	}
	if !maps.Equal(scan.Serving, plan.Serving(a.Vendors, next.Spec, next.State, a.usage)) {
		a.wake() // Another plugin has come or gone, so the GPUs were scanned with the wrong goal.
		return false
	}
	in.ExcuseAllocated()
	holdAbandoned(in, claims)
	p := a.plan(in)

	a.markUnhealthy(faultsIn(p.Pools))
	if !a.dra.Withdraw(p.Pools, claims) || !a.plugins.Withdraw(forPlugins(p.Pools), view.Allocations) {
		a.wake()
		return false
	}
	next.State = p.State
	r := round{node: node, in: in, view: view, plan: p, journal: next}
	if scanErr != nil {
		a.endWithoutSteps(ctx, r, v1alpha1.ReasonDiscoveryFailed, scanErr)
		return true
	}
	failed := a.act(ctx, r, problems)
	if !slices.Equal(scan.Tested, p.State.Tested()) {
		a.wake() // A shared GPU changes its compute mode for a test, and back.
	}
	a.clearFreeShared(ctx, inv, in.Usage)
	faulty := slices.ContainsFunc(inv.Functions(), func(f *device.Function) bool { return f.ReadError != "" })
	// Once the last of a vendor's GPUs, or of a feature's units, has been given back, one more scan removes its files.
	needsCleanup := !maps.Equal(scan.Serving, plan.Serving(a.Vendors, next.Spec, p.State, a.usage)) || scan.Features != p.State.Features()
	return p.Poll || faulty || needsCleanup || failed
}

// problemList holds the agent's own problems, which come before the plan's.
type problemList []v1alpha1.Problem

func (l *problemList) add(reason v1alpha1.Reason, format string, args ...any) {
	*l = append(*l, v1alpha1.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// round is what one pass has found and planned.
type round struct {
	node *v1alpha1.DeviceNode
	in   plan.Input
	view holders.View
	plan *plan.Plan
	// journal has the plan's state, and is yet to be stored.
	journal *journal.Journal
}

// act carries out a plan whose withdrawals are done, and reports whether anything failed. Its order
// keeps the promises: a step is journalled on disk before it starts, and a unit at least for this
// boot before it is offered.
func (a *agent) act(ctx context.Context, r round, problems problemList) (failed bool) {
	p := r.plan
	// Files are pruned before the journal is written, which is the only record of some of them.
	if err := errors.Join(a.plugins.Prune(forPlugins(p.Pools)), a.files.Prune(p.Pools, a.journal.State.Offers, p.State.Offers)); err != nil {
		problems.add(v1alpha1.ReasonServingFailed, "The files of withdrawn units cannot be removed: %v. Check the node's file systems.", err)
	}
	if err := a.vfs.Track(r.in, p); err != nil {
		problems.add(v1alpha1.ReasonServingFailed, "The VFs' settings cannot be recorded: %v.", err)
	}
	if err := a.keepVFsUnmanaged(ctx, r.in.Inventory, p); err != nil {
		problems.add(v1alpha1.ReasonServingFailed, "NetworkManager cannot be kept off the VFs: %v. Check that /run is writable and has room.", err)
	}
	saveErr := r.journal.Save(a.disk)
	if saveErr == nil {
		a.runner.start(ctx, p)
	} else if err := r.journal.SaveForBoot(a.disk); err != nil {
		a.endWithoutSteps(ctx, r, v1alpha1.ReasonJournalFailed, saveErr)
		return true
	}
	a.journal = r.journal

	problems = append(problems, a.serve(ctx, r.node, p, r.view)...)
	problems = append(problems, a.tidySlices(ctx, r.in.Inventory, p.State)...)
	logOffers(a.served.Swap(&served{r.in.Inventory, p.Pools}).pools, p.Pools)
	status := report.Status(r.in.Inventory, p, problems...)
	if saveErr != nil {
		a.reportFailure(r.node, status, v1alpha1.ReasonJournalFailed, saveErr)
		return true
	}
	a.report(r.node, status, len(p.Batches)+len(r.in.Running) > 0)
	return len(problems) > 0
}

// endWithoutSteps ends a pass whose plan can take units away, and do no more.
func (a *agent) endWithoutSteps(ctx context.Context, r round, reason v1alpha1.Reason, err error) {
	a.keepServing(ctx, r.view.Usage.Unknown == "")
	status := lastStatus(r.node)
	status.Faults = report.Status(r.in.Inventory, r.plan).Faults
	a.reportFailure(r.node, status, reason, err)
}

func resourceNames(spec *v1alpha1.DeviceNodeSpec) []string {
	var names []string
	for _, policy := range spec.Policies {
		for _, pool := range policy.Pools {
			names = append(names, pool.ResourceName)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// plan plans twice if anything is to change: looking through all processes is only worth it
// once it is known which functions that concerns.
func (a *agent) plan(in plan.Input) *plan.Plan {
	p := plan.Make(in)
	affected := sets.New(p.NewVFIOUnits...)
	for _, step := range slices.Concat(p.Steps, p.Active) {
		affected.Insert(step.Affects...)
	}
	processes := a.processes.Find(affected.UnsortedList())
	if len(processes) == 0 {
		return p
	}
	for address, found := range processes {
		in.Usage.Holders[address] = append(in.Usage.Holders[address], found...)
	}
	return plan.Make(in)
}
