package cli

import (
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"riser.io/riser/charts"
)

type version struct {
	// Version is the chart's appVersion, which the image is tagged with too.
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func currentVersion() version {
	v := version{Version: charts.AppVersion(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				v.Commit = setting.Value
			}
		}
	}
	return v
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Show this program's version", Long: versionHelp, Example: versionExample, Args: cobra.NoArgs}
	output := addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		v := currentVersion()
		return output.print(cmd.OutOrStdout(), result{data: v, draw: func(p *page) {
			p.line("riser %s (%s)", v.Version, strings.TrimSpace(v.Commit+" "+v.Go+" "+v.Platform))
		}})
	}
	return cmd
}
