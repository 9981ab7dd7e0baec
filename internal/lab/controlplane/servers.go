package controlplane

import (
	"context"
	"net"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/programs"
)

// startEtcd waits for the port, because an API server that finds it closed backs off for seconds.
func (c *ControlPlane) startEtcd(ctx context.Context) error {
	clients, peers := "http://"+c.etcdPort.String(), "http://"+c.peerPort.String()
	etcd, err := c.run(ctx, programs.Etcd, []string{
		"--data-dir=" + c.path("etcd"),
		"--listen-client-urls=" + clients,
		"--advertise-client-urls=" + clients,
		"--listen-peer-urls=" + peers,
		"--initial-advertise-peer-urls=" + peers,
		"--initial-cluster=default=" + peers,
		"--unsafe-no-fsync",
		"--log-level=warn",
	})
	if err != nil {
		return err
	}
	c.others = append(c.others, etcd)
	return waitUntil(ctx, etcd, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.etcdPort.String())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (c *ControlPlane) apiServerArgs() []string {
	return append([]string{
		"--etcd-servers=http://" + c.etcdPort.String(),
		"--bind-address=" + c.Address().Addr().String(),
		"--secure-port=" + strconv.Itoa(int(c.Address().Port())),
		// Nothing is published at this address. Naming it stops a search for a default route.
		"--advertise-address=" + c.ServiceAddress().String(),
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=" + c.options.ServiceRange.String(),
		"--tls-cert-file=" + c.path("pki", servingCertFile),
		"--tls-private-key-file=" + c.path("pki", servingKeyFile),
		"--client-ca-file=" + c.path("pki", authorityFile),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.path("pki", tokenKeyFile),
		"--service-account-signing-key-file=" + c.path("pki", tokenKeyFile),
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
		"--allow-privileged",
		// Without this gate, which is on by default from 1.36, a pod's status cannot hold the health of its devices.
		"--feature-gates=ResourceHealthStatus=true," + c.options.FeatureGates,
		// A webhook is then called at its Service's endpoints, and never at an address outside the lab.
		"--enable-aggregator-routing",
	}, c.options.APIServerArgs...)
}

// controllerArgs are the flags that the scheduler and the controller manager share.
func (c *ControlPlane) controllerArgs() []string {
	return []string{
		"--kubeconfig=" + c.Kubeconfig,
		"--leader-elect=false",
		"--secure-port=0",
		"--feature-gates=" + c.options.FeatureGates,
		"--kube-api-qps=1000",
		"--kube-api-burst=2000",
	}
}

func (c *ControlPlane) startScheduler(ctx context.Context) error {
	if !c.options.Scheduler {
		return nil
	}
	scheduler, err := c.run(ctx, programs.Scheduler, c.controllerArgs())
	c.others = append(c.others, scheduler)
	return err
}

// startControllerManager waits for the default service account, without which no pod is admitted.
func (c *ControlPlane) startControllerManager(ctx context.Context) error {
	if !c.options.ControllerManager {
		return nil
	}
	manager, err := c.run(ctx, programs.ControllerManager, slices.Concat(c.controllerArgs(), []string{
		"--root-ca-file=" + c.path("pki", authorityFile),
		"--service-account-private-key-file=" + c.path("pki", tokenKeyFile),
		// The default is under /usr/libexec, where it would be created.
		"--flex-volume-plugin-dir=" + c.path("flex-volumes"),
	}, c.options.ControllerManagerArgs))
	if err != nil {
		return err
	}
	c.others = append(c.others, manager)
	return waitUntil(ctx, manager, func(ctx context.Context) error {
		_, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

// waitUntil gives a server long enough to start on a busy machine.
func waitUntil(ctx context.Context, server *process.Process, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	return server.WaitUntil(ctx, ready)
}
