package agent

import (
	"fmt"
	"log/slog"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/host"
)

// nextJournal returns a copy of the journal that has the DeviceNode's spec, if there is one.
func (a *agent) nextJournal(node *v1alpha1.DeviceNode) (*journal.Journal, error) {
	if a.journal == nil {
		var err error
		if a.journal, err = a.loadJournal(node); a.journal == nil {
			return &journal.Journal{}, err
		}
	}
	next := *a.journal
	if node != nil && node.Spec != nil {
		next.Accept(node.Spec)
	}
	return &next, nil
}

// loadJournal returns this machine's journal, or nil until it is known which machine wrote the stored journal.
func (a *agent) loadJournal(node *v1alpha1.DeviceNode) (*journal.Journal, error) {
	stored, err := journal.Load(a.reader)
	if err != nil {
		return nil, err
	}
	bootID, err := host.BootID(a.reader)
	if err != nil {
		return nil, fmt.Errorf("reading the boot ID: %w", host.Cause(err))
	}
	this := journal.Identify(a.reader, a.NodeName)
	switch stored.Origin(this, bootID, node) {
	case journal.Undecided:
		slog.Info("Waiting for the DeviceNode, which tells whether the journal is this machine's")
		return nil, nil
	case journal.Foreign:
		if err := journal.SetAside(a.disk); err != nil {
			return nil, err
		}
		slog.Warn("The journal is from another machine, and has been set aside", "file", journal.Path+journal.ForeignSuffix, "writtenOn", stored.Machine.NodeName)
		stored = &journal.Journal{}
	}
	stored.Machine = this
	return stored, nil
}
