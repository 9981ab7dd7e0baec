package deviceplugin

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// admissionPause is far longer than the kubelet takes between two calls for one pod.
const admissionPause = 10 * time.Second

// admission follows the container that the kubelet is giving devices to, although no call names it. The kubelet takes
// one container at a time, asks once for each of its resources, and writes its checkpoint when it has them all.
type admission struct {
	mu sync.Mutex
	// checkpoint is the file as it was at the container's first call.
	checkpoint []byte
	// given is what the container has got so far, and lastGiven is when it got the last of that.
	given     unitSet
	lastGiven time.Time
	// inherited are the units that earlier containers of its pod have left without a partner.
	inherited unitSet
}

// resume reports whether a call for a resource follows the last one with no container finished in between.
func (a *admission) resume(checkpoint []byte, resource string) bool {
	if !bytes.Equal(a.checkpoint, checkpoint) || time.Since(a.lastGiven) >= admissionPause {
		return false
	}
	if a.given[resource] == nil {
		return true
	}
	// The kubelet has rejected the pod that got this resource, without a word. The others may already be the next pod's.
	delete(a.given, resource)
	a.inherited = nil
	return checkpoint != nil // Without the file, nothing tells a rejected pod from an admitted one.
}

func (a *admission) begin(checkpoint []byte, inherited unitSet) {
	a.checkpoint, a.given, a.lastGiven, a.inherited = checkpoint, unitSet{}, time.Now(), inherited
}

// pod returns the pod to which the checkpoint says that the container's units have gone.
func (a *admission) pod(entries []CheckpointEntry) (uid types.UID, found bool) {
	for _, entry := range entries {
		for _, id := range entry.IDs() {
			if _, given := a.given[entry.ResourceName][id]; given {
				return entry.PodUID, true
			}
		}
	}
	return "", false
}

// offered returns the units of all plugins.
func (s *Server) offered() unitSet {
	s.mu.Lock()
	defer s.mu.Unlock()
	offered := unitSet{}
	for resource, p := range s.plugins {
		offered[resource] = p.byID
	}
	return offered
}

// readCheckpoint returns nothing for a file that cannot be read, as a preference must not fail a pod.
func (s *Server) readCheckpoint() []byte {
	data, _ := s.root.ReadFile(CheckpointPath)
	return data
}

// noteGiven adds the units of an allocation to the container that is being admitted.
func (s *Server) noteGiven(resource string, units []device.Unit) {
	if !s.offered().mixed() {
		return
	}
	a, checkpoint := &s.admission, s.readCheckpoint()
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.resume(checkpoint, resource) {
		a.begin(checkpoint, nil)
	}
	a.given.add(resource, units...)
	a.lastGiven = time.Now()
}

// noteRefused forgets the container that is being admitted. The kubelet rejects its pod, and writes no checkpoint.
func (s *Server) noteRefused() {
	s.admission.mu.Lock()
	defer s.admission.mu.Unlock()
	s.admission.lastGiven = time.Time{}
}

// surroundings returns what bears on a request for a resource. If begun, the kubelet has already set some of its units aside.
func (s *Server) surroundings(ctx context.Context, resource string, begun bool) surroundings {
	offered := s.offered()
	kind := kindOf(offered[resource])
	other, pairs := map[v1alpha1.DeviceKind]v1alpha1.DeviceKind{v1alpha1.KindGPU: v1alpha1.KindNIC, v1alpha1.KindNIC: v1alpha1.KindGPU}[kind]
	if !pairs || !offered.mixed() {
		return surroundings{}
	}
	a, checkpoint := &s.admission, s.readCheckpoint()
	entries, _ := ParseCheckpoint(checkpoint) // The agent's pass reports a file that is damaged.
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.resume(checkpoint, resource) {
		var inherited unitSet
		if pod, found := a.pod(entries); found && time.Since(a.lastGiven) < admissionPause {
			containers, _ := offered.containers(entries, pod)
			alone := unpaired(containers)
			if len(alone.of(other)) > len(alone.of(kind)) && !s.hooks.Admitted(ctx, pod) {
				inherited = alone
			}
		}
		a.begin(checkpoint, inherited)
	}

	found := surroundings{rails: offered.rails(), partners: a.given.of(other), siblings: a.given.of(kind), free: unitSet{}}
	if len(found.partners) == 0 {
		found.partners = unmatched(a.inherited.of(other), a.inherited.of(kind))
	}
	if len(found.rails) == 0 {
		return found // What is free matters only on a rail, and the pod would wait for the kubelet to tell.
	}
	held := s.held(ctx, entries, begun)
	for name, pool := range offered {
		found.free.add(name, slices.DeleteFunc(slices.Collect(maps.Values(pool)), func(unit device.Unit) bool {
			return unit.Hardware.Kind != other || unit.Unhealthy != "" || held.Has(unit.ID)
		})...)
	}
	return found
}

// held returns the IDs that pods have. The checkpoint keeps those of pods that have ended, so the kubelet's own answer is better.
// But that question makes it count its devices anew, and it would then forget any that it has only set aside.
func (s *Server) held(ctx context.Context, entries []CheckpointEntry, begun bool) sets.Set[string] {
	if !begun {
		if ids, err := s.hooks.Held(ctx); err == nil {
			return ids
		}
	}
	ids := sets.New[string]()
	for _, entry := range entries {
		ids.Insert(entry.IDs()...)
	}
	return ids
}
