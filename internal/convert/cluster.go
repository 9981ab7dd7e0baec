package convert

import (
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"riser.io/riser/internal/manifest"
)

// Lister returns a cluster's objects of one kind, in all namespaces, or none if the cluster lacks the kind.
// If name is not empty, it returns only the objects of that name.
type Lister func(kind schema.GroupKind, name string) ([]manifest.Document, error)

// unreadKinds returns the other operators' kinds that Import only names as lost.
func unreadKinds() []schema.GroupKind {
	return []schema.GroupKind{
		{Group: "nvidia.com", Kind: "GPUCluster"},
		{Group: "sriovnetwork.openshift.io", Kind: "OVSNetwork"},
		{Group: "mellanox.com", Kind: "HostDeviceNetwork"},
		{Group: "mellanox.com", Kind: "MacvlanNetwork"},
		{Group: "mellanox.com", Kind: "IPoIBNetwork"},
	}
}

// ReadCluster returns the objects that configure the other tools in a cluster, and a note for each kind that it may not list.
// It reads no Secret.
func ReadCluster(list Lister) (documents []manifest.Document, notes []Note, err error) {
	for _, kind := range slices.Concat(operatorKinds(), unreadKinds()) {
		found, err := list(kind, "")
		if err != nil {
			return nil, nil, err
		}
		documents = append(documents, found...)
	}
	var workloads, deployers []manifest.Document
	for _, kind := range slices.Concat([]schema.GroupKind{daemonSetKind, fluxReleaseKind, argoKind, k3sChartKind}, chartSourceKinds()) {
		found, err := list(kind, "")
		switch {
		case apierrors.IsForbidden(err) && kind == daemonSetKind:
			notes = append(notes, clusterNote(kind, true, "a plugin that runs without an operator is missed, with its nodes and arguments"))
		case apierrors.IsForbidden(err):
			notes = append(notes, clusterNote(kind, false, "only what they have installed is read"))
		case err != nil:
			return nil, nil, err
		case kind == daemonSetKind:
			workloads = found
		default:
			deployers = append(deployers, found...)
		}
	}
	documents = append(documents, pluginWorkloads(documents, workloads)...)
	documents = append(documents, pendingReleases(documents, deployers)...)
	documents, err = withConfigMaps(documents, list)
	return documents, notes, err
}

func clusterNote(kind schema.GroupKind, lost bool, effect string) Note {
	message := "you may not list the objects of this kind, so " + effect
	return Note{manifest.Mistake{Position: manifest.Position{File: kind.Kind}, Message: message}, lost}
}

// pluginWorkloads returns the DaemonSets that may say something which the operators' objects do not.
func pluginWorkloads(documents, daemonSets []manifest.Document) (found []manifest.Document) {
	for _, w := range newImporter(slices.Concat(documents, daemonSets), Options{}).workloads {
		mountsSRIOVConfig := slices.Contains(w.configMaps(), sriovOperatorConfigMap) || slices.Contains(w.configMaps(), sriovPluginConfigMap)
		mayBePlugin := w.program > helperProgram || w.servesKubelet() || mountsSRIOVConfig
		if mayBePlugin && !w.root.ownerImported() {
			found = append(found, w.root.doc)
		}
	}
	return found
}

// pendingReleases returns the objects that install one of Charts in this cluster, but whose work is not to be seen in it.
// What a release has installed is the better source, as it has every value and every patch applied.
func pendingReleases(documents, deployers []manifest.Document) (found []manifest.Document) {
	live := newImporter(documents, Options{})
	hasSRIOV := len(live.objects[sriovPolicyKind]) > 0
	installed := map[string]bool{
		gpuOperatorChart: len(live.objects[clusterPolicyKind]) > 0, nvidiaPluginChart: len(live.running(nvidiaPluginProgram)) > 0,
		amdOperatorChart: len(live.objects[deviceConfigKind]) > 0, sriovOperatorChart: hasSRIOV,
		networkOperatorChart: hasSRIOV || len(live.objects[nicPolicyKind]) > 0,
	}
	declared := newImporter(deployers, Options{})
	for _, r := range declared.releases {
		isNew := !slices.ContainsFunc(found, func(doc manifest.Document) bool { return doc.Root == r.from.doc.Root })
		if !installed[r.chart] && !forAnotherCluster(r.from.root().get("spec")) && isNew {
			found = append(found, r.from.doc)
		}
	}
	for _, source := range declared.chartSources {
		found = append(found, source.doc)
	}
	return found
}

func forAnotherCluster(spec field) bool {
	server, name := spec.get("destination.server").text(), spec.get("destination.name").text()
	byServer, byName := server != "" && !strings.Contains(server, "kubernetes.default.svc"), name != "" && name != "in-cluster"
	return byServer || byName || spec.get("kubeConfig").present()
}

// sriovPluginConfigMap is the name that the SR-IOV device plugin's own manifests give its ConfigMap.
const sriovPluginConfigMap = "sriovdp-config"

// withConfigMaps adds the ConfigMaps that the documents name, and those that these name in turn.
func withConfigMaps(documents []manifest.Document, list Lister) ([]manifest.Document, error) {
	asked, taken := map[objectName]bool{}, map[string]bool{}
	for {
		im := newImporter(documents, Options{})
		im.convert()
		im.configMap("", sriovPluginConfigMap)
		before := len(documents)
		for _, wanted := range slices.SortedFunc(maps.Keys(im.wanted), func(a, b objectName) int { return strings.Compare(a.name+"/"+a.namespace, b.name+"/"+b.namespace) }) {
			if asked[wanted] || wanted.name == "" {
				continue
			}
			asked[wanted] = true
			found, err := list(configMapKind, wanted.name)
			if err != nil {
				return nil, err
			}
			for _, doc := range found {
				root := im.open(doc)
				inNamespace := wanted.namespace == "" || root.namespace() == wanted.namespace
				// The Network Operator writes this ConfigMap from its NicClusterPolicy.
				isCopy := doc.Name == sriovPluginConfigMap && root.ownerImported()
				if doc.Name == wanted.name && inNamespace && !isCopy && !taken[doc.File] {
					documents, taken[doc.File] = append(documents, doc), true
				}
			}
		}
		if len(documents) == before {
			return documents, nil
		}
	}
}
