// Package kubelet stands in for the kubelet and the container runtime of a simulated host.
//
// Towards device plugins and DRA drivers it is the real thing: the same gRPC services, checkpoint file and
// accounting. Its containers run nothing, but receive their devices through the CDI reference
// library and hold them on the host. With Options.Node it is also a Node of a real cluster;
// without, the caller hands it pods through Run.
package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/internal/lab/simhost"
)

// Dir is the kubelet's root directory on the host.
const Dir = "/var/lib/kubelet"

// Options configures a Kubelet. The zero value gives one without a cluster.
type Options struct {
	// Node makes it register a Node, and run the pods that are bound to it.
	Node *NodeOptions
	// Grace is how long a resource stays in the node's capacity after its plugin has gone. The
	// real kubelet waits five minutes; the default here is five seconds.
	Grace time.Duration
	// Program returns what a pod really runs, or nil if it is only to seem to run.
	Program func(*corev1.Pod) Program
	// Obstacle returns the reason, such as ImagePullBackOff, for which a pod does not start yet. It may be empty.
	Obstacle func(*corev1.Pod) string
	// ContainerObstacle returns such a reason for one container of a pod that has started. The pod is then not Ready.
	ContainerObstacle func(*corev1.Pod, corev1.Container) string
	// Initializing reports whether a pod's first ordinary init container is still at work.
	Initializing func(*corev1.Pod) bool
	// Log receives what the kubelet does.
	Log *slog.Logger
}

// Kubelet is the stand-in. Its methods are safe for concurrent use.
type Kubelet struct {
	host    *simhost.Host
	options Options
	runtime *nriRuntime
	// podsChanged and nodeChanged wake the loops that talk to the cluster.
	podsChanged, nodeChanged signal

	// lifecycle serialises Start, Stop and Reboot; work serialises changes to pods. They are taken in this order, before mu.
	lifecycle, work sync.Mutex
	// awaitsDevices needs the lock work.
	awaitsDevices bool

	mu sync.Mutex
	// running is nil while the kubelet is stopped. Pods outlast it, as they are the runtime's.
	running *instance
	pods    map[types.UID]*podState
	counts  map[string]Counts
	// allocatable is the Node's, as last seen.
	allocatable            corev1.ResourceList
	notReady, statusFrozen bool
	alignsByNUMA           bool
	onAllocate             func(Holding)
	onStart                func(*corev1.Pod)
	onList                 func(resource string, healthy []string)
}

// instance is one run of the kubelet's process.
type instance struct {
	devices *deviceManager
	// knowsPods is false until the API server has listed the node's pods.
	knowsPods bool
	// drivers has the socket of each registered DRA driver.
	drivers map[string]string
	// health has the stream from each of them.
	health map[string]*healthWatch
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

// Counts says how often the kubelet has dealt with a resource's plugins, in all its runs.
type Counts struct{ Registrations, Allocations int }

// New starts a kubelet on h.
func New(h *simhost.Host, options Options) (*Kubelet, error) {
	options.Grace = cmp.Or(options.Grace, 5*time.Second)
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	k := &Kubelet{
		host: h, options: options, podsChanged: make(signal, 1), nodeChanged: make(signal, 1),
		pods: map[types.UID]*podState{}, counts: map[string]Counts{},
	}
	k.runtime = &nriRuntime{host: h, log: options.Log}
	if err := errors.Join(k.runtime.start(), k.Start()); err != nil {
		return nil, err
	}
	return k, nil
}

// Start undoes Stop. Like the real kubelet, it deletes every socket in the device plugins' directory.
func (k *Kubelet) Start() error {
	k.lifecycle.Lock()
	defer k.lifecycle.Unlock()
	return k.start()
}

func (k *Kubelet) start() error {
	if k.current() != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	run := &instance{cancel: cancel, knowsPods: k.options.Node == nil, drivers: map[string]string{}, health: map[string]*healthWatch{}}
	run.devices = newDeviceManager(ctx, k)
	k.mu.Lock()
	k.running = run
	k.mu.Unlock()
	if err := errors.Join(run.devices.start(), k.servePodResources(ctx, run)); err != nil {
		k.stop()
		return fmt.Errorf("starting the kubelet of %s: %w", k.host.Dir(), err)
	}
	if k.options.Node != nil {
		run.tasks.Go(func() { k.runNode(ctx, run) })
		run.tasks.Go(func() { k.runPods(ctx, run) })
		run.tasks.Go(func() { k.runRegistry(ctx, run) })
	}
	k.options.Log.Info("Started")
	return nil
}

// Stop ends the kubelet as a crash would: its sockets stay behind, and its pods keep running.
func (k *Kubelet) Stop() {
	k.lifecycle.Lock()
	defer k.lifecycle.Unlock()
	k.stop()
}

func (k *Kubelet) stop() {
	k.mu.Lock()
	run := k.running
	k.running = nil
	k.mu.Unlock()
	if run != nil {
		run.cancel()
		run.devices.stop()
		run.tasks.Wait()
		k.options.Log.Info("Stopped")
	}
}

// Restart is Stop and then Start.
func (k *Kubelet) Restart() error {
	k.Stop()
	return k.Start()
}

// Reboot kills the kubelet and all pods, reboots the host and starts the kubelet again. A pod whose
// devices are on offer when it is admitted starts with the Allocate responses in the checkpoint, and any other fails.
func (k *Kubelet) Reboot() error {
	k.lifecycle.Lock()
	defer k.lifecycle.Unlock()
	if err := errors.Join(k.powerOff(), k.host.Reboot(), k.runtime.start()); err != nil {
		return err
	}
	return k.start()
}

// Close kills the kubelet and all pods.
func (k *Kubelet) Close() error {
	k.lifecycle.Lock()
	defer k.lifecycle.Unlock()
	return k.powerOff()
}

func (k *Kubelet) current() *instance {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.running
}

// Devices returns the sorted IDs that a resource's plugin lists. Once it has gone, all are unhealthy.
func (k *Kubelet) Devices(resource string) (healthy, unhealthy []string) {
	if run := k.current(); run != nil {
		return run.devices.list(resource)
	}
	return nil, nil
}

// Remembers reports whether the kubelet still writes a resource to the Node's status.
func (k *Kubelet) Remembers(resource string) bool {
	run := k.current()
	if run == nil {
		return false
	}
	amounts, _ := run.devices.amounts()
	_, found := amounts[resource]
	return found
}

// OnList calls observe with the healthy IDs of each list that a plugin sends, before the kubelet acts on it.
func (k *Kubelet) OnList(observe func(resource string, healthy []string)) {
	k.edit(func() { k.onList = observe })
}

// DropStream closes the connection to a resource's plugins, and leaves their sockets alone.
func (k *Kubelet) DropStream(resource string) {
	if run := k.current(); run != nil {
		run.devices.drop(resource)
	}
}

// Counts returns the counts for a resource.
func (k *Kubelet) Counts(resource string) Counts {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.counts[resource]
}

func (k *Kubelet) count(resource string, more Counts) {
	k.mu.Lock()
	defer k.mu.Unlock()
	sofar := k.counts[resource]
	k.counts[resource] = Counts{sofar.Registrations + more.Registrations, sofar.Allocations + more.Allocations}
}

// signal wakes a loop. Signals that arrive while it works count as one.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// loop calls pass at once, after each signal and at every interval, until ctx ends.
func (s signal) loop(ctx context.Context, interval time.Duration, pass func()) {
	for ctx.Err() == nil {
		pass()
		select {
		case <-ctx.Done():
		case <-s:
		case <-time.After(interval):
		}
	}
}
