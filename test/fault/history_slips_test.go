package fault_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"riser.io/riser/api/v1alpha1"
)

// This file writes the first part of a history, in which an admin slips. Each slip strikes the
// victim while every node is busy, and is corrected before the next, so that its cost is its own.

// typosPerHistory is how many fields one history mistypes. It also makes one of the mishaps.
const typosPerHistory = 4

// victimOn returns the policy that an admin slips on. It has a machine's first card on every node.
func victimOn(m machine) policy {
	p := policy{name: "p1", family: "p1", nodes: []int{0, 1, 2}, priority: 1, budget: 1, drain: v1alpha1.DrainEvict, machine: m}
	switch card := m.functions()[0]; m {
	case nics:
		p.pools = []pool{{name: "a", device: port0, numVFs: 4, vfs: "0-2", mtu: 4000}}
	case instincts:
		p.pools = []pool{{name: "a", device: card, compute: "QPX"}}
	default:
		p.pools = []pool{{name: "a", device: card, profile: "3g.40gb"}}
	}
	if m == bareH100s || m == instincts {
		p.driver = oldDriver
	}
	return p
}

// neighbourOn returns a policy that has the second card. Its budget would let any slip through.
func neighbourOn(m machine) policy {
	p := policy{name: "p2", family: "p2", nodes: []int{0, 1, 2}, priority: 1, budget: nodeCount, drain: v1alpha1.DrainEvict, machine: m}
	p.pools = []pool{{name: "a", device: m.functions()[1]}}
	if m == nics {
		p.pools[0].device, p.pools[0].numVFs = port1, 2
	}
	return p
}

// rivalOf returns a policy that wants the victim's card in another way, and everywhere at once.
func rivalOf(victim policy, priority int32) policy {
	rival := victim
	// Its name comes first, so it would win a tie that went by name.
	rival.name, rival.family = "a-"+victim.name, "rival"
	rival.priority, rival.budget, rival.drain = priority, nodeCount, v1alpha1.DrainEvict
	wish := victim.pools[0]
	switch victim.machine {
	case nics:
		wish.numVFs = 3
	case instincts:
		wish.compute = "DPX"
	default:
		wish.profile = "1g.20gb"
	}
	if rival.pools = []pool{wish}; victim.machine == bareH100s {
		rival.driver = newDriver
	}
	return rival
}

// slip is a mistake, and the way back from it.
type slip struct {
	name    string
	outcome outcome
	// reloads is true if it loads the driver anew at the same version, whether or not that can work.
	reloads bool
	mistake []event
	// goesOn is the victim with which the mistake goes on once a pause is lifted, if it is still there.
	goesOn *policy
	// correction leaves the cluster with survivor in the victim's place.
	correction []event
	survivor   policy
}

// mishap is a slip with whole policies.
type mishap string

const (
	prune           mishap = "a policy is pruned"
	pruneThenRename mishap = "a policy is pruned, and comes back under another name"
	renameThenPrune mishap = "a policy gets a twin under another name, and is pruned"
	equalRival      mishap = "a rival of equal priority"
	higherRival     mishap = "a rival of higher priority"
)

func mishaps() []mishap {
	return []mishap{prune, equalRival, renameThenPrune, higherRival, pruneThenRename}
}

// slipCount is how many different slips the histories make between them.
func slipCount() int { return len(typos()) + int(machineCount)*len(mishaps()) }

func typosOn(m machine) []*typo {
	return slices.DeleteFunc(typos(), func(t *typo) bool { return t.machine != m })
}

// turnsOn is how many of a machine's histories it takes to make all its slips.
func turnsOn(m machine) int {
	return max(len(mishaps()), (len(typosOn(m))+typosPerHistory-1)/typosPerHistory)
}

func (t *typo) on(victim policy) slip {
	wrong := victim
	wrong.typo = t
	s := slip{name: t.String(), outcome: t.outcome, reloads: t.outcome == reloads || strings.HasSuffix(t.field, ".module"), survivor: victim}
	if t.outcome == rejected {
		s.mistake = []event{applyInVain(wrong)}
	} else {
		s.mistake, s.goesOn, s.correction = []event{apply(wrong)}, &wrong, []event{apply(victim)}
	}
	return s
}

func (m mishap) on(victim policy) slip {
	s := slip{name: string(m), outcome: rollsOut, survivor: victim}
	twin := victim
	twin.name += "-renamed"
	switch m {
	case prune:
		s.mistake, s.correction, s.survivor = []event{deletePolicy(victim.name)}, []event{apply(twin)}, twin
	case pruneThenRename:
		s.mistake, s.survivor = []event{deletePolicy(victim.name), pause(time.Second), apply(twin)}, twin
	case renameThenPrune:
		s.mistake, s.survivor, s.outcome = []event{apply(twin), deletePolicy(victim.name)}, twin, costsNothing
	case equalRival, higherRival:
		rival := rivalOf(victim, victim.priority+1)
		if m == equalRival {
			rival.priority, s.outcome = victim.priority, costsNothing
		}
		s.mistake, s.goesOn, s.correction = []event{apply(rival)}, &victim, []event{deletePolicy(rival.name)}
	}
	return s
}

// slips opens a history. A machine's histories take its typos and the mishaps in turn.
func (a *author) slips(turn int) []event {
	own := typosOn(a.machine)
	rand.New(rand.NewPCG(1, 0)).Shuffle(len(own), func(i, j int) { own[i], own[j] = own[j], own[i] })
	victim, neighbour := victimOn(a.machine), neighbourOn(a.machine)
	victim.budget, victim.alsoEvict = pick[int32](a, 1, 1, 1, 2), a.alsoEvict()
	victim.pools[0].dra, neighbour.pools[0].dra = a.machine == nics && a.chance(3), a.machine == nics && a.chance(2)

	var makers []func(policy) slip
	for i := range typosPerHistory {
		t := own[(turn*typosPerHistory+i)%len(own)]
		makers = append(makers, t.on)
		victim.pools[0].dra = victim.pools[0].dra && t.field != "pools.api"
	}
	makers = slices.Insert(makers, a.IntN(len(makers)), mishaps()[(turn+int(a.machine))%len(mishaps())].on)

	history := []event{apply(victim), apply(neighbour), converge()}
	for _, maker := range makers {
		var events []event
		events, victim = a.episode(victim, neighbour, maker)
		history = append(history, events...)
	}
	a.policies[victim.name], a.policies[neighbour.name], a.created = victim, neighbour, 2
	return history
}

// episode writes one slip from rest to rest, and returns the policy that is then in the victim's place.
// Half of them begin under a pause or Manual, which is lifted once it has been seen to hold.
func (a *author) episode(victim, neighbour policy, maker func(policy) slip) (events []event, survivor policy) {
	restrained := victim
	switch a.IntN(4) {
	case 0:
		restrained.budget = 0
	case 1:
		restrained.drain = v1alpha1.DrainManual
	}
	lifted := func(p policy) policy {
		p.budget, p.drain = victim.budget, victim.drain
		return p
	}
	isRestrained := restrained.budget != victim.budget || restrained.drain != victim.drain
	if isRestrained {
		events = append(events, apply(restrained), converge())
	}

	s := maker(restrained)
	events = append(events, occupy(a.jobs(victim), a.jobs(neighbour)), beginSlip(s, victim.budget))
	events = slices.Concat(events, a.someFaults(), s.mistake, a.someFaults(), []event{settle()})
	if isRestrained && s.goesOn != nil {
		events = append(events, apply(lifted(*s.goesOn)), settle())
		s = maker(victim)
	}
	events = append(events, s.correction...)
	if survivor = lifted(s.survivor); isRestrained && s.goesOn == nil {
		events = append(events, apply(survivor))
	}
	return append(events, converge(), endSlip()), survivor
}

// jobs returns a pod for each node that holds a unit of the policy.
func (a *author) jobs(p policy) (pods []pod) {
	for node := range nodeCount {
		pods = append(pods, pod{node: node, resource: resourceName(p.family, p.pools[0].name), holding: inContainer, fragile: a.fragility()})
	}
	return pods
}

func (a *author) someFaults() (events []event) {
	for range 1 + a.IntN(2) {
		e := a.choose(a.faults())
		e.rest = a.upTo(300 * time.Millisecond)
		events = append(events, e)
	}
	return events
}

func (s slip) String() string { return fmt.Sprintf("%s, which %s", s.name, s.outcome) }
