package kubelet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/internal/lab/simhost"
)

// Program is what a pod really runs. It returns once ctx has ended and it has stopped. Meanwhile it
// reports whether it is up, which decides whether the pod is Ready.
type Program func(ctx context.Context, setUp func(bool))

// ErrPowerOff is the cause with which a Program's context ends if it gets no time to stop in order.
var ErrPowerOff = errors.New("the host has lost power")

// sandbox holds a pod's processes.
type sandbox struct {
	// pause owns the pod's network namespace.
	pause *simhost.Process
	// containers has an entry for each container that has started, even if it has exited since.
	containers map[string]*simhost.Process
	// complete is true once all have.
	complete bool
	// waitingFor names the init container that the others wait for, if any.
	waitingFor string

	cancelProgram context.CancelCauseFunc
	programDone   chan struct{}
	programDown   atomic.Bool
}

// startContainers starts those of a pod's containers that have not started, in order.
func (k *Kubelet) startContainers(ctx context.Context, run *instance, p *podState) error {
	if p.sandbox == nil {
		if err := k.prepareClaims(ctx, run, p); err != nil {
			return err
		}
		if err := k.startSandbox(run, p); err != nil {
			return fmt.Errorf("setting up the pod's network: %w", err)
		}
	}
	s, pod := p.sandbox, p.pod
	if s.complete {
		return nil
	}
	for i, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if s.containers[container.Name] == nil {
			if err := k.startContainer(ctx, run, p, container); err != nil {
				return fmt.Errorf("starting container %s: %w", container.Name, err)
			}
		}
		if i < len(pod.Spec.InitContainers) && !isSidecar(container) {
			_, stay := pod.Annotations[AnnotationStayInInit]
			if busy := k.options.Initializing != nil && k.options.Initializing(pod); stay || busy {
				k.edit(func() { s.waitingFor = container.Name })
				return nil
			}
			if err := s.containers[container.Name].Exit(); err != nil {
				return err
			}
		}
	}
	k.startProgram(s, pod)
	k.edit(func() { s.complete, s.waitingFor, p.phase = true, "", corev1.PodRunning })
	k.options.Log.Info("Pod started", "pod", pod.Name)
	return nil
}

// startSandbox moves the interface of each of the pod's devices into its namespace, as Multus would.
func (k *Kubelet) startSandbox(run *instance, p *podState) error {
	var ids []string
	for _, container := range slices.Concat(p.pod.Spec.InitContainers, p.pod.Spec.Containers) {
		for _, a := range run.devices.allocationsOf(p.pod.UID, container.Name) {
			ids = append(ids, a.ids()...)
		}
	}
	for _, held := range p.holdings {
		if !held.DRA || !p.namesNetwork() {
			ids = append(ids, held.ID)
		}
	}
	slices.Sort(ids)
	pause, err := k.host.Spawn("pause", string(p.pod.UID))
	if err != nil {
		return err
	}
	for _, id := range slices.Compact(ids) {
		if device, _ := k.host.Device(id); device.MTU > 0 {
			if err := pause.TakeInterface(id); err != nil {
				return errors.Join(err, pause.Exit())
			}
		}
	}
	if err := k.runtime.runSandbox(p.pod, pause); err != nil {
		return errors.Join(err, k.runtime.stopSandbox(pause))
	}
	k.edit(func() { p.sandbox = &sandbox{pause: pause, containers: map[string]*simhost.Process{}} })
	return nil
}

// startContainer starts a process that opens every device file of the container.
func (k *Kubelet) startContainer(ctx context.Context, run *instance, p *podState, spec corev1.Container) error {
	name := spec.Name
	allocations := run.devices.allocationsOf(p.pod.UID, name)
	if err := run.devices.preStart(ctx, allocations); err != nil {
		return err
	}
	container, err := configure(k.host, allocations, slices.Concat(slices.Collect(maps.Values(p.claimed(spec)))...))
	if err != nil {
		return err
	}
	if err := k.createContainer(p, container); err != nil {
		return err
	}
	process, err := k.host.Spawn(name, string(p.pod.UID))
	if err != nil {
		return err
	}
	for _, node := range container.DeviceNodes {
		if err := process.Open(node); err != nil {
			return errors.Join(err, process.Exit())
		}
	}
	if err := process.StartCUDA(container.Env, container.Mounts); err != nil {
		return errors.Join(err, process.Exit())
	}
	k.edit(func() { p.sandbox.containers[name], p.received[name] = process, container })
	return nil
}

func (k *Kubelet) startProgram(s *sandbox, pod *corev1.Pod) {
	if k.options.Program == nil {
		return
	}
	program := k.options.Program(pod)
	if program == nil {
		return
	}
	var ctx context.Context
	ctx, s.cancelProgram = context.WithCancelCause(context.Background())
	s.programDone = make(chan struct{})
	s.programDown.Store(true)
	go func() {
		defer close(s.programDone)
		program(ctx, func(up bool) {
			s.programDown.Store(!up)
			k.podsChanged.send()
		})
	}()
}

func (s *sandbox) stopProgram(cause error) {
	if s != nil && s.cancelProgram != nil {
		s.cancelProgram(cause)
		<-s.programDone
	}
}

func (k *Kubelet) stopContainers(p *podState, cause error) error {
	s := p.sandbox
	if s == nil {
		return nil
	}
	s.stopProgram(cause)
	var errs []error
	for _, process := range s.containers {
		errs = append(errs, process.Exit())
	}
	errs = append(errs, k.runtime.stopSandbox(s.pause))
	k.edit(func() { p.sandbox = nil })
	return errors.Join(errs...)
}
