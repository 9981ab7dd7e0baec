package v1alpha1

// Vendor is a maker of GPUs whose driver Riser knows, such as nvidia or amd.
// +kubebuilder:validation:Pattern=`^[a-z][a-z0-9]{0,31}$`
type Vendor string

// The vendors.
const (
	VendorNVIDIA Vendor = "nvidia"
	VendorAMD    Vendor = "amd"
)

// Drivers say where each vendor's driver comes from.
type Drivers struct {
	// NVIDIA configures NVIDIA's driver.
	// +optional
	NVIDIA *NVIDIADriver `json:"nvidia,omitempty"`
	// AMD configures AMD's driver.
	// +optional
	AMD *AMDDriver `json:"amd,omitempty"`
}

// DriverSource is where a driver comes from.
type DriverSource string

// The sources.
const (
	// SourceExisting is a driver that the node has, or that someone else installs.
	SourceExisting DriverSource = "Existing"
	// SourceContainer is NVIDIA's driver image.
	SourceContainer DriverSource = "Container"
	// SourceKMM is a module that Kernel Module Management builds and loads.
	SourceKMM DriverSource = "KMM"
)

// DriverModule is one of a vendor's drivers, of which a node has one at most.
type DriverModule string

// The modules.
const (
	ModuleDatacenter  DriverModule = "Datacenter"
	ModuleVGPUManager DriverModule = "VGPUManager"
	ModuleAMDGPU      DriverModule = "AMDGPU"
	ModuleGIM         DriverModule = "GIM"
)

// DriverPolicy returns the policy that decides a vendor's driver, which is the first to set it, or nil.
func (s *DeviceNodeSpec) DriverPolicy(vendor Vendor) *AssignedPolicy {
	for i := range s.Policies {
		if _, set := s.Policies[i].Drivers.Config(vendor); set {
			return &s.Policies[i]
		}
	}
	return nil
}

// Installation returns a vendor's entry in spec.drivers, which is empty if there is none.
func (s *DeviceNodeSpec) Installation(vendor Vendor) DriverInstallation {
	for _, installation := range s.Drivers {
		if installation.Vendor == vendor {
			return installation
		}
	}
	return DriverInstallation{Vendor: vendor}
}

// DriverInstallation is what the agent must know of a driver that the operator installs. Each
// configuration is named by its digest.
type DriverInstallation struct {
	// Vendor is the maker of the driver.
	Vendor Vendor `json:"vendor"`

	// Prepared is the digest of the wanted driver configuration. It is set once that driver's image has been pulled or
	// built for this node.
	// +optional
	Prepared string `json:"prepared,omitempty"`

	// Installed is the digest of the driver configuration whose pod or module is on the node, or is still being removed
	// from it.
	// +optional
	Installed string `json:"installed,omitempty"`

	// Ready is true once that pod or module is up.
	// +optional
	Ready bool `json:"ready,omitempty"`

	// Failed is true if preparing or installing needs an admin. The condition DriverNotReady says why.
	// +optional
	Failed bool `json:"failed,omitempty"`
}

// DriverStatus is the agent's report on the driver of a vendor whose GPUs the node has.
type DriverStatus struct {
	// Vendor is the maker of the driver.
	Vendor Vendor `json:"vendor"`

	// Ready is true if the driver can be used.
	Ready bool `json:"ready"`

	// Version is the version of the driver that is loaded.
	// +optional
	Version string `json:"version,omitempty"`

	// Message says why the driver is not ready or what else is wrong with it, and what to do about that.
	// +optional
	Message string `json:"message,omitempty"`

	// Allowed is the digest of the driver configuration that this node may run. In an upgrade the agent waits for the
	// drain, clears this field so that the old driver is removed, and then sets the new value.
	// +optional
	Allowed string `json:"allowed,omitempty"`

	// Policy is the policy for which Riser installed the driver, and with which it would be removed.
	// +optional
	Policy string `json:"policy,omitempty"`

	// Preinstalled is true if the host has a driver of its own. The node keeps that driver, whatever a policy asks for.
	// +optional
	Preinstalled bool `json:"preinstalled,omitempty"`

	// Idle is true while every GPU is bound to VFIO, so that the driver would find none. Riser then starts no driver pod.
	// +optional
	Idle bool `json:"idle,omitempty"`

	// Obstacle says why Riser cannot install a driver on this node, whether or not a policy asks for one.
	// +optional
	Obstacle string `json:"obstacle,omitempty"`

	// HostPaths are the paths under which the agent looks for NVIDIA's driver, unless they are the defaults.
	// +optional
	HostPaths *HostPaths `json:"hostPaths,omitempty"`

	// RejectedHostPaths are the paths that the policies ask for, while these show no driver and the earlier paths do.
	// +optional
	RejectedHostPaths *HostPaths `json:"rejectedHostPaths,omitempty"`

	// Blacklisted is true if the host keeps its own driver from loading. The field is set only while a policy wants Riser's driver.
	// +optional
	Blacklisted bool `json:"blacklisted,omitempty"`

	// Features has an entry for each optional part of a ready driver that the node has been asked for.
	// +listType=atomic
	// +optional
	Features []FeatureStatus `json:"features,omitempty"`

	// Facts are further values that the vendor's labels are made from.
	// +optional
	Facts map[string]string `json:"facts,omitempty"`
}

// Lags reports whether the operator has yet to bring up the configuration that a node allows, or to remove
// another. The node's GPUs cannot be used meanwhile.
func (d DriverInstallation) Lags(allowed string) bool {
	starting := allowed != "" && !d.Ready
	return starting || d.Installed != allowed
}

// KeepsOwn reports whether the node uses the host's own driver in place of any that a policy would install.
func (d DriverStatus) KeepsOwn() bool { return d.Preinstalled && d.Allowed == "" }
