// Package daemon holds what the command lines of the operator and the agent share.
package daemon

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"riser.io/riser/internal/metrics"
)

// Main runs a command as a program of its own, and exits. Such a program holds only that command's code.
func Main(cmd *cobra.Command) {
	cmd.Use = "riser-" + cmd.Use
	cmd.SilenceUsage, cmd.CompletionOptions.DisableDefaultCmd = true, true
	if cmd.ExecuteContext(UntilSignal()) != nil {
		os.Exit(1)
	}
}

// UntilSignal returns a context that ends at the first SIGINT or SIGTERM. A second signal ends the process.
func UntilSignal() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}

// AddMetricsFlags adds the flags that say where metrics are served, and to whom.
func AddMetricsFlags(flags *pflag.FlagSet, options *metrics.Options) {
	flags.StringVar(&options.Address, "metrics-address", "", "where to serve /metrics; by default nowhere")
	flags.BoolVar(&options.Open, "metrics-open", false, "serve them to anyone over HTTP, and not over HTTPS to those who may get /metrics")
}

// LowerGCPercent trades a little processor time for memory, unless GOGC says otherwise.
func LowerGCPercent() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}

// Config returns the way to the API server. It never falls back on the user's own kubeconfig: an operator or agent takes charge of
// whichever cluster it reaches.
func Config(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("outside a pod, this command needs --kubeconfig: %w", err)
		}
		return config, nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("reading --kubeconfig: %w", err)
	}
	return config, nil
}
