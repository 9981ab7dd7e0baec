package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

const (
	// meterDelay keeps the meter from flickering on a small cluster.
	meterDelay = 500 * time.Millisecond
	eraseLine  = "\r\x1b[K"
)

// meter says in one line what a slow command is doing. A nil meter shows nothing.
type meter struct {
	terminal io.Writer

	mu   sync.Mutex
	text string
	// due is true once the command has run for meterDelay.
	due bool
}

// newMeter returns nil unless both outputs are a terminal. A pager that reads the first would be disturbed by a line on the second.
func newMeter(stdout, stderr io.Writer) *meter {
	if !isTerminal(stdout) || !isTerminal(stderr) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	m := &meter{terminal: stderr}
	time.AfterFunc(meterDelay, m.reveal)
	return m
}

func (m *meter) reveal() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.due = true; m.text != "" {
		fmt.Fprint(m.terminal, m.text)
	}
}

// show replaces the line.
func (m *meter) show(format string, args ...any) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.text = fmt.Sprintf(format, args...); m.due {
		fmt.Fprint(m.terminal, eraseLine, m.text)
	}
}

// showRead counts the objects of a list. The API server does not say how many remain of a list that it filters.
func (m *meter) showRead(plural string, read int, remaining *int64) {
	if remaining == nil {
		m.show("Reading %s: %d", plural, read)
	} else {
		m.show("Reading %s: %d of %d", plural, read, int64(read)+*remaining)
	}
}

// erase must come before any other output.
func (m *meter) erase() { m.show("") }
