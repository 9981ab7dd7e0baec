package fault_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

// This file has the histories in which GPUs are shared through MPS, and their invariants.

const (
	limited        invariant = "no MPS client runs without its limits"
	clientsSurvive invariant = "Riser ends no MPS client"
)

const (
	// mpsHistoryLength is how many events such a history has.
	mpsHistoryLength = 80
	h100MiB          = 81559
)

// TestRandomMPS plays histories in which MPS daemons are killed, besides the other faults.
func TestRandomMPS(t *testing.T) {
	if !soaking() && os.Getenv("RISER_SEED") == "" {
		t.Skip("it is part of make soak; set RISER_SEED to play one history")
	}
	playSeeds(t, sideBySide, mpsMachineOf, mpsHistory, func(w *world, _ uint64, _ int) bool { return w.faults.total() < soakFaults })
}

// mpsMachineOf lets the host's driver and the driver container take turns.
func mpsMachineOf(seed uint64) machine { return []machine{h100s, bareH100s}[seed%2] }

func mpsHistory(seed uint64) []event {
	a := &author{Rand: rand.New(rand.NewPCG(seed, 2)), machine: mpsMachineOf(seed), policies: policies{}}
	history := []event{watchMPS(), a.createShared(), converge()}
	for range 3 * nodeCount {
		history = append(history, a.startPod())
	}
	for range mpsHistoryLength {
		e := a.nextAmongClients()
		e.rest = a.upTo(500 * time.Millisecond)
		history = append(history, e)
	}
	history = append(history, finishStranded(), converge(), awaitDaemons(), judgeClients())
	// A fault that nothing has announced yet would still be there when the policy goes. A reboot ends every kind.
	for node := range nodeCount {
		history = append(history, reboot(node, false))
	}
	return history
}

func (a *author) createShared() event {
	p := policy{
		name: "p", family: "p", nodes: []int{0, 1, 2}, budget: 2, drain: a.drain(), machine: a.machine, driver: a.driver(oldDriver),
		repair: &v1alpha1.Repair{UpTo: v1alpha1.RecoveryReset, Drain: pick(a, v1alpha1.DrainWait, v1alpha1.DrainEvict)},
	}
	for _, card := range a.machine.functions() {
		p.pools = append(p.pools, pool{name: a.freeName(p), device: card, sharing: a.mps()})
	}
	a.policies[p.name] = p
	return apply(p)
}

func (a *author) mps() v1alpha1.Sharing {
	return v1alpha1.Sharing{Strategy: v1alpha1.SharingMPS, Replicas: 2 + a.Int32N(3)}
}

func (a *author) editShared() event {
	p := a.policies["p"]
	p.pools = slices.Clone(p.pools)
	edited := &p.pools[a.IntN(len(p.pools))]
	switch choice := a.IntN(8); {
	case choice == 0 && a.machine != h100s:
		p.driver = a.driver(oldDriver, newDriver)
	case choice == 1:
		edited.name = a.freeName(p)
	case choice == 2:
		edited.profile, edited.sharing = "3g.40gb", v1alpha1.Sharing{}
	case choice == 3:
		edited.profile, edited.sharing = "", v1alpha1.Sharing{Strategy: v1alpha1.SharingTimeSlicing, Replicas: 3}
	default:
		edited.profile, edited.sharing = "", a.mps()
	}
	a.policies[p.name] = p
	return apply(p)
}

func (a *author) nextAmongClients() event {
	node, card := a.IntN(nodeCount), pick(a, a.machine.functions()...)
	return a.choose([]choice{
		{16, func() event { return killDaemon(node, card, a.chance(2)) }},
		{10, func() event { return killAgent(node) }},
		{10, func() event { return setTrap(node, a.shortTrap()) }},
		{3, func() event { return reboot(node, false) }},
		{2, func() event { return stopKubelet(node, a.upTo(time.Second)) }},
		{3, func() event {
			return breakGPU(node, card, simhost.Fault{Kind: simhost.FaultECC, Until: simhost.UntilReset})
		}},
		{6, a.editShared},
		{18, a.startPod},
		{4, func() event { return idleClient(node, a.IntN(100)) }},
		{8, func() event { return finishHolder(node, a.IntN(100)) }},
		{10, func() event { return unblock(node) }},
	})
}

// shortTrap never hangs for so long that the agent gives NVIDIA's library up, which takes every GPU off offer.
func (a *author) shortTrap() trap {
	t := a.trap()
	t.length = min(t.length, 3*time.Second)
	return t
}

func killDaemon(index int, address string, withServer bool) event {
	kind := "MPS daemon killed"
	if withServer {
		kind += " with its server"
	}
	return event{text: fmt.Sprintf("on node %d, %s: %s", index, address, kind), do: func(_ context.Context, r *run) error {
		n, o := r.nodes[index], r.observer
		o.mu.Lock()
		killed, err := n.Host.KillMPS(address, withServer)
		if record := o.nodes[n.Name]; killed {
			if record.daemonless == nil {
				record.daemonless = map[string]bool{}
			}
			record.daemonless[address] = true
			r.fired(kind, n.Name)
		}
		o.mu.Unlock()
		return errors.Join(err, r.checkClients(n))
	}}
}

// noteDaemon takes in that a unit has come on offer.
func (n *nodeRecord) noteDaemon(unit string) {
	if !n.daemonless[unit] {
		return
	}
	if pid, _ := n.Host.MPSDaemon(unit); pid != 0 || mpsDivision(n.Host, unit) == "" {
		delete(n.daemonless, unit)
	}
}

// idleClient leaves a container that has no process on the GPU, and may start one at any time.
func idleClient(index, choice int) event {
	return event{text: fmt.Sprint("let an MPS client go idle on node ", index), do: func(_ context.Context, r *run) error {
		if clients := r.nodes[index].Host.MPSClients(); len(clients) > 0 {
			_ = clients[choice%len(clients)].Idle() // The only error is that it has just ended.
		}
		return nil
	}}
}

// watchMPS has each client's container start another CUDA process before and after each write to its host.
func watchMPS() event {
	return event{text: "watch the MPS clients", do: func(_ context.Context, r *run) error {
		for _, n := range r.nodes {
			n.Host.Intercept(func(_ simhost.Write, apply func() error) error {
				before := r.checkClients(n)
				err := apply()
				if violation := errors.Join(before, r.checkClients(n)); violation != nil {
					r.fail(violation)
				}
				return err
			})
		}
		return nil
	}}
}

// checkClients lets a new process fail or wait. If it runs, it has the limits that its container began with.
func (r *run) checkClients(n *node) error {
	for _, client := range n.Host.MPSClients() {
		if replicas := 100 / max(1, client.ThreadPercent); client.CUDALimits != limitsOf(int32(replicas)) {
			return limited.violated("process %d of %s has the limits %+v", client.PID, n.Name, client.CUDALimits)
		}
		limits, err := client.Fork()
		switch {
		case err != nil:
			r.activity.add("CUDA processes refused")
		case limits != client.CUDALimits:
			return limited.violated("a new process beside process %d of %s has the limits %+v; want %+v", client.PID, n.Name, limits, client.CUDALimits)
		default:
			r.activity.add("CUDA processes limited")
		}
	}
	return nil
}

func limitsOf(replicas int32) simhost.CUDALimits {
	return simhost.CUDALimits{MemoryMiB: h100MiB / int(replicas), ThreadPercent: 100 / int(replicas)}
}

// finishStranded lets the pods finish that a GPU without a daemon waits for, as its fault tells an admin to.
func finishStranded() event {
	return eventually("let those finish whose daemon has died", converges, func(_ context.Context, r *run, index int) error {
		n := r.nodes[index]
		var errs []error
		for _, address := range r.machine.functions() {
			if pid, _ := n.Host.MPSDaemon(address); pid != 0 && n.Host.NVIDIA().ComputeMode(address) == fakenvml.ModeExclusive {
				continue
			}
			for _, h := range n.Kubelet.Holdings() {
				if r.observer.unitOf(h.Pod) == address && mpsDivision(n.Host, address) != "" {
					r.finish(n, h)
					errs = append(errs, fmt.Errorf("%s held %s", h.Pod, address))
				}
			}
		}
		return errors.Join(errs...)
	})
}

// awaitDaemons checks that just the GPUs which are shared through MPS have a daemon, with their pool's limits.
func awaitDaemons() event {
	return eventually("wait for the daemons", converges, func(_ context.Context, r *run, index int) error {
		n := r.nodes[index]
		for _, address := range r.machine.functions() {
			want, wantMode := simhost.CUDALimits{}, fakenvml.ModeDefault
			if sharing := r.policies.layout(index).claims[address].sharing; sharing.Strategy == v1alpha1.SharingMPS {
				want, wantMode = limitsOf(sharing.Replicas), fakenvml.ModeExclusive
			}
			_, limits := n.Host.MPSDaemon(address)
			if mode := n.Host.NVIDIA().ComputeMode(address); limits != want || mode != wantMode {
				return fmt.Errorf("%s has the limits %+v and the compute mode %d; want %+v and %d", address, limits, mode, want, wantMode)
			}
		}
		return nil
	})
}

// judgeClients looks for a server that an agent, be it a new one, has ended under its clients.
func judgeClients() event {
	return event{text: "judge the MPS clients", do: func(_ context.Context, r *run) error {
		var errs []error
		for _, n := range r.nodes {
			errs = append(errs, r.checkClients(n))
			for _, w := range n.Host.Writes() {
				if w.Op == simhost.OpSandboxEnd && len(w.Disturbed) > 0 {
					errs = append(errs, clientsSurvive.violated("%s on %s has ended process %d", w, n.Name, w.Disturbed[0].PID))
				}
			}
		}
		return errors.Join(errs...)
	}}
}

// mpsDivision says among how many a GPU is shared through MPS. Only the agent's record tells that while the daemon is down.
func mpsDivision(h *simhost.Host, address string) string {
	var record struct{ Replicas int }
	stored, _ := h.Files().ReadFile("/run/riser/nvidia-mps-" + address)
	if json.Unmarshal(stored, &record) != nil {
		return ""
	}
	return fmt.Sprint("MPS ", record.Replicas)
}

// replicasOf returns the kubelet's names for some units of the claim's pool.
func (c claim) replicasOf(ids []string) []string {
	if c.sharing.Replicas == 0 {
		return ids
	}
	var replicas []string
	for _, id := range ids {
		for i := range c.sharing.Replicas {
			replicas = append(replicas, fmt.Sprint(id, "::", i))
		}
	}
	return replicas
}
