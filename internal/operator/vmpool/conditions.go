package vmpool

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// pinned says why a pool's VMs cannot move to another host, or returns nil.
func pinned(spec *v1alpha1.VMNodePoolSpec) *v1alpha1.Problem {
	switch {
	case len(spec.HostDevices) > 0:
		return fleet.Problemf(virtv1.VirtualMachineInstanceReasonHostDeviceNotMigratable, "A VM with hostDevices cannot be migrated while it runs.")
	case spec.Compute.Model == v1alpha1.ModelHostPassthrough:
		return fleet.Problemf("HostPassthroughNotLiveMigratable", "With compute.model HostPassthrough, a VM can move only to a host with the very same processor.")
	case !spec.LiveMigration:
		return fleet.Problemf(virtv1.VirtualMachineInstanceReasonInterfaceNotMigratable,
			"A VM that moved would lose its address. If the pod network's CNI moves addresses, as OVN-Kubernetes does, set spec.liveMigration.")
	default:
		return nil
	}
}

// notMigratable is pinned, and also repeats KubeVirt's own verdict on the pool's instances, as for a disk that is not shared.
func (p *pass) notMigratable() *v1alpha1.Problem {
	problem := pinned(&p.pool.Spec)
	for _, m := range p.machines {
		if verdict := m.condition(virtv1.VirtualMachineInstanceIsMigratable); verdict.Status == corev1.ConditionFalse {
			problem = cmp.Or(problem, fleet.Problemf(v1alpha1.Reason(cmp.Or(verdict.Reason, "NotMigratable")), "VM %s: %s", m.vm.Name, checks.Sentence(verdict.Message)))
		}
	}
	return problem
}

// mmio returns a problem if the devices' BARs will not fit a guest on every host that could run one.
func (p *pass) mmio(ctx context.Context) (*v1alpha1.Problem, error) {
	var neededMiB int64
	var bits int32
	selector := labels.SelectorFromSet(p.pool.Spec.NodeSelector)
	for _, device := range p.pool.Spec.HostDevices {
		hosts, err := p.View.Passthrough(ctx, device.DeviceName)
		if err != nil {
			return nil, err
		}
		var largest int32
		for _, host := range hosts {
			node, err := fleet.Find[corev1.Node](ctx, p.Client, host.Node)
			if err != nil {
				return nil, err
			}
			if node != nil && selector.Matches(labels.Set(node.Labels)) {
				largest, bits = max(largest, host.LargestBARMiB), min(cmp.Or(bits, host.AddressBits), cmp.Or(host.AddressBits, bits))
			}
		}
		// BARs are aligned to their size, and a GPU has a small one beside the large one.
		neededMiB += 2 * int64(largest) * int64(device.Count)
	}
	if p.pool.Spec.Firmware != v1alpha1.FirmwareUEFI {
		return judgeAddressSpace(neededMiB, bits), nil
	}
	return judgeWindow(neededMiB, bits, p.pool.Spec.Compute.Model == v1alpha1.ModelHostPassthrough), nil
}

// Either firmware uses no more than mostBits of an address.
const mostBits, mebibyteBits = 46, 20

// judgeAddressSpace follows SeaBIOS, which makes the window as large as the BARs need, if the
// addresses suffice. bits is 0 where the host does not tell its own.
func judgeAddressSpace(neededMiB int64, bits int32) *v1alpha1.Problem {
	hostMiB := int64(1) << max(0, min(bits, mostBits)-mebibyteBits)
	if bits == 0 || neededMiB < hostMiB {
		return nil
	}
	return fleet.Problemf("HostAddressWidth", "The devices need an MMIO window of more than %d GiB, and a host with %d address bits gives a guest %d GiB in all. "+
		"Ask for fewer in spec.hostDevices, or choose other hosts in spec.nodeSelector.", neededMiB>>10, bits, hostMiB>>10)
}

// judgeWindow follows the UEFI firmware, which gives devices an eighth of an address width that
// it trusts, up to 46 bits, and otherwise 32 GiB. bits is 0 where the host does not tell its own.
func judgeWindow(neededMiB int64, bits int32, passthrough bool) *v1alpha1.Problem {
	const defaultMiB = 32 << 10
	hostMiB := int64(1) << max(0, min(bits, mostBits)-3-mebibyteBits)
	needs := fmt.Sprintf("The devices need an MMIO window of more than %d GiB", neededMiB>>10)
	switch {
	case bits == 0, passthrough && neededMiB < hostMiB, !passthrough && neededMiB < defaultMiB:
		return nil
	case !passthrough && neededMiB < hostMiB:
		return fleet.Problemf("DefaultCPUModel", "%s, and the guest has %d GiB. Set spec.compute.model to HostPassthrough.", needs, defaultMiB>>10)
	default:
		return fleet.Problemf("HostAddressWidth", "%s. Even with spec.compute.model set to HostPassthrough, a host with %d address bits gives %d GiB. "+
			"Ask for fewer in spec.hostDevices, or choose other hosts in spec.nodeSelector.", needs, bits, hostMiB>>10)
	}
}
