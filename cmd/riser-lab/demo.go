package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/examples"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/process"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Take simulated nodes from bare to pods that hold their devices, repair a GPU, and stop",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			nodes, err := parseNodes([]string{"nvidia=h100x8", "amd=mi300x8", "nic=connectx5"})
			if err != nil {
				return err
			}
			dir, err := os.MkdirTemp("", "riser-demo-")
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			fmt.Fprintln(out, "Starting Kubernetes, Riser and three simulated nodes: with eight H100s, eight MI300X and a ConnectX-5.")
			err = withCluster(cmd.Context(), cluster.Options{Dir: dir}, nodes, func(c *cluster.Cluster) error { return demo{c, out}.run(cmd.Context()) })
			if err != nil {
				return fmt.Errorf("%w\nThe logs are in %s/logs", err, dir)
			}
			return os.RemoveAll(dir)
		},
	}
}

type demo struct {
	cluster *cluster.Cluster
	out     io.Writer
}

func (d demo) run(ctx context.Context) error {
	for _, step := range []func() error{
		func() error { return d.apply(ctx, "rdma.yaml") },
		func() error { return d.apply(ctx, "dpdk.yaml") },
		func() error { return d.apply(ctx, "gpus/nvidia.yaml") },
		func() error { return d.apply(ctx, "gpus/amd.yaml") },
		func() error { return d.followNodes(ctx) },
		func() error { return d.get(ctx, "devicepolicies") },
		func() error { return d.get(ctx, "devicenodes") },
		func() error { return d.apply(ctx, "pod.yaml") },
		func() error { return d.showPod(ctx, "workload") },
		func() error { return d.apply(ctx, "gpus/pods.yaml") },
		func() error { return d.showPod(ctx, "cuda") },
		func() error { return d.showPod(ctx, "rocm") },
		func() error { return d.showRepair(ctx) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	fmt.Fprintln(d.out, "\nStopping. For a lab that stays up, see: go run ./cmd/riser-lab up --help")
	return nil
}

func (d demo) apply(ctx context.Context, file string) error {
	manifest, err := examples.Files.ReadFile(file)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "\n$ kubectl apply -f examples/%s\n", file)
	return d.kubectl(ctx, manifest, "apply", "-f", "-")
}

func (d demo) get(ctx context.Context, kind string) error {
	fmt.Fprintf(d.out, "\n$ kubectl get %s\n", kind)
	return d.kubectl(ctx, nil, "get", kind)
}

func (d demo) kubectl(ctx context.Context, input []byte, args ...string) error {
	kubeconfig := d.cluster.ControlPlane.Kubeconfig
	args = append(args, "--kubeconfig", kubeconfig, "--cache-dir", filepath.Join(filepath.Dir(kubeconfig), "kubectl-cache"))
	cmd := exec.CommandContext(ctx, d.cluster.Kubectl(), args...)
	cmd.Stdin = bytes.NewReader(input)
	output, err := process.Output(cmd)
	fmt.Fprint(d.out, output)
	return err
}

// followNodes prints each state that a node is seen in, until the policies are Ready.
func (d demo) followNodes(ctx context.Context) error {
	fmt.Fprintln(d.out)
	shown := map[string]string{}
	return cluster.Await(ctx, func() error {
		var policies v1alpha1.DevicePolicyList
		pending := d.cluster.Client.List(ctx, &policies)
		for _, policy := range policies.Items {
			pending = cmp.Or(pending, d.cluster.CheckReady(ctx, &policy))
		}
		for _, n := range d.cluster.Nodes() {
			node := &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}
			ready, err := d.cluster.ReadyCondition(ctx, node)
			if err == nil && len(node.Spec.Policies) > 0 && shown[n.Name] != ready.Reason {
				shown[n.Name] = ready.Reason
				fmt.Fprintf(d.out, "  %-6s %s\n", n.Name, ready.Reason)
			}
		}
		return pending
	})
}

func (d demo) awaitRunning(ctx context.Context, name string) (*corev1.Pod, error) {
	var pod corev1.Pod
	return &pod, cluster.Await(ctx, func() error {
		err := d.cluster.Client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: name}, &pod)
		if err == nil && pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("pod %s is %s", pod.Name, pod.Status.Phase)
		}
		return err
	})
}

func (d demo) showPod(ctx context.Context, name string) error {
	pod, err := d.awaitRunning(ctx, name)
	if err != nil {
		return err
	}
	var received map[string]kubelet.Container
	if err := json.Unmarshal([]byte(pod.Annotations[kubelet.AnnotationReceived]), &received); err != nil {
		return fmt.Errorf("reading what pod %s received: %w", pod.Name, err)
	}
	app := received["app"]
	fmt.Fprintf(d.out, "\nThe pod %s is Running on %s. Its container has received:\n", name, pod.Spec.NodeName)
	fmt.Fprintf(d.out, "  %s\n", strings.Join(app.DeviceNodes, "\n  "))
	for _, variable := range slices.Sorted(maps.Keys(app.Env)) {
		fmt.Fprintf(d.out, "  %s=%s\n", variable, app.Env[variable])
	}
	return nil
}
