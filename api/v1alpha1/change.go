package v1alpha1

import "k8s.io/apimachinery/pkg/types"

// Change is a set of steps, or of withdrawals, that takes away something which a node offers or uses.
type Change struct {
	// Hash identifies the change. The hash stays the same while the change makes progress.
	Hash string `json:"hash"`

	// Reason is what the change is for. If that is several things, it is the one that reaches furthest.
	// +optional
	Reason ChangeReason `json:"reason,omitempty"`

	// Phase is how far the change has come.
	Phase ChangePhase `json:"phase"`

	// Policies are the policies that have an affected unit, before or after the change. Each must have room in its
	// rollout.maxUnavailable before the change can begin.
	// +listType=atomic
	Policies []string `json:"policies"`

	// Drain is the most cautious drain mode among those policies.
	Drain DrainMode `json:"drain"`

	// Held says why the change looks like a mistake. The change then needs approval, whatever its drain mode.
	// +optional
	Held string `json:"held,omitempty"`

	// Intact is true until the change has begun. While it is true, the node offers all that it did before, and does not
	// need a slot that it still has from an earlier change.
	// +optional
	Intact bool `json:"intact,omitempty"`

	// Replaces is the hash of the change under way, if this queued change is to take over as soon as it
	// is granted. Until then the node goes on with the change under way, and evicts no pod for that change.
	// +optional
	Replaces string `json:"replaces,omitempty"`

	// Reboot is true while the change has a reboot ahead of it, for which the whole node is drained.
	// +optional
	Reboot bool `json:"reboot,omitempty"`

	// Summary says in words what is to be done.
	// +optional
	Summary string `json:"summary,omitempty"`

	// Holders are the pods and processes that use an affected unit now.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Holders []Holder `json:"holders,omitempty"`
}

// NeedsApproval reports whether the change gets no slot until an admin has approved it.
func (c *Change) NeedsApproval() bool { return c.Drain == DrainManual || c.Held != "" }

// ChangeReason is what a change is for.
// +kubebuilder:validation:Enum=Pools;Driver;IOMMU;Repair
type ChangeReason string

// The reasons for a change.
const (
	// ChangeForPools divides, binds or offers devices in another way.
	ChangeForPools ChangeReason = "Pools"
	// ChangeForDriver installs, replaces or removes a vendor's driver.
	ChangeForDriver ChangeReason = "Driver"
	// ChangeForIOMMU reboots the node so that it has an IOMMU.
	ChangeForIOMMU ChangeReason = "IOMMU"
	// ChangeForRepair is a repair that evicts pods, or takes healthy units out.
	ChangeForRepair ChangeReason = "Repair"
)

// ChangePhase is how far a change has come.
// +kubebuilder:validation:Enum=Waiting;Draining;Applying;Rebooting;Failed
type ChangePhase string

// The phases of a change.
const (
	// ChangeWaiting means that the agent has no slot for this hash, and serves as before.
	ChangeWaiting ChangePhase = "Waiting"
	// ChangeDraining means that the affected units are withdrawn, and that the agent waits for
	// their holders or for approval. Only in this phase are holders evicted.
	ChangeDraining ChangePhase = "Draining"
	// ChangeApplying means that the steps are running.
	ChangeApplying ChangePhase = "Applying"
	// ChangeRebooting means that the agent has asked the host to reboot.
	ChangeRebooting ChangePhase = "Rebooting"
	// ChangeFailed means that a step failed or left a problem. The agent keeps trying.
	ChangeFailed ChangePhase = "Failed"
)

// Holder is something that uses a unit. A pod is known by namespace and name, by UID, or by
// both; anything else has only a description.
type Holder struct {
	// Device is the ID of the unit. If the holder has several units, it is the first.
	Device string `json:"device"`
	// Namespace is the pod's namespace.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// Pod is the pod's name.
	// +optional
	Pod string `json:"pod,omitempty"`
	// PodUID is the pod's UID.
	// +optional
	PodUID types.UID `json:"podUID,omitempty"`
	// Description names a holder that is not known to be a pod, such as "process 4242 (qemu)".
	// +optional
	Description string `json:"description,omitempty"`

	// WaitOnly is true if the holder's unit only moves to another pool, or gets another power limit. Such a holder is never evicted.
	// +optional
	WaitOnly bool `json:"waitOnly,omitempty"`
}

// IsPod reports whether the holder is known to be a pod.
func (h Holder) IsPod() bool { return h.Pod != "" || h.PodUID != "" }

// String names the holder for a message.
func (h Holder) String() string {
	switch {
	case h.Pod != "":
		return "pod " + h.Namespace + "/" + h.Pod
	case h.PodUID != "":
		return "the pod with UID " + string(h.PodUID)
	default:
		return h.Description
	}
}
