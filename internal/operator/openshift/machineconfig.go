// Package openshift has the Machine Config Operator make the changes to a host's boot
// configuration that a policy needs, and tells a driver's build what it must know of the cluster.
package openshift

import (
	"maps"
	"net/url"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

const machineConfigGroup = "machineconfiguration.openshift.io"

// The Machine Config Operator's kinds.
var (
	MachineConfigKind = schema.GroupVersionKind{Group: machineConfigGroup, Version: "v1", Kind: "MachineConfig"}
	PoolKind          = schema.GroupVersionKind{Group: machineConfigGroup, Version: "v1", Kind: "MachineConfigPool"}
)

// need is something that a policy can need of a host. Each has a MachineConfig of its own, which
// never changes, so a pool that lists one has applied just that.
type need struct {
	name, what string
	wantedBy   func(v1alpha1.AssignedPolicy) bool
	// concerns reports whether a node has the hardware, and lacks whether it is yet to be met there.
	concerns, lacks func(*v1alpha1.DeviceNodeStatus) bool
	// usedFor reports whether a node serves something that relies on it, and for which policies.
	usedFor func(*v1alpha1.DeviceNodeStatus) (policies []string, used bool)
	spec    func() map[string]any
}

func needs() []need {
	amd := func(status *v1alpha1.DeviceNodeStatus, blacklisted bool) bool {
		return slices.ContainsFunc(status.Drivers, func(d v1alpha1.DriverStatus) bool {
			return d.Vendor == v1alpha1.VendorAMD && d.Blacklisted == blacklisted
		})
	}
	return []need{{
		name: "iommu", what: "the kernel arguments intel_iommu=on and iommu=pt",
		wantedBy: func(p v1alpha1.AssignedPolicy) bool {
			return slices.ContainsFunc(p.Pools, func(pool v1alpha1.Pool) bool { return pool.Mode.Passthrough() })
		},
		concerns: func(*v1alpha1.DeviceNodeStatus) bool { return true },
		lacks: func(status *v1alpha1.DeviceNodeStatus) bool {
			return status.Host.IOMMU.MissingArgument != "" && slices.ContainsFunc(status.Problems, func(p v1alpha1.Problem) bool {
				return p.Reason == v1alpha1.ReasonIOMMUDisabled || p.Reason == v1alpha1.ReasonRebootRequired
			})
		},
		usedFor: func(status *v1alpha1.DeviceNodeStatus) (policies []string, used bool) {
			for _, pool := range status.Pools {
				if pool.Mode.Passthrough() {
					policies, used = append(policies, pool.Policies...), true
				}
			}
			return policies, used
		},
		// AMD's IOMMU is on without an argument.
		spec: func() map[string]any { return map[string]any{"kernelArguments": []any{"intel_iommu=on", "iommu=pt"}} },
	}, {
		name: "amdgpu-blacklist", what: `"blacklist amdgpu" in a file under /etc/modprobe.d`,
		wantedBy: func(p v1alpha1.AssignedPolicy) bool {
			digest, _ := p.Drivers.Config(v1alpha1.VendorAMD)
			return digest != ""
		},
		concerns: func(status *v1alpha1.DeviceNodeStatus) bool { return amd(status, true) || amd(status, false) },
		lacks:    func(status *v1alpha1.DeviceNodeStatus) bool { return amd(status, false) },
		usedFor: func(status *v1alpha1.DeviceNodeStatus) (policies []string, used bool) {
			return nil, slices.ContainsFunc(status.Drivers, func(d v1alpha1.DriverStatus) bool { return d.Vendor == v1alpha1.VendorAMD && d.Allowed != "" })
		},
		spec: func() map[string]any {
			// The agent's own file has another name, so that it never takes this one for its own.
			file := map[string]any{
				"path": "/etc/modprobe.d/riser-blacklist-amdgpu.conf", "mode": int64(0o644), "overwrite": true,
				"contents": map[string]any{"source": "data:," + url.PathEscape("blacklist amdgpu\n")},
			}
			return map[string]any{"config": map[string]any{"ignition": map[string]any{"version": "3.2.0"}, "storage": map[string]any{"files": []any{file}}}}
		},
	}}
}

func (n need) configName(pool string) string { return "99-" + pool + n.suffix() }

func (n need) suffix() string { return "-riser-" + n.name }

// machineConfig returns the need's MachineConfig, with the labels by which a pool selects it.
func (n need) machineConfig(pool *machineConfigPool) *unstructured.Unstructured {
	config := foreign.Object(MachineConfigKind, client.ObjectKey{Name: n.configName(pool.Name)})
	labels := map[string]string{machineConfigGroup + "/role": pool.Name, v1alpha1.LabelManagedBy: fleet.ManagedBy}
	if selector := pool.Spec.MachineConfigSelector; selector != nil {
		maps.Copy(labels, selector.MatchLabels)
	}
	config.SetLabels(labels)
	config.Object["spec"] = n.spec()
	return config
}
