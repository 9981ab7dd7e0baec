package cli

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

// printable spells out whatever in s a terminal would obey instead of showing. Everything that
// comes from a cluster, a capture or a file passes through printable on its way to the user.
func printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

func printLine(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, printable(fmt.Sprintf(format, args...)))
}

// page is text for people. Its methods are the only way in, and make everything printable.
type page struct{ text bytes.Buffer }

func (p *page) String() string { return p.text.String() }

func (p *page) line(format string, args ...any) { printLine(&p.text, format, args...) }

// gap starts a new paragraph.
func (p *page) gap() {
	if p.text.Len() > 0 {
		p.line("")
	}
}

// table aligns rows that have the same number of cells. A column that is empty takes no room.
func (p *page) table(indent string, rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', tabwriter.DiscardEmptyColumns)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(w, printable(cell), "\v")
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush() // A Builder takes every write.
	for line := range strings.Lines(aligned.String()) {
		p.line("%s%s", indent, strings.TrimRight(line, " \n"))
	}
}

func itoa[N ~int | ~int32 | ~int64](n N) string { return strconv.FormatInt(int64(n), 10) }
