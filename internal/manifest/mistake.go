package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxShown is how many mistakes an error spells out.
const maxShown = 100

// Position is a place in a user's file.
type Position struct {
	File string
	// Line counts from 1, and is 0 for the file as a whole.
	Line int
}

// String has the form file:line, which editors and terminals follow.
func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Mistake is one thing that is wrong with a file.
type Mistake struct {
	Position Position
	// Field is a path such as spec.pools[0].mode, if the mistake is in one field.
	Field string
	// Message gives the cause and the fix.
	Message string
}

// String is the mistake on one line.
func (m Mistake) String() string {
	if m.Field == "" {
		return fmt.Sprintf("%s: %s", m.Position, m.Message)
	}
	return fmt.Sprintf("%s: %s: %s", m.Position, m.Field, m.Message)
}

// FileErrors is all that is wrong with some files.
type FileErrors []Mistake

func (m *FileErrors) add(at Position, field, format string, args ...any) {
	*m = append(*m, Mistake{Position: at, Field: field, Message: fmt.Sprintf(format, args...)})
}

// Error lists the mistakes by file and line.
func (m FileErrors) Error() string {
	sorted := slices.SortedStableFunc(slices.Values(m), func(a, b Mistake) int {
		return cmp.Or(cmp.Compare(a.Position.File, b.Position.File), cmp.Compare(a.Position.Line, b.Position.Line))
	})
	var lines []string
	for _, mistake := range sorted[:min(len(m), maxShown)] {
		lines = append(lines, mistake.String())
	}
	if len(m) > maxShown {
		lines = append(lines, fmt.Sprintf("and %d more", len(m)-maxShown))
	}
	return strings.Join(lines, "\n")
}

// Closest returns the candidate that word is most likely a misspelling of, or "".
func Closest(word string, candidates ...string) string {
	best, bestDistance := "", min((len(word)+1)/3, 3)+1
	for _, candidate := range candidates {
		if len(word)-len(candidate) >= bestDistance {
			continue // and so a huge word costs nothing
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// excerpt shortens a user's text for a message.
func excerpt(text string) string {
	const limit = 60
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

// child returns the path of a field within the one at path.
func child(path, name string) string {
	if path == "" {
		return excerpt(name)
	}
	return path + "." + excerpt(name)
}

// item returns the path of an entry in the list at path.
func item(path string, index int) string { return fmt.Sprintf("%s[%d]", path, index) }
