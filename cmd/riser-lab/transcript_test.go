package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// pageStep is something that a page of the manual has its reader do: save a file, or run a command.
type pageStep struct {
	// file is the name under which content is saved. It is empty for a command.
	file, content string
	command       string
	// hidden commands stand in comments. They prepare the lab, and their output is not shown.
	hidden bool
	// The page shows the command's output from this offset to that one.
	from, to int
}

var (
	pagePart     = regexp.MustCompile("(?ms)^```yaml\n# (\\S+\\.yaml)\n(.*?)^```$|^<!-- \\$ (.*?) -->$|^```console\n(.*?)^```$")
	promptedLine = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*)\n`)
	// varying matches what differs from run to run: times, ages, ports and hashes.
	varying = regexp.MustCompile(`\b(\d{4}-\d\d-\d\d[T ][\d:]+Z?|\d\d:\d\d:\d\d|(\d+m)?\d+s|\d+m|127\.0\.0\.1:\d+|[0-9a-f]{12})\b`)
)

func stepsOf(page string) (steps []pageStep) {
	for _, at := range pagePart.FindAllStringSubmatchIndex(page, -1) {
		group := func(n int) string { return page[at[2*n]:at[2*n+1]] }
		switch {
		case at[2] >= 0:
			steps = append(steps, pageStep{file: group(1), content: group(2)})
		case at[6] >= 0:
			steps = append(steps, pageStep{command: group(3), hidden: true})
		default:
			block, start := group(4), at[8]
			for i, line := range promptedLine.FindAllStringSubmatchIndex(block, -1) {
				if i > 0 {
					steps[len(steps)-1].to = start + line[0]
				}
				steps = append(steps, pageStep{command: block[line[2]:line[3]], from: start + line[1], to: at[9]})
			}
		}
	}
	return steps
}

// plain returns output without its alignment, and without what differs from run to run.
func plain(output string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(output, "~")), " ")
}

// shows tells whether a page's text is a command's output. In the text, "..." stands for anything.
func shows(text, output string) bool {
	pattern := regexp.MustCompile(` ?(\\\.){3} ?`).ReplaceAllString(regexp.QuoteMeta(plain(text)), ".*")
	return regexp.MustCompile("^" + pattern + "$").MatchString(plain(output))
}

func TestAPageIsReadAsItsReaderWould(t *testing.T) {
	page := "<!-- $ prepare -->\n```yaml\n# a.yaml\nkind: A\n```\n```sh\nnot run\n```\n```console\n$ one \\\n  more\n$ two\nout\n```\n"
	steps := stepsOf(page)
	require.Len(t, steps, 4)
	require.Equal(t, []pageStep{{command: "prepare", hidden: true}, {file: "a.yaml", content: "kind: A\n"}}, steps[:2])
	require.Equal(t, "one \\\n  more", steps[2].command)
	require.Empty(t, page[steps[2].from:steps[2].to])
	require.Equal(t, "out\n", page[steps[3].from:steps[3].to])

	require.True(t, shows("a  Ready  6s\n...\nz\n", "a Ready 2m3s\nb\nz\n"))
	require.False(t, shows("gpu=8\n", "gpu=7\n"))
	require.False(t, shows("a\n", "a\nb\n"))
	require.False(t, shows("", "error\n"))
}
