package v1alpha1

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Config returns a digest of all that needs a vendor's driver to be loaded anew when it changes.
// The digest is empty for a driver that Riser does not install. set is false if d says nothing of the vendor.
func (d *Drivers) Config(vendor Vendor) (digest string, set bool) {
	switch {
	case d != nil && vendor == VendorNVIDIA && d.NVIDIA != nil:
		return d.NVIDIA.digest(), true
	case d != nil && vendor == VendorAMD && d.AMD != nil:
		return d.AMD.digest(), true
	default:
		return "", false
	}
}

// The structs in the two digest methods are frozen, because a node whose digest changes is drained.
// Keep their fields' order and tags. Add a field at the end, and leave it empty at its default.

func (d *NVIDIADriver) digest() string {
	type parameters struct {
		NVIDIA  []string `json:"nvidia,omitempty"`
		UVM     []string `json:"uvm,omitempty"`
		Modeset []string `json:"modeset,omitempty"`
		Peermem []string `json:"peermem,omitempty"`
	}
	given := d.ModuleParameters
	var env [][2]string
	for _, variable := range d.Env {
		env = append(env, [2]string{variable.Name, variable.Value})
	}
	repositories, certificates := cmp.Or(d.RepoConfig, &ConfigMapReference{}), cmp.Or(d.CertConfig, &ConfigMapReference{})
	return configDigest(d.Source, struct {
		Source           DriverSource `json:"source,omitempty"`
		Module           DriverModule `json:"module,omitempty"`
		Version          string       `json:"version,omitempty"`
		Image            Repository   `json:"image,omitempty"`
		Precompiled      bool         `json:"precompiled,omitempty"`
		KernelModuleType string       `json:"kernelModuleType,omitempty"`
		ModuleParameters parameters   `json:"moduleParameters,omitzero"`
		RDMA             bool         `json:"rdma,omitempty"`
		UseHostMOFED     bool         `json:"useHostMOFED,omitempty"`
		Env              [][2]string  `json:"env,omitempty"`
		SecretEnv        ObjectName   `json:"secretEnv,omitempty"`
		RepoConfig       ObjectName   `json:"repoConfig,omitempty"`
		CertConfig       ObjectName   `json:"certConfig,omitempty"`
		LicensingConfig  ObjectName   `json:"licensingConfig,omitempty"`
		GDS              []string     `json:"gds,omitempty"`
		GDRCopy          []string     `json:"gdrcopy,omitempty"`
	}{
		Source: d.Source, Module: d.Module.unless(ModuleDatacenter), Version: d.Version, Image: d.Image,
		Precompiled: d.Precompiled, KernelModuleType: d.KernelModuleType, RDMA: d.RDMA, UseHostMOFED: d.UseHostMOFED,
		ModuleParameters: parameters{NVIDIA: given.NVIDIA, UVM: given.UVM, Modeset: given.Modeset, Peermem: given.Peermem},

		Env: env, SecretEnv: d.SecretEnv, RepoConfig: repositories.Name, CertConfig: certificates.Name,
		LicensingConfig: cmp.Or(d.LicensingConfig, &NVIDIALicensing{}).SecretName,

		GDS: d.GDSImage.digested(d.GDS), GDRCopy: d.GDRCopyImage.digested(d.GDRCopy),
	})
}

// digested returns what a digest holds of a module whose image may be nil. That is nothing unless the module is loaded.
func (i *ModuleImage) digested(loaded bool) []string {
	if !loaded {
		return nil
	}
	named := cmp.Or(i, &ModuleImage{})
	return []string{string(named.Image), named.Version}
}

func (d *AMDDriver) digest() string {
	type secret struct {
		Name string `json:"name"`
	}
	type signing struct {
		KeySecret  secret `json:"keySecret"`
		CertSecret secret `json:"certSecret"`
	}
	var sign *signing
	if d.Sign != nil {
		sign = &signing{KeySecret: secret{d.Sign.KeySecret.Name}, CertSecret: secret{d.Sign.CertSecret.Name}}
	}
	return configDigest(d.Source, struct {
		Source           DriverSource `json:"source,omitempty"`
		Module           DriverModule `json:"module,omitempty"`
		Version          string       `json:"version,omitempty"`
		Image            Repository   `json:"image,omitempty"`
		ModuleParameters []string     `json:"moduleParameters,omitempty"`
		Sign             *signing     `json:"sign,omitempty"`
	}{
		Source: d.Source, Module: d.Module.unless(ModuleAMDGPU), Version: d.Version, Image: d.Image,
		ModuleParameters: d.ModuleParameters, Sign: sign,
	})
}

// unless returns "" for the default module, so that naming it changes no digest.
func (m DriverModule) unless(byDefault DriverModule) DriverModule {
	if m == byDefault {
		return ""
	}
	return m
}

func configDigest(source DriverSource, frozen any) string {
	if source == "" || source == SourceExisting {
		return ""
	}
	data, _ := json.Marshal(frozen) // Plain data always encodes.
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:5])
}
