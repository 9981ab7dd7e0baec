package vmpool

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// meetsTemplate reports whether a VM that was made from another template is as good as one made from this.
func (p *pass) meetsTemplate(ctx context.Context, m *machine) (bool, error) {
	if m.vm.Spec.Template == nil {
		return false, nil
	}
	// former becomes the VM's own template, if that differs only in what need not replace a VM.
	former, has := p.pool.Spec.VMTemplate, &m.vm.Spec.Template.Spec
	if !maps.Equal(former.NodeSelector, has.NodeSelector) && m.running() {
		host, err := fleet.Find[corev1.Node](ctx, p.Client, m.instance.Status.NodeName)
		if err != nil || host == nil || !labels.SelectorFromSet(former.NodeSelector).Matches(labels.Set(host.Labels)) {
			return false, err
		}
		former.NodeSelector = has.NodeSelector
	}
	// Bootstrap data is for joining, which a ready VM has done.
	if bootstrap := bootstrapOf(m.vm); bootstrap != nil && former.Bootstrap != nil && m.ready {
		former.Bootstrap = bootstrap
	}
	former.HostDevices = inOrderOf(has.Domain.Devices.HostDevices, former.HostDevices)
	return templateHash(&former) == m.vm.Labels[labelTemplate], nil
}

// update records that a VM has joined, and brings one that is not to be replaced in line with its pool.
func (p *pass) update(ctx context.Context, m *machine) error {
	before := m.vm.DeepCopy()
	approves := p.pool.Spec.Tenant != nil && p.pool.Spec.Tenant.ApproveCertificates
	if recordsJoining := approves || p.pool.Spec.AutoRepair != nil; recordsJoining && m.joined() {
		metav1.SetMetaDataAnnotation(&m.vm.ObjectMeta, annotationJoined, "true")
	}
	if !m.outdated && m.vm.Spec.Template != nil {
		p.followPool(m)
	}
	if equality.Semantic.DeepEqual(before, m.vm) {
		return nil
	}
	if err := p.kinds.Client.Patch(ctx, m.vm, client.MergeFrom(before)); err != nil {
		return fmt.Errorf("updating VM %s: %w", m.vm.Name, err)
	}
	return nil
}

// followPool gives a VM what its pool has changed without replacing it. KubeVirt applies that from the VM's next start.
func (p *pass) followPool(m *machine) {
	spec, template := &p.pool.Spec, m.vm.Spec.Template
	setMigration(template, spec)
	if current := templateHash(&spec.VMTemplate); m.vm.Labels[labelTemplate] != current {
		m.vm.Labels[labelTemplate], template.Spec.NodeSelector = current, maps.Clone(spec.NodeSelector)
		template.Spec.Domain.Devices.HostDevices = nil
		addHostDevices(&template.Spec.Domain.Devices, spec.HostDevices)
	}
	p.setBootstrap(m.vm)
}

func bootstrapSecret(instance *virtv1.VirtualMachineInstanceSpec) *corev1.LocalObjectReference {
	for _, volume := range instance.Volumes {
		if volume.Name == bootstrapDisk && volume.CloudInitConfigDrive != nil {
			return volume.CloudInitConfigDrive.UserDataSecretRef
		}
	}
	return nil
}

// inOrderOf sorts the devices that a template asks for as a VM has them.
func inOrderOf(has []virtv1.HostDevice, asked []v1alpha1.VMHostDevice) []v1alpha1.VMHostDevice {
	position := func(device v1alpha1.VMHostDevice) int {
		return slices.IndexFunc(has, func(d virtv1.HostDevice) bool { return d.DeviceName == device.DeviceName })
	}
	return slices.SortedStableFunc(slices.Values(asked), func(a, b v1alpha1.VMHostDevice) int { return position(a) - position(b) })
}
