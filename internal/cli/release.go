package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
)

func releaseCommand() *cobra.Command {
	return requestCommand(&cobra.Command{
		Use:     "release NODE DEVICE",
		Short:   "Put a quarantined or faulty device back into service",
		Long:    releaseHelp,
		Example: releaseExample,
		Args:    cobra.ExactArgs(2),
	}, agentTimeout, func(ctx context.Context, r *requester, args []string) error { return r.release(ctx, args[0]) })
}

func (r *requester) release(ctx context.Context, word string) error {
	quarantined := quarantinedNames(r.node)
	d, err := findDevice(r.node, word)
	if err != nil && quarantined.Has(word) { // The word is a typo, or a slice that has gone.
		_, err = r.endQuarantines(ctx, word, []string{word})
		return err
	} else if err != nil {
		return err
	}

	var own, ofCard []string
	for _, name := range sets.List(quarantined) {
		ofItsSlice := d.hasAddress() && slices.Contains(r.node.Status.Quarantined, v1alpha1.Quarantine{Name: name, Device: d.address})
		leftToCard := d.keptOutBy(v1alpha1.Quarantine{Name: name, Device: quarantinedDevice(r.node, name)})
		if d.isNamed(name) || ofItsSlice {
			own = append(own, name)
		} else if leftToCard {
			ofCard = append(ofCard, name)
		}
	}
	switch {
	case ofCard != nil:
		return fmt.Errorf("%s is out because its whole card is quarantined: run `riser release %s %s`", d.name(), r.node.Name, ofCard[0])
	case own != nil:
		node, err := r.endQuarantines(ctx, d.name(), own)
		if err == nil && r.showFaults(d, node) {
			printLine(r.stdout, "It stays out for its fault. To clear that as well, without a check, run this command again.")
		}
		return err
	case len(d.faults(&r.node.Status)) > 0, d.requested(&r.node.Status):
		return r.clear(ctx, d)
	default:
		printLine(r.stdout, "%s on %s is neither quarantined nor faulty, so there is nothing to release.", d.name(), r.node.Name)
		return nil
	}
}

// quarantinedDevice returns the address that the agent has for a quarantined name, or "".
func quarantinedDevice(node *v1alpha1.DeviceNode, name string) string {
	if i := slices.IndexFunc(node.Status.Quarantined, func(q v1alpha1.Quarantine) bool { return q.Name == name }); i >= 0 {
		return node.Status.Quarantined[i].Device
	}
	return ""
}

// endQuarantines releases the names under which a device is quarantined.
func (r *requester) endQuarantines(ctx context.Context, device string, names []string) (*v1alpha1.DeviceNode, error) {
	node, err := r.submit(ctx, request{
		blocked: func(*v1alpha1.DeviceNode) bool { return false },
		annotate: func(node *v1alpha1.DeviceNode) {
			addListed(node, v1alpha1.AnnotationRelease, names...)
			keepReasons(node, quarantinedNames(node).Delete(names...))
		},
		progress: func(node *v1alpha1.DeviceNode) ([]string, error) {
			switch {
			case isListed(node, v1alpha1.AnnotationRelease, names[0]):
				return []string{waitingForOperator}, nil
			case sets.New(specOf(node).Quarantined...).HasAny(names...):
				return nil, fmt.Errorf("someone else has quarantined %s again meanwhile", device)
			case !observed(node), quarantinedNames(node).HasAny(names...):
				return []string{waitingForAgent(node)}, nil
			default:
				return nil, nil
			}
		},
	})
	if err == nil {
		printLine(r.stdout, "Ended the quarantine of %s on %s.", device, node.Name)
	}
	return node, err
}

// clear ends a device's faults, and a request for it that has not begun.
func (r *requester) clear(ctx context.Context, d *nodeDevice) error {
	node, err := r.submit(ctx, request{
		blocked:  func(node *v1alpha1.DeviceNode) bool { return len(specOf(node).Cleared) > 0 && observed(node) },
		annotate: func(node *v1alpha1.DeviceNode) { addListed(node, v1alpha1.AnnotationClearFault, d.address) },
		progress: func(node *v1alpha1.DeviceNode) ([]string, error) {
			switch passedOn := slices.Contains(specOf(node).Cleared, d.address); {
			case passedOn && !observed(node):
				return []string{waitingForAgent(node)}, nil
			case !passedOn && isListed(node, v1alpha1.AnnotationClearFault, d.address):
				return []string{waitingForOperator}, nil
			default:
				return nil, nil
			}
		},
	})
	if err != nil {
		return err
	}
	goesOn := d.requested(&r.node.Status) && r.showRequest(d, node)
	if remain := r.showCleared(d, node); remain || goesOn {
		return errProblems
	}
	return nil
}

// showRequest prints what has become of the request that was to be taken back.
func (r *requester) showRequest(d *nodeDevice, node *v1alpha1.DeviceNode) (goesOn bool) {
	gpu := d.whole().address
	subject := fmt.Sprintf("request to repair or check %s on %s", gpu, node.Name)
	switch current, last := repairsOf(&node.Status, gpu).Current, lastRepair(&node.Status, gpu); {
	case current != nil:
		printLine(r.stdout, "The work on the %s has begun, so it goes on.", subject)
		printLine(r.stdout, "  %s", describeRepair(gpu, current))
		return true
	case last != nil && last.Outcome == v1alpha1.OutcomeCleared:
		printLine(r.stdout, "Took back the %s.", subject)
	default:
		printLine(r.stdout, "The %s ended before it could be taken back: see `riser devices %s`.", subject, node.Name)
	}
	return false
}

// showCleared prints the faults that clearing has ended, and those that remain.
func (r *requester) showCleared(d *nodeDevice, node *v1alpha1.DeviceNode) (remain bool) {
	left := d.faults(&node.Status)
	for _, fault := range d.faults(&r.node.Status) {
		if !slices.ContainsFunc(left, func(f v1alpha1.DeviceFault) bool { return f.Code == fault.Code }) {
			printLine(r.stdout, "Cleared the fault %s of %s on %s, without a check.", fault.Code, d.address, node.Name)
		}
	}
	if len(left) == 0 {
		return false
	}
	printLine(r.stdout, "%s on %s has a fault that clearing does not end.", d.address, node.Name)
	r.showFaults(d, node)
	return true
}

// showFaults prints a device's faults, and reports whether they keep it out of service.
func (r *requester) showFaults(d *nodeDevice, node *v1alpha1.DeviceNode) (out bool) {
	faults := d.faults(&node.Status)
	for _, fault := range faults {
		printLine(r.stdout, "  %s", describeFault(fault))
	}
	return anyTakesOut(faults)
}
