package cli

// This file has the long texts of --help. They are for an admin who knows Kubernetes, and has never seen Riser.

const (
	rootHelp = `Riser makes the GPUs and network cards of Kubernetes nodes available to pods, and keeps them working.

You say what you want in a DevicePolicy, or policy for short. A policy selects nodes, and lists pools.
A pool is a set of devices that pods request by one name, such as nvidia.com/gpu. An operator in the
cluster and an agent on each node carry the policies out. You install those with Riser's Helm chart,
and you apply policies with kubectl.

With this program you can preview a policy, see how the nodes are doing, and take single devices out of
service. It finds the cluster as kubectl does.

The exit status is 0 for success, and 1 if a command could not do its work. It is 2 if the command did
its work and found problems, which its output names.`

	rootExample = `  # See which devices a node has.
  riser inspect --node gpu-1

  # Preview a policy, apply it, and wait until it has taken effect.
  riser plan -f policy.yaml
  kubectl apply -f policy.yaml
  riser status --wait`
)

const (
	inspectHelp = `Show a machine's PCI devices as a tree, and check the settings that Riser depends on, such as the drivers
and the container runtime. The columns have the values by which a policy can choose devices, such as the
address and the index. A check is marked "ok", "NO", or "??" if it cannot be told. Nothing is changed.

Without a flag, the command reads the Linux machine that it runs on, and needs no cluster. With --node,
it shows what Riser's agent on that node last reported to the cluster, so it works from your own computer.
That report leaves out the PCIe bridges above each device, and the settings that can slow the traffic between
GPUs and network cards. To see those, run the command as root on the node.`

	inspectExample = `  # Show a node of the cluster.
  riser inspect --node gpu-1

  # Describe this machine in a file, for "riser plan --node-file".
  sudo riser inspect -o yaml > gpu-1.yaml`
)

const (
	planHelp = `Preview what applying or deleting DevicePolicies would do. For each node, the plan shows how many devices
pods could request afterwards, the steps that Riser would take, and the pods that it may evict or wait for.
Nothing is changed.

The plan is for the cluster and the policies that it has. With --root or --node-file, it is for one machine
and needs no cluster. That machine gets the policies in the files that select its labels, and no others. The labels
come from --node-labels and from the node's file. With none, it gets all the policies, unless they are for different nodes.

The exit status is 0 for a plan that can work, 1 for a file with mistakes, and 2 for a plan with problems.`

	planExample = `  # Preview every policy in a directory.
  riser plan -f policies/

  # Preview the renaming of a policy.
  riser plan -f new-name.yaml --delete old-name

  # Preview a policy for the machine that you are logged in to.
  sudo riser plan -f policy.yaml --root /`
)

const (
	statusHelp = `Show how far each DevicePolicy has come, how many devices the cluster offers, and which devices are faulty.
A node is Ready, to Riser, when pods can get the devices that its policies ask for. The nodes that are not
Ready are grouped by the reason. Name a node to see each of its checks, and what to do about one that fails.

The exit status is 0 whatever the command finds, unless you give --wait. It then waits until every policy
and every node is Ready, or just the node that you name, and exits with status 2 if the time runs out first.
A faulty device alone does not keep a node from being Ready. A node that has neither a policy nor an agent
is not waited for.`

	statusExample = `  # Find out why a node offers no devices.
  riser status gpu-1

  # In a pipeline, fail unless all is Ready within 20 minutes.
  riser status --wait --timeout 20m`
)

const (
	devicesHelp = `List the devices of one node, or of all nodes. Each row is a device, or a part of one that a pod can be
given, such as a slice of a GPU. It names the pods that use the device, and gives one of these states:

  Free          No pod uses the device.
  Held          A pod uses the device, or the node itself does.
  Changing      Riser has withdrawn the device in order to change, reset or check it.
  Faulty        The device has a fault, so no new pod gets it.
  Quarantined   An admin has taken the device out of service.`

	devicesExample = `  # List the devices of one node, with its past faults and repairs.
  riser devices gpu-1

  # List every device of the cluster, for a script.
  riser devices -o json`
)

const (
	approveHelp = `Let a change that waits for your approval go ahead. Riser waits in this way if a policy has
"rollout.drain: Manual", if an edit looks like a mistake, or if so many nodes have faults that it has
stopped repairing them. "riser status" says when that is so.

The command prints each change and the pods that it may evict, and approves it at once, without asking.
It approves only what it has printed, so a later change needs an approval of its own.`

	approveExample = `  # Approve the changes of two nodes.
  riser approve gpu-1 gpu-2

  # Approve an edit of a policy, and the changes that its nodes wait with.
  riser approve --policy gpus`
)

const (
	quarantineHelp = `Take one device out of service, until you put it back with "riser release". No new pod gets the device.
The pods that have it keep running, and the command names them. If the device is a card that is divided,
all of its parts are taken out.

DEVICE is a PCI address such as 0000:18:00.0 or 18:00.0, an ID, or a serial number. "riser devices NODE" lists them.`

	quarantineExample = `  riser quarantine gpu-1 18:00.0 --reason "slow in all-reduce"`
)

const (
	releaseHelp = `Put a device back into service. What the command does depends on the device's state, and it says which it did.

If you have taken the device out with "riser quarantine", the command ends that quarantine. If the device
is faulty as well, it stays out for its fault.

If the device is only faulty, the command clears its faults. That repairs and checks nothing, so use it
only for a fault that you know to be harmless. The exit status is 2 if a fault remains.

If the device is neither, the command takes back a "riser repair" or "riser check" that has not begun.

DEVICE is a PCI address such as 0000:18:00.0 or 18:00.0, an ID, or a serial number. "riser devices NODE" lists them.`

	releaseExample = `  riser release gpu-1 18:00.0`
)

const (
	repairHelp = `Reset a GPU, divide it again as its policy says, check it, and offer it to pods again. Riser does this by
itself for a faulty GPU, so use the command for a GPU that you suspect, or to try once more.

Riser first waits for the pods that use the GPU to end. If the policy has "repair.drain: Evict", it evicts
them instead. The command prints each phase. The exit status is 0 if the GPU has passed its check, and 2 if it has not.

DEVICE is a PCI address such as 0000:18:00.0 or 18:00.0, an ID, or a serial number. "riser devices NODE" lists them.`

	repairExample = `  riser repair gpu-1 18:00.0`
)

const (
	checkHelp = `Test one GPU, or all of a node's. Riser reads the GPU's health and that of its links, and runs a small
computation on an NVIDIA GPU. If the policy has "health.test", it also runs that pod.

A GPU is tested only once no pod uses it, and no pod is evicted. The exit status is 0 if every GPU has
passed, and 2 if one has failed or could not be tested.

DEVICE is a PCI address such as 0000:18:00.0 or 18:00.0, an ID, or a serial number. "riser devices NODE" lists them.`

	checkExample = `  # Test one GPU.
  riser check gpu-1 18:00.0

  # Test all GPUs of a node, and wait up to two hours for their pods to end.
  riser check gpu-1 --timeout 2h`
)

const (
	bundleHelp = `Collect what a bug report needs into an archive: Riser's objects, and the pods, logs and Events of its
operator. For each node that you name, the archive also has the Node, its ResourceSlices, Riser's pods there
and the agent's log. If you name none, it has those for the first %d nodes that are not Ready.

The command reads no Secret and no ConfigMap, and leaves out free-form text, which could hold a password.
The archive still names your nodes, pods, images and addresses. Its file errors.txt lists what could not be read.`

	bundleExample = `  riser bundle gpu-1 --file gpu-1.tar.gz`
)

const (
	versionHelp = `Show the version of this program. The operator and the agents in a cluster may have another.`

	versionExample = `  riser version -o json`
)
