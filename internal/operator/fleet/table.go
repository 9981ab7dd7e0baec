package fleet

import "sync"

// Table is a controller's memory by name, safe for its workers to share. The zero value is empty.
type Table[T any] struct{ rows sync.Map }

// Get returns a row, or the zero value.
func (t *Table[T]) Get(name string) T {
	stored, _ := t.rows.Load(name)
	row, _ := stored.(T)
	return row
}

// Set replaces a row.
func (t *Table[T]) Set(name string, row T) { t.rows.Store(name, row) }

// Delete forgets a row.
func (t *Table[T]) Delete(name string) { t.rows.Delete(name) }
