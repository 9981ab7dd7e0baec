package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/manifest"
	"riser.io/riser/internal/operator/checks"
)

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f FILE...",
		Short: "Show what applying policies would do on each node, and which pods it may evict",
		Long: "Show what applying policies would do on each node, and which pods it may evict. Nothing is changed.\n\n" +
			"The exit status is 0, 1 for bad input, or 2 for a plan with problems.",
		Example: "  riser plan -f policies/\n  riser plan -f rdma.yaml --root /",
	}
	files := cmd.Flags().StringArrayP("filename", "f", nil, "a `file` or directory of policies, or - for standard input; more may follow")
	root := cmd.Flags().String("root", "", "plan for the machine whose sys/ and proc/ are in this `directory`, with no cluster")
	output := addFormatFlag(cmd)
	kubeconfig := addKubeconfigFlags(cmd.Flags())
	cmd.Flags().SortFlags = false

	cmd.RunE = func(cmd *cobra.Command, more []string) error {
		if len(*files) == 0 {
			return errors.New("name the policies to plan with -f FILE, or with -f - for standard input")
		}
		policies, err := loadPolicies(cmd, append(*files, more...))
		if err != nil {
			return err
		}
		var report preview.Report
		if cmd.Flags().Changed("root") {
			report, err = planMachine(cmd.Context(), *root, policies, cmd.ErrOrStderr())
		} else {
			report, err = planCluster(cmd.Context(), kubeconfig, policies)
		}
		if err != nil {
			return err
		}
		for _, policy := range policies {
			if !report.Selects(policy.Name) {
				printLine(cmd.ErrOrStderr(), "Policy %s selects no node.", policy.Name)
			}
		}
		if err := output.print(cmd.OutOrStdout(), result{data: report, draw: func(p *page) { drawPlan(p, report) }}); err != nil {
			return err
		}
		if report.HasProblems() {
			return errProblems
		}
		return nil
	}
	return cmd
}

func loadPolicies(cmd *cobra.Command, paths []string) ([]v1alpha1.DevicePolicy, error) {
	loaded, err := manifest.LoadPolicies(cmd.Context(), paths, stdin(cmd))
	for _, doc := range loaded.Skipped {
		printLine(cmd.ErrOrStderr(), "%s: skipped %s %q, which is not a DevicePolicy", doc.Position(), doc.Kind, doc.Name)
	}
	return loaded.Items, err
}

func planMachine(ctx context.Context, root string, policies []v1alpha1.DevicePolicy, stderr io.Writer) (preview.Report, error) {
	m, err := readMachine(ctx, root, stderr)
	if err != nil {
		return preview.Report{}, err
	}
	report := preview.Machine(m.name, m.inventory, m.journal, policies)
	m.admitUnknownUse(report, policies, stderr)
	return report, nil
}

func planCluster(ctx context.Context, kubeconfig clientcmd.ClientConfig, policies []v1alpha1.DevicePolicy) (preview.Report, error) {
	c, err := connect(kubeconfig)
	if err != nil {
		return preview.Report{}, errors.Join(err, errors.New("to plan for one machine with no cluster, pass --root DIR"))
	}
	var (
		existing    []v1alpha1.DevicePolicy
		deviceNodes = map[string]*v1alpha1.DeviceNode{}
		nodes       []checks.State
	)
	for _, q := range []query{queryPolicies(), queryDeviceNodes(), queryNodes()} {
		if _, err := c.list(ctx, q, func(object client.Object) {
			object.SetManagedFields(nil)
			switch object := object.(type) {
			case *v1alpha1.DevicePolicy:
				existing = append(existing, *object)
			case *v1alpha1.DeviceNode:
				deviceNodes[object.Name] = object
			case *corev1.Node:
				nodes = append(nodes, checks.State{Node: object, DeviceNode: deviceNodes[object.Name]})
			}
		}); err != nil {
			return preview.Report{}, err
		}
	}

	report := preview.Cluster(nodes, existing, policies)
	if report.AffectsPods() {
		_, err = c.list(ctx, queryPods(), func(pod client.Object) { report.AddPod(pod.(*corev1.Pod)) })
	}
	return report, err
}
