package cache

import (
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
)

// poolSize is how many kinds of node a fleet may have, and still be cached in little memory.
const poolSize = 16

// internPool lets cached objects, which nobody changes, hold one copy of what like nodes have in common.
type internPool[T any] struct {
	mu sync.Mutex
	// recent has the latest value first.
	recent []T
}

// intern returns a value that is equal to this one.
func (s *internPool[T]) intern(value T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.recent, func(other T) bool { return reflect.DeepEqual(value, other) }); i >= 0 {
		value = s.recent[i]
		s.recent = slices.Delete(s.recent, i, i+1)
	}
	s.recent = slices.Insert(s.recent[:min(len(s.recent), poolSize-1)], 0, value)
	return value
}

// interner holds what the objects of one cache share.
type interner struct {
	policies  internPool[[]v1alpha1.AssignedPolicy]
	drivers   internPool[[]v1alpha1.DriverStatus]
	pools     internPool[[]v1alpha1.PoolStatus]
	labels    internPool[map[string]string]
	record    internPool[map[string]string]
	resources internPool[corev1.ResourceList]

	mu sync.Mutex
	// words has the keys and values of recent labels.
	words map[string]string
}

// transform trims an object, and then shares its parts.
func (s *interner) transform(object any) (any, error) {
	object, err := Trim(object)
	switch o := object.(type) {
	case *corev1.Node:
		o.Labels, o.Annotations = s.internLabels(o.Labels), s.record.intern(o.Annotations)
		o.Status.Capacity, o.Status.Allocatable = s.resources.intern(o.Status.Capacity), s.resources.intern(o.Status.Allocatable)
	case *v1alpha1.DeviceNode:
		if o.Spec != nil {
			o.Spec.Policies = s.policies.intern(o.Spec.Policies)
		}
		status := &o.Status
		status.Drivers, status.Pools, status.Labels = s.drivers.intern(status.Drivers), s.pools.intern(status.Pools), s.labels.intern(status.Labels)
	}
	return object, err
}

// internLabels is for a Node's labels, of which no two sets are the same.
func (s *interner) internLabels(labels map[string]string) map[string]string {
	const maxWords = 4096
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.words == nil || len(s.words) > maxWords {
		s.words = map[string]string{}
	}
	share := func(word string) string {
		if known, ok := s.words[word]; ok {
			return known
		}
		s.words[word] = word
		return word
	}
	copied := make(map[string]string, len(labels))
	for key, value := range labels {
		copied[share(key)] = share(value)
	}
	return copied
}
