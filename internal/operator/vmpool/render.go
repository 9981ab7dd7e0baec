package vmpool

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

const (
	// labelTemplate holds the hash of the template that a VM was made from.
	labelTemplate = "riser.io/template"
	hashBytes     = 4

	// guaranteedCores is what a Guaranteed VM gets if it names no number, since it must have a CPU limit.
	guaranteedCores = 2
	rootDisk        = "root"
	bootstrapDisk   = "bootstrap"
	podNetwork      = "default"
)

// templateHash is of what the admin wrote, and not of what is made from it, so that neither a new
// release of Riser nor an edit to a policy replaces a VM.
func templateHash(template *v1alpha1.VMTemplate) string {
	plain := *template
	if plain.Firmware == v1alpha1.FirmwareBIOS {
		plain.Firmware = "" // To spell out the default replaces no VM.
	}
	data, _ := json.Marshal(&plain) // Plain data always encodes.
	return shortHash(string(data))
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:hashBytes])
}

// vmName is the same each time that a VM is tried, so that no lost answer makes two.
func vmName(pool *v1alpha1.VMNodePool, index int) string {
	return pool.Name + "-" + shortHash(fmt.Sprint(pool.UID, templateHash(&pool.Spec.VMTemplate), index))
}

// isVMName reports whether a name has the shape that vmName gives to a pool's VMs.
func isVMName(pool, name string) bool {
	suffix, found := strings.CutPrefix(name, pool+"-")
	return found && len(suffix) == hex.EncodedLen(hashBytes)
}

// render returns one of a pool's VMs. sriov says of each network whether it is on a VFIO pool.
func render(pool *v1alpha1.VMNodePool, name string, sriov []bool) *virtv1.VirtualMachine {
	spec := &pool.Spec
	vmLabels := labels.Merge(spec.Labels, labels.Set{v1alpha1.LabelVMNodePool: pool.Name, labelTemplate: templateHash(&spec.VMTemplate)})
	instance := virtv1.VirtualMachineInstanceSpec{
		NodeSelector: spec.NodeSelector,
		TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.ScheduleAnyway,
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.LabelVMNodePool: pool.Name}},
		}},
	}
	addCompute(&instance.Domain, spec.Compute, len(spec.HostDevices) > 0 || slices.Contains(sriov, true))
	if spec.Firmware == v1alpha1.FirmwareUEFI {
		// KubeVirt's default of Secure Boot would refuse a guest's unsigned GPU driver.
		instance.Domain.Firmware = &virtv1.Firmware{Bootloader: &virtv1.Bootloader{EFI: &virtv1.EFI{SecureBoot: new(false)}}}
	}
	addHostDevices(&instance.Domain.Devices, spec.HostDevices)
	addNetworks(&instance, spec.Networks, sriov)
	root := rootVolume(name+"-"+rootDisk, spec.RootVolume)
	addDisk(&instance, rootDisk, virtv1.VolumeSource{DataVolume: &virtv1.DataVolumeSource{Name: root.Name}})
	if spec.Bootstrap != nil {
		secret := &corev1.LocalObjectReference{Name: string(spec.Bootstrap.SecretName)}
		addDisk(&instance, bootstrapDisk, virtv1.VolumeSource{CloudInitConfigDrive: &virtv1.CloudInitConfigDriveSource{UserDataSecretRef: secret}})
	}

	template := &virtv1.VirtualMachineInstanceTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: vmLabels}, Spec: instance}
	setMigration(template, spec)
	return &virtv1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{Namespace: pool.Namespace, Name: name, Labels: vmLabels, OwnerReferences: fleet.OwnedBy(pool, "VMNodePool")},
		Spec: virtv1.VirtualMachineSpec{
			RunStrategy: new(virtv1.RunStrategyAlways), DataVolumeTemplates: []virtv1.DataVolumeTemplateSpec{root}, Template: template,
		},
	}
}

// setMigration says what becomes of a VM when its host is drained. The strategy is External only where
// Riser can drain a VM that could not move anyway, since it also keeps KubeVirt from migrating one.
func setMigration(template *virtv1.VirtualMachineInstanceTemplateSpec, spec *v1alpha1.VMNodePoolSpec) {
	template.Spec.EvictionStrategy = new(virtv1.EvictionStrategyLiveMigrateIfPossible)
	if spec.Tenant != nil && pinned(spec) != nil {
		template.Spec.EvictionStrategy = new(virtv1.EvictionStrategyExternal)
	}
	// The annotation only turns off KubeVirt's check. The pod network's CNI must move the address.
	if spec.LiveMigration {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, virtv1.AllowPodBridgeNetworkLiveMigrationAnnotation, "")
	} else {
		delete(template.ObjectMeta.Annotations, virtv1.AllowPodBridgeNetworkLiveMigrationAnnotation)
	}
}

// addCompute requests all of the memory of a VM that uses VFIO, which locks it. KubeVirt's
// overcommit would otherwise request less.
func addCompute(domain *virtv1.DomainSpec, compute v1alpha1.VMCompute, vfio bool) {
	var cpu virtv1.CPU
	if compute.Model == v1alpha1.ModelHostPassthrough {
		cpu.Model = virtv1.CPUModeHostPassthrough
	}
	if compute.QOSClass == v1alpha1.QOSGuaranteed {
		cores := resource.NewQuantity(int64(cmp.Or(compute.Cores, guaranteedCores)), resource.DecimalSI)
		domain.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: *cores, corev1.ResourceMemory: *compute.Memory}
		domain.Resources.Limits = domain.Resources.Requests
	} else {
		cpu.Cores, domain.Memory = uint32(compute.Cores), &virtv1.Memory{Guest: compute.Memory}
		if vfio {
			domain.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: *compute.Memory}
		}
	}
	if cpu.Cores > 0 || cpu.Model != "" {
		domain.CPU = &cpu
	}
}

func addHostDevices(devices *virtv1.Devices, asked []v1alpha1.VMHostDevice) {
	for _, device := range asked {
		for range device.Count {
			name := fmt.Sprint("hostdevice-", len(devices.HostDevices)+1)
			devices.HostDevices = append(devices.HostDevices, virtv1.HostDevice{Name: name, DeviceName: device.DeviceName})
		}
	}
}

func addNetworks(instance *virtv1.VirtualMachineInstanceSpec, networks []v1alpha1.VMNetwork, sriov []bool) {
	devices := &instance.Domain.Devices
	add := func(name string, source virtv1.NetworkSource, binding virtv1.InterfaceBindingMethod) {
		instance.Networks = append(instance.Networks, virtv1.Network{Name: name, NetworkSource: source})
		devices.Interfaces = append(devices.Interfaces, virtv1.Interface{Name: name, InterfaceBindingMethod: binding})
	}
	bridged := virtv1.InterfaceBindingMethod{Bridge: &virtv1.InterfaceBridge{}}
	devices.NetworkInterfaceMultiQueue = new(true)
	add(podNetwork, virtv1.NetworkSource{Pod: &virtv1.PodNetwork{}}, bridged)
	for i, network := range networks {
		binding := bridged
		if sriov[i] {
			binding = virtv1.InterfaceBindingMethod{SRIOV: &virtv1.InterfaceSRIOV{}}
		}
		add(fmt.Sprint("network-", i+1), virtv1.NetworkSource{Multus: &virtv1.MultusNetwork{NetworkName: network.Name}}, binding)
	}
}

func addDisk(instance *virtv1.VirtualMachineInstanceSpec, name string, source virtv1.VolumeSource) {
	instance.Volumes = append(instance.Volumes, virtv1.Volume{Name: name, VolumeSource: source})
	instance.Domain.Devices.Disks = append(instance.Domain.Devices.Disks,
		virtv1.Disk{Name: name, DiskDevice: virtv1.DiskDevice{Disk: &virtv1.DiskTarget{Bus: virtv1.DiskBusVirtio}}})
}

// rootVolume has the node pull the image, and so use the node's own credentials.
func rootVolume(name string, volume v1alpha1.VMRootVolume) virtv1.DataVolumeTemplateSpec {
	storage := &cdiv1.StorageSpec{Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *volume.Size}}}
	if volume.StorageClass != "" {
		storage.StorageClassName = &volume.StorageClass
	}
	const scheme = "docker://"
	source := &cdiv1.DataVolumeSourceRegistry{URL: new(scheme + strings.TrimPrefix(volume.Image, scheme)), PullMethod: new(cdiv1.RegistryPullNode)}
	return virtv1.DataVolumeTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       cdiv1.DataVolumeSpec{Source: &cdiv1.DataVolumeSource{Registry: source}, Storage: storage},
	}
}
