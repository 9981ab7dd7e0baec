package cli

import (
	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// exposure is the nodes on which pods can take GPUs without asking for them.
type exposure struct {
	Names []string `json:"names"`
	// Message is the first node's.
	Message string `json:"message"`
}

// findExposure returns nil if there is no such node.
func findExposure(nodes []*v1alpha1.DeviceNode) (found *exposure) {
	for _, node := range nodes {
		why := node.Status.Host.GPUsExposed
		if why == "" {
			continue
		}
		if found == nil {
			found = &exposure{Message: why}
		}
		found.Names = append(found.Names, node.Name)
	}
	return found
}

func (e *exposure) draw(p *page) {
	if e != nil {
		p.gap()
		p.line("GPUs are exposed on %s: %s", checks.Count(len(e.Names), "node"), checks.List(e.Names))
		p.line("  %s: %s", e.Names[0], e.Message)
	}
}
