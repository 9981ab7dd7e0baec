// Command riser is Riser's command line. Installed under the name kubectl-riser, it is also a kubectl plugin.
package main

import (
	"os"

	"riser.io/riser/internal/cli"
	"riser.io/riser/internal/daemon"
)

func main() { os.Exit(cli.Run(daemon.UntilSignal(), os.Args, os.Stdin, os.Stdout, os.Stderr)) }
