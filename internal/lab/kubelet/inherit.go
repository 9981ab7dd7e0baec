package kubelet

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"riser.io/riser/api/v1alpha1"
)

// Inherit makes a stopped kubelet take a pod as one that an earlier run has started, so that no plugin
// is asked for its devices again. Those of device plugins must be in the checkpoint file. prepared has
// what Riser's DRA driver answered for each of its claims.
func (k *Kubelet) Inherit(ctx context.Context, pod *corev1.Pod, prepared map[types.UID][]*drapb.Device) error {
	k.work.Lock()
	defer k.work.Unlock()
	var containers map[string]Container
	if err := json.Unmarshal([]byte(pod.Annotations[AnnotationReceived]), &containers); err != nil {
		return fmt.Errorf("reading what pod %s has received: %w", pod.Name, err)
	}
	p := k.track(pod)
	if err := k.readClaims(ctx, p); err != nil {
		return err
	}
	throughDRA := map[string]bool{}
	k.edit(func() {
		p.admitted = true
		for _, c := range p.claims {
			c.recorded, c.devices = true, nil
			for _, answer := range prepared[c.UID] {
				device := preparedDevice{answer, v1alpha1.DRADriver}
				resource, _, _ := device.unit()
				c.devices, throughDRA[resource] = append(c.devices, device), true
			}
		}
	})
	for _, container := range containers {
		for resource, ids := range container.Devices {
			k.noteHoldings(pod, resource, throughDRA[resource], ids)
		}
	}
	return k.makePodDirs(pod)
}
