package cli

import (
	"fmt"
	"io"
	"os"
	"regexp"

	"golang.org/x/term"
)

// highlights are the phrases that a terminal shows in colour, by the colour's code.
var highlights = map[int]*regexp.Regexp{
	31: regexp.MustCompile(`(?m)^ +NO\b|\bunhealthy: |  (?:Faulty|Quarantined)\b`),
	32: regexp.MustCompile(`(?m)^ +ok\b|\bin pool [^ ;)\n]+`),
	33: regexp.MustCompile(`(?m)^ +\?\?|\bin use\b|\bdegraded: `),
}

func isTerminal(w io.Writer) bool {
	file, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

func wantsColour(w io.Writer) bool {
	return isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// colour runs on a finished page, so that its codes upset no column.
func colour(text string) string {
	for code, phrase := range highlights {
		text = phrase.ReplaceAllString(text, fmt.Sprintf("\x1b[%dm$0\x1b[0m", code))
	}
	return text
}
