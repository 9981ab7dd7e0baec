package vmpool

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// tenant is a connection to the cluster that one pool's VMs join. The connection's goroutines make all the
// requests and a pass only reads their results, so a slow tenant holds up no worker.
type tenant struct {
	api        kubernetes.Interface
	pool       string
	kubeconfig []byte
	// generation is the pool's. Each edit gets a new connection, so that none is acted on by an old answer.
	generation int64
	alsoEvict  []v1alpha1.FragilePods
	// changed asks for a pass.
	changed func()
	life    context.Context
	stop    context.CancelFunc

	// view is nil until the first request has been answered, or has failed.
	view atomic.Pointer[view]
	// jobs is by Node. Only the pool's passes use it, and they run in turn.
	jobs map[string]*job
	// answering is since when the passes have found the Nodes known, or zero. Only the passes use the field.
	answering time.Time
	// turn lets one job make requests at a time, which bounds the answers in memory.
	turn sync.Mutex
	// approver is nil unless the pool has Riser approve its kubelets' certificates.
	approver *approver
}

// view is what is known of a tenant. A view is never changed, only replaced.
type view struct {
	// nodes are those that are named like the pool's VMs.
	nodes map[string]nodeState
	// failure says why the Nodes are unknown, if they are.
	failure string
}

// errConnecting ends a pass that comes before the tenant's first answer, which starts another.
var errConnecting = errors.New("the tenant has yet to answer")

func (t *tenant) publish(now view) {
	if was := t.view.Swap(&now); was == nil || was.failure != now.failure || !maps.Equal(was.nodes, now.nodes) {
		t.changed()
	}
}

// connect replaces the pool's connection.
func (p *pass) connect(ctx context.Context, kubeconfig []byte) error {
	api, err := newTenantClient(kubeconfig)
	if err != nil {
		return err
	}
	c, pool := p.controller, client.ObjectKeyFromObject(p.pool)
	former := c.tenants.Get(pool.String())
	c.disconnect(pool)
	t := &tenant{
		api: api, pool: pool.Name, kubeconfig: kubeconfig, generation: p.pool.Generation, alsoEvict: p.pool.Spec.Rollout.AlsoEvict,
		jobs: map[string]*job{}, changed: func() { c.changes.WakeKey(pool, fleet.Coalesce) },
	}
	// An autoscaler's frequent edits must not put off repairs.
	if former != nil && bytes.Equal(former.kubeconfig, kubeconfig) {
		t.answering = former.answering
	}
	t.life, t.stop = context.WithCancel(log.IntoContext(c.life, log.FromContext(ctx)))
	c.tenants.Set(pool.String(), t)
	if p.pool.Spec.Tenant.ApproveCertificates {
		t.approver = &approver{tenant: t, wake: make(chan struct{}, 1)}
		go t.approver.run(t.life)
	}
	go t.follow(t.life)
	return nil
}

// disconnect ends a pool's connection, if it has one.
func (c *controller) disconnect(pool client.ObjectKey) {
	if t := c.tenants.Get(pool.String()); t != nil {
		t.stop()
		c.tenants.Delete(pool.String())
	}
}

// readTenant gives each machine its Node, and says what is wrong with the tenant or its Secret.
// A connection outlasts its Secret, which is often deleted together with the pool.
func (p *pass) readTenant(ctx context.Context) (*v1alpha1.Problem, error) {
	key := client.ObjectKeyFromObject(p.pool)
	if p.pool.Spec.Tenant == nil {
		p.disconnect(key)
		return nil, nil
	}
	name := p.pool.Spec.Tenant.KubeconfigSecretName
	_, kubeconfig, problem, err := p.secret(ctx, name, "kubeconfig", "value")
	if err != nil {
		return nil, err
	}
	t := p.tenants.Get(key.String())
	if problem != nil && t != nil {
		kubeconfig = t.kubeconfig
	}
	current := t != nil && bytes.Equal(t.kubeconfig, kubeconfig) && t.generation == p.pool.Generation
	if kubeconfig != nil && !current {
		if err := p.connect(ctx, kubeconfig); err != nil {
			problem = fleet.Problemf(v1alpha1.ReasonSecretInvalid, "The kubeconfig in the Secret %s is refused: %v.", name, err)
		}
	}
	if t = p.tenants.Get(key.String()); t == nil {
		return problem, nil
	}

	switch known := t.view.Load(); {
	case known == nil:
		return nil, errConnecting
	case known.failure == "":
		for _, m := range p.machines {
			m.node = known.nodes[m.vm.Name]
		}
		p.tenant, t.answering = t, cmp.Or(t.answering, p.Clock.Now())
	default:
		t.answering = time.Time{}
		problem = cmp.Or(problem, fleet.Problemf(v1alpha1.ReasonTenantUnreachable,
			"The tenant's Nodes cannot be listed (%s). Check its API server, and the Secret %s.", known.failure, name))
	}
	if t.approver != nil {
		t.approver.expect(p.machines)
	}
	return problem, nil
}
