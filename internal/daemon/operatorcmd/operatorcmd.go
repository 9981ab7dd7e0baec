// Package operatorcmd is the command line of the operator.
package operatorcmd

import (
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/internal/daemon"
	"riser.io/riser/internal/operator"
)

const (
	operatorHelp = `Run Riser's operator, which gives each node its policies and decides when a node may be disturbed.
The Helm chart runs it in a Deployment, as the smaller program riser-operator, which takes the same flags.`

	operatorExample = `  riser operator --namespace riser-system --kubeconfig ~/.kube/config`
)

// New returns the command that runs the operator.
func New() *cobra.Command {
	var kubeconfig string
	opts := operator.Options{Clock: clock.RealClock{}}
	cmd := &cobra.Command{
		Use:     "operator --namespace NAMESPACE",
		Short:   "Run Riser's operator (the Helm chart does this for you)",
		Long:    operatorHelp,
		Example: operatorExample,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if problems := validation.IsDNS1123Label(opts.Namespace); len(problems) > 0 {
				return fmt.Errorf("--namespace %q must name the namespace that Riser is installed in: %s", opts.Namespace, strings.Join(problems, "; "))
			}
			if opts.LeaseDuration < time.Second || opts.LeaseDuration%time.Second != 0 {
				return fmt.Errorf("--lease-duration %s must be one or more whole seconds, which is what a Lease can hold", opts.LeaseDuration)
			}
			config, err := daemon.Config(kubeconfig)
			if err != nil {
				return err
			}
			opts.Log = logr.FromSlogHandler(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			log.SetLogger(opts.Log)
			klog.SetLogger(opts.Log)
			daemon.LowerGCPercent()
			return operator.Run(cmd.Context(), config, opts)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Namespace, "namespace", "", "the namespace of the agents' pods and of the operator's Lease")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "a kubeconfig file, when not running in a pod")
	flags.StringVar(&opts.HealthAddress, "health-address", ":8081", "where to serve /healthz and /readyz, or 0 for nowhere")
	daemon.AddMetricsFlags(flags, &opts.Metrics)
	flags.StringVar(&opts.WebhookAddress, "webhook-address", "", "where to serve the webhook for pods with Multus networks; by default nowhere")
	flags.StringVar(&opts.MultusNamespace, "multus-namespace", "kube-system", "where Multus looks for a pod's default network")
	flags.StringVar(&opts.ProfileAddress, "pprof-address", "", "where to serve /debug/pprof, to anyone; by default nowhere")
	flags.BoolVar(&opts.LeaderElect, "leader-elect", true, "work only while holding the Lease, so that two operators do not do the same work")
	flags.DurationVar(&opts.LeaseDuration, "lease-duration", 15*time.Second, "how long a standby waits for a leader that has died")
	return cmd
}
