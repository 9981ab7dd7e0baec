package linkhealth

import (
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

const (
	// pollInterval is how often the links are read between scans. Uncorrectable errors and lost carriers
	// raise events, and so start a scan. It is at most minSteady, so a poll always comes before a new fault is due to end.
	pollInterval = 30 * time.Second
	// A fault ends once its link has been steady for minSteady. That time doubles, up to maxSteady,
	// whenever the fault returns within relapseWindow of its end.
	minSteady, maxSteady = 30 * time.Second, 16 * time.Minute
	relapseWindow        = time.Hour
)

// rule says how many events within a window of time are a fault.
type rule struct {
	threshold uint64
	window    time.Duration
	code      v1alpha1.FaultCode
	degraded  bool
	// detail holds no count, so that the status stays the same while the fault lasts.
	detail string
}

func (r *rule) fault() device.Fault {
	return device.Fault{Code: r.code, Degraded: r.degraded, Detail: r.detail, Recovery: v1alpha1.RecoveryNone}
}

const (
	checkSlot  = " If this lasts, reseat the card and look in the node's kernel log (dmesg)"
	checkCable = " Check the cable and the switch, or set linkHealth: false in the pool"
)

var (
	uncorrectableErrors = &rule{
		threshold: 1, code: device.FaultPCIeErrors,
		detail: "its PCI Express link has had uncorrectable errors." + checkSlot,
	}
	correctableErrors = &rule{
		threshold: 100, window: time.Minute, code: device.FaultPCIeErrors, degraded: true,
		detail: "its PCI Express link corrects many errors." + checkSlot,
	}
	narrowLink = &rule{
		threshold: 1, code: device.FaultPCIeWidth, degraded: true,
		detail: "its PCI Express link uses fewer lanes than both of its ends have. Reseat the card, or move it to a slot with all lanes wired",
	}
	// A cable that is plugged in again may bounce once, so two losses are no flap.
	linkLosses = &rule{
		threshold: 3, window: 2 * time.Minute, code: device.FaultLinkFlap,
		detail: "its port keeps losing its link." + checkCable,
	}
	integrityErrors = &rule{
		threshold: 1, code: device.FaultPortErrors,
		detail: "its InfiniBand port has had link integrity errors or buffer overruns." + checkCable,
	}
	symbolErrors = &rule{
		threshold: 100, window: time.Minute, code: device.FaultPortErrors, degraded: true,
		detail: "its InfiniBand port has many symbol errors or link recoveries." + checkCable,
	}
	linkRecoveries = &rule{threshold: 5, window: time.Minute, code: device.FaultPortErrors, degraded: true, detail: symbolErrors.detail}
)

// The rules of each kind of link. Of two with the same code, the graver comes first.
var (
	pcieRules = []*rule{uncorrectableErrors, correctableErrors, narrowLink}
	portRules = []*rule{linkLosses, integrityErrors, symbolErrors, linkRecoveries}
)
