package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// format is the value of --output.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
	formatYAML format = "yaml"
)

func addFormatFlag(cmd *cobra.Command) *format {
	f := new(formatText)
	cmd.Flags().VarP(f, "output", "o", "print text for people, or json or yaml for scripts")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json", "yaml"}, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return f
}

// String implements pflag.Value.
func (f *format) String() string { return string(*f) }

// Type implements pflag.Value.
func (*format) Type() string { return "format" }

// Set implements pflag.Value.
func (f *format) Set(value string) error {
	if *f = format(value); *f != formatText && *f != formatJSON && *f != formatYAML {
		return errors.New("choose text, json or yaml")
	}
	return nil
}

// result is what a command has to say: data for scripts, and a way to draw it for people.
type result struct {
	data any
	draw func(*page)
}

func (f *format) render(r result) (string, error) {
	if *f == formatText {
		var p page
		r.draw(&p)
		return p.String(), nil
	}
	data, err := json.MarshalIndent(r.data, "", "  ")
	data = append(rawControl.ReplaceAllFunc(data, escapeControl), '\n')
	if err == nil && *f == formatYAML {
		data, err = yaml.JSONToYAML(data)
	}
	if err != nil {
		return "", fmt.Errorf("encoding the output: %w", err)
	}
	return string(data), nil
}

func (f *format) print(w io.Writer, r result) error {
	text, err := f.render(r)
	if err != nil {
		return err
	}
	if *f == formatText && wantsColour(w) {
		text = colour(text)
	}
	_, err = io.WriteString(w, text)
	return err
}

// rawControl matches the control characters that JSON lets through: DEL and U+0080 to U+009F.
var rawControl = regexp.MustCompile(`[\x7f-\x9f]`)

func escapeControl(char []byte) []byte { return fmt.Appendf(nil, `\u%04x`, bytes.Runes(char)[0]) }
