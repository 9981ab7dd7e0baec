// Package cli holds the commands of the riser binary.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"riser.io/riser/internal/daemon/agentcmd"
	"riser.io/riser/internal/daemon/operatorcmd"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/host"
)

const (
	exitOK       = 0
	exitError    = 1
	exitProblems = 2
)

// errProblems ends a command that has printed its whole output, in which it names problems.
var errProblems = errors.New("the output names problems")

// Run runs the command line argv, which starts with the program's name, and returns its exit
// status: 0, 1 for an error, or 2 for output that names problems.
func Run(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand(argv[0])
	root.SetArgs(argv[1:])
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return exitOK
	case errors.Is(err, errProblems):
		return exitProblems
	default:
		for line := range strings.Lines(err.Error()) {
			printLine(stderr, "%s", strings.TrimSuffix(line, "\n"))
		}
		return exitError
	}
}

func rootCommand(program string) *cobra.Command {
	root := &cobra.Command{
		Use:           "riser",
		Short:         "Riser makes the GPUs and network cards of Kubernetes nodes available to pods",
		Long:          rootHelp,
		Example:       rootExample,
		Version:       currentVersion().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if strings.HasPrefix(filepath.Base(program), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl riser"}
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(
		inspectCommand(),
		planCommand(),
		statusCommand(),
		devicesCommand(),
		approveCommand(),
		quarantineCommand(),
		releaseCommand(),
		repairCommand(),
		checkCommand(),
		importCommand(),
		bundleCommand(),
		versionCommand(),
		operatorcmd.New(),
		agentcmd.New(host.Local, family.Vendors()),
		librariesCommand(),
	)
	return root
}
