package convert

import (
	"cmp"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
)

// missingImage stands where HyperShift would take the image from its release. No registry has it.
const missingImage = "registry.invalid/set-the-root-image"

func (im *importer) nodePools() {
	for _, spec := range im.objects[nodePoolKind] {
		platform := spec.get("platform.kubevirt")
		if spec.get("platform.type").text() != "KubeVirt" {
			spec.mention("skipped, as its platform is not KubeVirt")
			continue
		}
		pool := &v1alpha1.VMNodePoolSpec{
			Replicas: cmp.Or(spec.get("replicas").number(), spec.get("autoScaling.min").number(), new(int32(0))),
			VMTemplate: v1alpha1.VMTemplate{
				Compute: vmCompute(platform.get("compute")), HostDevices: vmHostDevices(platform.get("hostDevices")),
				RootVolume: vmRootVolume(platform.get("rootVolume")), NodeSelector: platform.get("nodeSelector").textMap(),
			},
			Rollout: vmRollout(spec),
		}
		// HyperShift requires OVN-Kubernetes, and so lets every VM migrate that no device ties to its host.
		pool.LiveMigration = len(pool.HostDevices) == 0
		for _, network := range platform.get("additionalNetworks").items() {
			pool.Networks = append(pool.Networks, v1alpha1.VMNetwork{Name: network.get("name").text()})
		}
		if attach := platform.get("attachDefaultNetwork"); !attach.flag(true) {
			attach.lose("Riser's VMs always have the pod network. Check that they may reach it")
		}
		if queues := platform.get("networkInterfaceMultiqueue"); queues.choice("Enable", "Disable") == "Disable" {
			queues.lose("Riser's VMs always have multiqueue. Check that their image supports it")
		}
		if patch := spec.root().get("metadata.annotations"); patch.textMap()["hypershift.openshift.io/kubevirt-vm-jsonpatch"] != "" {
			patch.lose("Riser applies no JSON patch to its VMs. Check whether the pool's own fields can say what it did")
		}
		spec.get("clusterName").lose("Riser does not make the data with which VMs join. Move the pool to the hosted control plane's namespace, and set " +
			"bootstrap.secretName, tenant.kubeconfigSecretName, tenant.approveCertificates and the label hypershift.openshift.io/infra-id")
		spec.unsupported("the pool keeps its minimum; an autoscaler can use its scale subresource", "autoScaling")
		spec.unsupported("put this in the VMs' image or bootstrap data", "release", "config", "tuningConfig", "nodeLabels", "taints")
		spec.unsupported("Riser has no such timeout. Check that your volumes can follow their pods once a VM is deleted", "nodeVolumeDetachTimeout")
		spec.unsupported("Riser's pool starts at once. Apply it only when the pause is over", "pausedUntil")
		spec.unsupported("Riser repairs VMs only once it can see their Nodes. Set autoRepair: {} together with tenant.kubeconfigSecretName", "management.autoRepair")
		spec.needless("a VM has its host's architecture", "arch")
		im.emit(spec, "VMNodePool", spec.namespace(), spec.doc.Name, pool)
	}
}

func (f field) quantity() *resource.Quantity {
	text := f.text()
	// Parsing one with a huge exponent takes minutes.
	if !plainQuantity.MatchString(text) {
		if text != "" {
			f.refuse("must be a quantity, such as 16Gi")
		}
		return nil
	}
	return new(resource.MustParse(text))
}

var plainQuantity = regexp.MustCompile(`^[0-9]{1,18}(\.[0-9]{1,9})?([KMGTP]i|[kMGTP])?$`)

func vmCompute(compute field) v1alpha1.VMCompute {
	if !compute.present() {
		return v1alpha1.VMCompute{Cores: 2}
	}
	return v1alpha1.VMCompute{
		Cores: ptr.Deref(compute.get("cores").number(), 0), Memory: compute.get("memory").quantity(),
		QOSClass: compute.get("qosClass").text(), Model: compute.get("model").text(),
	}
}

// vmHostDevices adds up the entries of one name.
func vmHostDevices(list field) (devices []v1alpha1.VMHostDevice) {
	indexes := map[string]int{}
	for _, item := range list.items() {
		name, count := item.get("deviceName").text(), ptr.Deref(item.get("count").number(), 1)
		if i, seen := indexes[name]; seen {
			devices[i].Count += count
		} else {
			indexes[name] = len(devices)
			devices = append(devices, v1alpha1.VMHostDevice{DeviceName: name, Count: count})
		}
	}
	return devices
}

func vmRootVolume(volume field) v1alpha1.VMRootVolume {
	volume.get("type").choice("Persistent")
	volume.unsupported("the storage class's profile decides this. Set it in that StorageProfile", "persistent.accessModes", "persistent.volumeMode")
	volume.needless("each VM imports its own image", "cacheStrategy")
	image := volume.get("diskImage.containerDiskImage")
	if image.text() == "" {
		image.lose("HyperShift takes the image from its release, and Riser cannot. Replace %s in rootVolume.image", missingImage)
	}
	return v1alpha1.VMRootVolume{
		Image: cmp.Or(image.text(), missingImage), Size: volume.get("persistent.size").quantity(), StorageClass: volume.get("persistent.storageClass").text(),
	}
}

func vmRollout(spec field) v1alpha1.VMRollout {
	timeout, management := spec.get("nodeDrainTimeout"), spec.get("management")
	duration, err := time.ParseDuration(cmp.Or(timeout.text(), "0s"))
	if err != nil {
		timeout.refuse("must be a duration, such as 10m")
	}
	if upgrade := management.get("upgradeType"); upgrade.choice("Replace", "InPlace") == "InPlace" {
		upgrade.lose("Riser replaces a VM when its template changes. Keep no data on the VMs' root volumes")
	}
	management.needless("it has no effect on a pool whose VMs are replaced", "inPlace")
	management.unsupported("Riser removes a VM before it makes its successor, so that no spare GPU is needed. To keep the capacity during a rollout, add to replicas", "replace.rollingUpdate.maxSurge")
	rollout := v1alpha1.VMRollout{DrainTimeout: &metav1.Duration{Duration: duration.Round(time.Second)}}
	if budget := management.get("replace.rollingUpdate.maxUnavailable"); budget.amount() != nil && budget.set() {
		rollout.MaxUnavailable = budget.amount()
	}
	if management.get("replace.strategy").choice("RollingUpdate", "OnDelete") == "OnDelete" {
		rollout.MaxUnavailable = new(intstr.FromInt32(0))
	}
	return rollout
}
