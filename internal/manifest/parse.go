package manifest

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const saveAsUTF8 = "save the file as text in UTF-8"

var (
	yamlError     = regexp.MustCompile(`^(?:yaml: )?(?:unmarshal errors:\s*)?(?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)'`)
	// notText matches the first control character or invalid byte, or else the end.
	notText = regexp.MustCompile(`[^\P{Cc}\t\r\n]|\x{FFFD}|$`)
)

// parse returns the tree of each document, up to the first mistake of syntax. JSON is read as the YAML that it is.
func parse(file string, data []byte) ([]*yaml.Node, *Mistake) {
	data, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	// Files that were joined into one keep their byte order marks.
	text := strings.ReplaceAll(string(data), "\n\ufeff", "\n")
	if err != nil {
		return nil, &Mistake{Position: Position{file, lastLine(text)}, Message: "is neither UTF-8 nor UTF-16 with a byte order mark; " + saveAsUTF8}
	}
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			line, cause := splitError(err)
			line, fix := findFix(text, max(line, 1), cause) // The parser leaves the first line's number out.
			return roots, &Mistake{Position: Position{file, line}, Message: "not valid YAML (" + excerpt(cause) + "); " + fix}
		}
		roots = append(roots, document.Content...)
	}
}

func lastLine(text string) int { return strings.Count(text, "\n") + 1 }

// splitError takes apart an error of the YAML library, which is only text. The line is 0 if the error names none.
func splitError(err error) (line int, cause string) {
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	return line, parts[2]
}

// findFix returns the line that is likely at fault for a mistake of syntax, and what to do about it.
func findFix(text string, line int, cause string) (int, string) {
	const quoteGlob = "quote a value that starts with *"
	switch anchor := unknownAnchor.FindStringSubmatch(cause); {
	case anchor != nil:
		before, _, _ := strings.Cut(text, "*"+anchor[1])
		return lastLine(before), quoteGlob
	case strings.Contains(cause, "control characters"), strings.Contains(cause, "UTF-8"):
		return lastLine(text[:notText.FindStringIndex(text)[0]]), saveAsUTF8
	case strings.Contains(cause, "escape"):
		return line, "write the character itself in place of the backslash's escape, or use single quotes"
	}
	// The parser may notice a line or two late, or name the line before.
	lines := strings.Split(text, "\n")
	for n := max(line-2, 1); n <= min(line+1, len(lines)); n++ {
		if fix := fixForLine(lines[n-1], cause); fix != "" {
			return n, fix
		}
	}
	switch {
	case strings.Contains(cause, "alphabetic or numeric"):
		return line, quoteGlob
	case strings.Contains(cause, "<document start>"):
		return line, `put a line "---" between two objects, or check the indentation`
	default:
		return line, "check the indentation, commas, quotes and brackets from there on"
	}
}

// fixForLine knows what editors, web pages and templates leave in a line.
func fixForLine(line, cause string) string {
	// JSON may be indented with tabs, so a tab is at fault only if the parser stopped at a character.
	mayBeATab := strings.Contains(cause, "character")
	switch content := strings.TrimLeft(line, " \t"); {
	case mayBeATab && strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return "indent with spaces, not tabs"
	case strings.HasPrefix(content, "```"):
		return "remove the Markdown fences"
	case strings.HasPrefix(content, "//"), strings.HasPrefix(content, "/*"):
		return "remove the comment; JSON has none, and YAML's start with #"
	case strings.Contains(content, "\u00a0"):
		return "replace the no-break spaces with plain ones"
	case strings.Contains(content, "{{"):
		return "render the template first"
	default:
		return ""
	}
}
