// Package controlplane runs a real Kubernetes control plane on loopback.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/programs"
)

// Options describes a control plane. Only Dir is required.
type Options struct {
	// Dir receives kubeconfig, logs/, pki/ and etcd/. Every Start begins with an empty cluster.
	Dir string
	// ControllerManager and Scheduler run those programs too.
	ControllerManager, Scheduler bool
	// ServiceRange is the range of cluster IPs, 10.96.0.0/24 if unset. Its first address is the
	// kubernetes Service's, for which the API server's certificate is valid too.
	ServiceRange netip.Prefix
	// FeatureGates, such as "A=true,B=false", go to the API server, the scheduler and the controller manager.
	FeatureGates string
	// APIServerArgs and ControllerManagerArgs are further flags, which win over the defaults.
	APIServerArgs, ControllerManagerArgs []string
}

// ControlPlane is a running etcd and API server, with Node and RBAC authorisation.
type ControlPlane struct {
	// Config and Client are a cluster administrator's, with no client-side rate limit.
	Config *rest.Config
	Client kubernetes.Interface
	// Kubeconfig is the path of the administrator's kubeconfig.
	Kubeconfig string

	options                     Options
	authority                   *authority
	apiPort, etcdPort, peerPort *process.Port

	mu        sync.Mutex
	apiServer *process.Process
	others    []*process.Process
}

// Start returns once the API server is ready. The control plane runs until Stop, not until ctx ends.
func Start(ctx context.Context, options Options) (*ControlPlane, error) {
	if options.Dir == "" {
		return nil, errors.New("starting a control plane: no directory was given")
	}
	var err error
	if options.Dir, err = filepath.Abs(options.Dir); err != nil {
		return nil, err
	}
	if !options.ServiceRange.IsValid() {
		options.ServiceRange = netip.MustParsePrefix("10.96.0.0/24")
	}
	c := &ControlPlane{options: options}
	for _, step := range []func(context.Context) error{
		c.prepare, c.startEtcd, c.StartAPIServer, c.startScheduler, c.startControllerManager,
	} {
		if err := step(ctx); err != nil {
			c.Stop()
			return nil, fmt.Errorf("starting a control plane: %w", err)
		}
	}
	return c, nil
}

// Address is where the API server listens.
func (c *ControlPlane) Address() netip.AddrPort { return c.apiPort.AddrPort }

// EtcdAddress is where etcd listens for clients, without TLS.
func (c *ControlPlane) EtcdAddress() netip.AddrPort { return c.etcdPort.AddrPort }

// ServiceAddress is the cluster IP of the kubernetes Service.
func (c *ControlPlane) ServiceAddress() netip.Addr {
	return c.options.ServiceRange.Masked().Addr().Next()
}

// Stop kills every program of the control plane. Its files stay.
func (c *ControlPlane) Stop() {
	c.StopAPIServer()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, other := range c.others {
		other.Kill()
	}
	for _, port := range []*process.Port{c.apiPort, c.etcdPort, c.peerPort} {
		port.Release()
	}
}

// StopAPIServer kills the API server, as an outage would. What it stored is kept.
func (c *ControlPlane) StopAPIServer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.apiServer.Kill()
	c.apiServer = nil
}

// StartAPIServer undoes StopAPIServer, on the same port, and returns once the server is ready.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.apiServer == nil {
		var err error
		if c.apiServer, err = c.run(ctx, programs.APIServer, c.apiServerArgs()); err != nil {
			return err
		}
	}
	return waitUntil(ctx, c.apiServer, func(ctx context.Context) error {
		if err := c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
		// The system namespaces are made in the background, even after /readyz has passed.
		_, err := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
}

// prepare chooses the ports, and writes the keys and the administrator's kubeconfig.
func (c *ControlPlane) prepare(context.Context) error {
	err := errors.Join(os.RemoveAll(c.path("etcd")), os.MkdirAll(c.path("logs"), 0o755), os.MkdirAll(c.path("pki"), 0o700))
	if err != nil {
		return err
	}
	for _, port := range []**process.Port{&c.apiPort, &c.etcdPort, &c.peerPort} {
		if *port, err = process.ReservePort(); err != nil {
			return err
		}
	}
	if c.authority, err = writePKI(c.path("pki"), c.Address().Addr(), c.ServiceAddress()); err != nil {
		return err
	}
	if c.Config, err = c.UserConfig("admin", "system:masters"); err != nil {
		return err
	}
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	c.Kubeconfig = c.path("kubeconfig")
	return WriteKubeconfig(c.Config, c.Kubeconfig)
}

func (c *ControlPlane) run(ctx context.Context, program programs.Program, args []string) (*process.Process, error) {
	path, err := programs.Path(ctx, program)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	cmd.Env = process.BareEnvironment() // A proxy's variables would send its calls off this machine.
	return process.Start(cmd, c.path("logs", string(program)+".log"))
}

func (c *ControlPlane) path(elements ...string) string {
	return filepath.Join(c.options.Dir, filepath.Join(elements...))
}
