package main

import (
	"github.com/spf13/cobra"

	"riser.io/riser/internal/lab/reference"
)

func referenceCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reference",
		Short: "Print docs/reference/api.md, from the chart's CRDs",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return reference.Write(cmd.OutOrStdout()) },
	}
}
