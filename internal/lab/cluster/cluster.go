// Package cluster is the lab's cluster tier: a real control plane with Riser installed from its
// chart, and nodes that are simulated hosts with a stand-in kubelet.
//
// Riser's operator and agents run as children of this process, under the chart's service accounts.
// They are this same executable, which must therefore offer the subcommands of Commands.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/charts"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/programs"
)

// Namespace is where Riser is installed.
const Namespace = "riser-system"

// Options describes a cluster. Only Dir is required.
type Options struct {
	// Dir receives kubeconfig, bin/kubectl, logs/ and nodes/, among others.
	Dir string
	// Operators is how many operators compete for the lease. The default is one.
	Operators int
	// LeaseDuration is how long a standby operator waits for a dead leader, if not the operator's default.
	LeaseDuration time.Duration
	// With are the other projects that it starts with.
	With []Project
	// APIServerArgs are further flags.
	APIServerArgs []string
	// FeatureGates are the control plane's.
	FeatureGates string
	// MoreVendors are given to the agents beside Riser's own, by clustertest.Main.
	MoreVendors device.Vendors
}

// Cluster is a running cluster. Its methods are safe for concurrent use.
type Cluster struct {
	ControlPlane *controlplane.ControlPlane
	// Client is an administrator's. It reads from the API server, not from a cache.
	Client client.WithWatch
	// Release is Riser's Helm release.
	Release   controlplane.Release
	Operators []*Child
	// Images decides which images can be pulled, built and run.
	Images Images
	// MetricsURL is where the first operator serves its metrics.
	MetricsURL string

	options Options
	lock    *os.File
	// stopOperators returns once they have ended.
	stopOperators func()

	// webhook is where the first operator serves that.
	webhook *process.Port

	projectsMu sync.Mutex
	// projects has, for each that is installed, what stops its stand-in.
	projects map[Project]func() error
	// virtAPI serves KubeVirt's webhook, once that is installed.
	virtAPI *httptest.Server

	mu    sync.Mutex
	nodes []*Node
}

// Start returns a cluster that has no nodes yet. It runs until Stop, not until ctx ends.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	var err error
	if options.Dir, err = filepath.Abs(options.Dir); err != nil {
		return nil, err
	}
	c := &Cluster{options: options, stopOperators: func() {}, projects: map[Project]func() error{}}
	for _, step := range []func(context.Context) error{c.lockDir, c.startControlPlane, c.linkKubectl, c.installProjects, c.install, c.startOperators} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, c.Stop())
		}
	}
	return c, nil
}

// Stop ends every program of the cluster. Its files stay.
func (c *Cluster) Stop() error {
	errs := []error{c.stopProjects()}
	for _, node := range c.Nodes() {
		errs = append(errs, node.powerOff())
	}
	c.stopOperators()
	c.webhook.Release()
	if c.ControlPlane != nil {
		c.ControlPlane.Stop()
	}
	if c.lock != nil {
		errs = append(errs, c.lock.Close())
	}
	return errors.Join(errs...)
}

// Nodes returns the nodes, in the order in which they were added.
func (c *Cluster) Nodes() []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.nodes)
}

// Kubectl returns the path of a kubectl that matches the cluster.
func (c *Cluster) Kubectl() string { return c.path("bin", "kubectl") }

func (c *Cluster) path(elements ...string) string {
	return filepath.Join(c.options.Dir, filepath.Join(elements...))
}

// lockDir keeps a second lab from wiping this one's files.
func (c *Cluster) lockDir(context.Context) (err error) {
	if err := os.MkdirAll(c.options.Dir, 0o755); err != nil {
		return err
	}
	if c.lock, err = os.Open(c.options.Dir); err != nil {
		return err
	}
	err = syscall.Flock(int(c.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return fmt.Errorf("another lab is running in %s: stop it, or choose another directory", c.options.Dir)
	}
	return err
}

func (c *Cluster) startControlPlane(ctx context.Context) (err error) {
	c.ControlPlane, err = controlplane.Start(ctx, controlplane.Options{
		Dir: c.options.Dir, ControllerManager: true, Scheduler: true, APIServerArgs: c.options.APIServerArgs, FeatureGates: c.options.FeatureGates,
	})
	if err != nil {
		return err
	}
	c.Client, err = c.ControlPlane.ObjectClient()
	return err
}

func (c *Cluster) linkKubectl(ctx context.Context) error {
	kubectl, err := programs.Path(ctx, programs.Kubectl)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(c.path("bin"), 0o755); err != nil {
		return err
	}
	if err := os.Remove(c.Kubectl()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(kubectl, c.Kubectl())
}

func (c *Cluster) install(ctx context.Context) (err error) {
	if c.webhook, err = process.ReservePort(); err != nil {
		return err
	}
	c.Release = controlplane.Release{
		Name: "riser", Namespace: Namespace, Chart: c.path("lab-chart", "riser"),
		Values: map[string]any{
			"defaultPolicy": map[string]bool{"enabled": false},
			"vmNodePools":   map[string][]string{"namespaces": {"*"}},
			"webhook":       map[string]string{"url": "https://" + c.webhook.String() + "/pods"},
		},
	}
	if err := errors.Join(os.RemoveAll(c.Release.Chart), os.CopyFS(filepath.Dir(c.Release.Chart), charts.Chart)); err != nil {
		return fmt.Errorf("unpacking the chart: %w", err)
	}
	_, err = c.ControlPlane.Install(ctx, c.Release)
	return err
}
