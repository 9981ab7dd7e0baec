package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func agentCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "agent --dir DIR NODE stop|start",
		Short: "Keep a node's agent down in a running lab, or let it run",
		Long: `"stop" returns once the agent has ended, and keeps it down until "start", also over a reboot or
a new pod. The node's kubelet and its other pods carry on.`,
		Example: "  riser-lab agent --dir /tmp/lab a stop",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			method, known := map[string]string{"stop": "StopAgent", "start": "StartAgent"}[args[1]]
			if !known {
				return fmt.Errorf("%q must be stop or start, as in: riser-lab agent --dir /tmp/lab a stop", args[1])
			}
			return callControl(cmd.Context(), dir, method, args[0])
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the directory of the running lab")
	return cmd
}

// StopAgent ends a node's agent, and keeps it down.
func (c *Control) StopAgent(name string, _ *struct{}) error {
	n, err := c.node(name)
	if err == nil {
		n.Agent.Stop()
	}
	return err
}

// StartAgent lets a node's agent run.
func (c *Control) StartAgent(name string, _ *struct{}) error {
	n, err := c.node(name)
	if err == nil {
		n.Agent.Release()
	}
	return err
}
