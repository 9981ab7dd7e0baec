// Package deviceplugin advertises pools to the kubelet, with one device plugin for each.
package deviceplugin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
)

// Dir holds the kubelet's registration socket and the plugins' own, whatever its root directory is.
const Dir = "/var/lib/kubelet/device-plugins"

const socketPrefix = "riser-"

// newSocketName returns a name that no registration has used. A kubelet refuses a path until it has noticed that the last
// plugin on it has gone, and some refuse it for good after that. The resource is hashed, as it can be longer than a path may be.
func newSocketName(resource string) string {
	sum := sha256.Sum256([]byte(resource))
	return fmt.Sprintf("%s%x-%08x.sock", socketPrefix, sum[:6], rand.Uint32())
}

// IsOwnSocket reports whether a file is the socket of one of Riser's plugins.
func IsOwnSocket(file string) bool { return strings.HasPrefix(path.Base(file), socketPrefix) }

// Allocation is a unit that was handed to the kubelet, which may not show it yet.
type Allocation struct {
	Resource, ID string
	At           time.Time
}

// Hooks connect a Server to the rest of the agent. They are called from any goroutine.
type Hooks struct {
	// Allocating runs before units are handed out, and can refuse.
	Allocating func(resource string, ids []string) error
	// Disconnected says that the kubelet has stopped listening to a plugin, which Serve mends.
	Disconnected func()
	// Held returns the device IDs that pods have, and Admitted reports whether the kubelet has done with
	// admitting a pod. They are called only on a node that offers both GPUs and NICs.
	Held     func(context.Context) (sets.Set[string], error)
	Admitted func(context.Context, types.UID) bool
}

// Server runs a node's device plugins. Its methods are for one goroutine.
type Server struct {
	root    host.Files
	hooks   Hooks
	plugins map[string]*plugin

	admission admission

	// mu makes an allocation and a withdrawal exclude each other. It also guards each plugin's state, and changes to plugins.
	mu          sync.Mutex
	allocations []Allocation
	advertised  map[string]*history
}

// NewServer returns a server, with no plugins yet, for the machine at root.
func NewServer(root host.Files, hooks Hooks) *Server {
	return &Server{root: root, hooks: hooks, plugins: map[string]*plugin{}, advertised: map[string]*history{}}
}

// Allocations returns the allocations that have not been forgotten.
func (s *Server) Allocations() []Allocation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.allocations)
}

// Forget drops allocations that the kubelet has come to show, or never will.
func (s *Server) Forget(settled []Allocation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.allocations = slices.DeleteFunc(s.allocations, sets.New(settled...).Has)
}

// Withdraw stops offering every unit that pools do not have under the same name. If one of those
// was allocated beyond the known allocations, then pools were planned on an outdated view: it
// changes nothing and returns false.
func (s *Server) Withdraw(pools []plan.Pool, known []Allocation) bool {
	staying := map[[2]string]bool{}
	for _, pool := range pools {
		for _, unit := range pool.Units {
			staying[[2]string{pool.ResourceName, unit.ID}] = true
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	accounted := sets.New(known...)
	for _, a := range s.allocations {
		if !staying[[2]string{a.Resource, a.ID}] && !accounted.Has(a) {
			return false
		}
	}
	for _, pool := range pools {
		if p := s.plugins[pool.ResourceName]; p != nil && pool.Foreign {
			p.silent = true // The kubelet would take an empty list for the other plugin's.
		}
	}
	for resource, p := range s.plugins {
		p.setUnits(slices.DeleteFunc(slices.Clone(p.units), func(unit device.Unit) bool { return !staying[[2]string{resource, unit.ID}] }))
	}
	return true
}

// MarkUnhealthy makes each unit unhealthy for which why gives a reason. Only Serve makes a unit healthy again.
func (s *Server) MarkUnhealthy(why func(resource, id string) string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for resource, p := range s.plugins {
		units := slices.Clone(p.units)
		for i, unit := range units {
			units[i].Unhealthy = cmp.Or(why(resource, unit.ID), unit.Unhealthy)
		}
		p.setUnits(units)
	}
}

// Reconnect registers each plugin that has units, and that the kubelet is not listening to.
func (s *Server) Reconnect(ctx context.Context) error {
	var errs []error
	for _, p := range s.plugins {
		if len(p.units) > 0 && !p.silent && !p.connected() {
			errs = append(errs, p.register(ctx))
		}
	}
	return errors.Join(errs...)
}

// Serve advertises a pool's units, and registers its plugin if the kubelet is not listening to it.
func (s *Server) Serve(ctx context.Context, pool plan.Pool) error {
	p := s.plugins[pool.ResourceName]
	if p == nil {
		if len(pool.Units) == 0 {
			return nil
		}
		p = &plugin{server: s, resource: pool.ResourceName, changed: make(chan struct{})}
	}
	s.mu.Lock()
	s.plugins[pool.ResourceName] = p
	if s.advertised[p.resource] == nil {
		s.advertised[p.resource] = &history{ids: map[string]bool{}}
	}
	p.silent = false
	p.setUnits(pool.Units)
	s.mu.Unlock()
	if p.connected() {
		return nil
	}
	return p.register(ctx)
}

// Prune stops the plugins that pools have no use for, and removes the sockets of earlier runs.
// A pool that is only empty for now keeps its plugin.
func (s *Server) Prune(pools []plan.Pool) error {
	sockets := map[string]bool{}
	for resource, p := range s.plugins {
		i := slices.IndexFunc(pools, func(pool plan.Pool) bool { return pool.ResourceName == resource })
		if i >= 0 && !pools[i].Foreign && len(pools[i].Policies)+len(pools[i].Units) > 0 {
			if p.endpoint != nil {
				sockets[p.endpoint.socket] = true
			}
			continue
		}
		p.stop()
		s.mu.Lock()
		delete(s.plugins, resource)
		s.mu.Unlock()
	}
	names, err := s.root.ReadDir(Dir)
	errs := []error{host.IgnoreAbsent(err)}
	for _, name := range names {
		if IsOwnSocket(name) && !sockets[name] {
			errs = append(errs, s.root.Remove(Dir+"/"+name))
		}
	}
	return errors.Join(errs...)
}

// Close stops every plugin without withdrawing its units, so that the Node keeps its capacity
// while the agent restarts.
func (s *Server) Close() error { return s.Prune(nil) }

// Owns reports whether devices that the kubelet has under a resource name can be this server's.
func (s *Server) Owns(resource string, ids []string) bool {
	// The kubelet takes a moment to notice that a stream has ended.
	const lag = 2 * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	advertised, ok := s.advertised[resource]
	if expired := ok && advertised.streams == 0 && time.Since(advertised.ended) > lag; expired || !ok {
		return false
	}
	return !slices.ContainsFunc(ids, func(id string) bool { return !advertised.ids[id] })
}

// history is what the kubelet has heard from this process about one resource.
type history struct {
	ids     map[string]bool
	streams int
	ended   time.Time
}
