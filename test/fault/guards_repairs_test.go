package fault_test

import (
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
)

// repairGuards are those that keep a repair from harming a pod, and from giving back a GPU without evidence.
func repairGuards() []guard {
	h100 := pool{name: "a", device: h100s.functions()[0]}
	p := policy{name: "p", family: "p", nodes: []int{0}, budget: 1, drain: v1alpha1.DrainWait, pools: []pool{h100}}
	// This holder has no file open, so the driver would let the reset through.
	holder := pod{number: 1, node: 0, resource: resourceName("p", h100.name), holding: inEndedInit}
	fault := breakGPU(0, h100.device, simhost.Fault{Kind: simhost.FaultXID, XID: 119, Until: simhost.UntilReset})

	return []guard{{
		name: "a reset waits for its holders",
		edits: []edit{
			{"plan/repair/remedy.go", `case len(jobs) > 0 && job.Drain`, `case false && len(jobs) > 0 && job.Drain`},
			{"plan/schedule/repairs.go", `len(job.Holders) == 0`, `true`},
			{"agent/apply.go", `return errHeld`, `_ = errHeld`},
		},
		history: []event{apply(p), converge(), startPod(holder), awaitHolder(holder), fault, pause(10 * time.Second)},
		machine: h100s,
		breaks:  heldUnchanged, symptom: "while the kubelet has given",
	}, {
		name:    "a GPU is checked after its reset",
		edits:   []edit{{"plan/repair/track.go", "} else {\n\t\t\tt.beginCheck(isEvent)", "} else {\n\t\t\tt.close(v1alpha1.OutcomeRepaired, \"\")"}},
		history: []event{apply(p), converge(), fault, pause(10 * time.Second)},
		machine: h100s,
		breaks:  provedHealthy, symptom: "is on offer again",
	}}
}
