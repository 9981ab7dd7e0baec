package kubelet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Annotations on pods.
const (
	// AnnotationReceived is set by the kubelet: a JSON object with a Container for each that has devices.
	AnnotationReceived = "lab.riser.io/received"
	// AnnotationStayInInit keeps a pod's first ordinary init container running for as long as it is present.
	AnnotationStayInInit = "lab.riser.io/stay-in-init"
	// AnnotationIgnoreSIGTERM makes a deleted pod hold its devices to the end of its grace period, or until Finish.
	AnnotationIgnoreSIGTERM = "lab.riser.io/ignore-sigterm"
)

// readmissionWindow is how long after a reboot a pod waits for its devices, under AwaitDevicesAfterReboot.
const readmissionWindow = time.Minute

// AwaitDevicesAfterReboot makes a pod wait for its devices to be on offer again after a reboot, where the kubelet would fail it
// at once. That is what a pod sees if its plugin is quicker than its admission, and it leaves the plugin a holder to deal with.
func (k *Kubelet) AwaitDevicesAfterReboot() {
	k.work.Lock()
	defer k.work.Unlock()
	k.awaitsDevices = true
}

// podState is a pod that the kubelet has seen. Changing it takes the locks work and mu; reading, either.
type podState struct {
	pod   *corev1.Pod
	phase corev1.PodPhase
	// reason and message say why the pod failed, or why it has not started.
	reason, message string
	admitted        bool
	// rebooted is when the host last went down under the pod.
	rebooted time.Time
	received map[string]Container
	holdings []Holding
	claims   []*claim
	// sandbox is nil until the pod starts, and after it stops.
	sandbox *sandbox
}

func (p *podState) ended() bool { return p.phase == corev1.PodSucceeded || p.phase == corev1.PodFailed }

func (k *Kubelet) edit(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
}

// activePods returns the pods that have not ended, if the kubelet knows its pods yet.
func (k *Kubelet) activePods() (pods []*corev1.Pod, known bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.running == nil || !k.running.knowsPods {
		return nil, false
	}
	for _, p := range k.pods {
		if !p.ended() {
			pods = append(pods, p.pod)
		}
	}
	return pods, true
}

// Containers returns, by name, what a pod's containers received when they last started.
func (k *Kubelet) Containers(uid types.UID) map[string]Container {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p := k.pods[uid]; p != nil {
		return maps.Clone(p.received)
	}
	return nil
}

// Run admits a pod, which needs a UID, and starts it. A pod that is refused has failed for good. One
// whose containers cannot start keeps its devices, and Run may be called for it again, as after a reboot.
func (k *Kubelet) Run(ctx context.Context, pod *corev1.Pod) error {
	k.work.Lock()
	defer k.work.Unlock()
	run := k.current()
	if run == nil {
		return errors.New("the kubelet is stopped")
	}
	p := k.track(pod)
	if p.ended() {
		return fmt.Errorf("pod %s has ended: %s", pod.Name, p.message)
	}
	if err := k.admit(ctx, run, p); err != nil {
		return err
	}
	if p.sandbox == nil && k.options.Obstacle != nil {
		if reason := k.options.Obstacle(pod); reason != "" {
			k.edit(func() { p.reason, p.message = reason, "" })
			return fmt.Errorf("pod %s does not start: %s", pod.Name, reason)
		}
	}
	err := k.startContainers(ctx, run, p)
	k.edit(func() {
		if p.reason, p.message = "", ""; err != nil {
			p.reason, p.message = "CreateContainerError", err.Error()
		}
	})
	return err
}

// track records the latest form of a pod.
func (k *Kubelet) track(pod *corev1.Pod) *podState {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.pods[pod.UID] == nil {
		k.pods[pod.UID] = &podState{phase: corev1.PodPending, received: map[string]Container{}}
	}
	p := k.pods[pod.UID]
	p.pod = pod
	return p
}

func (k *Kubelet) admit(ctx context.Context, run *instance, p *podState) error {
	if p.admitted {
		return nil
	}
	reason, err := "UnexpectedAdmissionError", run.devices.admit(ctx, p.pod)
	if err != nil {
		err = fmt.Errorf("allocating its devices: %w", err)
	} else if name := k.lackingResource(run, p.pod); name != "" {
		reason, err = "OutOf"+name, fmt.Errorf("the node does not have enough of %s", name)
	}
	switch {
	case err == nil:
		k.edit(func() { p.admitted = true })
		return k.makePodDirs(p.pod)
	case ctx.Err() != nil, k.awaitsDevices && errors.Is(err, errUnhealthy) && time.Since(p.rebooted) < readmissionWindow:
		return err
	default:
		k.options.Log.Info("Pod rejected", "pod", p.pod.Name, "cause", err)
		k.edit(func() { p.phase, p.reason, p.message = corev1.PodFailed, reason, "Pod was rejected: "+err.Error() })
		return err
	}
}

// lackingResource names an extended resource of no plugin's of which the Node's status shows too little.
func (k *Kubelet) lackingResource(run *instance, pod *corev1.Pod) string {
	var allocatable corev1.ResourceList
	k.edit(func() { allocatable = k.allocatable })
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for name, limit := range container.Resources.Limits {
			has, listed := allocatable[name]
			if listed && isExtendedResource(string(name)) && has.Cmp(limit) < 0 && !run.devices.manages(string(name)) {
				return string(name)
			}
		}
	}
	return ""
}

func (k *Kubelet) podDirs(pod *corev1.Pod) []string {
	return []string{
		filepath.Join(k.host.Dir(), Dir, "pods", string(pod.UID)),
		filepath.Join(k.host.Dir(), "var/log/pods", fmt.Sprintf("%s_%s_%s", pod.Namespace, pod.Name, pod.UID)),
	}
}

func (k *Kubelet) makePodDirs(pod *corev1.Pod) error {
	var errs []error
	for _, dir := range k.podDirs(pod) {
		errs = append(errs, os.MkdirAll(dir, 0o755))
	}
	return errors.Join(errs...)
}

// Finish makes a pod's containers exit with success.
func (k *Kubelet) Finish(uid types.UID) error {
	k.work.Lock()
	defer k.work.Unlock()
	defer k.podsChanged.send()
	p := k.pods[uid]
	if p == nil {
		return fmt.Errorf("the kubelet has no pod with the UID %s", uid)
	}
	return k.finish(p)
}

func (k *Kubelet) finish(p *podState) error {
	if p.ended() {
		return nil
	}
	err := k.stopContainers(p, nil)
	k.edit(func() { p.phase, p.reason, p.message = corev1.PodSucceeded, "", "" })
	k.options.Log.Info("Pod finished", "pod", p.pod.Name)
	return err
}

// Remove stops a pod and forgets it.
func (k *Kubelet) Remove(uid types.UID) error {
	k.work.Lock()
	defer k.work.Unlock()
	p := k.pods[uid]
	if p == nil {
		return nil
	}
	errs := []error{k.finish(p)}
	if err := k.releaseClaims(context.Background(), p); err != nil {
		return err
	}
	for _, dir := range k.podDirs(p.pod) {
		errs = append(errs, os.RemoveAll(dir))
	}
	k.edit(func() { delete(k.pods, uid) })
	return errors.Join(errs...)
}

// powerOff kills the kubelet and every container.
func (k *Kubelet) powerOff() error {
	k.stop()
	k.work.Lock()
	defer k.work.Unlock()
	k.runtime.stop()
	var errs []error
	// Real programs go first, so that none sees the other pods let go of their devices.
	for _, p := range k.pods {
		p.sandbox.stopProgram(ErrPowerOff)
	}
	for _, p := range k.pods {
		errs = append(errs, k.stopContainers(p, ErrPowerOff))
		k.edit(func() {
			p.admitted, p.rebooted = false, time.Now()
			for _, c := range p.claims {
				c.devices = nil
			}
		})
	}
	return errors.Join(errs...)
}
