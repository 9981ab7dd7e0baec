package convert

import (
	"cmp"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

const mixedAMDNames = "partitions are offered as amd.com/gpu. For a name such as amd.com/cpx_nps4, add a pool with that partition"

func amdGPUs() v1alpha1.Pool {
	return v1alpha1.Pool{ResourceName: "amd.com/gpu", Match: v1alpha1.Match{Kind: v1alpha1.KindGPU, Vendors: []string{"amd"}}}
}

// amdPlugins converts the DaemonSets that run AMD's device plugin without its operator.
func (im *importer) amdPlugins() {
	for _, w := range im.running(amdPluginProgram) {
		flags, env := w.adopt()
		if naming := flags.take("resource_naming_strategy"); naming.choice("single", "mixed") == "mixed" {
			naming.from.lose(mixedAMDNames)
		}
		flags.needless("Riser checks each GPU's health by itself", "pulse")
		flags.needless(noSuchPod, logFlags...)
		flags.loseRest()
		env.loseRest()
		pool := amdGPUs()
		pool.MinPerNode = new(int32(0))
		im.emitPolicy(w.root, &v1alpha1.DevicePolicySpec{NodeSelector: orEveryNode(w.nodes()), Pools: []v1alpha1.Pool{pool}, Rollout: neverEvict()}, "amd-gpus")
	}
}

func (im *importer) amd() {
	// AMD's operator leaves a node with the DeviceConfig that had it first.
	created := func(spec field) string { return spec.root().get("metadata.creationTimestamp").text() }
	configs := slices.SortedStableFunc(slices.Values(im.objects[deviceConfigKind]), func(a, b field) int { return cmp.Compare(created(a), created(b)) })
	for i, spec := range configs {
		driver, plugin := spec.get("driver"), spec.get("devicePlugin")
		policy := &v1alpha1.DevicePolicySpec{Priority: int32(len(configs) - 1 - i), Rollout: neverEvict()}
		pool := amdGPUs()
		naming := plugin.get("devicePluginArguments.resource_naming_strategy")
		mixed := naming.choice("single", "mixed") == "mixed"
		role := driver.get("driverType").choice("container", "vf-passthrough", "pf-passthrough")
		switch passthrough, isPassthrough := strings.CutSuffix(role, "-passthrough"); {
		case isPassthrough:
			pool.Mode, pool.Match.DeviceIDs = v1alpha1.ModeVirtualMachine, driver.get("vfioConfig.deviceIDs").texts()
			if passthrough == "vf" {
				pool.SRIOV = &v1alpha1.SRIOV{}
			}
			if mixed {
				pool.ResourceName += "_" + passthrough
			}
		case mixed:
			naming.lose(mixedAMDNames)
		}
		if spec.get("draDriver.enable").flag(false) {
			pool.API = v1alpha1.APIDRA
			spec.get("draDriver").lose("the DeviceClass is still gpu.amd.com, but its driver is %s, with other attributes. Check the selectors of your claims", v1alpha1.DRADriver)
		}
		if plugin.get("enableDevicePlugin").flag(true) || pool.API != "" {
			policy.Pools = []v1alpha1.Pool{pool}
		}
		if installed := amdDriver(driver, role); installed != nil {
			policy.Drivers, policy.Rollout = &v1alpha1.Drivers{AMD: installed}, amdRollout(driver.get("upgradePolicy"))
		} else {
			driver.needless("it has no effect, as no driver is installed", "upgradePolicy")
		}

		// Without a selector, the operator changes a driver only on the nodes with this label.
		selector, changesDriver := spec.get("selector").nodeLabels(), pool.Mode != "" || policy.Drivers != nil
		if changesDriver && len(selector.MatchLabels) == 0 {
			selector.MatchLabels = map[string]string{nfdPrefix + "amd-gpu": "true"}
			spec.get("selector").mentionNFD(nfdPrefix)
		}
		policy.NodeSelector = orEveryNode(selector)
		amdOperands(spec)
		if policy.Pools != nil || policy.Drivers != nil {
			im.emitPolicy(spec, policy, "amd", spec.doc.Name)
		}
	}
}

// amdDriver returns nil for a driver that is the node's own.
func amdDriver(driver field, role string) *v1alpha1.AMDDriver {
	driver.needless("Riser blacklists the node's own amdgpu whenever it installs another", "blacklist")
	driver.needless("Riser's Modules tolerate every taint", "tolerations")
	driver.needless("it has no effect for containers", "vfioConfig")
	building := []string{
		"version", "image", "imageRegistrySecret", "imageRegistryTLS", "imageBuild", "imageSign", "amdgpuInstallerRepoURL", "useSourceImage", "kernelModuleConfig",
	}
	// The CRD's default holds only inside a driver that is there.
	if !driver.get("enable").flag(driver.present()) || role == "pf-passthrough" {
		driver.needless("it has no effect, as no driver is installed", building...)
		return nil
	}
	installed := &v1alpha1.AMDDriver{
		Source: v1alpha1.SourceKMM, Version: driver.get("version").text(), Image: v1alpha1.Repository(driver.get("image").text()),
		ImagePullSecrets: secrets(one(driver.get("imageRegistrySecret.name").text())), ModuleParameters: driver.get("kernelModuleConfig.parameters").texts(),
	}
	if installed.Version == "" || installed.Image == "" {
		driver.about().lose("no driver is installed, as Riser has no default for version or image. Set both in drivers.amd")
		driver.needless("it has no effect, as no driver is installed", building...)
		return nil
	}
	driver.about().mention("Riser needs KMM 2.4 or later. AMD's chart brings an older one, and deletes every Module when it is removed. " +
		"If your KMM came with it, remove that chart, install KMM, and only then apply drivers.amd")
	if role == "vf-passthrough" {
		installed.Module = v1alpha1.ModuleGIM
		driver.needless("it has no effect, as GIM comes from its releases on GitHub", "amdgpuInstallerRepoURL")
	} else if mirror := driver.get("amdgpuInstallerRepoURL"); isSecret("", mirror.text()) {
		mirror.lose("left out, as it may have a secret in it. Set drivers.amd.build.mirror to a mirror that needs none")
	} else if mirror.text() != "" {
		installed.Build = &v1alpha1.DriverBuild{Mirror: mirror.text()}
	}
	if installed.Module != v1alpha1.ModuleGIM && len(installed.ModuleParameters) == 0 {
		driver.about().mention("on VMs that have a GPU's VF, AMD's operator loads amdgpu with ip_block_mask=0x7f. For such nodes, add that to moduleParameters")
	}
	if key := driver.get("imageSign.keySecret.name").text(); key != "" {
		installed.Sign = &v1alpha1.DriverSigning{
			KeySecret: v1alpha1.SecretReference{Name: key}, CertSecret: v1alpha1.SecretReference{Name: driver.get("imageSign.certSecret.name").text()},
		}
	}
	if installed.Sign != nil || installed.ImagePullSecrets != nil {
		driver.about().mention("copy its Secrets to Riser's namespace")
	}
	driver.unsupported("Riser builds from packages, over verified TLS; see build.mirror and build.baseImage", "imageRegistryTLS", "imageBuild", "useSourceImage")
	driver.unsupported("Riser passes modprobe no arguments of the user's. Put parameters of the module in drivers.amd.moduleParameters", "kernelModuleConfig.loadArgs", "kernelModuleConfig.unloadArgs")
	return installed
}

func secrets(names []string) (references []v1alpha1.SecretReference) {
	for _, name := range names {
		references = append(references, v1alpha1.SecretReference{Name: name})
	}
	return references
}

func amdOperands(spec field) {
	plugin := spec.get("devicePlugin")
	if labels := plugin.get("nodeLabellerArguments"); plugin.get("enableNodeLabeller").flag(true) && slices.Contains(labels.texts(), "firmware") {
		labels.lose("Riser does not write the labels beta.amd.com/gpu.firmware.*, so a selector on those stops matching. Select on labels of your own")
	} else {
		plugin.needless("Riser's agent does this work", "nodeLabellerArguments")
	}
	plugin.needless("Riser's agent does this work", "devicePluginImage", "devicePluginImagePullPolicy", "devicePluginTolerations", "imageRegistrySecret", "upgradePolicy",
		"hostNetwork", "enableNodeLabeller", "nodeLabellerImage", "nodeLabellerImagePullPolicy", "nodeLabellerTolerations")
	plugin.get("kubeletSocketPath").setting().kubeletPath("/var/lib/kubelet/device-plugins")
	spec.needless("Riser runs no such pod", "commonConfig")
	for name, why := range map[string]string{
		"draDriver":           "",
		"metricsExporter":     "Riser serves GPU metrics under names of its own, and does not run AMD's exporter. Move your dashboards to those, or run the exporter by itself",
		"testRunner":          "Riser does not run AMD's test runner. To test GPUs with an image of your own, set health.test",
		"configManager":       "Riser does not read the label dcm.amd.com/gpu-config-profile. Give each profile's nodes a pool with partition",
		"remediationWorkflow": "Riser runs no Argo workflow. It resets a faulty GPU; to let it reboot too, set repair.upTo: Reboot",
	} {
		if part := spec.get(name); part.get("enable").flag(false) && why != "" {
			part.lose("%s", why)
		} else if !part.read[part.node] {
			spec.needless("it has no effect, as it is off", name)
		}
	}
}
