package reference

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
)

const commandsHeading = `# Commands

<!-- Generated from the commands' own help by "make generate". -->

This page has the help of each command. [Command input and output](cli-formats.md) has their exit statuses, the rights
that they need, and their JSON formats.

| Command | Purpose |
|---|---|
`

// WriteCommands describes the subcommands of root, as Markdown.
func WriteCommands(w io.Writer, root *cobra.Command) error {
	var index, sections strings.Builder
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", cmd.CommandPath(), strings.ReplaceAll(cmd.CommandPath(), " ", "-"), cell(cmd.Short))
		fmt.Fprintf(&sections, "\n## %s\n\n```text\n%s\n\nUsage:\n  %s\n", cmd.CommandPath(), strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short)), cmd.UseLine())
		if cmd.Example != "" {
			fmt.Fprintf(&sections, "\nExamples:\n%s\n", strings.TrimRight(cmd.Example, "\n"))
		}
		sections.WriteString("```\n" + flagTable(cmd.Flags()))
	}
	_, err := io.WriteString(w, commandsHeading+index.String()+sections.String())
	return err
}

// flagTable describes a command's own flags, and mentions those that it shares with kubectl in one sentence.
func flagTable(flags *pflag.FlagSet) string {
	kubectl := pflag.NewFlagSet("kubectl", pflag.ContinueOnError)
	clientcmd.BindOverrideFlags(&clientcmd.ConfigOverrides{}, kubectl, clientcmd.RecommendedConfigOverrideFlags(""))
	var rows, shared string
	flags.VisitAll(func(flag *pflag.Flag) {
		fromKubectl := kubectl.Lookup(flag.Name) != nil || flag.Name == clientcmd.RecommendedConfigPathFlag
		switch {
		case fromKubectl && flags.Lookup(clientcmd.FlagContext) != nil:
			shared = "\nIt chooses the cluster with kubectl's flags, such as `--kubeconfig`, `--context` and `--as`.\n"
		case !flag.Hidden:
			rows += flagRow(flag)
		}
	})
	if rows != "" {
		rows = "\n| Flag | Default | Meaning |\n|---|---|---|\n" + rows
	}
	return rows + shared
}

func flagRow(flag *pflag.Flag) string {
	argument, usage := pflag.UnquoteUsage(flag)
	name, value := strings.TrimSpace("--"+flag.Name+" "+argument), ""
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	if flag.DefValue != "" && flag.DefValue != "[]" && flag.DefValue != "false" {
		value = "`" + flag.DefValue + "`"
	}
	return fmt.Sprintf("| `%s` | %s | %s |\n", strings.ReplaceAll(name, "|", `\|`), value, cell(usage))
}
