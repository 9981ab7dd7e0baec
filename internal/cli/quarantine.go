package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

const (
	// maxReasonBytes keeps the reasons of a whole node within the API server's limit on annotations.
	maxReasonBytes = 512
	// agentTimeout is the default wait for what an agent does at once.
	agentTimeout = 2 * time.Minute
)

var notInKeys = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// reasonAnnotation returns the key for the quarantine of a device, such as quarantine.riser.io/0000-18-00.0.
func reasonAnnotation(name string) string {
	return v1alpha1.AnnotationPrefixQuarantine + notInKeys.ReplaceAllString(name, "-")
}

// quarantine is one that a node's agent obeys.
type quarantine struct {
	Node string `json:"node"`
	v1alpha1.Quarantine
	Reason string `json:"reason,omitempty"`
}

func (q quarantine) String() string {
	if q.Reason == "" {
		return q.Name + " is quarantined."
	}
	return q.Name + " is quarantined: " + q.Reason
}

func listQuarantines(nodes ...*v1alpha1.DeviceNode) []quarantine {
	quarantines := []quarantine{}
	for _, node := range nodes {
		for _, q := range node.Status.Quarantined {
			if !q.Unmatched {
				quarantines = append(quarantines, quarantine{node.Name, q, node.Annotations[reasonAnnotation(q.Name)]})
			}
		}
	}
	return quarantines
}

// quarantinedNames returns the names that are in quarantine, or on their way into it or out of it.
func quarantinedNames(node *v1alpha1.DeviceNode) sets.Set[string] {
	names := sets.New(checks.Listed(node, v1alpha1.AnnotationQuarantine)...).Insert(specOf(node).Quarantined...)
	for _, q := range node.Status.Quarantined {
		names.Insert(q.Name)
	}
	return names
}

// keepReasons removes the reasons of all other quarantines, which includes those that were ended with kubectl.
func keepReasons(node *v1alpha1.DeviceNode, names sets.Set[string]) {
	kept := sets.New[string]()
	for name := range names {
		kept.Insert(reasonAnnotation(name))
	}
	maps.DeleteFunc(node.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, v1alpha1.AnnotationPrefixQuarantine) && !kept.Has(key)
	})
}

func quarantineCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "quarantine NODE DEVICE --reason TEXT",
		Short:   "Take one device out of service",
		Long:    quarantineHelp,
		Example: quarantineExample,
		Args:    cobra.ExactArgs(2),
	}
	reason := cmd.Flags().String("reason", "", "why you take the device out; it is required, and riser devices shows it")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case strings.TrimSpace(*reason) == "":
			return errors.New("say with --reason TEXT why the device is taken out")
		case len(*reason) > maxReasonBytes:
			return fmt.Errorf("--reason has %d bytes, and may have %d", len(*reason), maxReasonBytes)
		}
		return nil
	}
	return requestCommand(cmd, agentTimeout, func(ctx context.Context, r *requester, args []string) error {
		return r.quarantine(ctx, args[0], *reason)
	})
}

func (r *requester) quarantine(ctx context.Context, word, reason string) error {
	d, err := findDevice(r.node, word)
	if err != nil {
		return err
	}
	name := d.name()
	if _, err := r.submit(ctx, request{
		blocked: func(node *v1alpha1.DeviceNode) bool { return len(checks.Listed(node, v1alpha1.AnnotationRelease)) > 0 },
		annotate: func(node *v1alpha1.DeviceNode) {
			keepReasons(node, quarantinedNames(node))
			addListed(node, v1alpha1.AnnotationQuarantine, name)
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, reasonAnnotation(name), reason)
		},
		progress: func(node *v1alpha1.DeviceNode) ([]string, error) { return quarantineProgress(node, name) },
	}); err != nil {
		return err
	}
	printLine(r.stdout, "%s on %s is quarantined. To put it back, run: riser release %[2]s %[1]s", name, r.node.Name)
	r.showHolders(ctx, name)
	return nil
}

func quarantineProgress(node *v1alpha1.DeviceNode, name string) ([]string, error) {
	reported, asked := node.Status.Quarantined, slices.Contains(specOf(node).Quarantined, name)
	i := slices.IndexFunc(reported, func(q v1alpha1.Quarantine) bool { return q.Name == name })
	switch unlisted := i < 0 && len(reported) < v1alpha1.MaxQuarantines; {
	case !asked && !isListed(node, v1alpha1.AnnotationQuarantine, name):
		return nil, fmt.Errorf("someone else has released %s meanwhile", name)
	case !asked:
		return []string{waitingForOperator}, nil
	case !observed(node), unlisted:
		return []string{waitingForAgent(node)}, nil
	case i >= 0 && reported[i].Unmatched:
		return nil, fmt.Errorf("%s has gone from %s meanwhile: run `riser release %[2]s %[1]s`, and name its card", name, node.Name)
	default:
		return nil, nil
	}
}

// showHolders names the pods that go on using a quarantined device.
func (r *requester) showHolders(ctx context.Context, name string) {
	nodes, err := r.readDevices(ctx, r.node.Name, r.stderr)
	if err != nil {
		printLine(r.stderr, "Its holders are not known: %v", err)
		return
	}
	holders := sets.New[string]()
	for _, row := range deviceRows(nodes[0]) {
		if row.device.isNamed(name) || row.device.whole().isNamed(name) {
			holders.Insert(row.Holders...)
		}
	}
	if len(holders) > 0 {
		printLine(r.stdout, "Riser evicts no pod for a quarantine, so it is still held by %s.", checks.List(sets.List(holders)))
	}
}
