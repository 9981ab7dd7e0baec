package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// repairTimeout is the default wait for a repair or a check, and leaves room for a reboot and the admin's own test.
const repairTimeout = 30 * time.Minute

func repairCommand() *cobra.Command {
	return requestCommand(&cobra.Command{
		Use:     "repair NODE DEVICE",
		Short:   "Reset a GPU, check it, and offer it to pods again",
		Long:    repairHelp,
		Example: repairExample,
		Args:    cobra.ExactArgs(2),
	}, repairTimeout, func(ctx context.Context, r *requester, args []string) error {
		return r.repair(ctx, v1alpha1.RequestRepair, v1alpha1.AnnotationRepair, args)
	})
}

func checkCommand() *cobra.Command {
	return requestCommand(&cobra.Command{
		Use:     "check NODE [DEVICE]",
		Short:   "Test one GPU, or all of a node's",
		Long:    checkHelp,
		Example: checkExample,
		Args:    cobra.RangeArgs(1, 2),
	}, repairTimeout, func(ctx context.Context, r *requester, args []string) error {
		return r.repair(ctx, v1alpha1.RequestCheck, v1alpha1.AnnotationCheck, args)
	})
}

// chooseGPUs returns the whole GPU that words name or, without a word, all that can be checked.
func (r *requester) chooseGPUs(words []string) ([]*nodeDevice, error) {
	var (
		gpus      []*nodeDevice
		addresses []string
	)
	for _, d := range nodeDevices(&r.node.Status) {
		underRepair := repairsOf(&r.node.Status, d.address).Current != nil
		if isGPU := d.card == nil && d.kind == v1alpha1.KindGPU; isGPU && (d.servesContainers() || underRepair) {
			gpus, addresses = append(gpus, d), append(addresses, d.address)
		}
	}
	if gpus == nil {
		return nil, fmt.Errorf("%s has no GPU in a pool for containers, and Riser repairs and checks only those", r.node.Name)
	}
	if len(words) == 0 {
		return gpus, nil
	}
	d, err := findDevice(r.node, words[0])
	if err != nil {
		return nil, err
	}
	if !slices.Contains(addresses, d.whole().address) {
		return nil, fmt.Errorf("%s is no GPU in a pool for containers, and Riser repairs and checks only those: choose one of %s", d.name(), strings.Join(addresses, ", "))
	}
	if d.card != nil {
		printLine(r.stderr, "%s is a part of %s, so the request is for that whole GPU.", d.name(), d.card.address)
	}
	return []*nodeDevice{d.whole()}, nil
}

// repair asks for a repair or a check, and prints the verdict on each GPU as it comes.
func (r *requester) repair(ctx context.Context, action v1alpha1.RequestAction, annotation string, words []string) error {
	open, err := r.chooseGPUs(words)
	if err != nil {
		return err
	}
	var (
		before *v1alpha1.DeviceNodeStatus
		failed bool
	)
	_, err = r.submit(ctx, request{
		blocked: func(node *v1alpha1.DeviceNode) bool { return len(specOf(node).Requests) > 0 && observed(node) },
		annotate: func(node *v1alpha1.DeviceNode) {
			for _, gpu := range open {
				addListed(node, annotation, gpu.address)
			}
		},
		progress: func(node *v1alpha1.DeviceNode) (waits []string, _ error) {
			if before == nil {
				before = &node.Status
			}
			open = slices.DeleteFunc(open, func(gpu *nodeDevice) bool {
				own := repairProgress(node, action, annotation, gpu.address)
				if waits = append(waits, own...); own == nil && !r.showVerdict(gpu, before, node) {
					failed = true
				}
				return own == nil
			})
			return waits, nil
		},
	})
	if err == nil && failed {
		return errProblems
	}
	return err
}

// repairProgress says what the request for one GPU waits for, or returns nil once there is a verdict.
func repairProgress(node *v1alpha1.DeviceNode, action v1alpha1.RequestAction, annotation, address string) []string {
	passedOn := slices.ContainsFunc(specOf(node).Requests, func(r v1alpha1.DeviceRequest) bool { return r.Action == action && r.Device == address })
	current := repairsOf(&node.Status, address).Current
	switch {
	case !passedOn && isListed(node, annotation, address):
		return []string{waitingForOperator}
	case passedOn && !observed(node):
		return []string{waitingForAgent(node)}
	case current == nil || current.Phase == v1alpha1.RepairStopped:
		return nil
	}
	waits := []string{describeRepair(address, current)}
	if current.Phase == v1alpha1.RepairPending {
		waits = append(waits, "  If this lasts, `riser status` says whether repair.maxFaulty has halted the policy's repairs.")
	}
	// Only the operator knows why a change has no slot, or why its drain is stuck.
	hasChange := slices.ContainsFunc(node.Status.Changes(), func(c v1alpha1.Change) bool { return c.Reason == v1alpha1.ChangeForRepair })
	silent := observed(node) && whySilent(node) != ""
	ready := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady)
	notReady := ready != nil && ready.Reason != string(v1alpha1.ReasonReady)
	if explainsWait := hasChange || silent; notReady && explainsWait && !awaitsOnlyAReport(node) {
		waits = append(waits, "  "+ready.Reason+": "+ready.Message)
	}
	return waits
}

// showVerdict prints how the request for a GPU has ended. before is the status from which the request started.
func (r *requester) showVerdict(gpu *nodeDevice, before *v1alpha1.DeviceNodeStatus, node *v1alpha1.DeviceNode) (passed bool) {
	subject := gpu.address + " on " + node.Name
	stopped, last := repairsOf(&node.Status, gpu.address).Current, lastRepair(&node.Status, gpu.address)
	switch {
	case stopped != nil:
		printLine(r.stdout, "%s did not pass. %s", subject, checks.Sentence(stopped.Message))
	case equality.Semantic.DeepEqual(repairHistory(before, gpu.address), repairHistory(&node.Status, gpu.address)), last == nil:
		printLine(r.stdout, "%s was left as it is. %s", subject, whyRefused(node, gpu.address))
	case last.Outcome == v1alpha1.OutcomeRepaired:
		printLine(r.stdout, "%s is repaired, and passed its check.", subject)
		passed = true
	case last.Outcome == v1alpha1.OutcomePassed:
		printLine(r.stdout, "%s passed its check.", subject)
		passed = true
	default:
		printLine(r.stdout, "%s has not passed a check: the outcome is %s. %s", subject, last.Outcome, last.Message)
	}
	if passed && slices.ContainsFunc(node.Status.Quarantined, gpu.keptOutBy) {
		printLine(r.stdout, "  It stays quarantined until you run: riser release %s %s", node.Name, gpu.address)
	}
	return !r.showFaults(gpu, node) && passed
}

// repairHistory leaves out the faults of links, which end without a repair.
func repairHistory(status *v1alpha1.DeviceNodeStatus, address string) []v1alpha1.PastRepair {
	history := slices.Clone(repairsOf(status, address).History)
	return slices.DeleteFunc(history, func(past v1alpha1.PastRepair) bool { return past.Outcome == v1alpha1.OutcomeEnded })
}

func lastRepair(status *v1alpha1.DeviceNodeStatus, address string) *v1alpha1.PastRepair {
	if history := repairHistory(status, address); len(history) > 0 {
		return &history[len(history)-1]
	}
	return nil
}

// whyRefused returns the agent's warning about a request that it cannot meet.
func whyRefused(node *v1alpha1.DeviceNode, address string) string {
	warnings := slices.DeleteFunc(slices.Clone(node.Status.Warnings), func(warning string) bool { return !strings.Contains(warning, address) })
	if len(warnings) == 0 {
		return "The agent has not taken the request on: see `riser status " + node.Name + "`."
	}
	return checks.Sentence(strings.Join(warnings, " "))
}
