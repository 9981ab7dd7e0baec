package convert

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

// The labels with which NVIDIA's operator lets each node choose.
const (
	labelOperands     = v1alpha1.LabelOptOut
	labelDriver       = "nvidia.com/gpu.deploy.driver"
	labelPlugin       = "nvidia.com/gpu.deploy.device-plugin"
	labelWorkload     = "nvidia.com/gpu.workload.config"
	labelMIGConfig    = "nvidia.com/mig.config"
	labelPluginConfig = "nvidia.com/device-plugin.config"
)

const keepRuntimeClass = "Riser's agent needs none. Keep this RuntimeClass, and its handler on the nodes, while your pods name it"

// The values of labelWorkload.
const (
	workloadContainer   = "container"
	workloadPassthrough = "vm-passthrough"
	workloadVGPU        = "vm-vgpu"
)

// gpuOperator is the ClusterPolicy, if there is one, with what follows from it for every policy.
type gpuOperator struct {
	*importer
	// spec is absent without a ClusterPolicy.
	spec field
	// defaultWorkload is empty unless nodes can choose.
	defaultWorkload string
	// rollout goes to the pools' policies too, since they have a say when their driver changes.
	rollout v1alpha1.Rollout
	// drivers are those for containers that the policies install.
	drivers []*v1alpha1.NVIDIADriver
}

func (im *importer) nvidia() {
	op := &gpuOperator{importer: im, spec: field{source: &source{importer: im}}, rollout: neverEvict()}
	for i, spec := range im.objects[clusterPolicyKind] {
		if i > 0 {
			spec.lose("left out, as NVIDIA's operator heeds only one ClusterPolicy. Import only the one that is in use")
			continue
		}
		op.spec = spec
		op.clusterPolicy()
	}
	for _, spec := range im.objects[nvidiaDriverKind] {
		op.driverObject(spec)
	}
	op.containerPools()
}

// nodesOf selects the nodes of a workload that also meet further requirements.
func (op *gpuOperator) nodesOf(workload string, more ...metav1.LabelSelectorRequirement) *metav1.LabelSelector {
	all := []metav1.LabelSelectorRequirement{{Key: labelOperands, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"false"}}}
	if op.defaultWorkload != "" || workload != workloadContainer {
		all = append(all, choosing(labelWorkload, workload, op.defaultWorkload, []string{workloadContainer, workloadPassthrough, workloadVGPU})...)
	}
	return &metav1.LabelSelector{MatchExpressions: append(all, more...)}
}

func nvidiaGPUs() v1alpha1.Match {
	return v1alpha1.Match{Kind: v1alpha1.KindGPU, Vendors: []string{"nvidia"}}
}

func (op *gpuOperator) clusterPolicy() {
	spec, sandbox := op.spec, op.spec.get("sandboxWorkloads")
	workload := sandbox.get("defaultWorkload").choice(workloadContainer, workloadPassthrough, workloadVGPU)
	if mode := sandbox.get("mode"); mode.choice("kubevirt", "kata") == "kata" {
		mode.lose("Riser serves VMs through KubeVirt only. Keep NVIDIA's operator on the nodes that run Kata")
	}
	driver := spec.get("driver")
	enabled, elsewhere := driver.get("enabled").flag(true), driver.get("useNvidiaDriverCRD").flag(false)
	if enabled || elsewhere {
		op.rollout = nvidiaRollout(driver.get("upgradePolicy"), false)
	}
	if sandbox.get("enabled").flag(false) {
		// The operator then upgrades no driver by itself, whatever upgradePolicy says.
		op.rollout.Drain, op.rollout.AlsoEvict = v1alpha1.DrainManual, nil
		op.defaultWorkload = cmp.Or(workload, workloadContainer)
		op.vmPools()
	} else {
		if workload != "" && workload != workloadContainer {
			sandbox.needless("it has no effect, as sandboxWorkloads is off", "defaultWorkload")
		}
		spec.needless("it has no effect, as sandboxWorkloads is off", "vgpuManager", "vgpuDeviceManager", "vfioManager", "sandboxDevicePlugin", "kataSandboxDevicePlugin", "ccManager")
	}

	if !enabled || elsewhere {
		driver.mention("no driver is installed from here")
	} else if drivers := op.driver(driver, ""); drivers != nil {
		op.gpuDirect(spec, drivers.NVIDIA)
		op.emitPolicy(driver, &v1alpha1.DevicePolicySpec{NodeSelector: op.driverNodes(), Drivers: drivers, Rollout: op.rollout}, "nvidia-driver")
	}
	for _, name := range []string{"gds", "gdrcopy"} {
		if len(op.drivers) == 0 {
			spec.get(name).needless("no driver is installed from here, and so no module", "repository", "image", "version", "imagePullPolicy", "imagePullSecrets", "env", "args")
			spec.get(name + ".enabled").flag(false)
		}
	}
	// The paths hold also on the nodes that keep a driver of their own.
	if paths := (v1alpha1.HostPaths{RootFS: spec.get("hostPaths.rootFS").text(), DriverInstallDir: spec.get("hostPaths.driverInstallDir").text()}); paths.OrDefault() != v1alpha1.DefaultHostPaths() {
		op.emitPolicy(spec, &v1alpha1.DevicePolicySpec{NodeSelector: op.nodesOf(workloadContainer), HostPaths: &paths, Rollout: op.rollout}, "nvidia-host-paths")
	}
	operands(spec)
}

// vmPools cannot keep the resource names, which NVIDIA's plugin makes from each product's or type's name.
func (op *gpuOperator) vmPools() {
	spec, optional := op.spec, new(int32(0))
	spec.get("sandboxWorkloads.enabled").lose("NVIDIA's plugin names each product and vGPU type, as in nvidia.com/GA102GL_A10. " +
		"Rename the pools nvidia.com/passthrough and nvidia.com/vgpu to the names that your VMs use, with a pool for each")
	op.emitPolicy(spec, &v1alpha1.DevicePolicySpec{
		NodeSelector: op.nodesOf(workloadPassthrough), Rollout: op.rollout,
		Pools: []v1alpha1.Pool{{ResourceName: "nvidia.com/passthrough", Match: nvidiaGPUs(), Mode: v1alpha1.ModeVirtualMachine, MinPerNode: optional}},
	}, "nvidia", workloadPassthrough)

	vgpus := &v1alpha1.DevicePolicySpec{NodeSelector: op.nodesOf(workloadVGPU), Rollout: op.rollout, Pools: []v1alpha1.Pool{{
		ResourceName: "nvidia.com/vgpu", Match: nvidiaGPUs(), VGPU: &v1alpha1.VGPU{Type: v1alpha1.AnyProfile}, Mode: v1alpha1.ModeVirtualMachine, MinPerNode: optional,
	}}}
	if manager := spec.get("vgpuManager"); manager.get("enabled").flag(false) {
		vgpus.Drivers = op.driver(manager, v1alpha1.ModuleVGPUManager)
	} else {
		spec.needless("it has no effect, as it is off", "vgpuManager")
	}
	op.emitPolicy(spec, vgpus, "nvidia", workloadVGPU)
	spec.unsupported("Riser does not read the label nvidia.com/vgpu.config. Give each pool its vgpu.type", "vgpuDeviceManager")
	spec.needless("Riser's agent does this work", "vfioManager", "sandboxDevicePlugin")
	spec.unsupported("Riser has neither Kata nor confidential computing. Keep NVIDIA's operator on the nodes that need them", "kataSandboxDevicePlugin", "ccManager")
}

// operands deals with the parts of a ClusterPolicy that give no policy anything.
func operands(spec field) {
	spec.needless("Riser runs no such pod, and gives containers their GPUs through CDI", "toolkit", "cdi", "validator", "gfd", "nodeStatusExporter", "daemonsets", "psp", "psa")
	spec.get("hostPaths.kubeletRootDir").setting().kubeletPath("/var/lib/kubelet")
	loseRuntimeClass(spec)
	spec.needless("Riser detects this by itself", "operator.use_ocp_driver_toolkit", "operator.defaultRuntime")
	spec.needless("Riser runs no such pod", "operator.initContainer", "operator.labels", "operator.annotations", "operator.metrics")
	for name, why := range map[string]string{
		"dcgmExporter": "to keep these metrics, install Riser with --set dcgmExporter.enabled=true",
		"dcgm":         "Riser's exporter has an engine of its own, and no other runs. If other software connects to DCGM, run its host engine by itself",
		"kataManager":  "Riser does not set up Kata. Keep NVIDIA's operator on the nodes that run it",
	} {
		if part := spec.get(name); part.get("enabled").flag(name == "dcgmExporter" && part.present()) {
			part.lose("%s", why)
		} else {
			spec.needless("it has no effect, as it is off", name)
		}
	}
	spec.get("devicePlugin").needless(noSuchPod, podSettings...)
	spec.needless("Riser's agent keeps the files of MPS in a place of its own", "devicePlugin.mps")
	manager := spec.get("migManager")
	manager.needless(noSuchPod, podSettings...)
	manager.unsupported("Riser runs no such pod, so check what this told it", "args")
	env := variables(manager.get("env"))
	if reboot := env.take("WITH_REBOOT"); reboot.flag() {
		reboot.from.lose("Riser resets a GPU to change its MIG mode. Where that fails, it asks you to reboot the node. Watch for that in riser status")
	}
	env.loseRest()
	spec.unsupported("Riser stops no service of the host's to divide a GPU. Stop those services yourself before a change of layout", "migManager.gpuClientsConfig")
}

// loseRuntimeClass loses the RuntimeClass that belongs to the ClusterPolicy. With its NRI plugin, the operator makes none.
func loseRuntimeClass(spec field) {
	given := spec.get("operator.runtimeClass")
	name := cmp.Or(given.text(), "nvidia")
	// Helm refuses to make an object that exists, so Riser's chart cannot have the RuntimeClass before the operator's is gone.
	wayOut := "upgrade Riser with --set runtimeClass.enabled=true"
	if name != "nvidia" {
		wayOut = "create one of that name with your runtime's default handler"
	}
	if !spec.get("cdi.nriPluginEnabled").flag(false) {
		given.lose("the RuntimeClass %s goes with the operator, and a pod that names it is then refused. If yours do, %s as soon as it is gone", name, wayOut)
	}
}
