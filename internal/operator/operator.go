// Package operator wires Riser's controllers into one manager.
package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/clock"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"riser.io/riser/internal/metrics"
	"riser.io/riser/internal/operator/alignment"
	"riser.io/riser/internal/operator/assign"
	"riser.io/riser/internal/operator/cache"
	"riser.io/riser/internal/operator/deviceclass"
	"riser.io/riser/internal/operator/driver"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
	"riser.io/riser/internal/operator/health"
	"riser.io/riser/internal/operator/healthtest"
	"riser.io/riser/internal/operator/inject"
	"riser.io/riser/internal/operator/kubevirt"
	"riser.io/riser/internal/operator/labels"
	"riser.io/riser/internal/operator/network"
	"riser.io/riser/internal/operator/openshift"
	"riser.io/riser/internal/operator/policy"
	"riser.io/riser/internal/operator/readiness"
	"riser.io/riser/internal/operator/repair"
	"riser.io/riser/internal/operator/rollout"
	"riser.io/riser/internal/operator/vmpool"
	"riser.io/riser/internal/operator/withdraw"
)

const (
	// name is the name of the operator's Lease, and the source of its Events.
	name = "riser-operator"
	// workers is how many nodes each controller works on at once.
	workers = 8
)

// Options configure an operator.
type Options struct {
	// Namespace holds the agents' pods, the operator's Lease and its record of slots.
	Namespace string
	// HealthAddress is where /healthz and /readyz are served, or "0" for nowhere.
	HealthAddress string
	Metrics       metrics.Options
	// WebhookAddress is where the admission webhook is served, or empty for nowhere.
	WebhookAddress string
	// MultusNamespace is where Multus looks for a pod's default network.
	MultusNamespace string
	// ProfileAddress is where Go's profiles are served, or empty for nowhere.
	ProfileAddress string
	// LeaderElect makes the operator work only while it holds the Lease.
	LeaderElect bool
	// LeaseDuration is how long a standby waits for a leader that has died.
	LeaseDuration time.Duration
	Clock         clock.PassiveClock
	Log           logr.Logger
}

// Run runs the operator until the context ends, which releases its Lease, or until it loses the Lease.
func Run(ctx context.Context, config *rest.Config, opts Options) error {
	config = rest.CopyConfig(config)
	config.UserAgent = name
	// The workers bound the requests in flight, and the API server's own fairness does the rest.
	config.QPS = -1

	trimmed, err := cache.New(config, opts.Namespace)
	if err != nil {
		return fmt.Errorf("setting up the cache: %w", err)
	}
	mgr, err := newManager(config, trimmed.Options, opts)
	if err != nil {
		return fmt.Errorf("setting up the operator: %w", err)
	}
	view, err := fleet.NewView(ctx, mgr, trimmed)
	if err != nil {
		return fmt.Errorf("indexing the cache: %w", err)
	}
	if err := errors.Join(addControllers(ctx, mgr, view, opts), addProbes(mgr), mgr.Add(metricsServer{mgr, opts.Metrics, opts.Clock})); err != nil {
		return fmt.Errorf("setting up the operator: %w", err)
	}
	return mgr.Start(ctx)
}

func addControllers(ctx context.Context, mgr manager.Manager, view *fleet.View, opts Options) error {
	env := fleet.Env{Manager: mgr, View: view, Client: mgr.GetClient(), Events: mgr.GetEventRecorder(name), Clock: opts.Clock, Namespace: opts.Namespace}
	kinds, err := foreign.Register(ctx, env)
	if err != nil {
		return err
	}
	if opts.WebhookAddress != "" {
		err = inject.Register(env, kinds, opts.WebhookAddress, opts.MultusNamespace)
	}
	openShift := &openshift.Cache{}
	machineConfigs, machineConfigsErr := openshift.Register(env, kinds, openShift)
	allowList, allowListErr := kubevirt.Register(env, kinds)
	classes, classesErr := deviceclass.Register(env)
	assigner, assignErr := assign.Register(env, openShift)
	return errors.Join(
		err, machineConfigsErr, allowListErr, classesErr, assignErr,
		rollout.Register(env, kinds),
		labels.Register(env),
		health.Register(env),
		alignment.Register(env),
		repair.Register(env),
		healthtest.Register(ctx, env),
		driver.Register(ctx, env, kinds),
		withdraw.Register(env),
		readiness.Register(env),
		policy.Register(env, assigner, machineConfigs, allowList, classes),
		network.Register(ctx, env, kinds),
		vmpool.Register(ctx, env, kinds),
	)
}

// addProbes makes a standby ready too, or an upgrade would wait for ever for the new pod.
func addProbes(mgr manager.Manager) error {
	synced := func(req *http.Request) error {
		ctx, cancel := context.WithTimeout(req.Context(), time.Second)
		defer cancel()
		if !mgr.GetCache().WaitForCacheSync(ctx) {
			return errors.New("the caches have not synced with the API server")
		}
		return nil
	}
	return errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("caches", synced))
}

func newManager(restConfig *rest.Config, cacheOptions ctrlcache.Options, opts Options) (manager.Manager, error) {
	mapper := fleet.Mapper(meta.RESTScopeRoot, foreign.Definition().GroupVersionKind())
	webhook, narrowed := inject.Cached()
	cacheOptions.ByObject[webhook] = narrowed
	lease, err := newLease(restConfig, opts)
	if err != nil {
		return nil, err
	}
	return manager.New(restConfig, manager.Options{
		Scheme:         fleet.Scheme(),
		Logger:         opts.Log,
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return mapper, nil },
		Cache:          cacheOptions,
		// Several controllers write each DeviceNode. Without this they would often lose to one
		// another, and pay for it in requests.
		Client: client.Options{Cache: &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}},
		Controller: config.Controller{
			MaxConcurrentReconciles: workers,
			ReconciliationTimeout:   time.Minute,
			// The check is of all the managers that a process has ever had.
			SkipNameValidation: new(true),
		},
		Metrics:                             metricsserver.Options{BindAddress: "0"},
		HealthProbeBindAddress:              opts.HealthAddress,
		PprofBindAddress:                    opts.ProfileAddress,
		LeaderElection:                      opts.LeaderElect,
		LeaderElectionID:                    name,
		LeaderElectionResourceLockInterface: lease,
		LeaderElectionReleaseOnCancel:       true,
		LeaseDuration:                       &opts.LeaseDuration,
		RenewDeadline:                       new(opts.LeaseDuration * 2 / 3),
		RetryPeriod:                         new(opts.LeaseDuration * 2 / 15),
	})
}

// newLease returns a lock that records no Event, so that a restart writes nothing but the Lease.
func newLease(config *rest.Config, opts Options) (resourcelock.Interface, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	identity := resourcelock.ResourceLockConfig{Identity: host + "_" + uuid.NewString()}
	return resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, opts.Namespace, name, identity, config, opts.LeaseDuration*2/3)
}
