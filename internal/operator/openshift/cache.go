package openshift

import (
	"context"
	"reflect"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// Cache mirrors the MachineConfigPools and the names of Riser's MachineConfigs, so that judging a node costs no request.
// The manager's cache cannot hold them, since a cluster may lack their kinds.
type Cache struct {
	nodes fleet.Trigger
	// latest is nil until the first read.
	latest atomic.Pointer[snapshot]
}

type snapshot struct {
	pools   map[string]*machineConfigPool
	configs sets.Set[string]
}

// update stores what the controller has read, and wakes every node if that is news.
func (c *Cache) update(ctx context.Context, nodes client.Reader, pools map[string]*machineConfigPool, configs []unstructured.Unstructured) {
	next := &snapshot{pools: pools, configs: sets.New[string]()}
	for i := range configs {
		next.configs.Insert(configs[i].GetName())
	}
	if !reflect.DeepEqual(c.latest.Swap(next), next) {
		c.nodes.WakeAll(ctx, nodes, &v1alpha1.DeviceNodeList{}, 0)
	}
}

// NodeChanges yields the nodes for which Missing or RebootFor may have a new answer.
func (c *Cache) NodeChanges() source.Source { return &c.nodes }
