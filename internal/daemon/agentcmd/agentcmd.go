// Package agentcmd is the command line of the node agent.
package agentcmd

import (
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"riser.io/riser/internal/agent"
	"riser.io/riser/internal/daemon"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

const (
	agentHelp = `Run Riser's agent, which sets up the devices of one node and offers them to the kubelet.
The Helm chart runs it in a DaemonSet, as the smaller program riser-agent, which takes the same flags.
It changes the machine, so do not run it by hand.`

	agentExample = `  riser agent --node-name "$NODE_NAME" --pod-uid "$POD_UID"`
)

const (
	probeHelp = `Ask a running agent whether it still works, and exit with status 1 if it does not.
The kubelet runs this command as the liveness probe of the agent's pod.`

	probeExample = `  riser agent probe --health-socket /health/agent.sock`
)

// New returns the command that runs a node's agent on the machine that open finds at a root.
func New(open func(root string) (host.Machine, error), vendors device.Vendors) *cobra.Command {
	var kubeconfig, root string
	opts := agent.Options{Vendors: vendors}
	cmd := &cobra.Command{
		Use:     "agent --node-name NAME --pod-uid UID",
		Short:   "Run Riser's agent on a node (the Helm chart does this for you)",
		Long:    agentHelp,
		Example: agentExample,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if problems := validation.IsDNS1123Subdomain(opts.NodeName); len(problems) > 0 {
				return fmt.Errorf("--node-name %q must name this machine's Node: %s", opts.NodeName, strings.Join(problems, "; "))
			}
			if opts.PodUID == "" {
				return errors.New("--pod-uid must give the UID of the agent's pod, or the operator would not trust its reports")
			}
			if !path.IsAbs(opts.KubeletDir) {
				return fmt.Errorf("--kubelet-dir %q must be an absolute path on the host", opts.KubeletDir)
			}
			if !path.IsAbs(opts.CNIDir) {
				return fmt.Errorf("--cni-dir %q must be an absolute path on the host", opts.CNIDir)
			}
			if opts.HealthSocket != "" && !path.IsAbs(opts.HealthSocket) {
				return fmt.Errorf("--health-socket %q must be an absolute path", opts.HealthSocket)
			}
			config, err := daemon.Config(kubeconfig)
			if err != nil {
				return err
			}
			machine, err := open(root)
			if err != nil {
				return fmt.Errorf("--host-root: %w", err)
			}
			slog.SetDefault(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)).With("node", opts.NodeName))
			klog.SetSlogLogger(slog.Default())
			daemon.LowerGCPercent()
			return agent.Run(cmd.Context(), config, machine, opts)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.NodeName, "node-name", "", "the name of this machine's Node")
	flags.StringVar((*string)(&opts.PodUID), "pod-uid", "", "the UID of the agent's own pod")
	flags.StringVar(&root, "host-root", "/host", "where the host's root directory is mounted")
	flags.StringVar(&opts.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "the kubelet's root directory on the host")
	flags.StringVar(&opts.CNIDir, "cni-dir", "/opt/cni/bin", "the first of the host's directories in which CNI plugins are looked for")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "a kubeconfig file, when not running in a pod")
	flags.StringVar(&opts.HealthSocket, "health-socket", "", "a unix socket on which to answer the liveness probe")
	daemon.AddMetricsFlags(flags, &opts.Metrics)
	cmd.AddCommand(probeCommand())
	return cmd
}

func probeCommand() *cobra.Command {
	var socket string
	cmd := &cobra.Command{
		Use:     "probe --health-socket PATH",
		Short:   "Fail if the agent is stuck (its liveness probe does this for you)",
		Long:    probeHelp,
		Example: probeExample,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !path.IsAbs(socket) {
				return fmt.Errorf("--health-socket %q must be the absolute path that the agent was given", socket)
			}
			return agent.Probe(cmd.Context(), socket)
		},
	}
	cmd.Flags().StringVar(&socket, "health-socket", "", "the socket on which the agent answers")
	return cmd
}
