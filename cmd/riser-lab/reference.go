package main

import (
	"github.com/spf13/cobra"

	"riser.io/riser/internal/cli"
	"riser.io/riser/internal/lab/reference"
)

func referenceCommand() *cobra.Command {
	var commands bool
	cmd := &cobra.Command{
		Use:   "reference",
		Short: "Print docs/reference/api.md, from the chart's CRDs",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if commands {
				return reference.WriteCommands(cmd.OutOrStdout(), cli.Commands())
			}
			return reference.Write(cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&commands, "commands", false, "print docs/reference/cli.md instead, from the help of riser's commands")
	return cmd
}
