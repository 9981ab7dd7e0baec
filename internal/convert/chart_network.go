package convert

import "go.yaml.in/yaml/v3"

func sriovOperatorDefaults(*release) string { return "operator: {resourcePrefix: openshift.io}" }

func (im *importer) sriovOperatorValues(r *release, values field) {
	operator := values.get("operator")
	if prefix := operator.get("resourcePrefix").setting(); isPrefix(prefix.value) {
		im.setOperatorPrefix(prefix.from, prefix.value)
	} else if prefix.given() {
		prefix.from.refuse("must be a domain, such as openshift.io")
	}
	values.needless(noSuchPod, "images", "imagePullSecrets", "global")
	values.needless("Riser has no list of supported NICs, and makes VFs on any that a pool matches", "supportedExtraNICs")
	operator.needless(noSuchPod, podSettings...)
	operator.needless(noSuchPod, "metricsBindAddress", "nodeSelector", "affinity", "tls", "nameOverride", "fullnameOverride", "clusterType", "staleNodeStateCleanupDelayMinutes", "metricsExporter")
	operator.needless("Riser has a webhook of its own that adds a network's resource to a pod", "admissionControllers", "enableAdmissionController")
	operator.needless("Riser does not install the CNI plugins, so keep sriov-cni in this directory", "cniBinPath")
	operator.unsupported("Riser evicts pods by itself. To leave that to another tool, set rollout.drain: Wait", "externalDrainer")
	operator.unsupported("Riser runs no such pod, so check what these variables did", "extraEnv")
	if config := values.get("sriovOperatorConfig"); config.get("deploy").flag(false) {
		im.objects[sriovOperatorKind] = append(im.objects[sriovOperatorKind], values.asObject("default", config.node))
	} else {
		values.needless("it has no effect, as deploy is not true", "sriovOperatorConfig")
	}
	r.extraObjects(values.get("extraDeploy"))
	if len(im.objects[sriovPolicyKind]) == 0 {
		r.from.lose("the SR-IOV operator makes VFs only for SriovNetworkNodePolicy objects, and none is among the files. Import those too")
	}
}

// networkOperatorDefaults also has those of the NicClusterPolicy that the chart could make before its version 24.10.
func networkOperatorDefaults(*release) string {
	return `
sriov-network-operator:
  operator: {resourcePrefix: nvidia.com}
  sriovOperatorConfig:
    deploy: true
    configDaemonNodeSelector: {beta.kubernetes.io/os: linux, ` + labelMOFEDWait + `: "false"}
rdmaSharedDevicePlugin: {deploy: true}
secondaryNetwork: {deploy: true}
sriovDevicePlugin:
  resources: [{name: hostdev, vendors: [15b3]}]
`
}

func (im *importer) networkOperatorValues(r *release, values field) {
	values.needless("Riser does not install Node Feature Discovery. Keep it while a policy selects by its labels", "nfd", "node-feature-discovery")
	values.needless(noSuchPod, "operator", "upgradeCRDs", "keepNCP", "imagePullSecrets", "test", "psp", "global", "maintenanceOperator", "maintenance-operator-chart")
	values.unsupported(nicParts["nicConfigurationOperator"], "nicConfigurationOperator")
	values.needless(noSuchPod, "nic-configuration-operator-chart")
	sriov := values.get("sriovNetworkOperator.enabled").flag(false)
	mayBeOld := r.exact() == nil || r.before("24.7.0")
	if extra := values.get("sriovNetworkOperator.configDaemonNodeSelectorExtra"); sriov && extra.set() && mayBeOld {
		im.extraDaemonLabels = extra.nodeLabels().MatchLabels
		if r.exact() == nil {
			extra.lose("that these labels belong in the policies' selectors is a guess, as only charts before 24.7 read them. To be sure, "+passVersion, r.chart)
		}
	} else {
		values.needless("it has an effect only on the SR-IOV operator of a chart before 24.7", "sriovNetworkOperator.configDaemonNodeSelectorExtra")
	}
	if sriov {
		im.sriovOperatorValues(r, values.get(sriovOperatorChart))
	} else {
		values.needless("it has no effect, as sriovNetworkOperator.enabled is not true", sriovOperatorChart)
	}

	parts := append([]string{"sriovDevicePlugin", "rdmaSharedDevicePlugin", "nodeAffinity", "tolerations"}, nicPartNames()...)
	deploy := values.get("deployCR")
	if deploy.flag(false) && r.exact() != nil && !r.before("24.10.0") {
		deploy.mention("it has no effect from the chart's version 24.10 on")
	} else if deploy.flag(false) {
		im.deployedNICPolicy(values, parts)
		return
	}
	values.needless("it has no effect, as the chart makes no NicClusterPolicy", parts...)
	if !sriov && len(im.objects[nicPolicyKind]) == 0 {
		r.from.lose("the Network Operator takes its work from a NicClusterPolicy, and none is among the files. Import that too")
	}
}

// deployedNICPolicy makes a NicClusterPolicy of the parts whose deploy is true.
func (im *importer) deployedNICPolicy(values field, parts []string) {
	spec := values.newNode(yaml.MappingNode, "")
	for _, name := range parts {
		part := values.get(name)
		if isSetting := name == "nodeAffinity" || name == "tolerations"; isSetting || part.get("deploy").flag(false) {
			put(spec, name, take(values.node, name))
		} else {
			values.needless("it has no effect, as deploy is not true", name)
		}
	}
	policy := values.asObject("nic-cluster-policy", spec)
	// The chart writes the plugin's config.json from a shorter list of its own.
	if plugin := policy.get("sriovDevicePlugin"); plugin.present() {
		list := plugin.newNode(yaml.SequenceNode, "")
		for _, short := range plugin.get("resources").items() {
			if !short.is(yaml.MappingNode, "a set of fields") {
				continue
			}
			resource := short.newNode(yaml.MappingNode, "")
			put(resource, "resourcePrefix", short.newNode(yaml.ScalarNode, "nvidia.com"))
			put(resource, "resourceName", take(short.node, "name"))
			put(short.node, "isRdma", short.newNode(yaml.ScalarNode, "true"))
			put(resource, "selectors", short.node)
			list.Content = append(list.Content, resource)
		}
		take(plugin.node, "resources")
		put(plugin.node, "resourceList", list)
	}
	im.objects[nicPolicyKind] = append(im.objects[nicPolicyKind], policy)
}
