package convert

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"riser.io/riser/api/v1alpha1"
)

const (
	// sriovOperatorConfigMap is the ConfigMap that the SR-IOV operator's own device plugin mounts.
	sriovOperatorConfigMap = "device-plugin-config"
	labelWorker            = "node-role.kubernetes.io/worker"
	noOffload              = "Riser does not set up hardware offload for Open vSwitch. Keep the SR-IOV operator on the nodes that need it"
	// maxPoolConfigs bounds the SriovNetworkPoolConfigs, each of which is compared with every policy.
	maxPoolConfigs = 256
)

// operatorResource returns the name under which pods ask for an object's resource.
func (im *importer) operatorResource(spec field) string {
	name := spec.get("resourceName")
	if im.SRIOVPrefix == "" {
		im.SRIOVPrefix = "openshift.io"
		name.about().lose("the prefix %s is a guess, as these objects do not hold it. Pass --sriov-prefix with the one that your pods ask for", im.SRIOVPrefix)
	}
	return im.SRIOVPrefix + "/" + name.text()
}

// findOperatorPrefix reads the prefix from the operator's Deployment, or from its plugin's DaemonSet.
func (im *importer) findOperatorPrefix() {
	for _, w := range im.workloads {
		var prefix string
		if slices.Contains(w.configMaps(), sriovOperatorConfigMap) {
			flags, _ := w.settings(w.main)
			prefix = flags.take("resource-prefix").value
		} else if strings.Contains(w.root.doc.Name, "sriov") && w.root.doc.Kind == deploymentKind.Kind {
			_, env := w.settings(w.main)
			prefix = env.take("RESOURCE_PREFIX").value
		}
		if isPrefix(prefix) {
			w.used = true
			im.setOperatorPrefix(w.root, prefix)
		}
	}
}

// setOperatorPrefix keeps the first prefix that it is given, which is the user's own if there is one.
func (im *importer) setOperatorPrefix(from field, prefix string) {
	if im.SRIOVPrefix == "" {
		im.SRIOVPrefix = prefix
	} else if im.SRIOVPrefix != prefix {
		from.lose("its resource prefix is %s, but the pools and networks get %s. Pass --sriov-prefix with the one that your pods ask for", prefix, im.SRIOVPrefix)
	}
}

func isPrefix(text string) bool { return len(validation.IsDNS1123Subdomain(text)) == 0 }

// applyOperatorConfig confines the policies to the nodes of the operator's daemon, and keeps its drain off.
func (im *importer) applyOperatorConfig(policies []*sriovPolicy) {
	var config field
	for _, spec := range im.objects[sriovOperatorKind] {
		if spec.doc.Name != "default" || config.source != nil {
			spec.mention("skipped, as the SR-IOV operator heeds only one SriovOperatorConfig, named default")
			continue
		}
		config = spec
	}
	if config.source == nil {
		loseOperatorConfig(policies)
		return
	}
	nodes := config.get("configDaemonNodeSelector").nodeLabels().MatchLabels
	if len(nodes) == 0 {
		nodes = map[string]string{labelWorker: ""}
	}
	maps.Copy(nodes, im.extraDaemonLabels)
	keys, neverDrains := slices.Sorted(maps.Keys(nodes)), config.get("disableDrain").flag(false)
	for _, p := range policies {
		if neverDrains {
			p.spec.Rollout = neverEvict()
		}
		if p.spec.NodeSelector == nil {
			p.spec.NodeSelector = &metav1.LabelSelector{}
		}
		for _, key := range keys {
			if own, has := p.spec.NodeSelector.MatchLabels[key]; has && own != nodes[key] {
				p.spec.NodeSelector.MatchExpressions = append(p.spec.NodeSelector.MatchExpressions, requiring(key, metav1.LabelSelectorOpIn, nodes[key]))
			} else {
				metav1.AddLabelToSelector(p.spec.NodeSelector, key, nodes[key])
			}
		}
	}
	config.needless("Riser runs no such pod", "enableOperatorWebhook", "logLevel", "configurationMode", "useCDI", "disablePlugins")
	config.needless("Riser has a webhook of its own that adds a network's resource to a pod", "enableInjector")
	config.unsupported(noOffload, "enableOvsOffload")
	config.unsupported("these change how the operator's own parts work, and Riser runs none of them. Check whether your pods rely on one", "featureGates", "configDaemonEnvVars")
}

// loseOperatorConfig says, once, what only the SriovOperatorConfig tells. That may have turned the drain off, so the policies evict nothing.
func loseOperatorConfig(policies []*sriovPolicy) {
	for i, p := range policies {
		if p.spec.Rollout = neverEvict(); i == 0 {
			p.from.about().lose("nothing here says whether the SR-IOV operator drains nodes, or to which nodes its daemon keeps. " +
				"The policies evict no pod, and take every node that their own selectors match. Import its SriovOperatorConfig too")
		}
	}
}

// applyPoolConfig gives a pool's settings to each policy whose nodes are all in that pool.
func applyPoolConfig(spec field, policies []*sriovPolicy) {
	// The SR-IOV operator takes such an object for no pool of nodes.
	if spec.get("ovsHardwareOffloadConfig.name").text() != "" {
		spec.lose("left out: " + noOffload)
		return
	}
	members := metav1.LabelSelector{
		MatchLabels: spec.get("nodeSelector.matchLabels").textMap(), MatchExpressions: spec.get("nodeSelector.matchExpressions").requirements(),
	}
	budget, mode := cmp.Or(spec.get("maxUnavailable").amount(), new(intstr.FromString("100%"))), spec.get("rdmaMode")
	rdmaMode := map[string]v1alpha1.RDMAMode{"shared": v1alpha1.RDMAShared, "exclusive": v1alpha1.RDMAExclusive}[mode.choice("shared", "exclusive")]
	if rdmaMode != "" {
		mode.lose("Riser checks the RDMA mode for pools with rdma, and does not set it. Keep ib_core's netns_mode set in the nodes' /etc/modprobe.d")
	}
	selector, err := metav1.LabelSelectorAsSelector(&members)
	if err != nil {
		spec.get("nodeSelector").refuse("%v", err)
		return
	}
	requirements, _ := selector.Requirements()
	var applied, straddling []string
	for _, p := range policies {
		own := p.labels()
		excludes := func(r labels.Requirement) bool { return own.Has(r.Key()) && !r.Matches(own) }
		undecided := func(r labels.Requirement) bool { return !own.Has(r.Key()) }
		if slices.ContainsFunc(requirements, excludes) {
			continue
		}
		if slices.ContainsFunc(requirements, undecided) {
			straddling = append(straddling, p.from.doc.Name)
			continue
		}
		p.spec.Rollout.MaxUnavailable, applied = budget, append(applied, p.from.doc.Name)
		for i := range p.spec.Pools {
			if p.spec.Pools[i].RDMA {
				p.spec.Pools[i].RDMAMode = rdmaMode
			}
		}
	}
	switch {
	case len(applied) == 0:
		spec.about().lose("no policy selects only this pool's nodes, so its maxUnavailable has none to go to. Set rollout.maxUnavailable by hand")
	case len(straddling) > 0:
		spec.about().lose("its maxUnavailable does not hold for %s, which can select nodes both in and out of this pool. Set rollout.maxUnavailable by hand",
			strings.Join(straddling, ", "))
	}
	if len(applied) > 1 {
		spec.about().lose("Riser's budget is each policy's own, so %s can each take maxUnavailable nodes at once. Merge them to share one", strings.Join(applied, ", "))
	}
}
