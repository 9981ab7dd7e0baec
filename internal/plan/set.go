package plan

import (
	"cmp"
	"maps"
	"slices"
)

type set[T cmp.Ordered] map[T]bool

func (s set[T]) add(members ...T) {
	for _, member := range members {
		s[member] = true
	}
}

func (s set[T]) sorted() []T { return slices.Sorted(maps.Keys(s)) }

func (s set[T]) intersects(other set[T]) bool {
	for member := range s {
		if other[member] {
			return true
		}
	}
	return false
}

// within reports whether a list has every member of the set.
func (s set[T]) within(list []T) bool {
	for member := range s {
		if !slices.Contains(list, member) {
			return false
		}
	}
	return true
}
