// Package bench measures what Riser takes from a real API server, and from the operator's machine,
// for a fleet of any size.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/charts"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/process"
)

// podsPerNode is how many unrelated pods the fleet gets.
const podsPerNode = 10

// quiet is the pause in Riser's requests that counts as settled. It is longer than any that it makes on its way.
const quiet = 5 * time.Second

// Options describe a run.
type Options struct {
	Nodes int
	// Dir is an empty directory, for the control plane's files and the logs.
	Dir string
	// Operator is the command that runs the operator, without its flags.
	Operator []string
	// OperatorArgs are further flags for it.
	OperatorArgs []string
	// Window is how long a rate is measured for.
	Window time.Duration
	// Progress is told of each phase.
	Progress io.Writer
}

type bench struct {
	Options
	plane    *controlplane.ControlPlane
	client   client.Client
	audit    *Audit
	agentPod corev1.PodTemplateSpec
	reports  reports
	agents   []*standIn
	operator *process.Process
	// fail ends the run, for an agent that cannot go on.
	fail context.CancelCauseFunc
	// agentsLife ends with stopAgents.
	agentsLife context.Context
	stopAgents context.CancelFunc

	result Result
}

// Run runs the benchmark.
func Run(ctx context.Context, options Options) (Result, error) {
	b := &bench{Options: options, result: Result{Nodes: options.Nodes, Requests: map[string][]Request{}}}
	ctx, b.fail = context.WithCancelCause(ctx)
	b.agentsLife, b.stopAgents = context.WithCancel(ctx)
	defer b.stop()
	for _, phase := range []struct {
		doing string
		run   func(context.Context) error
	}{
		{"installing Riser", b.install},
		{"adding the nodes", b.addFleet},
		{"starting the operator", b.converge},
		{"watching the settled fleet", b.rest},
		{"sending heartbeats, and adding unrelated pods", b.disturb},
		{"adding one node", b.join},
		{"breaking one node", b.breakNode},
		{"restarting the operator", b.restart},
		{"making the same writes with a bare client", b.compare},
	} {
		fmt.Fprintln(b.Progress, time.Now().Format(time.TimeOnly), phase.doing)
		if err := phase.run(ctx); err != nil {
			return b.result, fmt.Errorf("%s: %w", phase.doing, cmp.Or(context.Cause(ctx), err))
		}
	}
	return b.result, nil
}

func (b *bench) stop() {
	b.fail(nil)
	b.operator.Kill()
	if b.plane != nil {
		b.plane.Stop()
	}
}

// install leaves the chart's values as they are. No controller manager runs, so the chart's own pods never come.
func (b *bench) install(ctx context.Context) (err error) {
	var flags []string
	if b.audit, flags, err = NewAudit(b.Dir); err != nil {
		return err
	}
	if b.plane, err = controlplane.Start(ctx, controlplane.Options{Dir: b.Dir, APIServerArgs: flags}); err != nil {
		return err
	}
	if err := os.CopyFS(b.Dir, charts.Chart); err != nil {
		return err
	}
	if _, err := b.plane.Install(ctx, controlplane.Release{Name: "riser", Namespace: cluster.Namespace, Chart: filepath.Join(b.Dir, "riser")}); err != nil {
		return err
	}
	if b.client, err = b.plane.ObjectClient(); err != nil {
		return err
	}
	var (
		agents   appsv1.DaemonSet
		fallback v1alpha1.DevicePolicy
		policy   = v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: policyName}}
	)
	if err := errors.Join(
		b.client.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: "riser-agent"}, &agents),
		b.client.Get(ctx, client.ObjectKey{Name: "riser-default"}, &fallback),
		yaml.UnmarshalStrict([]byte(Policy), &policy.Spec), b.client.Create(ctx, &policy),
	); err != nil {
		return err
	}
	b.agentPod = agents.Spec.Template
	b.reports, err = makeReports(ctx, filepath.Join(b.Dir, "host"), &v1alpha1.DeviceNodeSpec{Policies: []v1alpha1.AssignedPolicy{policy.Assignment(), fallback.Assignment()}})
	return err
}

const policyName = "gpus"

func (b *bench) addFleet(ctx context.Context) error {
	b.agents = make([]*standIn, b.Nodes)
	return each(ctx, b.Nodes, func(ctx context.Context, i int) (err error) {
		b.agents[i], err = b.startNode(ctx, fmt.Sprint("node-", i))
		return err
	})
}

func (b *bench) startNode(ctx context.Context, name string) (*standIn, error) {
	agent, err := b.addNode(ctx, name)
	if err == nil {
		go func() {
			if err := agent.run(b.agentsLife); err != nil && b.agentsLife.Err() == nil {
				b.fail(err)
			}
		}()
	}
	return agent, err
}

// startOperator runs it with the arguments and the service account of its Deployment, on ports of the loopback.
func (b *bench) startOperator(ctx context.Context) error {
	args, err := cluster.OperatorArgs(ctx, b.plane, filepath.Join(b.Dir, "operator.kubeconfig"))
	if err != nil {
		return err
	}
	args = append(args, "--health-address=127.0.0.1:0", "--metrics-address=127.0.0.1:0", "--webhook-address=127.0.0.1:0")
	b.operator, err = process.Start(exec.Command(b.Operator[0], slices.Concat(b.Operator[1:], args, b.OperatorArgs)...), filepath.Join(b.Dir, "logs", "operator.log"))
	return err
}

// awaitReady waits until the policy has so many nodes that are ready.
func (b *bench) awaitReady(ctx context.Context, nodes int) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.Patience+time.Duration(b.Nodes)*time.Second)
	defer cancel()
	return b.operator.WaitUntil(ctx, func(ctx context.Context) error {
		var policy v1alpha1.DevicePolicy
		if err := b.client.Get(ctx, client.ObjectKey{Name: policyName}, &policy); err != nil || int(policy.Status.ReadyNodes) == nodes {
			return err
		}
		return fmt.Errorf("%d nodes are ready, and not %d: %v", policy.Status.ReadyNodes, nodes, policy.Status.NotReady)
	})
}
