// Package holders finds out who uses a node's devices: pods, as the kubelet reports them;
// processes, by their open files; and other device plugins.
package holders

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/agent/dra"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/timelimit"
)

// admissionTime is how long a unit counts as held after Allocate, if the kubelet does not show it
// with a pod. The kubelet does that at once, unless the pod was refused for another reason.
const admissionTime = 10 * time.Second

const (
	// readTimeout is far longer than reading a device's files takes, unless its driver is stuck.
	readTimeout = 3 * time.Second
	// findTimeout bounds the kubelet's answer together with the reading of its files.
	findTimeout = 2 * kubeletTimeout
)

// Finder asks one node's kubelet who holds what, and is not safe for concurrent use.
type Finder struct {
	machine    host.Machine
	kubeletDir string
	ownPod     types.UID
	own        *deviceplugin.Server
	vendors    device.Vendors
	// otherPlugins are those that were serving when the kubelet was last asked, by resource name.
	otherPlugins map[string]otherPlugin
	// gpusByVendor has the last answer of each vendor's driver, and gpus all of them together.
	gpusByVendor map[v1alpha1.Vendor]aliases
	gpus         aliases

	findLimit, readLimit *timelimit.Limit
}

// NewFinder returns a finder for the agent that runs in ownPod, and whose plugins are own's.
func NewFinder(machine host.Machine, vendors device.Vendors, kubeletDir string, ownPod types.UID, own *deviceplugin.Server) *Finder {
	return &Finder{
		machine: machine, kubeletDir: kubeletDir, ownPod: ownPod, own: own, vendors: vendors, gpusByVendor: map[v1alpha1.Vendor]aliases{},
		findLimit: timelimit.New(findTimeout), readLimit: timelimit.New(readTimeout),
	}
}

// View is the kubelet's view of the devices at one moment.
type View struct {
	Usage plan.Usage
	// Grants are what the kubelet has stored for the containers that hold devices.
	Grants []cdi.Grant
	// Allocations are those of the agent's own plugins that Usage accounts for.
	Allocations []deviceplugin.Allocation
	// Unused are the prepared claims that have no pod on the node.
	Unused []types.UID
	// Entries say which container has which devices, for the pods that have started and not ended.
	Entries []deviceplugin.CheckpointEntry
}

// Find returns the kubelet's view. resources are the names that Riser is to serve, and claims
// those that it has prepared.
func (f *Finder) Find(ctx context.Context, resources []string, claims map[types.UID]dra.Claim) View {
	// The allocations come first: whatever is allocated from here on is for Withdraw to notice.
	allocations := f.own.Allocations()
	view, err := timelimit.Call(f.findLimit, "kubelet", func() (View, error) { return f.find(ctx, resources, claims, allocations), nil })
	if err != nil {
		why := fmt.Sprintf("reading its files in %s: %v", f.kubeletDir, err)
		return View{Allocations: allocations, Usage: plan.Usage{Holders: map[string][]plan.Holder{}, Unknown: why}}
	}
	return view
}

func (f *Finder) find(ctx context.Context, resources []string, claims map[types.UID]dra.Claim, allocations []deviceplugin.Allocation) View {
	view := View{Allocations: allocations, Usage: plan.Usage{Holders: map[string][]plan.Holder{}}}
	state, err := askKubelet(ctx, f.machine.Files(), f.kubeletDir)
	if err == nil {
		view.Grants, err = f.addCheckpoint(state)
	}
	if err != nil {
		view.Usage.Unknown = err.Error()
		return view
	}
	f.addAdmissions(state, view.Allocations)
	view.Unused = f.addClaims(state, claims)
	view.Entries = state.entries

	f.renewAliases()
	for id, holders := range state.holders {
		address := f.gpus.of(id)
		for _, holder := range holders {
			holder.ID = id
			view.Usage.Holders[address] = append(view.Usage.Holders[address], holder)
		}
	}
	view.Usage.ForeignGPUs = f.findGPUDrivers(ctx, state)
	f.addOtherPlugins(ctx, &view.Usage, state, resources)
	return view
}

// Pods returns the pods that hold each of the kubelet's device IDs. Unlike Find, it may be called from any goroutine.
func (f *Finder) Pods(ctx context.Context, claims map[types.UID]dra.Claim) (map[string][]plan.Holder, error) {
	state, err := askKubelet(ctx, f.machine.Files(), f.kubeletDir)
	if err != nil {
		return nil, err
	}
	f.addClaims(state, claims)
	return state.holders, nil
}

// addAdmissions covers the moment between an allocation and the kubelet's showing it.
func (f *Finder) addAdmissions(state *kubeletState, allocations []deviceplugin.Allocation) {
	var settled []deviceplugin.Allocation
	for _, a := range allocations {
		shown := slices.IndexFunc(state.holders[a.ID], func(h plan.Holder) bool { return h.Resource == a.Resource && h.IsPod() })
		switch {
		case time.Since(a.At) > admissionTime:
			settled = append(settled, a)
		case shown < 0:
			state.hold(a.ID, a.Resource, v1alpha1.Holder{Description: "a pod that the kubelet is admitting"})
		case state.holders[a.ID][shown].PodUID != "":
			// A pod has its UID here only once it has all of its devices, and the agent must look again until then.
			settled = append(settled, a)
		}
	}
	f.own.Forget(settled)
}
