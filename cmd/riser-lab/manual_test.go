package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/process"
)

const (
	checkout = "../../"
	tutorial = checkout + "docs/tutorial.md"
	// shownDir is the lab's directory as the manual has it. Each test uses one of its own in that place.
	shownDir = "/tmp/lab"
)

var (
	startsLab = regexp.MustCompile(`(?m)(^|\$ )(bin/)?riser-lab up `)
	onlyReads = regexp.MustCompile(`^(riser (status|devices|plan|inspect)|kubectl get)\b`)
	setsShell = regexp.MustCompile(`^(export|cd) `)
)

func TestTheTutorialShowsWhatItsCommandsPrint(t *testing.T) { replay(t, tutorial) }

func TestTheREADMEsExampleIsTheTutorials(t *testing.T) {
	blocks := regexp.MustCompile("(?ms)^```(yaml|console)\n.*?^```$").FindAllString(readPage(t, checkout+"README.md"), -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		require.True(t, strings.Contains(readPage(t, tutorial), block), "the tutorial, whose commands a test runs, lacks this block of the README:\n%s", block)
	}
}

func TestTheOtherPagesShowWhatTheirCommandsPrint(t *testing.T) {
	if os.Getenv("RISER_MANUAL") == "" {
		t.Skip(`each page takes a lab of its own: run "make test-manual"`)
	}
	pages, _ := filepath.Glob(checkout + "docs/*/*.md") // The pattern is well formed.
	for _, path := range append(pages, checkout+"docs/troubleshooting.md") {
		if startsLab.MatchString(readPage(t, path)) {
			t.Run(filepath.Base(path), func(t *testing.T) { replay(t, path) })
		}
	}
}

func readPage(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// recording tells whether a page is to be given the output that differs, where it would otherwise fail.
func recording() bool { return os.Getenv("RISER_MANUAL") == "record" }

// replay does what a page says, and compares each command's output with what the page shows.
func replay(t *testing.T, path string) {
	page, shell := readPage(t, path), newTerminal(t)
	var recorded strings.Builder
	copied := 0
	for _, step := range stepsOf(page) {
		shown := page[step.from:step.to]
		output, err := shell.do(step, shown)
		require.NoError(t, err, "$ %s\n%s", step.command, output)
		if step.hidden || shows(shown, output) {
			continue
		}
		if !recording() {
			t.Fatalf("$ %s\nprinted:\n%s\nbut %s shows:\n%s\nIf the new output is right, run this test with RISER_MANUAL=record.", step.command, output, path, shown)
		}
		recorded.WriteString(page[copied:step.from] + output)
		copied = step.to
	}
	if copied > 0 {
		require.NoError(t, os.WriteFile(path, []byte(recorded.String()+page[copied:]), 0o600))
	}
}

// terminal is a reader's shell, in a directory that looks like a checkout after "make build".
type terminal struct {
	t        *testing.T
	dir, lab string
	// settings are the commands that have set a variable or the directory. Each later command runs after them.
	settings string
}

func newTerminal(t *testing.T) *terminal {
	s := &terminal{t: t, dir: t.TempDir(), lab: t.TempDir()}
	self, err := os.Executable()
	require.NoError(t, err)
	examples, err := filepath.Abs(checkout + "examples")
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(filepath.Join(s.dir, "bin"), 0o700))
	for name, target := range map[string]string{"bin/riser": self, "bin/riser-lab": self, "examples": examples} {
		require.NoError(t, os.Symlink(target, filepath.Join(s.dir, name)))
	}
	return s
}

func (s *terminal) do(step pageStep, shown string) (string, error) {
	switch {
	case step.file != "":
		return s.run("cat >"+step.file, step.content)
	case startsLab.MatchString(step.command):
		return s.startLab(step.command)
	case setsShell.MatchString(step.command):
		s.settings += step.command + "\n"
		return s.run("true", "")
	case onlyReads.MatchString(step.command) && !step.hidden:
		return s.await(step.command, shown), nil
	default:
		return s.run(step.command, "")
	}
}

func (s *terminal) command(line string) *exec.Cmd {
	cmd := exec.Command("sh", "-ec", strings.ReplaceAll(s.settings+line, shownDir, s.lab))
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(), "KUBECONFIG="+s.lab+"/kubeconfig", "KUBECACHEDIR="+s.dir+"/cache",
		"PATH="+s.dir+"/bin:"+s.lab+"/bin:"+os.Getenv("PATH"))
	return cmd
}

func (s *terminal) run(line, input string) (string, error) {
	cmd := s.command(line)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	return strings.ReplaceAll(string(output), s.lab, shownDir), err
}

// await repeats a command that only reads until it prints what is shown, since a reader types more slowly
// than a test. A recording takes the output once that has stopped changing.
func (s *terminal) await(line, shown string) (output string) {
	changed := time.Now()
	_ = cluster.Await(s.t.Context(), func() error { // The caller reports the difference.
		before := output
		// A page may show a command that fails. Its message is compared like any output.
		if output, _ = s.run(line, ""); plain(output) != plain(before) {
			changed = time.Now()
		}
		settled := recording() && time.Since(changed) > 3*time.Second
		if settled || shows(shown, output) {
			return nil
		}
		time.Sleep(time.Second) // Each try starts a program, which would starve the lab.
		return fmt.Errorf("%s prints something else", line)
	})
	return output
}

// startLab leaves the lab running until the test ends, and returns what it has printed by the time that it is ready.
func (s *terminal) startLab(line string) (string, error) {
	log := filepath.Join(s.dir, "lab.log")
	lab, err := process.Start(s.command("exec "+line), log)
	if err != nil {
		return "", err
	}
	s.t.Cleanup(func() { lab.Stop(cluster.Patience) })
	// The first run on a machine also builds Kubernetes.
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Hour)
	defer cancel()
	var output string
	err = lab.WaitUntil(ctx, func(context.Context) error {
		if output = readPage(s.t, log); !slices.Contains(strings.Split(output, "\n"), "ready") {
			return fmt.Errorf("%s has no line \"ready\"", log)
		}
		return nil
	})
	return strings.ReplaceAll(output, s.lab, shownDir), err
}
