package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/simhost"
)

func upCommand() *cobra.Command {
	var dir string
	var flags, with []string
	cmd := &cobra.Command{
		Use:   "up --dir DIR --node NAME=PROFILE...",
		Short: "Run a cluster of simulated nodes with Riser installed, until interrupted",
		Long: `Runs a real control plane on loopback, installs Riser's chart and joins simulated nodes.
It prints "ready" once they have joined, and applies no policy. DIR then holds kubeconfig,
bin/kubectl, logs/, and each host's root at nodes/NAME/.`,
		Example: "  riser-lab up --dir /tmp/lab --node a=connectx5 --node b=cpu-only",
		RunE: func(cmd *cobra.Command, args []string) error {
			if dir == "" {
				return errors.New("--dir must name a directory for the lab's files")
			}
			// One --node may be followed by several nodes.
			nodes, err := parseNodes(slices.Concat(flags, args))
			if err != nil {
				return err
			}
			options := cluster.Options{Dir: dir}
			for _, name := range with {
				if options.With = append(options.With, cluster.Project(name)); !slices.Contains(cluster.Projects(), cluster.Project(name)) {
					return fmt.Errorf("--with %q names none of %v", name, cluster.Projects())
				}
			}
			return withCluster(cmd.Context(), options, nodes, func(c *cluster.Cluster) error {
				stopControl, err := serveControl(dir, c)
				if err != nil {
					return err
				}
				fmt.Fprintf(cmd.ErrOrStderr(), "Try: %s --kubeconfig %s get devicenodes\n", c.Kubectl(), c.ControlPlane.Kubeconfig)
				fmt.Fprintf(cmd.ErrOrStderr(), "The operator's metrics are at %s\n", c.MetricsURL)
				for _, n := range c.Nodes() {
					fmt.Fprintf(cmd.ErrOrStderr(), "Those of %s are at %s\n", n.Name, n.MetricsURL())
				}
				fmt.Fprintln(cmd.OutOrStdout(), "ready")
				<-cmd.Context().Done()
				return stopControl()
			})
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the directory for the lab's files")
	cmd.Flags().StringArrayVar(&flags, "node", nil, "a node, as NAME=PROFILE; the profiles are "+strings.Join(simhost.ProfileNames(), ", "))
	cmd.Flags().StringSliceVar(&with, "with", nil, fmt.Sprint("other projects, whose CRDs and stand-ins are added: ", cluster.Projects()))
	return cmd
}

func parseNodes(values []string) ([]cluster.NodeOptions, error) {
	if len(values) == 0 {
		return nil, errors.New("name at least one node, as in --node a=connectx5")
	}
	var nodes []cluster.NodeOptions
	for _, value := range values {
		name, profile, ok := strings.Cut(value, "=")
		if !ok {
			return nil, fmt.Errorf("--node %q must be NAME=PROFILE, as in a=connectx5", value)
		}
		hardware, err := simhost.Profile(profile)
		if err := errors.Join(cluster.CheckNodeName(name), err); err != nil {
			return nil, fmt.Errorf("--node %q: %w", value, err)
		}
		if slices.ContainsFunc(nodes, func(other cluster.NodeOptions) bool { return other.Name == name }) {
			return nil, fmt.Errorf("--node %q: two nodes are named %s", value, name)
		}
		nodes = append(nodes, cluster.NodeOptions{Name: name, Hardware: hardware})
	}
	return nodes, nil
}

// withCluster starts a cluster, calls use once its nodes are Ready, and stops it. Being interrupted is no error.
func withCluster(ctx context.Context, options cluster.Options, nodes []cluster.NodeOptions, use func(*cluster.Cluster) error) error {
	silenceLibraries()
	unlessInterrupted := func(err error) error {
		if ctx.Err() == nil {
			return err
		}
		return nil
	}
	c, err := cluster.Start(ctx, options)
	if err != nil {
		return unlessInterrupted(err)
	}
	if err = join(ctx, c, nodes); err == nil {
		err = use(c)
	}
	return errors.Join(unlessInterrupted(err), c.Stop())
}

func join(ctx context.Context, c *cluster.Cluster, nodes []cluster.NodeOptions) error {
	for _, options := range nodes {
		if _, err := c.AddNode(options); err != nil {
			return err
		}
	}
	for _, node := range c.Nodes() {
		err := cluster.Await(ctx, func() error {
			if err := c.CheckJoined(ctx, node); err != nil {
				return err
			}
			return c.CheckReady(ctx, &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}})
		})
		if err != nil {
			return fmt.Errorf("waiting for node %s: %w", node.Name, err)
		}
	}
	return nil
}

// silenceLibraries leaves what goes wrong to each program's own log.
func silenceLibraries() {
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())
}
