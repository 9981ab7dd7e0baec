package cli

import (
	"fmt"
	"io"
	"time"
)

const clearScreen = "\x1b[H\x1b[2J"

// screen shows the frames of a watch: in place on a terminal, and one after another elsewhere.
type screen struct {
	stdout, stderr io.Writer
	format         *format
	redraws        bool

	frame string
	stale bool
}

func newScreen(stdout, stderr io.Writer, f *format) *screen {
	return &screen{stdout: stdout, stderr: stderr, format: f, redraws: *f == formatText && isTerminal(stdout)}
}

func (s *screen) show(r result, stale error) error {
	frame, err := s.format.render(r)
	if err != nil {
		return err
	}
	recovered, lost := s.stale && stale == nil, !s.stale && stale != nil
	erasesWarning := recovered && s.redraws
	drawn := frame != s.frame || erasesWarning
	if drawn {
		if _, err := fmt.Fprint(s.stdout, s.separator(), frame); err != nil {
			return err
		}
	}
	drawnStale := drawn && stale != nil
	if lost || drawnStale {
		printLine(s.stderr, "This status is out of date, and riser keeps trying: %v", stale)
	} else if recovered && !s.redraws {
		printLine(s.stderr, "The status is current again.")
	}
	s.frame, s.stale = frame, stale != nil
	return nil
}

func (s *screen) separator() string {
	switch {
	case s.redraws:
		return clearScreen
	case s.frame == "" || *s.format == formatJSON:
		return ""
	case *s.format == formatYAML:
		return "---\n"
	default:
		return "\n--- " + time.Now().Format(time.TimeOnly) + "\n"
	}
}
