package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/simhost"
)

// The GPU that fails is the one which examples/gpus/nvidia.yaml cuts into slices.
const (
	failingNode = "nvidia"
	failingGPU  = "0000:13:00.0"
	slicePool   = "nvidia.com/mig-1g.10gb"
	sliceCount  = 7
)

// slicePod keeps the repair waiting, so that the demo can show the GPU while it is out.
const slicePod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "notebook"},
	"spec": {"containers": [{"name": "app", "image": "ubuntu:24.04", "resources": {"limits": {"` + slicePool + `": 1}}}]}}`

// showRepair has a GPU fail and return, while the pod cuda runs on others.
func (d demo) showRepair(ctx context.Context) error {
	fmt.Fprintf(d.out, "\nA pod takes one of the MIG slices of %s.\n", failingGPU)
	if err := d.kubectl(ctx, []byte(slicePod), "apply", "-f", "-"); err != nil {
		return err
	}
	if _, err := d.awaitRunning(ctx, "notebook"); err != nil {
		return err
	}
	before, err := d.awaitRunning(ctx, "cuda")
	if err != nil {
		return err
	}
	for _, step := range []func() error{
		func() error {
			fmt.Fprintf(d.out, "\n$ riser-lab fault %s %s xid=119\n", failingNode, failingGPU)
			return (&Control{d.cluster}).Break(FaultRequest{failingNode, failingGPU, simhost.Fault{Kind: simhost.FaultXID, XID: 119}}, nil)
		},
		func() error { return d.followRepair(ctx, "", waitsForHolders) },
		func() error { return d.showDevices(ctx) },
		func() error {
			fmt.Fprintln(d.out, "\n$ kubectl delete pod notebook")
			return d.kubectl(ctx, nil, "delete", "pod", "notebook")
		},
		func() error { return d.followRepair(ctx, v1alpha1.RepairWaiting, isBack) },
		func() error { return d.showDevices(ctx) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	var after corev1.Pod
	if err := d.cluster.Client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "cuda"}, &after); err != nil {
		return err
	}
	// Any eviction or restart would have written to the pod.
	if after.ResourceVersion != before.ResourceVersion {
		return fmt.Errorf("the pod cuda has changed during the repair, and is %s", after.Status.Phase)
	}
	fmt.Fprintf(d.out, "\n%s is back with its %d slices. The pod cuda, on two other GPUs of the node, never stopped.\n", failingGPU, sliceCount)
	return nil
}

func waitsForHolders(repairs v1alpha1.DeviceRepairs, _ *v1alpha1.DeviceNodeStatus) bool {
	return repairs.Current != nil && repairs.Current.Phase == v1alpha1.RepairWaiting
}

func isBack(repairs v1alpha1.DeviceRepairs, status *v1alpha1.DeviceNodeStatus) bool {
	repaired := slices.ContainsFunc(repairs.History, func(past v1alpha1.PastRepair) bool { return past.Outcome == v1alpha1.OutcomeRepaired })
	return repaired && slices.ContainsFunc(status.Pools, func(pool v1alpha1.PoolStatus) bool {
		return pool.ResourceName == slicePool && pool.Count == sliceCount
	})
}

// followRepair prints each phase that the GPU's repair is seen in after the one already shown, until the repair has come far enough.
func (d demo) followRepair(ctx context.Context, shown v1alpha1.RepairPhase, farEnough func(v1alpha1.DeviceRepairs, *v1alpha1.DeviceNodeStatus) bool) error {
	return cluster.Await(ctx, func() error {
		var node v1alpha1.DeviceNode
		if err := d.cluster.Client.Get(ctx, client.ObjectKey{Name: failingNode}, &node); err != nil {
			return err
		}
		i := slices.IndexFunc(node.Status.Repairs, func(r v1alpha1.DeviceRepairs) bool { return r.Device == failingGPU })
		if i < 0 {
			return fmt.Errorf("%s has no repair", failingGPU)
		}
		repairs := node.Status.Repairs[i]
		if current := repairs.Current; current != nil && current.Phase != shown {
			shown = current.Phase
			fmt.Fprintf(d.out, "  %-9s %s\n", current.Phase, current.Message)
		}
		if !farEnough(repairs, &node.Status) {
			return fmt.Errorf("the repair of %s stands at %+v", failingGPU, repairs.Current)
		}
		return nil
	})
}

func (d demo) showDevices(ctx context.Context) error {
	fmt.Fprintf(d.out, "\n$ riser devices %s\n", failingNode)
	if cli.Run(ctx, []string{"riser", "devices", failingNode, "--kubeconfig", d.cluster.ControlPlane.Kubeconfig}, nil, d.out, d.out) != 0 {
		return errors.New("riser devices has failed")
	}
	return nil
}
