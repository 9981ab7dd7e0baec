package fleet

import (
	"encoding/json"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/cache"
)

// offersField indexes DeviceNodes by their Offers, as JSON. poolsField does so for pools of every kind.
const offersField, poolsField = "offers", "pools"

// Offer is a pool for DRA or VFIO as some node's agent reports it. Like nodes make one Offer together.
// A node goes on offering a pool that its policy has dropped until it is granted a slot.
type Offer struct {
	ResourceName string
	API          v1alpha1.API
	Mode         v1alpha1.Mode
	Passthrough  v1alpha1.PassthroughStatus
	// WholeNICs is set only by OfferedPools.
	WholeNICs bool `json:",omitempty"`
	// Given is true if the node's spec has or had the pool. An agent is believed only about those pools.
	Given bool
}

func offersOf(object any) (keys []string, err error) {
	node := object.(*v1alpha1.DeviceNode)
	for _, pool := range node.Status.Pools {
		needsProvider := pool.API == v1alpha1.APIDRA || pool.Mode.Passthrough()
		retained := node.Spec != nil && Retained(*node.Spec, pool.Policies)
		if !needsProvider || retained {
			continue
		}
		offer := Offer{ResourceName: pool.ResourceName, API: pool.API, Mode: pool.Mode, Given: given(node, pool.ResourceName)}
		if units := pool.Passthrough; units != nil {
			offer.Passthrough = v1alpha1.PassthroughStatus{PCIIDs: units.PCIIDs, MediatedTypes: units.MediatedTypes}
		}
		key, _ := json.Marshal(offer) // Plain data always encodes.
		keys = append(keys, string(key))
	}
	return keys, nil
}

func poolsOf(object any) (keys []string, err error) {
	node := object.(*v1alpha1.DeviceNode)
	for _, pool := range node.Status.Pools {
		if given(node, pool.ResourceName) {
			key, _ := json.Marshal(Offer{ResourceName: pool.ResourceName, API: pool.API, WholeNICs: pool.WholeNICs, Given: true}) // Plain data always encodes.
			keys = append(keys, string(key))
		}
	}
	return keys, nil
}

// Offers tells one controller what the nodes offer, from the keys of an index and without reading any node.
type Offers struct {
	cache *cache.Cache
	index string

	mu sync.Mutex
	// read has the keys that List last returned.
	read []string
}

// Offers returns a new reader of the nodes' offers.
func (v *View) Offers() *Offers { return &Offers{cache: v.cache, index: offersField} }

// OfferedPools returns a new reader of the name and API of every pool that a node was given and still offers.
func (v *View) OfferedPools() *Offers { return &Offers{cache: v.cache, index: poolsField} }

// List returns each distinct offer.
func (o *Offers) List() []Offer {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.read = o.keys()
	offers := make([]Offer, len(o.read))
	for i, key := range o.read {
		_ = json.Unmarshal([]byte(key), &offers[i]) // offersOf has encoded it.
	}
	return offers
}

// OnChange is a source that calls changed when List would return something else than it last did.
func (o *Offers) OnChange(env Env, changed func()) source.Source {
	return source.Kind[client.Object](env.Manager.GetCache(), &v1alpha1.DeviceNode{}, Call(func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if !slices.Equal(o.read, o.keys()) {
			changed()
		}
	}))
}

func (o *Offers) keys() []string { return slices.Sorted(slices.Values(o.cache.IndexKeys(o.index))) }
