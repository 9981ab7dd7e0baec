package convert

import "fmt"

// amdOperatorDefaults leaves out the chart's driver image, which is only a placeholder.
func amdOperatorDefaults(r *release) string {
	version := map[bool]string{true: "6.4", false: "30.20.1"}[r.before("1.4.1")]
	return fmt.Sprintf(`
deviceConfig:
  spec:
    selector: {%samd-gpu: "true"}
    metricsExporter: {enable: true}
    driver:
      enable: false
      version: %q
      upgradePolicy: {enable: %t, maxParallelUpgrades: 3, maxUnavailableNodes: 25%%, nodeDrainPolicy: {force: true}, podDeletionPolicy: {force: true}}
`, nfdPrefix, version, r.before("1.5.0"))
}

func (im *importer) amdOperatorValues(r *release, values field) {
	values.needless("Riser does not install Node Feature Discovery or its rules. Keep them while a policy selects by their labels", "node-feature-discovery", "installdefaultNFDRule")
	values.needless("Riser does not install KMM. A policy with drivers.amd needs it", "kmm")
	values.needless(noSuchPod, "remediation", "upgradeCRD", "controllerManager", "kmmDevicePlugin", "kmmModuleLoader", "draDriver", "kubernetesClusterDomain", "managerConfig",
		"metricsService", "nodeLabeller", "metricsExporter", "testRunner", "configManager", "utilsContainer", "global.imagePullSecrets")
	values.unsupported("Riser gives a driver's build no proxy. See drivers.amd.build.mirror", "global.proxy")
	values.needless("it has an effect only through deviceConfig.spec.configManager", "defaultDCMConfigMap")
	values.needless("this only says whether a Helm upgrade rewrites the DeviceConfig", "crds.defaultCR.upgrade")

	spec, install := values.get("deviceConfig.spec"), values.get("crds.defaultCR.install")
	if !install.flag(true) || r.before("1.3.0") || !spec.present() {
		values.needless("it has no effect, as the chart makes no DeviceConfig", "deviceConfig")
		if len(im.objects[deviceConfigKind]) == 0 {
			install.lose("the chart makes no DeviceConfig, so its values configure no GPU. Import the one that you keep elsewhere too")
		}
		return
	}
	if r.exact() == nil && spec.defaultOf != "" && len(im.objects[deviceConfigKind]) > 0 {
		spec.about().lose("the policy amd-default is a guess, as the chart makes this DeviceConfig only from its version 1.3 on. To be sure, "+passVersion, r.chart)
	}
	// The defaults are known for the versions from 1.3.1 to 1.5.
	known := r.exact() != nil && !r.before("1.3.1") && r.before("1.6.0")
	for _, path := range []string{"driver.version", "driver.upgradePolicy.enable"} {
		if guessed := spec.get(path); guessed.defaultOf != "" && spec.get("driver.enable").flag(false) && !known {
			guessed.lose("%s is a guess, as this differs between the chart's versions. Set it, or "+passVersion, guessed.text(), r.chart)
		}
	}
	im.objects[deviceConfigKind] = append(im.objects[deviceConfigKind], values.asObject("default", spec.node))
}
