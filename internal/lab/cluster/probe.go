package cluster

import (
	"context"
	"os"
	"os/exec"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/internal/lab/process"
)

// healthFlag puts the agent's socket in the lab's directory, since its pod has no volumes here.
func (n *Node) healthFlag() string {
	return "--health-socket=" + n.cluster.path("health", n.Name+".sock")
}

// ProbeAgent runs the liveness probe of the agent's DaemonSet once. The stand-in kubelet runs none itself.
func (n *Node) ProbeAgent(ctx context.Context) error {
	set, err := n.cluster.ControlPlane.Client.AppsV1().DaemonSets(Namespace).Get(ctx, "riser-agent", metav1.GetOptions{})
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := append([]string{simulated + "agent"}, set.Spec.Template.Spec.Containers[0].LivenessProbe.Exec.Command[1:]...)
	_, err = process.Output(exec.CommandContext(ctx, self, append(args, n.healthFlag())...))
	return err
}
