package simhost

// Replay carries out a write that a program made to a machine like this one. It is neither recorded nor intercepted.
func (h *Host) Replay(w Write) error {
	return h.update(func(*kernel) error { return h.apply(w) })
}
