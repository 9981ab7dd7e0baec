package openshift

import (
	"context"
	"reflect"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

// Cache mirrors the MachineConfigPools and the names of Riser's MachineConfigs, so that judging a node costs no request.
// The manager's cache cannot hold them, since a cluster may lack their kinds.
type Cache struct {
	reads, nodes fleet.Trigger
	// latest is nil until the first read.
	latest atomic.Pointer[snapshot]
}

type snapshot struct {
	pools   map[string]*machineConfigPool
	configs sets.Set[string]
}

// NewCache returns a cache that the manager keeps up to date.
func NewCache(env fleet.Env, kinds *foreign.Kinds) (*Cache, error) {
	c := &Cache{}
	wake := func() { c.reads.Wake("pools", 0) }
	wake()
	watch(kinds, wake)
	refresh := func(ctx context.Context, _ client.ObjectKey) (time.Duration, error) {
		pools, configs, err := read(ctx, kinds)
		if err != nil {
			return 0, err
		}
		next := &snapshot{pools: pools, configs: sets.New[string]()}
		for i := range configs {
			next.configs.Insert(configs[i].GetName())
		}
		if !reflect.DeepEqual(c.latest.Swap(next), next) {
			c.nodes.WakeAll(ctx, env.Manager.GetCache(), &v1alpha1.DeviceNodeList{}, 0)
		}
		return 0, nil
	}
	return c, env.Controller("openshift-cache").WatchesRawSource(&c.reads).Complete(fleet.Reconciler(refresh))
}

// NodeChanges yields the nodes for which Missing or RebootFor may have a new answer.
func (c *Cache) NodeChanges() source.Source { return &c.nodes }

func watch(kinds *foreign.Kinds, wake func()) {
	changed := func(metav1.Object) { wake() }
	kinds.Watch(foreign.Watch{Kind: PoolKind.GroupKind(), Defined: wake, Changed: changed})
	kinds.Watch(foreign.Watch{Kind: MachineConfigKind.GroupKind(), Defined: wake, Changed: changed, Selector: v1alpha1.LabelManagedBy + "=" + fleet.ManagedBy})
}
