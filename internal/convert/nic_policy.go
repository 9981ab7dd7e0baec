package convert

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

const noSharedRDMA = "Riser does not share a NIC's own RDMA device among pods. Keep that plugin running, or give the pods VFs from a pool that has rdma"

// nicParts has what is lost with each part of a NicClusterPolicy that no policy takes over.
var nicParts = map[string]string{
	"ofedDriver":               "Riser does not install the OFED driver. Keep the Network Operator for it, or install DOCA-OFED on the hosts",
	"secondaryNetwork":         "Riser installs neither Multus nor CNI plugins. Keep the Network Operator for them, or install them by themselves",
	"nvIpam":                   "Riser does not install NVIDIA's IPAM plugin. Keep the Network Operator for it",
	"ibKubernetes":             "Riser does not give pods' GUIDs to the subnet manager. Keep the Network Operator for that",
	"nicFeatureDiscovery":      "Riser does not write these labels. Keep the Network Operator for them",
	"docaTelemetryService":     "Riser does not run DOCA's telemetry service. Keep the Network Operator for it",
	"nicConfigurationOperator": "Riser does not configure a NIC's firmware. Keep the Network Operator for that",
	"spectrumXOperator":        "Riser does not set up Spectrum-X. Keep the Network Operator for that",
}

func nicPartNames() []string { return slices.Sorted(maps.Keys(nicParts)) }

// nicPolicies converts the objects of NVIDIA's Network Operator, of which Riser replaces the SR-IOV device plugin.
func (im *importer) nicPolicies() {
	for _, spec := range slices.Concat(im.objects[nicPolicyKind], im.objects[nicNodePolicyKind]) {
		for _, name := range nicPartNames() {
			if part := spec.get(name); part.present() {
				part.lose("%s", nicParts[name])
			}
		}
		if shared := spec.get("rdmaSharedDevicePlugin"); shared.present() {
			shared.lose("%s%s", sharedResources(shared), noSharedRDMA)
		}
		spec.needless(noSuchPod, "global", "tolerations", "deploymentNodeAffinity", "deploymentTolerations", "labels", "annotations", "psp")
		plugin := spec.get("sriovDevicePlugin")
		if !plugin.present() {
			spec.needless("it has no effect on a policy, as there is no sriovDevicePlugin", "nodeSelector", "nodeAffinity")
			continue
		}
		plugin.needless(noSuchPod, podSettings...)
		plugin.needless("Riser always gives containers their devices through CDI", "useCdi")
		var pools []v1alpha1.Pool
		// A chart's values have the list in place of the text.
		for _, config := range append(plugin.get("config").embedded(), plugin) {
			config.foldCase = config.source != plugin.source
			pools = append(pools, configPools(config, pluginPrefix)...)
		}
		nodes := spec.get("nodeSelector").nodeLabels()
		nodes.MatchExpressions = spec.get("nodeAffinity").requiredAffinity()
		// The operator runs the plugin only on the nodes that have one of NVIDIA's NICs.
		if slices.ContainsFunc(pools, func(pool v1alpha1.Pool) bool { return !slices.Equal(pool.Match.Vendors, []string{"15b3"}) }) {
			metav1.AddLabelToSelector(&nodes, nfdPrefix+"pci-15b3.present", "true")
			plugin.about().mention("the policy selects the nodes with %spci-15b3.present, as the operator does. That label needs Node Feature Discovery", nfdPrefix)
		}
		im.emitPluginPolicy(plugin, orEveryNode(nodes), pools, spec.doc.Name)
	}
}

// sharedResources returns a sentence that names what the shared RDMA plugin offers, if its configuration tells.
func sharedResources(plugin field) string {
	resources := plugin.get("resources").items()
	for _, config := range plugin.get("config").embedded() {
		config.ignore()
		resources = append(resources, config.get("configList").items()...)
	}
	var names []string
	for _, resource := range resources {
		prefix := resource.get("resourcePrefix").text()
		if prefix == "" {
			prefix = "rdma"
		}
		names = append(names, prefix+"/"+resource.get("resourceName").text()+resource.get("name").text())
	}
	if len(names) == 0 {
		return ""
	}
	return "no pool offers " + strings.Join(names, " or ") + ". "
}
