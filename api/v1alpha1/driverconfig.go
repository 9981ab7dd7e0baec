package v1alpha1

// NVIDIADriver configures NVIDIA's driver. All but source applies only to the source Container.
type NVIDIADriver struct {
	// +kubebuilder:validation:Enum=Existing;Container
	// +kubebuilder:default=Existing
	// +optional
	Source DriverSource `json:"source,omitempty"`

	// Module is the driver for containers, Datacenter, or the one for vGPUs. Omitted, it is Datacenter.
	// +kubebuilder:validation:Enum=Datacenter;VGPUManager
	// +optional
	Module DriverModule `json:"module,omitempty"`

	// Version starts the image's tag: a version such as 595.91.07 or, if precompiled, a branch such
	// as 595. An image's digest, sha256:…, names one image for every node. The version has no default.
	// +kubebuilder:validation:MaxLength=71
	// +kubebuilder:validation:Pattern=`^([0-9][A-Za-z0-9._-]{0,31}|sha256:[0-9a-f]{64})$`
	// +optional
	Version string `json:"version,omitempty"`

	// Image replaces nvcr.io/nvidia/driver.
	// +optional
	Image Repository `json:"image,omitempty"`

	// ImagePullSecrets can change without a new load of the driver.
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`

	// Precompiled chooses the image that was built for each node's kernel.
	// +optional
	Precompiled bool `json:"precompiled,omitempty"`

	// KernelModuleType overrides the image's own choice.
	// +kubebuilder:validation:Enum=Open;Proprietary
	// +optional
	KernelModuleType string `json:"kernelModuleType,omitempty"`

	// ModuleParameters are by module.
	// +optional
	ModuleParameters NVIDIAModuleParameters `json:"moduleParameters,omitzero"`

	// RDMA loads nvidia-peermem, for GPUDirect RDMA. The module needs MOFED or DOCA-OFED.
	// +optional
	RDMA bool `json:"rdma,omitempty"`

	// UseHostMOFED says that MOFED is installed on the host, and not by a driver container.
	// +optional
	UseHostMOFED bool `json:"useHostMOFED,omitempty"`

	// Env are further variables of the driver's container, such as HTTPS_PROXY.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	Env []EnvVar `json:"env,omitempty"`

	// SecretEnv names a Secret whose keys become variables too. Use it for a password or a token.
	// +optional
	SecretEnv ObjectName `json:"secretEnv,omitempty"`

	// RepoConfig holds files for the image's package manager, such as the list of a mirror.
	// +optional
	RepoConfig *ConfigMapReference `json:"repoConfig,omitempty"`

	// CertConfig holds the certificates of authorities that the image is to trust.
	// +optional
	CertConfig *ConfigMapReference `json:"certConfig,omitempty"`

	// LicensingConfig licenses the driver of a node that is itself a VM with a vGPU.
	// +optional
	LicensingConfig *NVIDIALicensing `json:"licensingConfig,omitempty"`
}

// EnvVar is a variable of a container.
type EnvVar struct {
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[A-Za-z_][A-Za-z0-9_]*$`
	Name string `json:"name"`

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
	// +optional
	NVIDIA ModuleParameters `json:"nvidia,omitempty"`
	// +optional
	UVM ModuleParameters `json:"uvm,omitempty"`
	// +optional
	Modeset ModuleParameters `json:"modeset,omitempty"`
	// +optional
	Peermem ModuleParameters `json:"peermem,omitempty"`
}

// AMDDriver configures AMD's driver. All but source applies only to the source KMM.
type AMDDriver struct {
	// +kubebuilder:validation:Enum=Existing;KMM
	// +kubebuilder:default=Existing
	// +optional
	Source DriverSource `json:"source,omitempty"`

	// Module is the driver for containers, AMDGPU, or the one that makes VFs. Omitted, it is AMDGPU.
	// +kubebuilder:validation:Enum=AMDGPU;GIM
	// +optional
	Module DriverModule `json:"module,omitempty"`

	// Version is a directory in AMD's package repository, such as 7.0 or 30.20.1, or a release of
	// GIM, such as 8.7.0.K. The version has no default.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^[0-9][A-Za-z0-9._-]*$`
	// +optional
	Version string `json:"version,omitempty"`

	// Image holds the driver's images. KMM builds and pushes those that it lacks.
	// +optional
	Image Repository `json:"image,omitempty"`

	// ImagePullSecrets has one secret at most, with which KMM pulls and pushes. The secret can change
	// without a new load of the driver.
	// +kubebuilder:validation:MaxItems=1
	// +listType=atomic
	// +optional
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`

	// Precompiled says that the images exist already, and that none is to be built.
	// +optional
	Precompiled bool `json:"precompiled,omitempty"`

	// ModuleParameters are the parameters of amdgpu, or of gim.
	// +optional
	ModuleParameters ModuleParameters `json:"moduleParameters,omitempty"`

	// Build can change without a new load of the driver. An image that exists is not built again.
	// +optional
	Build *DriverBuild `json:"build,omitempty"`

	// Sign has the modules signed for Secure Boot.
	// +optional
	Sign *DriverSigning `json:"sign,omitempty"`
}

// DriverBuild says where a build gets its inputs.
type DriverBuild struct {
	// Mirror replaces https://repo.radeon.com or, for GIM, the address of its releases.
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/[A-Za-z0-9._~-]+)*/?$`
	// +optional
	Mirror string `json:"mirror,omitempty"`

	// PackageURL is where GIM's .deb or .rpm is, in place of the file that version names.
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/[A-Za-z0-9._~%+-]+)+$`
	// +optional
	PackageURL string `json:"packageURL,omitempty"`

	// BaseImage replaces docker.io/library/ubuntu, whose tag is the node's release, or on RHCOS
	// registry.access.redhat.com/ubi9/ubi-minimal, whose tag is latest.
	// +optional
	BaseImage Repository `json:"baseImage,omitempty"`
}

// DriverSigning names a key pair that the nodes' firmware trusts.
type DriverSigning struct {
	// KeySecret holds the private key, as "key".
	KeySecret SecretReference `json:"keySecret"`
	// CertSecret holds the certificate in DER, as "cert".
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
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
	Name string `json:"name"`
}
