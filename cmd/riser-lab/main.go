// Command riser-lab runs Riser's lab: test clusters, the demo, benchmarks and the making of a release.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"riser.io/riser/internal/lab/cluster"
)

func main() {
	root := &cobra.Command{Use: "riser-lab", Short: "Run Riser without hardware", SilenceUsage: true}
	root.AddCommand(upCommand(), agentCommand(), faultCommand(), demoCommand(), benchCommand(), programCommand(), imageCommand(), distCommand(), referenceCommand())
	root.AddCommand(cluster.Commands()...)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}
