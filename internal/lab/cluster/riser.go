package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/daemon/agentcmd"
	"riser.io/riser/internal/daemon/operatorcmd"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/simhost"
)

// simulated goes before the name of the agent's subcommand, since riser-lab has an `agent` of its own.
const simulated = "simulated-"

// Commands returns the hidden subcommands as which a cluster runs its own executable: Riser's
// operator, and its agent wired to a simulated host.
func Commands(moreVendors ...device.Vendor) []*cobra.Command {
	agent := agentcmd.New(simhost.Open, append(family.Vendors(), moreVendors...))
	agent.Use = simulated + agent.Use
	commands := []*cobra.Command{operatorcmd.New(), agent}
	for _, command := range commands {
		command.Hidden = true
	}
	return commands
}

// OperatorArgs returns the arguments of the operator's Deployment, and writes a kubeconfig for its service account.
func OperatorArgs(ctx context.Context, plane *controlplane.ControlPlane, kubeconfig string) ([]string, error) {
	deployment, err := plane.Client.AppsV1().Deployments(Namespace).Get(ctx, "riser-operator", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pod := deployment.Spec.Template.Spec
	config, err := plane.ServiceAccountConfig(ctx, Namespace, pod.ServiceAccountName, nil)
	if err != nil {
		return nil, err
	}
	return append(pod.Containers[0].Args, "--kubeconfig="+kubeconfig), controlplane.WriteKubeconfig(config, kubeconfig)
}

// startOperators runs them beside the control plane and not on a node, so that what is done to a node does not reach them.
func (c *Cluster) startOperators(ctx context.Context) error {
	args, err := OperatorArgs(ctx, c.ControlPlane, c.path("pki", "operator.kubeconfig"))
	if err != nil {
		return err
	}
	args = slices.Concat([]string{"operator"}, args, []string{"--health-address=0", "--webhook-address=", "--metrics-address="})
	if c.options.LeaseDuration != 0 {
		args = append(args, "--lease-duration="+c.options.LeaseDuration.String())
	}

	metrics, err := process.ReservePort()
	if err != nil {
		return err
	}
	c.MetricsURL = "https://" + metrics.String() + "/metrics"

	running, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	var supervisors sync.WaitGroup
	c.stopOperators = func() {
		cancel(kubelet.ErrPowerOff)
		supervisors.Wait()
		metrics.Release()
	}
	for i := range max(1, c.options.Operators) {
		operator := newChild(c.path("logs", fmt.Sprintf("operator-%d.log", i)))
		c.Operators = append(c.Operators, operator)
		own := args
		if i == 0 {
			own = slices.Concat(args, []string{"--metrics-address=" + metrics.String(), "--webhook-address=" + c.webhook.String()})
		}
		supervisors.Go(func() { operator.supervise(running, own, func(bool) {}) })
	}
	return nil
}

// program makes the node's kubelet run the real agent for the DaemonSet's pod, and a stand-in for NVIDIA's driver.
func (n *Node) program(pod *corev1.Pod) kubelet.Program {
	if isNVIDIADriver(pod) {
		return n.nvidiaDriver(pod)
	}
	if pod.Namespace != Namespace || pod.Labels["app.kubernetes.io/component"] != "agent" {
		return nil
	}
	return func(ctx context.Context, setUp func(bool)) {
		kubeconfig := n.cluster.path("pki", "agent-"+string(pod.UID)+".kubeconfig")
		err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
			err := n.writeAgentKubeconfig(ctx, pod, kubeconfig)
			if err != nil {
				n.log.Error("Cannot get the agent's token", "error", err)
			}
			return err == nil, nil
		})
		if err == nil {
			args := append([]string{simulated + "agent"}, expandArgs(pod)...)
			// Of a flag that is given twice, the last counts.
			n.Agent.supervise(ctx, append(args, n.healthFlag(), "--host-root="+n.Host.Dir(), "--kubeconfig="+kubeconfig, "--metrics-address="+n.metrics.String()), setUp)
		}
	}
}

// writeAgentKubeconfig gets a token that is bound to the pod, and so names its node.
func (n *Node) writeAgentKubeconfig(ctx context.Context, pod *corev1.Pod, path string) error {
	config, err := n.cluster.ControlPlane.ServiceAccountConfig(ctx, Namespace, pod.Spec.ServiceAccountName, pod)
	if err != nil {
		return err
	}
	config.Host = "https://" + n.relay.listener.Addr().String()
	return controlplane.WriteKubeconfig(config, path)
}

// expandArgs returns the arguments of a pod's container, with its variables filled in.
func expandArgs(pod *corev1.Pod) []string {
	container := pod.Spec.Containers[0]
	fields := map[string]string{"spec.nodeName": pod.Spec.NodeName, "metadata.uid": string(pod.UID)}
	var pairs []string
	for _, variable := range container.Env {
		value := variable.Value
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
			value = fields[from.FieldRef.FieldPath]
		}
		pairs = append(pairs, "$("+variable.Name+")", value)
	}
	replacer := strings.NewReplacer(pairs...)
	var args []string
	for _, arg := range container.Args {
		args = append(args, replacer.Replace(arg))
	}
	return args
}
