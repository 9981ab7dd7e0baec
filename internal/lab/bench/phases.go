package bench

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/process"
)

// Result is what a run has measured. docs/performance.md defines each figure. A target is the most
// that a figure should be at 1,000 nodes. A figure with a phase means nothing in a run without that phase.
type Result struct {
	Nodes                     int     `json:"nodes"`
	OperatorPeakRSSMiB        float64 `json:"operatorPeakRSSMiB" target:"70"`
	OperatorCPUSeconds        float64 `json:"operatorCPUSeconds"`
	OperatorRequestsPerNode   float64 `json:"operatorRequestsPerNode" target:"3.5"`
	AgentRequestsPerNode      float64 `json:"agentRequestsPerNode" target:"1.5"`
	ConvergeSeconds           float64 `json:"convergeSeconds"`
	ConvergeOverFloor         float64 `json:"convergeOverFloor" phase:"floor" target:"1.25"`
	SteadyRequestsPerMinute   float64 `json:"steadyRequestsPerMinute" phase:"steady" target:"0"`
	BrokenNodeWritesPerMinute float64 `json:"brokenNodeWritesPerMinute" phase:"broken" target:"0"`
	JoinRequests              float64 `json:"joinRequests" phase:"join" target:"9"`
	NoiseRequests             float64 `json:"noiseRequests" phase:"noise" target:"0"`
	NoiseMemoryRatio          float64 `json:"noiseMemoryRatio" phase:"noise" target:"1.1"`
	RestartWrites             float64 `json:"restartWrites" phase:"restart" target:"0"`
	ChurnWritesPerPod         float64 `json:"churnWritesPerPod" phase:"churn" target:"2"`
	ChurnCPUMsPerPod          float64 `json:"churnCPUMsPerPod" phase:"churn"`
	RolloutRequestsPerNode    float64 `json:"rolloutRequestsPerNode" phase:"rollout" target:"16"`
	RolloutCPUMsPerNode       float64 `json:"rolloutCPUMsPerNode" phase:"rollout"`
	RepairRequestsPerNode     float64 `json:"repairRequestsPerNode" phase:"repair"`
	RepairCPUMsPerNode        float64 `json:"repairCPUMsPerNode" phase:"repair"`
	DriversRequestsPerNode    float64 `json:"driversRequestsPerNode" phase:"drivers"`
	DriversCPUMsPerNode       float64 `json:"driversCPUMsPerNode" phase:"drivers"`
	DriversPeakRSSMiB         float64 `json:"driversPeakRSSMiB" phase:"drivers"`
	PlanSeconds               float64 `json:"planSeconds" phase:"commands"`
	PlanCPUSeconds            float64 `json:"planCPUSeconds" phase:"commands"`
	StatusSeconds             float64 `json:"statusSeconds" phase:"commands"`
	StatusCPUSeconds          float64 `json:"statusCPUSeconds" phase:"commands"`
	DevicesSeconds            float64 `json:"devicesSeconds" phase:"commands"`
	DevicesCPUSeconds         float64 `json:"devicesCPUSeconds" phase:"commands"`

	// Requests has all that were counted, by phase.
	Requests map[string][]Request `json:"-"`
}

// settle waits until Riser is quiet, and returns the requests since the last phase.
func (b *bench) settle(ctx context.Context, phase string) ([]Request, error) {
	return b.collect(ctx, phase, quiet)
}

// collect is settle for another length of pause.
func (b *bench) collect(ctx context.Context, phase string, pause time.Duration) ([]Request, error) {
	requests, err := b.audit.UntilQuiet(ctx, pause)
	b.result.Requests[phase] = requests
	usage, usageErr := b.operator.Usage()
	b.result.OperatorPeakRSSMiB = max(b.result.OperatorPeakRSSMiB, usage.PeakMiB)
	return requests, errors.Join(err, usageErr)
}

// perMinute counts some of the requests of one window.
func (b *bench) perMinute(ctx context.Context, phase string, counts func(Request) bool) (float64, error) {
	if err := sleep(ctx, b.Window); err != nil {
		return 0, err
	}
	requests, err := b.audit.Next()
	b.result.Requests[phase] = requests
	return count(requests, counts) / b.Window.Minutes(), err
}

func (b *bench) converge(ctx context.Context) error {
	start := time.Now()
	if err := b.startOperator(ctx); err != nil {
		return err
	}
	if err := b.awaitReady(ctx, b.Nodes); err != nil {
		return err
	}
	b.result.ConvergeSeconds = time.Since(start).Seconds()
	requests, err := b.settle(ctx, "start")
	usage, usageErr := b.operator.Usage()
	b.result.OperatorCPUSeconds = usage.CPU.Seconds()
	b.result.OperatorRequestsPerNode = count(requests, func(r Request) bool { return r.User == Operator }) / float64(b.Nodes)
	b.result.AgentRequestsPerNode = count(requests, func(r Request) bool { return r.User == Agent && notWatch(r) }) / float64(b.Nodes)
	first := client.ObjectKey{Name: b.agents[0].name}
	return errors.Join(err, usageErr, b.client.Get(ctx, first, &b.model), b.client.Get(ctx, first, &b.modelNode))
}

func (b *bench) rest(ctx context.Context) (err error) {
	b.result.SteadyRequestsPerMinute, err = b.perMinute(ctx, "steady", notWatch)
	return err
}

func (b *bench) disturb(ctx context.Context) error {
	before, err := b.operator.Usage()
	if err := errors.Join(err, b.makeNoise(ctx)); err != nil {
		return err
	}
	requests, err := b.settle(ctx, "noise")
	after, usageErr := b.operator.Usage()
	b.result.NoiseRequests, b.result.NoiseMemoryRatio = count(requests, notWatch), after.ResidentMiB/before.ResidentMiB
	return errors.Join(err, usageErr)
}

const newcomer = "newcomer"

func (b *bench) join(ctx context.Context) error {
	agent, err := b.startNode(ctx, newcomer)
	if err != nil {
		return err
	}
	b.agents = append(b.agents, agent)
	if err := b.awaitReady(ctx, len(b.agents)); err != nil {
		return err
	}
	requests, err := b.settle(ctx, "join")
	// The other watches are those that everyone renews every few minutes.
	b.result.JoinRequests = count(requests, func(r Request) bool { return notWatch(r) || r.Name == newcomer })
	return err
}

func (b *bench) breakNode(ctx context.Context) (err error) {
	b.agents[b.Nodes-1].undergo(losingAGPU())
	if err := b.awaitReady(ctx, len(b.agents)-1); err != nil {
		return err
	}
	if _, err := b.settle(ctx, "break"); err != nil {
		return err
	}
	b.result.BrokenNodeWritesPerMinute, err = b.perMinute(ctx, "broken", Request.IsWrite)
	return err
}

// restart waits until the new operator leads and has gone idle, as it has then looked at every node.
func (b *bench) restart(ctx context.Context) error {
	leader := func(ctx context.Context) (string, error) {
		lease, err := b.plane.Client.CoordinationV1().Leases(cluster.Namespace).Get(ctx, "riser-operator", metav1.GetOptions{})
		return ptr.Deref(lease.Spec.HolderIdentity, ""), err
	}
	old, err := leader(ctx)
	b.operator.Stop(time.Minute)
	if err := errors.Join(err, b.startOperator(ctx)); err != nil {
		return err
	}
	var last process.Usage
	if err := b.operator.WaitUntil(ctx, func(ctx context.Context) error {
		now, leaderErr := leader(ctx)
		sleepErr := sleep(ctx, time.Second)
		usage, usageErr := b.operator.Usage()
		idle := usage.CPU-last.CPU < 20*time.Millisecond
		if last = usage; now == old || now == "" || !idle {
			return errors.New("the new operator is still starting")
		}
		return errors.Join(leaderErr, sleepErr, usageErr)
	}); err != nil {
		return err
	}
	requests, err := b.settle(ctx, "restart")
	b.result.RestartWrites = count(requests, Request.IsWrite)
	return err
}

func (b *bench) compare(ctx context.Context) error {
	b.operator.Kill()
	b.stopAgents()
	floor, err := b.floor(ctx, &b.model, &b.modelNode)
	b.result.ConvergeOverFloor = b.result.ConvergeSeconds / floor.Seconds()
	return err
}
