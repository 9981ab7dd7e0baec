package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/manifest"
)

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "plan -f FILE... | --delete NAME",
		Short:   "Preview what applying or deleting policies would do",
		Long:    planHelp,
		Example: planExample,
	}
	files := cmd.Flags().StringArrayP("filename", "f", nil, "read policies from this `file` or directory, or from standard input for -; it can be repeated")
	deleted := cmd.Flags().StringSlice("delete", nil, "preview the deletion of the policy with this `name`; it can be repeated")
	root := cmd.Flags().String("root", "", "plan for the machine whose sys/ and proc/ are in this `directory`, which is / for this machine")
	nodeFile := cmd.Flags().String("node-file", "", "plan for the machine that this `file` from riser inspect -o yaml describes")
	labelList := cmd.Flags().String("node-labels", "", "give that machine these `labels`, as KEY=VALUE,..., so that it gets only the policies that select it")
	cmd.MarkFlagsMutuallyExclusive("root", "node-file")
	output := addFormatFlag(cmd)
	kubeconfig := addKubeconfigFlags(cmd.Flags())
	cmd.Flags().SortFlags = false

	cmd.RunE = func(cmd *cobra.Command, more []string) (err error) {
		edit, local := preview.Edit{Delete: *deleted}, cmd.Flags().Changed("root")
		fromFile := cmd.Flags().Changed("node-file")
		inCluster := !local && !fromFile
		var nodeLabels labels.Set
		if cmd.Flags().Changed("node-labels") {
			if nodeLabels, err = parseNodeLabels(*labelList); err != nil {
				return err
			}
		}
		switch {
		case inCluster && nodeLabels != nil:
			return errors.New("--node-labels needs --root or --node-file: a cluster's nodes have their own labels")
		case fromFile && len(edit.Delete) > 0:
			return errors.New("--delete needs a cluster: with --node-file, each policy that the files leave out counts as deleted")
		case local && len(edit.Delete) > 0:
			return errors.New("--delete needs a cluster: with --root, each policy that the files leave out counts as deleted")
		case len(*files) > 0:
			if edit.Apply, err = loadPolicies(cmd, append(*files, more...)); err != nil {
				return err
			}
		case len(edit.Delete) == 0:
			return errors.New("name the policies to plan with -f FILE, or with -f - for standard input, or those to delete with --delete NAME")
		case len(more) > 0:
			return errors.New("give --delete once for each policy, and -f before the files")
		}
		var report preview.Report
		switch {
		case local:
			report, err = planMachine(cmd.Context(), *root, nodeLabels, edit.Apply, cmd.ErrOrStderr())
		case fromFile:
			report, err = planNodeFile(cmd, *nodeFile, nodeLabels, edit.Apply)
		default:
			report, err = planCluster(cmd.Context(), kubeconfig, edit, newMeter(cmd.OutOrStdout(), cmd.ErrOrStderr()))
		}
		if err != nil {
			return err
		}
		for _, policy := range edit.Apply {
			if inCluster && !report.Selects(policy.Name) {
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
	loaded, err := interruptible(cmd.Context(), func() (manifest.Policies, error) {
		return manifest.LoadPolicies(cmd.Context(), paths, cmd.InOrStdin())
	})
	for _, doc := range loaded.Skipped {
		printLine(cmd.ErrOrStderr(), "%s: skipped %s %q, which is not a DevicePolicy", doc.Position(), doc.Kind, doc.Name)
	}
	return loaded.Items, err
}

func planMachine(ctx context.Context, root string, nodeLabels labels.Set, policies []v1alpha1.DevicePolicy, stderr io.Writer) (preview.Report, error) {
	m, err := readMachine(ctx, root, stderr)
	if err != nil {
		return preview.Report{}, err
	}
	return planByLabels(nodeLabels, policies, stderr, func(selecting []v1alpha1.DevicePolicy) preview.Report {
		report := preview.Machine(m.name, m.inventory, m.journal, selecting)
		m.warnOfUnknownUse(report, selecting, stderr)
		return report
	})
}
