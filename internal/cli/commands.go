package cli

import "github.com/spf13/cobra"

// Commands returns the tree of riser's commands, from whose help the manual's reference is made.
func Commands() *cobra.Command { return rootCommand("riser") }
