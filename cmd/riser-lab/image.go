package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"riser.io/riser/internal/lab/image"
)

func imageCommand() *cobra.Command {
	var output string
	var push bool
	cmd := &cobra.Command{
		Use:     "image BINARY REFERENCE",
		Short:   "Make Riser's image from riser, and from riser-agent and riser-operator beside it, without Docker",
		Example: "  riser-lab image dist/riser registry.example/riser:0.1.0 --push",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			binary, reference := args[0], args[1]
			built, err := image.NewRiser(cmd.Context(), reference, binary, "-trimpath")
			if err != nil {
				return err
			}
			digest, err := built.Digest()
			if err != nil {
				return err
			}
			if err := built.Save(output); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "saved %s@%s as %s\n", reference, digest, output)
			if !push {
				return nil
			}
			if err := built.Push(cmd.Context()); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "pushed", reference)
			return nil
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "dist/riser.tar", "the archive to write")
	cmd.Flags().BoolVar(&push, "push", false, "also push the image to the registry that REFERENCE names")
	return cmd
}
