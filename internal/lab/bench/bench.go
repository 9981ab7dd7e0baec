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
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/charts"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/simhost"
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
	// CLI is the program riser, for the phase that times its commands.
	CLI string
	// Phases are those to run after the fleet's start, or none for all.
	Phases []string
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
	machine  *machine
	// drivers are those that the policy asks for.
	drivers *v1alpha1.Drivers
	// model and modelNode are what the first node had once the fleet had started.
	model     v1alpha1.DeviceNode
	modelNode corev1.Node
	agents    []*standIn
	operator  *process.Process
	// fail ends the run, for an agent that cannot go on.
	fail context.CancelCauseFunc
	// agentsLife ends with stopAgents.
	agentsLife context.Context
	stopAgents context.CancelFunc

	result Result
}

// phase is one part of a run. Those without a name are part of every run.
type phase struct {
	name, doing string
	run         func(*bench, context.Context) error
}

// phases are in the order that lets each do without the others.
var phases = []phase{
	{"", "installing Riser", (*bench).install},
	{"", "adding the nodes", (*bench).addFleet},
	{"", "starting the operator", (*bench).converge},
	{"steady", "watching the settled fleet", (*bench).rest},
	{"noise", "sending heartbeats, and adding unrelated pods", (*bench).disturb},
	{"join", "adding one node", (*bench).join},
	{"churn", "starting and ending a pod with a GPU on each node", (*bench).churn},
	{"commands", "running riser plan, status and devices", (*bench).runCommands},
	{"rollout", "rolling out an edit", (*bench).rollOut},
	{"repair", "repairing one node in a hundred", (*bench).repair},
	{"broken", "breaking one node", (*bench).breakNode},
	{"restart", "restarting the operator", (*bench).restart},
	{"floor", "making the same writes with a bare client", (*bench).compare},
	{"drivers", "installing drivers on a new fleet", (*bench).installDrivers},
}

// Phases returns the names of those that a run can do without.
func Phases() (names []string) {
	for _, p := range phases {
		if p.name != "" {
			names = append(names, p.name)
		}
	}
	return names
}

// Runs reports whether a run has the named phase.
func (o Options) Runs(name string) bool {
	return name == "" || len(o.Phases) == 0 || slices.Contains(o.Phases, name)
}

// CheckPhases returns an error for a name that no phase has.
func (o Options) CheckPhases() error {
	for _, name := range o.Phases {
		if !slices.Contains(Phases(), name) {
			return fmt.Errorf("there is no phase %q: choose from %s", name, strings.Join(Phases(), ", "))
		}
	}
	return nil
}

// Run runs the benchmark.
func Run(ctx context.Context, options Options) (Result, error) {
	b, fleetLife := newBench(ctx, options, Hardware())
	defer b.stop()
	for _, p := range phases {
		if !options.Runs(p.name) {
			continue
		}
		fmt.Fprintln(b.Progress, time.Now().Format(time.TimeOnly), p.doing)
		if err := p.run(b, fleetLife); err != nil {
			return b.result, fmt.Errorf("%s: %w", p.doing, cmp.Or(context.Cause(fleetLife), err))
		}
	}
	return b.result, nil
}

// newBench returns a fleet that is yet to be installed, and a context that ends if one of its stand-ins fails.
func newBench(ctx context.Context, options Options, hardware simhost.Hardware) (*bench, context.Context) {
	b := &bench{
		Options: options, result: Result{Nodes: options.Nodes, Requests: map[string][]Request{}},
		machine: &machine{dir: filepath.Join(options.Dir, "host"), hardware: hardware, found: map[string]*device.Inventory{}},
	}
	ctx, b.fail = context.WithCancelCause(ctx)
	b.agentsLife, b.stopAgents = context.WithCancel(ctx)
	return b, ctx
}

func (b *bench) stop() {
	b.stopAgents()
	b.operator.Kill()
	if b.plane != nil {
		b.plane.Stop()
	}
	b.plane, b.agents = nil, nil
	_ = b.machine.close() // Its files go with the run's directory.
}

// background does a stand-in's work in a goroutine, and ends the run if that fails.
func (b *bench) background(work func() error) {
	go func() {
		if err := work(); err != nil && b.agentsLife.Err() == nil {
			b.fail(err)
		}
	}()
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
	var agents appsv1.DaemonSet
	policy := v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: policyName}, Spec: v1alpha1.DevicePolicySpec{Drivers: b.drivers}}
	err = errors.Join(
		b.client.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: "riser-agent"}, &agents),
		b.client.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "default"}}),
		b.client.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: "default"}}),
		yaml.UnmarshalStrict([]byte(Policy), &policy.Spec), b.client.Create(ctx, &policy),
	)
	b.agentPod = agents.Spec.Template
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
		b.background(func() error { return agent.run(b.agentsLife) })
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

// await waits until done returns nil, for as long as a fleet of this size may take.
func (b *bench) await(ctx context.Context, done func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.Patience+time.Duration(b.Nodes)*time.Second)
	defer cancel()
	return b.operator.WaitUntil(ctx, done)
}

// awaitEach waits until each of these agents has seen its DeviceNode do something.
func (b *bench) awaitEach(ctx context.Context, agents []*standIn, do string, done func(*v1alpha1.DeviceNode) bool) error {
	return b.await(ctx, func(context.Context) error {
		for ; len(agents) > 0; agents = agents[1:] {
			node := agents[0].link.Node()
			if node == nil {
				return fmt.Errorf("%s has no DeviceNode", agents[0].name)
			}
			if !done(node) {
				return fmt.Errorf("%s has yet to %s: %v", node.Name, do, node.Status.Conditions)
			}
		}
		return nil
	})
}

// awaitReady waits until the policy has so many nodes that are ready.
func (b *bench) awaitReady(ctx context.Context, nodes int) error {
	return b.await(ctx, func(ctx context.Context) error {
		var policy v1alpha1.DevicePolicy
		if err := b.client.Get(ctx, client.ObjectKey{Name: policyName}, &policy); err != nil || int(policy.Status.ReadyNodes) == nodes {
			return err
		}
		return fmt.Errorf("%d nodes are ready, and not %d: %v", policy.Status.ReadyNodes, nodes, policy.Status.NotReady)
	})
}
