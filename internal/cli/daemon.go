package cli

import (
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"riser.io/riser/internal/metrics"
)

func addMetricsFlags(flags *pflag.FlagSet, options *metrics.Options) {
	flags.StringVar(&options.Address, "metrics-address", "", "where to serve /metrics; by default nowhere")
	flags.BoolVar(&options.Open, "metrics-open", false, "serve them to anyone over HTTP, and not over HTTPS to those who may get /metrics")
}

// lowerGCPercent trades a little processor time for memory, unless GOGC says otherwise.
func lowerGCPercent() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}

// podConfig never falls back on the user's own kubeconfig: an operator or agent takes charge of
// whichever cluster it reaches.
func podConfig(kubeconfig string) (*rest.Config, error) {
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
