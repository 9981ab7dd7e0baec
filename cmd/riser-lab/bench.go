package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"riser.io/riser/internal/lab/bench"
	"riser.io/riser/internal/lab/dist"
)

func benchCommand() *cobra.Command {
	var (
		options bench.Options
		riser   string
		output  string
		verbose bool
	)
	cmd := &cobra.Command{
		Use:   "bench --nodes N [--phases NAME,...] [-o json]",
		Short: "Measure what the operator and the agents take from a real API server",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			switch {
			case options.Nodes < 1 || options.Nodes > 10000:
				return fmt.Errorf("--nodes %d must be from 1 to 10000", options.Nodes)
			case options.Window <= 0:
				return fmt.Errorf("--window %s must be above zero", options.Window)
			case output != "text" && output != "json":
				return fmt.Errorf("--output %q must be text or json", output)
			}
			if err := options.CheckPhases(); err != nil {
				return fmt.Errorf("--phases: %w", err)
			}
			silenceLibraries()
			if options.Dir, err = os.MkdirTemp("", "riser-bench-"); err != nil {
				return err
			}
			options.Progress = cmd.ErrOrStderr()
			if options.Operator = []string{riser, "operator"}; riser == "" {
				if options.Operator, err = findOperator(cmd, options.Dir); err != nil {
					return err
				}
			}
			if options.CLI = riser; riser == "" && options.Runs("commands") {
				if options.CLI, err = findCLI(cmd, options.Dir); err != nil {
					return err
				}
			}
			result, err := bench.Run(cmd.Context(), options)
			if err != nil {
				return fmt.Errorf("%w; the logs are in %s", err, options.Dir)
			}
			if verbose {
				printRequests(cmd.ErrOrStderr(), result.Requests)
			}
			return errors.Join(printResult(cmd.OutOrStdout(), result, options, output), os.RemoveAll(options.Dir))
		},
	}
	cmd.Flags().IntVar(&options.Nodes, "nodes", 1000, "how many nodes the fleet has")
	cmd.Flags().DurationVar(&options.Window, "window", 30*time.Second, "how long each rate is measured for")
	cmd.Flags().StringVar(&riser, "riser", "", "a riser binary to run as the operator and for the commands; by default riser-operator and riser are built from the working directory")
	cmd.Flags().StringSliceVar(&options.Phases, "phases", nil, "what to measure after the fleet's start, by default all of "+strings.Join(bench.Phases(), ","))
	cmd.Flags().StringArrayVar(&options.OperatorArgs, "operator-arg", nil, "a further flag for the operator, such as --pprof-address=127.0.0.1:6060")
	cmd.Flags().StringVarP(&output, "output", "o", "text", "text or json")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "also count each phase's requests by kind, on standard error")
	return cmd
}

// findOperator builds the real program. Without a checkout it returns this one, which has the same operator.
func findOperator(cmd *cobra.Command, dir string) ([]string, error) {
	const program = "riser-operator"
	if exec.CommandContext(cmd.Context(), "go", "list", dist.Commands+program).Run() != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "This is no checkout of Riser, so the operator runs from riser-lab, which is larger.")
		self, err := os.Executable()
		return []string{self, "operator"}, err
	}
	binary, err := dist.Build(cmd.Context(), program, dir, runtime.GOOS+"/"+runtime.GOARCH)
	return []string{binary}, err
}

// findCLI builds riser. Without a checkout it returns the one on the path.
func findCLI(cmd *cobra.Command, dir string) (string, error) {
	const program = "riser"
	if exec.CommandContext(cmd.Context(), "go", "list", dist.Commands+program).Run() == nil {
		return dist.Build(cmd.Context(), program, dir, runtime.GOOS+"/"+runtime.GOARCH)
	}
	binary, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("the phase commands needs riser: run in a checkout, pass --riser, or leave it out of --phases: %w", err)
	}
	return binary, nil
}

// printResult leaves out the figures of the phases that did not run, which would pass for zeros.
func printResult(w io.Writer, result bench.Result, options bench.Options, output string) error {
	figures := map[string]any{"nodes": result.Nodes}
	var table strings.Builder
	fmt.Fprintf(&table, "%-26s %9d  %s\n", "nodes", result.Nodes, "target at 1000")
	for field, value := range reflect.ValueOf(result).Fields() {
		if name := field.Tag.Get("json"); value.CanFloat() && options.Runs(field.Tag.Get("phase")) {
			figures[name] = value.Float()
			fmt.Fprintf(&table, "%-26s %9.2f  %s\n", name, value.Float(), field.Tag.Get("target"))
		}
	}
	if output == "json" {
		return json.NewEncoder(w).Encode(figures)
	}
	_, err := io.WriteString(w, table.String())
	return err
}

func printRequests(w io.Writer, phases map[string][]bench.Request) {
	counts := map[string]int{}
	for phase, requests := range phases {
		for _, r := range requests {
			counts[fmt.Sprintln(phase, r.User[strings.LastIndex(r.User, "-")+1:], r.Verb, r.Resource, r.Code)]++
		}
	}
	for _, line := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(w, "%7d %s", counts[line], line)
	}
}
