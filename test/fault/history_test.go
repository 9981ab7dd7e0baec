package fault_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
)

// historyLength is how many events follow a history's slips.
const historyLength = 120

// author writes one history. It keeps track of the policies, so that edits are valid and pods ask
// for what is about to exist.
type author struct {
	*rand.Rand
	machine       machine
	policies      policies
	created, pods int
}

// machineOf lets the machines take turns.
func machineOf(seed uint64) machine { return machine(seed % uint64(machineCount)) }

// randomHistory returns a history that depends on nothing but the seed.
func randomHistory(seed uint64) []event {
	a := &author{Rand: rand.New(rand.NewPCG(seed, 0)), machine: machineOf(seed), policies: policies{}}
	history := append(a.slips(int(seed/uint64(machineCount))), a.withoutConflict(a.create))
	for range 2 * nodeCount {
		history = append(history, a.startPod())
	}
	history = append(history, pause(time.Second))

	var body []event
	for range historyLength {
		body = append(body, a.withoutConflict(a.next))
	}
	// These strike every history that runs alongside, and take seconds, so each has only one.
	shared := [sideBySide]event{failOver(true), stopAPIServer(a.upTo(3 * time.Second)), failOver(false), failOver(true)}
	body = slices.Insert(body, a.IntN(len(body)), shared[seed%sideBySide])
	for _, e := range body {
		e.rest = a.upTo(500 * time.Millisecond)
		history = append(history, e)
	}
	return slices.Concat(history, a.mendDrivers(), a.breakTies())
}

// choice is a kind of event, and how often it comes.
type choice struct {
	weight int
	write  func() event
}

func (a *author) choose(choices []choice) event {
	var writers []func() event
	for _, c := range choices {
		writers = append(writers, slices.Repeat([]func() event{c.write}, c.weight)...)
	}
	return pick(a, writers...)()
}

func (a *author) next() event {
	node := a.IntN(nodeCount)
	return a.choose(append(a.faults(), []choice{
		{16, a.edit},
		{4, a.createOrDelete},
		{28, a.startPod},
		{4, func() event { return deletePod(a.recentPod()) }},
		{3, func() event { return finishHolder(node, a.IntN(100)) }},
		{12, func() event { return unblock(node) }},
	}...))
}

func (a *author) faults() []choice {
	node := a.IntN(nodeCount)
	return []choice{
		{24, func() event { return setTrap(node, a.trap()) }},
		{5, func() event { return killAgent(node) }},
		{4, func() event { return stopKubelet(node, a.upTo(time.Second)) }},
		{3, func() event { return reboot(node, a.chance(2)) }},
		{2, func() event { return cutOff(node, a.upTo(2*time.Second)) }},
	}
}

func pick[T any](a *author, choices ...T) T { return choices[a.IntN(len(choices))] }

// chance is true one time in n.
func (a *author) chance(n int) bool { return a.IntN(n) == 0 }

func (a *author) upTo(longest time.Duration) time.Duration {
	return time.Duration(a.Int64N(longest.Milliseconds())) * time.Millisecond
}

func (a *author) trap() trap {
	t := trap{kind: pick(a, killBefore, killAfter, killAfter, refuse, failAfter, ignore, hang), skip: a.IntN(4)}
	if t.kind == hang {
		t.length = a.upTo(3 * time.Second)
		if a.chance(12) {
			t.length += 30 * time.Second // The agent reports it as stuck.
		}
	}
	return t
}

func (a *author) somePolicy() policy {
	return a.policies[pick(a, slices.Sorted(maps.Keys(a.policies))...)]
}

func (a *author) createOrDelete() event {
	if count := len(a.policies); count == 1 || count == 2 && a.chance(2) {
		return a.create()
	}
	name := a.somePolicy().name
	delete(a.policies, name)
	return deletePolicy(name)
}

func (a *author) create() event {
	a.created++
	name := fmt.Sprint("p", a.created)
	p := policy{
		name: name, family: name, nodes: a.selection(), priority: a.priority(),
		budget: pick[int32](a, 1, 1, 2), drain: a.drain(), alsoEvict: a.alsoEvict(),
	}
	if a.machine == nics {
		for range 2 + a.IntN(2) {
			a.addPool(&p)
		}
	} else {
		a.equip(&p)
	}
	a.policies[p.name] = p
	return apply(p)
}

// priorities is how many there are to pick from: few enough for ties to happen.
const priorities = 5

func (a *author) priority() int32 { return a.Int32N(priorities) }

// breakTies gives each policy a priority of its own, as their admin would, and keeps their order throughout.
func (a *author) breakTies() (events []event) {
	for rank, p := range a.policies.byPrecedence() {
		p.priority = int32(priorities + len(a.policies) - rank)
		events = append(events, apply(p))
	}
	return events
}

func (a *author) alsoEvict() []v1alpha1.FragilePods {
	return pick(a, nil, nil, []v1alpha1.FragilePods{v1alpha1.BarePods}, []v1alpha1.FragilePods{v1alpha1.LocalData, v1alpha1.VirtualMachines})
}

func (a *author) fragility() fragility {
	if !a.chance(4) {
		return ""
	}
	return pick(a, bare, bare, withLocalData, withLocalData, doNotDisrupt, unsafeToEvict)
}

func (a *author) selection() []int {
	nodes := a.Perm(nodeCount)[:pick(a, 1, nodeCount-1, nodeCount, nodeCount)]
	slices.Sort(nodes)
	return nodes
}

func (a *author) drain() v1alpha1.DrainMode {
	return pick(a, v1alpha1.DrainEvict, v1alpha1.DrainEvict, v1alpha1.DrainEvict, v1alpha1.DrainEvict, v1alpha1.DrainWait, v1alpha1.DrainManual)
}

func (a *author) addPool(p *policy) {
	added := pool{name: a.freeName(*p), device: pick(a, port0, port0, port1, port1, gpu), numVFs: a.numVFs(), vfio: a.chance(2), dra: a.chance(3), mtu: a.mtu()}
	for _, other := range p.pools {
		if other.device == added.device {
			added.numVFs = other.numVFs
		}
	}
	added.vfs = a.vfs(added.numVFs)
	p.pools = append(p.pools, added)
}

// freeName draws from few names, so that one comes back while a pod still holds a unit under it.
func (a *author) freeName(p policy) string {
	return pick(a, slices.DeleteFunc([]string{"a", "b", "c", "d", "e"}, func(name string) bool {
		return slices.ContainsFunc(p.pools, func(other pool) bool { return other.name == name })
	})...)
}

func (a *author) numVFs() int32 { return 2 + a.Int32N(3) }
func (a *author) mtu() int32    { return pick[int32](a, 0, 0, 4000, 9000) }

func (a *author) vfs(count int32) string {
	if a.chance(4) {
		return ""
	}
	first := a.Int32N(count)
	return fmt.Sprintf("%d-%d", first, first+a.Int32N(count-first))
}

func (a *author) edit() event {
	p := a.somePolicy()
	p.pools = slices.Clone(p.pools)
	switch choice := a.IntN(12); {
	case choice == 0:
		p.nodes = a.selection()
	case choice == 1:
		p.priority = a.priority()
	case choice == 2:
		p.drain = a.drain()
	case a.machine == nics:
		a.editNICs(&p)
	default:
		a.editGPUs(&p)
	}
	a.policies[p.name] = p
	return apply(p)
}

func (a *author) editNICs(p *policy) {
	i := a.IntN(len(p.pools))
	edited := &p.pools[i]
	switch a.IntN(10) {
	case 9:
		edited.dra = !edited.dra
	case 0, 1:
		a.divide(p, edited.device)
	case 2:
		edited.vfs = a.vfs(edited.numVFs)
	case 3, 4:
		edited.vfio = !edited.vfio
	case 5:
		edited.name = a.freeName(*p)
	case 6:
		edited.mtu = a.mtu()
	default:
		if count := len(p.pools); count == 1 || count < 4 && a.chance(2) {
			a.addPool(p)
		} else {
			p.pools = slices.Delete(p.pools, i, i+1)
		}
	}
}

// divide gives a port another number of VFs, and keeps each range that still fits.
func (a *author) divide(p *policy, port string) {
	count := a.numVFs()
	for i := range p.pools {
		if pool := &p.pools[i]; pool.device == port {
			pool.numVFs = count
			if _, last := vfRange(&v1alpha1.SRIOV{VFs: pool.vfs}); pool.vfs != "" && last >= int(count) {
				pool.vfs = a.vfs(count)
			}
		}
	}
}

func (a *author) startPod() event {
	a.pods++
	p := pod{number: a.pods, node: a.IntN(nodeCount), lingers: a.chance(4), fragile: a.fragility()}
	if resources := slices.Sorted(maps.Keys(a.policies.layout(p.node).pools())); len(resources) > 0 && !a.chance(8) {
		p.resource, p.holding = pick(a, resources...), pick(a, inContainer, inContainer, inEndedInit, inRunningInit)
	}
	return startPod(p)
}

func (a *author) recentPod() int { return a.pods - a.IntN(min(a.pods, 15)) }
