package device

// BlockedSteps remembers which of a card's steps were not taken, so as to hold back those that build
// on them. Steps are independent if they are on two VFs, or on devices that neither step affects.
// The zero value holds nothing back.
type BlockedSteps struct {
	// held has the functions whose own steps must wait, and partly the devices that have such a VF.
	held, partly map[Ref]bool
}

// Add notes that a step was not taken.
func (h *BlockedSteps) Add(step Step) {
	if h.held == nil {
		h.held, h.partly = map[Ref]bool{}, map[Ref]bool{}
	}
	h.held[step.Ref()] = true
	for _, f := range step.Touches() {
		h.held[f.Ref()], h.partly[Ref(f.Ref().Device())] = true, true
	}
}

// Blocks reports whether a step must wait for an earlier step that was not taken.
func (h *BlockedSteps) Blocks(step Step) bool {
	for _, f := range step.Touches() {
		if h.held[f.Ref()] || h.partly[f.Ref()] || h.held[Ref(f.Ref().Device())] {
			return true
		}
	}
	return h.held[step.Ref()]
}

// Touches returns the step's function, and those that it affects.
func (s Step) Touches() []*Function {
	if s.Function == nil {
		return s.Affects
	}
	return append([]*Function{s.Function}, s.Affects...)
}
