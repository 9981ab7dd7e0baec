package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/transport"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/simhost"
)

// NodeOptions describes a node.
type NodeOptions struct {
	Name     string
	Hardware simhost.Hardware
	Labels   map[string]string
	Taints   []corev1.Taint
	// Grace is the kubelet's grace period for a plugin that has gone, if not the stand-in's default.
	Grace time.Duration
	// KubeletTransport, if set, wraps the kubelet's requests to the API server.
	KubeletTransport transport.WrapperFunc
	// Prepare is called before the node joins, when it has a Host and an Agent but no Kubelet.
	Prepare func(*Node) error
}

// Node is a simulated host that has joined the cluster.
type Node struct {
	Name    string
	Host    *simhost.Host
	Kubelet *kubelet.Kubelet
	// Agent runs while the DaemonSet has a pod on the node.
	Agent *Child
	// KubeletLog is the file in which the kubelet says what it does.
	KubeletLog string

	// kernelArguments are those that it was installed with.
	kernelArguments string
	cluster         *Cluster
	relay           *relay
	metrics         *process.Port
	log             *slog.Logger
	// driverKills reaches the container of NVIDIA's driver pod, while that is up.
	driverKills chan struct{}
	// closers undo the node's start, last first.
	closers []func() error

	mu      sync.Mutex
	off     bool
	reboots int
}

// CheckNodeName returns an error unless a Node can have this name, and carry it as its hostname label.
func CheckNodeName(name string) error {
	if problems := slices.Concat(validation.IsDNS1123Subdomain(name), validation.IsValidLabelValue(name)); len(problems) > 0 {
		return fmt.Errorf("%q cannot be a node's name: %s", name, problems[0])
	}
	return nil
}

// AddNode boots a node. It returns before the node has joined.
func (c *Cluster) AddNode(options NodeOptions) (*Node, error) {
	if err := CheckNodeName(options.Name); err != nil {
		return nil, err
	}
	if c.isOpenShift() {
		joinOpenShift(&options)
	}
	n := &Node{
		Name: options.Name, cluster: c, kernelArguments: options.Hardware.KernelArguments, driverKills: make(chan struct{}),
		Agent: newChild(c.path("logs", options.Name+"-agent.log")), KubeletLog: c.path("logs", options.Name+"-kubelet.log"),
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(c.nodes, func(other *Node) bool { return other.Name == n.Name }) {
		return nil, fmt.Errorf("there is a node %s already", n.Name)
	}
	if err := n.start(options); err != nil {
		return nil, errors.Join(fmt.Errorf("starting node %s: %w", n.Name, err), n.powerOff())
	}
	c.nodes = append(c.nodes, n)
	return n, nil
}

func (n *Node) start(options NodeOptions) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	logFile, err := os.Create(n.KubeletLog)
	if err != nil {
		return err
	}
	n.log, n.closers = slog.New(slog.NewTextHandler(logFile, nil)), append(n.closers, logFile.Close)
	if n.relay, err = newRelay(n.cluster.ControlPlane.Address()); err != nil {
		return err
	}
	n.closers = append(n.closers, n.relay.close)
	if n.metrics, err = process.ReservePort(); err != nil {
		return err
	}
	n.closers = append(n.closers, func() error { n.metrics.Release(); return nil })
	if n.Host, err = simhost.New(n.cluster.path("nodes", n.Name), options.Hardware); err != nil {
		return err
	}
	n.closers = append(n.closers, n.Host.Close)
	n.Host.OnReboot(func() {
		if err := n.Reboot(); err != nil {
			n.log.Error("Cannot reboot", "error", err)
		}
	})
	if options.Prepare != nil {
		if err := options.Prepare(n); err != nil {
			return err
		}
	}

	config, err := n.cluster.ControlPlane.NodeConfig(n.Name)
	if err != nil {
		return err
	}
	config.Wrap(options.KubeletTransport)
	api, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	n.Kubelet, err = kubelet.New(n.Host, kubelet.Options{
		Node:  &kubelet.NodeOptions{Client: api, Name: n.Name, Labels: options.Labels, Taints: options.Taints},
		Grace: options.Grace, Program: n.program, Obstacle: n.obstacle, ContainerObstacle: n.sidecarObstacle, Initializing: n.awaitsMOFED, Log: n.log,
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.Kubelet.Close)
	return nil
}

// Reboot kills the agent, the kubelet and all pods, reboots the host, and starts the kubelet again.
// It is also what happens when the agent asks for a reboot.
func (n *Node) Reboot() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.off {
		return fmt.Errorf("node %s is off", n.Name)
	}
	n.reboots++
	return n.Kubelet.Reboot()
}

// MetricsURL returns where the agent serves its metrics.
func (n *Node) MetricsURL() string { return "https://" + n.metrics.String() + "/metrics" }

// Reboots returns how often the node has rebooted.
func (n *Node) Reboots() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.reboots
}

// SetAgentConnected cuts the agent off from the API server, or lets it through again.
func (n *Node) SetAgentConnected(connected bool) { n.relay.setConnected(connected) }

func (n *Node) powerOff() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	var errs []error
	for _, closer := range slices.Backward(n.closers) {
		errs = append(errs, closer())
	}
	n.off, n.closers = true, nil
	return errors.Join(errs...)
}

// RemoveNode turns a node off, and deletes its Node and its pods. Its files stay.
func (c *Cluster) RemoveNode(ctx context.Context, n *Node) error {
	c.mu.Lock()
	c.nodes = slices.DeleteFunc(c.nodes, func(other *Node) bool { return other == n })
	c.mu.Unlock()
	var pods corev1.PodList
	errs := []error{
		n.powerOff(),
		client.IgnoreNotFound(c.Client.Delete(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name}})),
		c.Client.List(ctx, &pods, client.MatchingFields{"spec.nodeName": n.Name}),
	}
	for _, pod := range pods.Items {
		errs = append(errs, client.IgnoreNotFound(c.Client.Delete(ctx, &pod, client.GracePeriodSeconds(0))))
	}
	return errors.Join(errs...)
}
