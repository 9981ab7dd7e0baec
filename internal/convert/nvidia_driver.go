package convert

import (
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

// driverObject converts a NVIDIADriver.
func (op *gpuOperator) driverObject(spec field) {
	if op.spec.present() && !op.spec.get("driver.useNvidiaDriverCRD").flag(false) {
		spec.lose("left out, as NVIDIA's operator heeds it only if the ClusterPolicy sets driver.useNvidiaDriverCRD. Set that if this driver is the one in use")
		return
	}
	module, selector := v1alpha1.DriverModule(""), op.driverNodes()
	if spec.get("driverType").choice("gpu", "vgpu", "vgpu-host-manager") == "vgpu-host-manager" {
		module, selector = v1alpha1.ModuleVGPUManager, op.nodesOf(workloadVGPU)
	}
	selector.MatchLabels = spec.get("nodeSelector").nodeLabels().MatchLabels
	selector.MatchExpressions = append(selector.MatchExpressions, spec.get("nodeAffinity").requiredAffinity()...)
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
		op.gpuDirect(spec, policy.Drivers.NVIDIA)
		op.emitPolicy(spec, policy, spec.doc.Name)
	} else {
		spec.needless("it has no effect, as no driver is installed", "gds", "gdrcopy")
	}
}

// gpuDirect reads the modules for GPUDirect Storage and GDRCopy, which load beside a driver that Riser installs.
func (op *gpuOperator) gpuDirect(spec field, driver *v1alpha1.NVIDIADriver) {
	read := func(name string, fits bool) (enabled bool, image *v1alpha1.ModuleImage) {
		part := spec.get(name)
		if !part.get("enabled").flag(false) {
			spec.needless("it has no effect, as it is off", name)
			return false, nil
		} else if !fits {
			part.lose("left out, as it cannot load beside a precompiled driver or the vGPU Manager, and GDS needs the open kernel modules. Choose such a driver, or turn this off")
			return false, nil
		}
		part.unsupported("this module's container gets the driver's variables, and no arguments. Put the variables that it needs in drivers.nvidia.env", "env", "args")
		part.needless("Riser pulls this image as it does the driver's", "imagePullPolicy", "imagePullSecrets")
		given := v1alpha1.ModuleImage{Image: v1alpha1.Repository(path.Join(part.get("repository").text(), part.get("image").text())), Version: part.get("version").text()}
		if given == (v1alpha1.ModuleImage{}) {
			return true, nil
		}
		return true, &given
	}
	compiles := !driver.Precompiled && driver.Module != v1alpha1.ModuleVGPUManager
	driver.GDS, driver.GDSImage = read("gds", compiles && driver.KernelModuleType != "Proprietary")
	driver.GDRCopy, driver.GDRCopyImage = read("gdrcopy", compiles)
	// With GDS, the operator also tells its plugin to hand out the InfiniBand devices.
	if driver.GDS {
		spec.get("gds").about().lose(noInfiniBand)
	}
	op.drivers = append(op.drivers, driver)
}

// hostModules returns what loads GDS and GDRCopy beside the nodes' own driver, or nil. A node takes its driver
// from one policy only, so a plugin's policy must not speak of a driver that another one installs.
func (op *gpuOperator) hostModules(gds, gdrcopy setting) *v1alpha1.Drivers {
	own := &v1alpha1.NVIDIADriver{GDS: gds.flag(), GDRCopy: gdrcopy.flag()}
	for _, installed := range op.drivers {
		if own.GDS && !installed.GDS {
			gds.from.lose("the driver that Riser installs does not load this module. Set gds in its drivers.nvidia")
		}
		if own.GDRCopy && !installed.GDRCopy {
			gdrcopy.from.lose("the driver that Riser installs does not load this module. Set gdrcopy in its drivers.nvidia")
		}
	}
	if wanted := own.GDS || own.GDRCopy; !wanted || len(op.drivers) > 0 {
		return nil
	}
	return &v1alpha1.Drivers{NVIDIA: own}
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
	if module == v1alpha1.ModuleVGPUManager {
		spec.needless("the vGPU Manager's image has no use for it", "rdma", "kernelModuleType", "useOpenKernelModules")
		driver.RDMA, driver.UseHostMOFED, driver.KernelModuleType = false, false, ""
	}
	driverInputs(spec, driver)
	spec.unsupported("Riser gives the driver's pod no arguments and no virtual topology. If the driver needs them, build them into its image", "args", "virtualTopology", "virtualTopologyConfig")
	if driver.Version == "" {
		spec.get("version").lose("no driver is installed, as Riser has no default version. Set drivers.nvidia, or keep a driver on the nodes")
		return nil
	}
	return &v1alpha1.Drivers{NVIDIA: driver}
}

// driverInputs reads the variables and files of the driver's pod. Some have one name in a ClusterPolicy, and another in a NVIDIADriver.
func driverInputs(spec field, driver *v1alpha1.NVIDIADriver) {
	for _, item := range spec.get("env").items() {
		variable := v1alpha1.EnvVar{Name: item.get("name").text(), Value: item.get("value").text()}
		switch {
		case slices.Contains(v1alpha1.NVIDIAReservedEnv(), variable.Name):
			item.lose("Riser sets %s by itself. Remove it, and check that the policy says what it did", variable.Name)
		case item.get("valueFrom").present(), isSecret(variable.Name, variable.Value):
			item.lose("%s is left out, as its value is elsewhere or may be a secret. Put it in a Secret, and name that in drivers.nvidia.secretEnv", variable.Name)
		case !item.get("value").unfilled():
			driver.Env = append(driver.Env, variable)
		}
	}
	named := func(advice string, paths ...string) (name v1alpha1.ObjectName) {
		for _, path := range paths {
			if f := spec.get(path); f.text() != "" && name == "" {
				name = v1alpha1.ObjectName(f.text())
				f.mention("%s", advice)
			}
		}
		return name
	}
	const copySecret, copyConfigMap = "copy this Secret to Riser's namespace", "copy this ConfigMap to Riser's namespace"
	driver.SecretEnv = named(copySecret, "secretEnv")
	if driver.Precompiled {
		spec.needless("it has no effect on a precompiled driver", "repoConfig", "certConfig")
	} else {
		if name := named(copyConfigMap, "repoConfig.configMapName", "repoConfig.name"); name != "" {
			driver.RepoConfig = &v1alpha1.ConfigMapReference{Name: name}
		}
		if name := named(copyConfigMap, "certConfig.name"); name != "" {
			driver.CertConfig = &v1alpha1.ConfigMapReference{Name: name}
		}
	}

	licence, tokens := named(copySecret, "licensingConfig.secretName"), spec.get("licensingConfig.nlsEnabled")
	if licence == "" {
		licence = named("put this ConfigMap's files in a Secret of the same name, in Riser's namespace", "licensingConfig.configMapName", "licensingConfig.name")
	} else {
		spec.needless("it has no effect beside secretName", "licensingConfig.configMapName", "licensingConfig.name")
	}
	if usesToken := tokens.flag(true); licence != "" {
		driver.LicensingConfig = &v1alpha1.NVIDIALicensing{SecretName: licence}
		if !usesToken {
			tokens.lose("Riser always gives the driver a token, so the Secret needs the key client_configuration_token.tok. Add it")
		}
	}
}

func (op *gpuOperator) moduleParameters(name field) (parameters v1alpha1.NVIDIAModuleParameters) {
	if name.text() == "" {
		return parameters
	}
	files := op.configMap("", name.text())
	if files == nil {
		name.lose("the module parameters are missing; import the ConfigMap too")
		return parameters
	}
	lists := map[string]*v1alpha1.ModuleParameters{
		"nvidia.conf": &parameters.NVIDIA, "nvidia-uvm.conf": &parameters.UVM, "nvidia-modeset.conf": &parameters.Modeset, "nvidia-peermem.conf": &parameters.Peermem,
	}
	for file, value := range files.data.entries() {
		if list := lists[file]; list != nil {
			*list = strings.Fields(value.text())
		} else {
			value.lose("Riser gives parameters only to the modules nvidia, nvidia-uvm, nvidia-modeset and nvidia-peermem. Set any others in the nodes' /etc/modprobe.d")
		}
	}
	return parameters
}
