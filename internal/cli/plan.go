package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/manifest"
)

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f FILE... | --delete NAME",
		Short: "Show what applying or deleting policies would do on each node, and which pods it may evict",
		Long: "Show what applying or deleting policies would do on each node, and which pods it may evict. Nothing is changed.\n\n" +
			"The exit status is 0, 1 for bad input, or 2 for a plan with problems.",
		Example: "  riser plan -f policies/\n  riser plan --delete rdma\n  riser plan -f new-name.yaml --delete old-name\n  riser plan -f rdma.yaml --root /",
	}
	files := cmd.Flags().StringArrayP("filename", "f", nil, "a `file` or directory of policies, or - for standard input; more may follow")
	deleted := cmd.Flags().StringSlice("delete", nil, "the `name` of a policy to plan the deletion of; it can be repeated")
	root := cmd.Flags().String("root", "", "plan for the machine whose sys/ and proc/ are in this `directory`, with no cluster")
	output := addFormatFlag(cmd)
	kubeconfig := addKubeconfigFlags(cmd.Flags())
	cmd.Flags().SortFlags = false

	cmd.RunE = func(cmd *cobra.Command, more []string) (err error) {
		edit, local := preview.Edit{Delete: *deleted}, cmd.Flags().Changed("root")
		switch {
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
		if local {
			report, err = planMachine(cmd.Context(), *root, edit.Apply, cmd.ErrOrStderr())
		} else {
			report, err = planCluster(cmd.Context(), kubeconfig, edit)
		}
		if err != nil {
			return err
		}
		for _, policy := range edit.Apply {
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
	loaded, err := interruptible(cmd.Context(), func() (manifest.Policies, error) {
		return manifest.LoadPolicies(cmd.Context(), paths, cmd.InOrStdin())
	})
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
	m.warnOfUnknownUse(report, policies, stderr)
	return report, nil
}
