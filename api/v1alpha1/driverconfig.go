package v1alpha1

// NVIDIADriver configures NVIDIA's driver. All but source, gds and gdrcopy applies only to the source Container.
type NVIDIADriver struct {
	// Source says where the driver comes from. Existing uses the driver that the node has, or that something else
	// installs. Container has Riser run NVIDIA's driver image.
	// +kubebuilder:validation:Enum=Existing;Container
	// +kubebuilder:default=Existing
	// +optional
	Source DriverSource `json:"source,omitempty"`

	// Module chooses between the driver for containers (Datacenter) and the driver that makes vGPUs for VMs (VGPUManager).
	// The default is Datacenter.
	// +kubebuilder:validation:Enum=Datacenter;VGPUManager
	// +optional
	Module DriverModule `json:"module,omitempty"`

	// Version is the start of the image's tag, such as 595.91.07. For a precompiled image it is a branch, such as 595. It
	// can also be a digest (sha256:…), which names one image for every node. There is no default.
	// +kubebuilder:validation:MaxLength=71
	// +kubebuilder:validation:Pattern=`^([0-9][A-Za-z0-9._-]{0,31}|sha256:[0-9a-f]{64})$`
	// +optional
	Version string `json:"version,omitempty"`

	// Image is the repository of the driver's images, without a tag. The default is nvcr.io/nvidia/driver.
	// +optional
	Image Repository `json:"image,omitempty"`

	// ImagePullSecrets are the Secrets with which the image is pulled. Changing them does not reload the driver.
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`

	// Precompiled chooses an image that was built for each node's kernel, instead of one that compiles the driver on the
	// node.
	// +optional
	Precompiled bool `json:"precompiled,omitempty"`

	// KernelModuleType chooses NVIDIA's open or proprietary kernel modules. If it is omitted, the image chooses.
	// +kubebuilder:validation:Enum=Open;Proprietary
	// +optional
	KernelModuleType string `json:"kernelModuleType,omitempty"`

	// ModuleParameters are the parameters of the driver's kernel modules, each written as name=value.
	// +optional
	ModuleParameters NVIDIAModuleParameters `json:"moduleParameters,omitzero"`

	// RDMA loads nvidia-peermem, for GPUDirect RDMA. The module needs MOFED or DOCA-OFED.
	// +optional
	RDMA bool `json:"rdma,omitempty"`

	// UseHostMOFED says that MOFED is installed on the host, and not by a driver container.
	// +optional
	UseHostMOFED bool `json:"useHostMOFED,omitempty"`

	// GDS loads nvidia_fs, for GPUDirect Storage, and gives GPU pods its device files.
	// +optional
	GDS bool `json:"gds,omitempty"`

	// GDRCopy loads gdrdrv, with which a CPU copies to and from GPU memory directly, and gives GPU pods its device file.
	// +optional
	GDRCopy bool `json:"gdrcopy,omitempty"`

	// GDSImage replaces nvcr.io/nvidia/cloud-native/nvidia-fs, or its version 2.29.4.
	// +optional
	GDSImage *ModuleImage `json:"gdsImage,omitempty"`

	// GDRCopyImage replaces nvcr.io/nvidia/cloud-native/gdrdrv, or its version v2.6.
	// +optional
	GDRCopyImage *ModuleImage `json:"gdrcopyImage,omitempty"`

	// Env are further variables of the driver's container, such as HTTPS_PROXY.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	Env []EnvVar `json:"env,omitempty"`

	// SecretEnv names a Secret whose keys become variables too. Use it for a password or a token.
	// +optional
	SecretEnv ObjectName `json:"secretEnv,omitempty"`

	// RepoConfig names a ConfigMap with files for the image's package manager, such as the address of a mirror.
	// +optional
	RepoConfig *ConfigMapReference `json:"repoConfig,omitempty"`

	// CertConfig names a ConfigMap with the certificates of authorities that the image should trust.
	// +optional
	CertConfig *ConfigMapReference `json:"certConfig,omitempty"`

	// LicensingConfig licenses the driver of a node that is itself a VM with a vGPU.
	// +optional
	LicensingConfig *NVIDIALicensing `json:"licensingConfig,omitempty"`
}

// ModuleImage names the image that compiles and loads a further kernel module beside NVIDIA's driver.
type ModuleImage struct {
	// Image is the image's name, without a tag.
	// +optional
	Image Repository `json:"image,omitempty"`

	// Version starts the image's tag, which ends with the node's distribution. An image's digest, sha256:…, names one image for every node.
	// +kubebuilder:validation:MaxLength=71
	// +kubebuilder:validation:Pattern=`^([A-Za-z0-9][A-Za-z0-9._-]{0,31}|sha256:[0-9a-f]{64})$`
	// +optional
	Version string `json:"version,omitempty"`
}

// EnvVar is a variable of a container.
type EnvVar struct {
	// Name is the variable's name.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[A-Za-z_][A-Za-z0-9_]*$`
	Name string `json:"name"`

	// Value is the variable's value.
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	Value string `json:"value,omitempty"`
}

// NVIDIALicensing says where a vGPU's licence comes from.
type NVIDIALicensing struct {
	// SecretName names a Secret with the keys gridd.conf and client_configuration_token.tok.
	SecretName ObjectName `json:"secretName"`
}

// ConfigMapReference names a ConfigMap in Riser's namespace.
type ConfigMapReference struct {
	// Name is the name of a ConfigMap in Riser's namespace.
	Name ObjectName `json:"name"`
}

// ObjectName is the name of a Secret or a ConfigMap in Riser's namespace.
// +kubebuilder:validation:MaxLength=253
// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
type ObjectName string

// NVIDIAReservedEnv returns the variables that Riser itself gives NVIDIA's image, and that env cannot set.
func NVIDIAReservedEnv() []string {
	return []string{"NODE_NAME", "NODE_IP", "KERNEL_MODULE_TYPE", "GPU_DIRECT_RDMA_ENABLED", "USE_HOST_MOFED", "DRIVER_CONFIG_DIGEST", "RHCOS_VERSION", "NVIDIA_VISIBLE_DEVICES"}
}

// NVIDIAModuleParameters are the parameters of each of NVIDIA's kernel modules.
type NVIDIAModuleParameters struct {
	// NVIDIA has the parameters of the module nvidia.
	// +optional
	NVIDIA ModuleParameters `json:"nvidia,omitempty"`
	// UVM has the parameters of the module nvidia-uvm.
	// +optional
	UVM ModuleParameters `json:"uvm,omitempty"`
	// Modeset has the parameters of the module nvidia-modeset.
	// +optional
	Modeset ModuleParameters `json:"modeset,omitempty"`
	// Peermem has the parameters of the module nvidia-peermem.
	// +optional
	Peermem ModuleParameters `json:"peermem,omitempty"`
}

// AMDDriver configures AMD's driver. All but source applies only to the source KMM.
type AMDDriver struct {
	// Source says where the driver comes from. Existing uses the driver that the node has, and the other fields then have
	// no effect. KMM has the Kernel Module Management operator build and load the driver.
	// +kubebuilder:validation:Enum=Existing;KMM
	// +kubebuilder:default=Existing
	// +optional
	Source DriverSource `json:"source,omitempty"`

	// Module chooses between the driver for containers (AMDGPU) and the driver that divides a GPU into VFs for VMs (GIM).
	// The default is AMDGPU.
	// +kubebuilder:validation:Enum=AMDGPU;GIM
	// +optional
	Module DriverModule `json:"module,omitempty"`

	// Version is a directory in AMD's package repository, such as 7.0 or 30.20.1, or a release of
	// GIM, such as 8.7.0.K. The version has no default.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^[0-9][A-Za-z0-9._-]*$`
	// +optional
	Version string `json:"version,omitempty"`

	// Image is the repository of the driver's images, without a tag. KMM builds any image that is missing, and pushes it
	// there.
	// +optional
	Image Repository `json:"image,omitempty"`

	// ImagePullSecrets names at most one Secret, with which KMM pulls and pushes images. Changing it does not reload the
	// driver.
	// +kubebuilder:validation:MaxItems=1
	// +listType=atomic
	// +optional
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`

	// Precompiled says that the images exist already, so that KMM builds none.
	// +optional
	Precompiled bool `json:"precompiled,omitempty"`

	// ModuleParameters are the parameters of the module amdgpu or gim, each written as name=value.
	// +optional
	ModuleParameters ModuleParameters `json:"moduleParameters,omitempty"`

	// Build says where a build gets its inputs. Changing it does not reload the driver, and an image that exists is not
	// built again.
	// +optional
	Build *DriverBuild `json:"build,omitempty"`

	// Sign has KMM sign the modules for Secure Boot, with a key that the nodes' firmware trusts.
	// +optional
	Sign *DriverSigning `json:"sign,omitempty"`
}

// DriverBuild says where a build gets its inputs.
type DriverBuild struct {
	// Mirror is the address of a mirror of https://repo.radeon.com or, for GIM, of its releases.
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/[A-Za-z0-9._~-]+)*/?$`
	// +optional
	Mirror string `json:"mirror,omitempty"`

	// PackageURL is the address of GIM's .deb or .rpm file. If it is omitted, Riser works out the address from the
	// version.
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/[A-Za-z0-9._~%+-]+)+$`
	// +optional
	PackageURL string `json:"packageURL,omitempty"`

	// BaseImage is the repository of the image that a build starts from. On Ubuntu the default is
	// docker.io/library/ubuntu, with the node's release as the tag. On RHCOS it is
	// registry.access.redhat.com/ubi9/ubi-minimal, with the tag latest.
	// +optional
	BaseImage Repository `json:"baseImage,omitempty"`
}

// DriverSigning names a key pair that the nodes' firmware trusts.
type DriverSigning struct {
	// KeySecret names a Secret that has the private key in its entry "key".
	KeySecret SecretReference `json:"keySecret"`
	// CertSecret names a Secret that has the certificate, in DER format, in its entry "cert".
	CertSecret SecretReference `json:"certSecret"`
}

// Repository is the name of an image, without a tag or a digest.
// +kubebuilder:validation:MaxLength=255
// +kubebuilder:validation:Pattern=`^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?/)?[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$`
type Repository string

// ModuleParameters are the parameters of one kernel module, each as name=value.
// +kubebuilder:validation:MaxItems=64
// +kubebuilder:validation:items:MaxLength=512
// +kubebuilder:validation:items:Pattern=`^[A-Za-z][A-Za-z0-9_]*=[A-Za-z0-9_.,:;=+/-]+$`
// +listType=atomic
type ModuleParameters []string

// SecretReference names a Secret in Riser's namespace.
type SecretReference struct {
	// Name is the name of a Secret in Riser's namespace.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
	Name string `json:"name"`
}
