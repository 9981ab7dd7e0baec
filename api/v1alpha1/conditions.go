package v1alpha1

// Condition types. Ready is always present; the others only while they are true, as kstatus expects.
const (
	// ConditionReady means that pods can have the devices that were asked for.
	ConditionReady = "Ready"
	// ConditionReconciling means that Riser is still working towards Ready.
	ConditionReconciling = "Reconciling"
	// ConditionStalled means that Ready needs an admin.
	ConditionStalled = "Stalled"
	// ConditionDegraded means that some unit is unhealthy.
	ConditionDegraded = "Degraded"
	// ConditionOverridden means that a policy lost devices to one that takes precedence.
	ConditionOverridden = "Overridden"
	// ConditionUnlabelled means that a Node lacks a label which its agent asks for.
	ConditionUnlabelled = "Unlabelled"
	// ConditionClaimsOnly means that the cluster cannot serve a plain resource request from a policy's DRA pools.
	ConditionClaimsOnly = "ClaimsOnly"
	// ConditionDriverNotReady means that a driver which Riser installs on a node is on its way, or has failed.
	ConditionDriverNotReady = "DriverNotReady"
	// ConditionMachineConfigMissing means that a node needs a MachineConfig which has not been applied.
	ConditionMachineConfigMissing = "MachineConfigMissing"
	// ConditionRolloutWaiting means that a node's rollout waits for something which status.change does not show.
	ConditionRolloutWaiting = "RolloutWaiting"
	// ConditionRepairsHalted means that too many of a policy's nodes have had a new fault, and that no repair starts until an admin approves.
	ConditionRepairsHalted = "RepairsHalted"
)

// Condition types for what a policy needs outside its nodes. A policy has each only if it has that need. They
// are written when true as well, because Ready must wait until each generation has been provided for.
const (
	ConditionDeviceClassesReady  = "DeviceClassesReady"
	ConditionAllowListReady      = "AllowListReady"
	ConditionMachineConfigsReady = "MachineConfigsReady"
)

// Reason is the machine-readable cause of a condition or a problem.
type Reason string

// Reasons that the operator gives.
const (
	ReasonReady             Reason = "Ready"
	ReasonNoMatchingNodes   Reason = "NoMatchingNodes"
	ReasonNoMatchingDevices Reason = "NoMatchingDevices"
	ReasonTooFewNodes       Reason = "TooFewNodes"
	ReasonInvalidSelector   Reason = "InvalidSelector"
	ReasonTooManyPolicies   Reason = "TooManyPolicies"
	ReasonLostPrecedence    Reason = "LostPrecedence"
	ReasonUnhealthyDevices  Reason = "UnhealthyDevices"
	ReasonLabelsRejected    Reason = "LabelsRejected"
	ReasonEditHeld          Reason = "EditHeld"
	ReasonApprovalRequired  Reason = "ApprovalRequired"
	ReasonRolloutPaused     Reason = "RolloutPaused"
	ReasonRolloutFailed     Reason = "RolloutFailed"
	ReasonTooManyFaults     Reason = "TooManyFaults"

	ReasonNodeNotReady          Reason = "NodeNotReady"
	ReasonAgentPending          Reason = "AgentPending"
	ReasonWaitingForSlot        Reason = "WaitingForSlot"
	ReasonDraining              Reason = "Draining"
	ReasonDrainBlocked          Reason = "DrainBlocked"
	ReasonSoaking               Reason = "Soaking"
	ReasonSoakFailed            Reason = "SoakFailed"
	ReasonRebooting             Reason = "Rebooting"
	ReasonDevicePluginPending   Reason = "DevicePluginPending"
	ReasonResourceSlicePending  Reason = "ResourceSlicePending"
	ReasonMachineConfigPending  Reason = "MachineConfigPending"
	ReasonMachineConfigRequired Reason = "MachineConfigRequired"
)

// Reasons that the operator gives for what a pool needs of the cluster.
const (
	ReasonKubeVirtMissing     Reason = "KubeVirtMissing"
	ReasonFeatureGateMissing  Reason = "FeatureGateMissing"
	ReasonAllowListPending    Reason = "AllowListPending"
	ReasonAllowListConflict   Reason = "AllowListConflict"
	ReasonDeviceClassPending  Reason = "DeviceClassPending"
	ReasonDeviceClassConflict Reason = "DeviceClassConflict"
)

// Reasons that an agent gives for work that is under way.
const (
	ReasonDriverPending      Reason = "DriverPending"
	ReasonConfiguring        Reason = "Configuring"
	ReasonVFIOBindingPending Reason = "VFIOBindingPending"
	ReasonRestoring          Reason = "Restoring"
	ReasonChecking           Reason = "Checking"
	ReasonDeviceHeld         Reason = "DeviceHeld"
	ReasonKubeletUnreachable Reason = "KubeletUnreachable"
)

// Reasons that an agent gives for what needs an admin.
const (
	ReasonDiscoveryFailed     Reason = "DiscoveryFailed"
	ReasonJournalFailed       Reason = "JournalFailed"
	ReasonForeignOwner        Reason = "ForeignOwner"
	ReasonUnknownHolder       Reason = "UnknownHolder"
	ReasonPoolConflict        Reason = "PoolConflict"
	ReasonPolicyConflict      Reason = "PolicyConflict"
	ReasonTooManyUnits        Reason = "TooManyUnits"
	ReasonDeviceInUse         Reason = "DeviceInUse"
	ReasonDeviceUnresponsive  Reason = "DeviceUnresponsive"
	ReasonUnsupportedDevice   Reason = "UnsupportedDevice"
	ReasonIOMMUDisabled       Reason = "IOMMUDisabled"
	ReasonIOMMUGroupNotViable Reason = "IOMMUGroupNotViable"
	ReasonRebootRequired      Reason = "RebootRequired"
	ReasonRebootFailed        Reason = "RebootFailed"
	ReasonDriverFailed        Reason = "DriverFailed"
	ReasonPartitionFailed     Reason = "PartitionFailed"
	ReasonVFCreationFailed    Reason = "VFCreationFailed"
	ReasonVFIOBindFailed      Reason = "VFIOBindFailed"
	ReasonConfigurationFailed Reason = "ConfigurationFailed"
	ReasonDeviceNodeMissing   Reason = "DeviceNodeMissing"
	ReasonRDMAModeMismatch    Reason = "RDMAModeMismatch"
	ReasonCDIDisabled         Reason = "CDIDisabled"
	ReasonServingFailed       Reason = "ServingFailed"
	ReasonInsufficientDevices Reason = "InsufficientDevices"
)

// Progressing reports whether the reason goes away without an admin's help.
func (r Reason) Progressing() bool {
	switch r {
	case ReasonNodeNotReady, ReasonAgentPending, ReasonWaitingForSlot, ReasonDraining, ReasonRebooting, ReasonSoaking,
		ReasonDevicePluginPending, ReasonConfiguring, ReasonVFIOBindingPending, ReasonRestoring,
		ReasonDriverPending, ReasonDeviceHeld, ReasonKubeletUnreachable, ReasonTooFewNodes,
		ReasonResourceSlicePending, ReasonMachineConfigPending, ReasonAllowListPending, ReasonDeviceClassPending,
		ReasonChecking, ReasonVMsPending, ReasonReplacing:
		return true
	default:
		return false
	}
}
