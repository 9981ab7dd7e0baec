package v1alpha1

// Names that Riser reads or writes on objects.
const (
	// Finalizer keeps a DevicePolicy until its nodes have been restored.
	Finalizer = "riser.io/restore"

	// TaintChanging is on a Node while it makes a change. The effect is NoSchedule, or PreferNoSchedule
	// while the node waits for holders or has failed.
	TaintChanging = "riser.io/changing"

	// TaintNotReady is a startup taint. Riser never adds it, and removes it once the node is Ready.
	TaintNotReady = "riser.io/not-ready"

	// TaintNotReadyForAutoscaler is the same under a prefix by which the Cluster Autoscaler knows a startup taint without being told.
	TaintNotReadyForAutoscaler = "startup-taint.cluster-autoscaler.kubernetes.io/riser-not-ready"

	// AnnotationApprove on a DeviceNode lists, with commas, the hashes of the changes that an admin has
	// approved. On a DevicePolicy it is the generation that an admin has approved.
	AnnotationApprove = "riser.io/approve"

	// AnnotationWithdrawn on a DeviceNode lists, with commas, the resource names that have left its
	// spec and that the operator clears from the status of the Node.
	AnnotationWithdrawn = "riser.io/withdrawn"

	// AnnotationQuarantine on a DeviceNode lists, with commas, the addresses or IDs of devices
	// that are to count as unhealthy. Overwriting it adds to the list, and removing it releases them all.
	AnnotationQuarantine = "riser.io/quarantine"

	// AnnotationPrefixQuarantine starts the annotation of a DeviceNode that has the reason for one quarantine.
	AnnotationPrefixQuarantine = "quarantine.riser.io/"

	// AnnotationRelease on a DeviceNode lists devices whose quarantine is to end. The operator
	// removes it once it has taken them off that list.
	AnnotationRelease = "riser.io/release"

	// AnnotationClearFault on a DeviceNode lists devices whose present fault is to be forgotten.
	// The operator removes it once the agent has done so.
	AnnotationClearFault = "riser.io/clear-fault"

	// AnnotationRepair and AnnotationCheck on a DeviceNode list GPUs to repair or to check now. The operator
	// removes each once the agent has taken the request on.
	AnnotationRepair = "riser.io/repair"
	AnnotationCheck  = "riser.io/check"

	// AnnotationApproveRepairs on a DevicePolicy is the time, in RFC 3339, up to which an admin has seen its nodes'
	// faults. Those faults no longer count towards repair.maxFaulty.
	AnnotationApproveRepairs = "riser.io/approve-repairs"

	// AnnotationRepairsSeen on a DeviceNode holds, as JSON, when the operator saw each device's latest fault, and which
	// Events it has recorded. A new leader therefore counts the same faults, and repeats no Event.
	AnnotationRepairsSeen = "riser.io/repairs-seen"

	// AnnotationLabels on a Node records, as a JSON object, the vendors' labels that Riser wrote there.
	AnnotationLabels = "riser.io/labels"

	// AnnotationUnhealthy on a Node lists, with commas, the devices that its condition DevicesUnhealthy is about.
	AnnotationUnhealthy = "riser.io/unhealthy-devices"

	// AnnotationDegraded on a Node lists, with commas, the devices whose faults cost no units, once an Event has told of them.
	AnnotationDegraded = "riser.io/degraded-devices"

	// LabelPrefix starts the Node labels with which Riser describes devices.
	LabelPrefix = "devices.riser.io/"

	// LabelNVIDIASteady is "true" on a Node that serves NVIDIA GPUs, while nothing needs their
	// driver to be let go of. A DaemonSet that keeps the driver open selects it.
	LabelNVIDIASteady = LabelPrefix + "nvidia-steady"

	// LabelManagedBy is "riser-operator" on the cluster-scoped objects that the operator makes for pools.
	LabelManagedBy = "app.kubernetes.io/managed-by"

	// LabelVMNodePool names the pool of a VM, of its instance and of its pod.
	LabelVMNodePool = "riser.io/vm-node-pool"

	// LabelDefaultPolicy is "true" on the DevicePolicy that the chart installs.
	LabelDefaultPolicy = "riser.io/default-policy"

	// LabelOptOut, set to "false", keeps the default policy off a node. It is the GPU Operator's label for the same.
	LabelOptOut = "nvidia.com/gpu.deploy.operands"

	// NodeConditionUnhealthy is the type of a condition that a Node has while a device in a pool has a fault.
	NodeConditionUnhealthy = "DevicesUnhealthy"
)

// Limits that Riser refuses to go past.
const (
	// MaxUnitsPerNode bounds the units of all pools on one node. A shared unit counts once.
	MaxUnitsPerNode = 2048
	// MaxReplicasPerNode bounds the replicas of all shared units on one node, and so Sharing.Replicas. The kubelet takes
	// a pool's list as one message of at most 4 MiB, in which an unhealthy replica of a GPU needs 68 bytes.
	MaxReplicasPerNode = 60000
	// MaxPoliciesPerNode bounds the policies that select one node.
	MaxPoliciesPerNode = 256
	// MaxPolicyBytesPerNode bounds the JSON of a node's policies, so that its DeviceNode fits in etcd.
	MaxPolicyBytesPerNode = 512 << 10
	// MaxProblems bounds DeviceNodeStatus.Problems.
	MaxProblems = 32
	// MaxQueuedChanges bounds DeviceNodeStatus.QueuedChanges.
	MaxQueuedChanges = 16
	// MaxHolders bounds Change.Holders.
	MaxHolders = 256
)
