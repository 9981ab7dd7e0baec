package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

// This file has the phases for what a fleet does all day.

const (
	gpuResource = "nvidia.com/gpu"
	// lastWrites is the pause that ends a phase whose outcome has been seen, and is for the Events and the audit log to catch up.
	lastWrites = time.Second
)

// cost is what a phase has taken.
type cost struct{ requests, writes, cpuMs float64 }

// measure runs work, which returns once its outcome is there, and divides the cost by a number of nodes or pods.
func (b *bench) measure(ctx context.Context, phase string, among int, work func() error) (cost, error) {
	before, err := b.operator.Usage()
	if err := errors.Join(err, work()); err != nil {
		return cost{}, err
	}
	requests, err := b.collect(ctx, phase, lastWrites)
	after, usageErr := b.operator.Usage()
	n := float64(among)
	return cost{count(requests, notWatch) / n, count(requests, Request.IsWrite) / n, (after.CPU - before.CPU).Seconds() * 1000 / n}, errors.Join(err, usageErr)
}

// churn has a pod on each node take a GPU, and end.
func (b *bench) churn(ctx context.Context) error {
	c, err := b.measure(ctx, "churn", len(b.agents), func() error { return b.withGPUPods(ctx, func() error { return nil }) })
	b.result.ChurnWritesPerPod, b.result.ChurnCPUMsPerPod = c.writes, c.cpuMs
	return err
}

// withGPUPods calls during while each node reports a pod that holds a GPU.
func (b *bench) withGPUPods(ctx context.Context, during func() error) error {
	pods := b.plane.Client.CoreV1().Pods(metav1.NamespaceDefault)
	if err := each(ctx, len(b.agents), func(ctx context.Context, i int) error {
		s := b.agents[i]
		pod, err := pods.Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "gpu-" + s.name},
			Spec: corev1.PodSpec{NodeName: s.name, Containers: []corev1.Container{{
				Name: "job", Image: "registry.example/job", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{gpuResource: resource.MustParse("1")}},
			}}},
		}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		holder := plan.Holder{Holder: v1alpha1.Holder{Namespace: pod.Namespace, Pod: pod.Name}, Resource: gpuResource}
		s.change(func() { s.in.Usage.Holders = map[string][]plan.Holder{simhost.H100UUID(0): {holder}} })
		return nil
	}); err != nil {
		return err
	}
	if err := b.awaitEach(ctx, b.agents, "report its pod", func(node *v1alpha1.DeviceNode) bool { return len(node.Status.Holders) > 0 }); err != nil {
		return err
	}
	if err := during(); err != nil {
		return err
	}
	if err := each(ctx, len(b.agents), func(ctx context.Context, i int) error {
		s := b.agents[i]
		s.change(func() { s.in.Usage.Holders = nil })
		return pods.Delete(ctx, "gpu-"+s.name, *metav1.NewDeleteOptions(0))
	}); err != nil {
		return err
	}
	return b.awaitEach(ctx, b.agents, "report its pod's end", func(node *v1alpha1.DeviceNode) bool { return len(node.Status.Holders) == 0 })
}

// runCommands times the command line on a fleet in use. The plan is for Edit.
func (b *bench) runCommands(ctx context.Context) error {
	kubeconfig, edited := filepath.Join(b.Dir, "commands.kubeconfig"), filepath.Join(b.Dir, "edited.json")
	policy := fmt.Appendf(nil, `{"apiVersion": %q, "kind": "DevicePolicy", "metadata": {"name": %q}, %s`, v1alpha1.GroupVersion, policyName, Edit[1:])
	if err := errors.Join(controlplane.WriteKubeconfig(b.plane.Config, kubeconfig), os.WriteFile(edited, policy, 0o644)); err != nil {
		return err
	}
	timed := func(seconds, cpuSeconds *float64, args ...string) error {
		cmd, start := exec.CommandContext(ctx, b.CLI, append(args, "--kubeconfig="+kubeconfig)...), time.Now()
		if _, err := process.Output(cmd); err != nil {
			return err
		}
		*seconds, *cpuSeconds = time.Since(start).Seconds(), (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
		return nil
	}
	r := &b.result
	_, err := b.measure(ctx, "commands", 1, func() error {
		return b.withGPUPods(ctx, func() error {
			return errors.Join(
				timed(&r.PlanSeconds, &r.PlanCPUSeconds, "plan", "-f", edited),
				timed(&r.StatusSeconds, &r.StatusCPUSeconds, "status"),
				timed(&r.DevicesSeconds, &r.DevicesCPUSeconds, "devices"),
			)
		})
	})
	return err
}

// rollOut applies Edit, and lasts until the record of slots has gone with the last one.
func (b *bench) rollOut(ctx context.Context) error {
	c, err := b.measure(ctx, "rollout", len(b.agents), func() error {
		if err := b.client.Patch(ctx, &v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: policyName}}, client.RawPatch(types.MergePatchType, []byte(Edit))); err != nil {
			return err
		}
		if err := b.awaitEach(ctx, b.agents, "offer replicas", func(node *v1alpha1.DeviceNode) bool {
			return Settled(node) && countsOf(node.Status.Pools)[gpuResource] == 16
		}); err != nil {
			return err
		}
		return errors.Join(b.awaitReady(ctx, len(b.agents)), b.await(ctx, func(ctx context.Context) error {
			if _, err := b.plane.Client.CoreV1().ConfigMaps(cluster.Namespace).Get(ctx, "riser-slots", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				return errors.Join(err, errors.New("the record of slots is still there"))
			}
			return nil
		}))
	})
	b.result.RolloutRequestsPerNode, b.result.RolloutCPUMsPerNode = c.requests, c.cpuMs
	return err
}

// repair gives one node in a hundred a fault that a reset ends.
func (b *bench) repair(ctx context.Context) error {
	faulty := b.agents[:max(1, b.Nodes/100)]
	c, err := b.measure(ctx, "repair", len(faulty), func() error {
		for _, s := range faulty {
			s.undergo(gettingAnXID())
		}
		if err := b.awaitEach(ctx, faulty, "be repaired", func(node *v1alpha1.DeviceNode) bool {
			repaired := slices.ContainsFunc(node.Status.Repairs, func(d v1alpha1.DeviceRepairs) bool {
				return len(d.History) > 0 && d.History[len(d.History)-1].Outcome == v1alpha1.OutcomeRepaired
			})
			return repaired && Settled(node)
		}); err != nil {
			return err
		}
		return b.awaitReady(ctx, len(b.agents))
	})
	b.result.RepairRequestsPerNode, b.result.RepairCPUMsPerNode = c.requests, c.cpuMs
	return err
}
