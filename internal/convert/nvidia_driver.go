package convert

import (
	"path"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

// driverObject converts a NVIDIADriver.
func (op *gpuOperator) driverObject(spec field) {
	if op.spec.present() && !op.spec.get("driver.useNvidiaDriverCRD").flag(false) {
		spec.lose("left out, as NVIDIA's operator heeds it only if the ClusterPolicy sets driver.useNvidiaDriverCRD")
		return
	}
	module, selector := v1alpha1.DriverModule(""), op.driverNodes()
	switch kind := spec.get("driverType"); kind.choice("gpu", "vgpu", "vgpu-host-manager") {
	case "vgpu-host-manager":
		module, selector = v1alpha1.ModuleVGPUManager, op.nodesOf(workloadVGPU)
	case "vgpu":
		kind.lose("Riser installs the guest's image as any other, and does not license it")
	}
	selector.MatchLabels = spec.get("nodeSelector").nodeLabels().MatchLabels
	selector.MatchExpressions = append(selector.MatchExpressions, spec.get("nodeAffinity").requiredAffinity()...)
	spec.unsupported("Riser loads neither nvidia-fs nor gdrdrv", "gds", "gdrcopy")
	policy := &v1alpha1.DevicePolicySpec{NodeSelector: selector, Rollout: op.rollout}
	if upgrades := spec.get("upgradePolicy"); upgrades.present() {
		policy.Rollout = nvidiaRollout(upgrades, true)
	} else if !op.spec.present() {
		// Some releases of the operator take it from the ClusterPolicy, which may have turned upgrades off.
		policy.Rollout = nvidiaRollout(upgrades, false)
		upgrades.mention("omitted, so each node's upgrade waits for approval. Import the ClusterPolicy too, or set rollout.drain")
	}
	// The operator refuses two that select one node, as Riser does, unless one is the default.
	if spec.get("default").flag(false) {
		policy.Priority = -1
	}
	if policy.Drivers = op.driver(spec, module); policy.Drivers != nil {
		op.emitPolicy(spec, policy, spec.doc.Name)
	}
}

// driverNodes selects the nodes to which the operator would give its driver for containers.
func (op *gpuOperator) driverNodes() *metav1.LabelSelector {
	return op.nodesOf(workloadContainer, requiring(labelDriver, metav1.LabelSelectorOpNotIn, "false", "pre-installed"))
}

// driver reads the fields that a NVIDIADriver shares with a ClusterPolicy's driver and vgpuManager.
// The result is nil if the fields name no version.
func (op *gpuOperator) driver(spec field, module v1alpha1.DriverModule) *v1alpha1.Drivers {
	driver := &v1alpha1.NVIDIADriver{
		Source: v1alpha1.SourceContainer, Module: module, Version: spec.get("version").text(),
		Image:            v1alpha1.Repository(path.Join(spec.get("repository").text(), spec.get("image").text())),
		ImagePullSecrets: secrets(spec.get("imagePullSecrets").texts()), Precompiled: spec.get("usePrecompiled").flag(false),
		KernelModuleType: map[string]string{"open": "Open", "proprietary": "Proprietary"}[spec.get("kernelModuleType").choice("auto", "open", "proprietary")],
		RDMA:             spec.get("rdma.enabled").flag(false), ModuleParameters: op.moduleParameters(spec.get("kernelModuleConfig.name")),
	}
	driver.UseHostMOFED = spec.get("rdma.useHostMofed").flag(false) && driver.RDMA
	if spec.get("useOpenKernelModules").flag(false) {
		driver.KernelModuleType = "Open"
	}
	if driver.ImagePullSecrets != nil {
		spec.get("imagePullSecrets").mention("copy these Secrets to Riser's namespace")
	}
	spec.needless("Riser shapes the driver's pod by itself", "imagePullPolicy", "manager", "driverManager", "resources", "labels", "annotations", "tolerations",
		"priorityClassName", "hostNetwork", "podSecurityContext", "startupProbe", "livenessProbe", "readinessProbe")
	spec.get("licensingConfig.nlsEnabled").ignore() // The field only says how to read the licence.
	spec.unsupported("Riser gives the driver's pod no files or variables of the user's", "env", "args", "secretEnv", "repoConfig", "certConfig",
		"licensingConfig.secretName", "licensingConfig.configMapName", "licensingConfig.name", "virtualTopology", "virtualTopologyConfig")
	if driver.Version == "" {
		spec.get("version").lose("no driver is installed, as Riser has no default version. Set drivers.nvidia, or keep a driver on the nodes")
		return nil
	}
	return &v1alpha1.Drivers{NVIDIA: driver}
}

func (op *gpuOperator) moduleParameters(name field) (parameters v1alpha1.NVIDIAModuleParameters) {
	files, found := op.configMaps[name.text()]
	if name.text() == "" {
		return parameters
	} else if !found {
		name.lose("the module parameters are missing; import the ConfigMap too")
		return parameters
	}
	lists := map[string]*v1alpha1.ModuleParameters{
		"nvidia.conf": &parameters.NVIDIA, "nvidia-uvm.conf": &parameters.UVM, "nvidia-modeset.conf": &parameters.Modeset, "nvidia-peermem.conf": &parameters.Peermem,
	}
	for file, value := range files.entries() {
		if list := lists[file]; list != nil {
			*list = strings.Fields(value.text())
		}
	}
	return parameters
}
