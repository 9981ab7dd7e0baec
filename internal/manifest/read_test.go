package manifest_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"riser.io/riser/internal/manifest"
)

const (
	clean = header + `spec:
  pools:
  - resourceName: example.com/a
    match: {kind: NIC, vendors: ["8086"]} # Intel®
    sriov: {numVFs: 8, vfs: "0-3"}
  - resourceName: example.com/b
    match: {kind: NIC, vendors: ["8086"]}
    sriov: {numVFs: 8, vfs: "4-7"}
`
	cleanJSON = `{
	"apiVersion": "riser.io/v1alpha1", "kind": "DevicePolicy",
	"metadata": {"name": "p", "annotations": {"mood": "\u003c😀\u003e"}},
	"spec": {"pools": [
		{"resourceName": "example.com/a", "match": {"kind": "NIC", "vendors": ["8086"]}, "sriov": {"numVFs": 8, "vfs": "0-3"}},
		{"resourceName": "example.com/b", "match": {"kind": "NIC", "vendors": ["8086"]}, "sriov": {"numVFs": 8, "vfs": "4-7"}}
	]}
}`
	configMap = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n"
)

func encodings() []encoding.Encoding {
	return []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM,
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	}
}

func encoded(e encoding.Encoding, text string) string {
	text, _ = e.NewEncoder().String(text) // Unicode can hold any text.
	return text
}

func asItem(text string) string { return "- " + strings.ReplaceAll(text, "\n", "\n  ") + "\n" }

// savedForms are ways to write the policy in clean.
func savedForms() map[string]string {
	forms := map[string]string{
		"CRLF":                  strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                    strings.ReplaceAll(clean, "\n", "\r"),
		"no final newline":      strings.TrimSpace(clean),
		"empty documents":       "---\n# nothing\n---\n" + clean + "---\n...\n",
		"joined files":          "\ufeff" + configMap + "\ufeff---\n\ufeff" + clean,
		"JSON":                  cleanJSON,
		"JSON on one line":      strings.NewReplacer("\n", "", "\t", "", ": ", ":", ", ", ",").Replace(cleanJSON),
		"JSON from PowerShell":  encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), strings.ReplaceAll(cleanJSON+"\n", "\n", "\r\n")),
		"JSON array":            "[" + cleanJSON + "]",
		"JSON with a comment":   strings.ReplaceAll(cleanJSON, "]}\n", "],} # done\n"),
		"List":                  "apiVersion: v1\nkind: List\nitems:\n" + asItem(configMap) + asItem(clean),
		"typed list":            "apiVersion: riser.io/v1alpha1\nkind: DevicePolicyList\nitems:\n" + asItem("metadata: {name: p}\n"+strings.TrimPrefix(clean, header)),
		"beside its DeviceNode": "apiVersion: riser.io/v1alpha1\nkind: DeviceNode\n---\n" + clean,
		"anchors and merges": header + `spec:
  pools:
  - &first
    resourceName: example.com/a
    match: {kind: NIC, vendors: ["8086"]}
    sriov: &vfs {numVFs: 8, vfs: "0-3"}
  - resourceName: example.com/b
    <<: *first
    sriov: {<<: [{vfs: "4-7"}, *vfs]}
`,
		"kubectl get": strings.Replace(clean, "{name: p}", `
  name: p
  creationTimestamp: "2026-01-02T03:04:05Z"
  generation: 3
  resourceVersion: "77"
  finalizers: [riser.io/restore]
  managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {".": {}}}}]`, 1) + "status: {nodes: 2, conditions: [{type: Ready}], newer: 1}\n",
	}
	for i, e := range encodings() {
		forms[fmt.Sprint(i, " ", e)] = encoded(e, clean)
	}
	return forms
}

func TestFilesAsPeopleSaveThemGiveTheCleanResult(t *testing.T) {
	want, err := load(t, clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range savedForms() {
		t.Run(name, func(t *testing.T) {
			got, err := load(t, text)
			if err != nil {
				t.Fatal(err)
			}
			if len(got.Items) != 1 || got.Items[0].Name != "p" || !reflect.DeepEqual(got.Items[0].Spec, want.Items[0].Spec) {
				t.Errorf("got %+v, want %+v", got.Items, want.Items)
			}
		})
	}
}

func aliasBomb() string {
	var text strings.Builder
	text.WriteString(configMap + "a0: &a0 [x]\n")
	for i := range 40 {
		fmt.Fprintf(&text, "a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	return text.String()
}

// brokenFiles has, for each file, a part of its error.
func brokenFiles() map[string]struct{ text, want string } {
	return map[string]struct{ text, want string }{
		"empty":                {"", "standard input: no policy found"},
		"only other kinds":     {configMap, "no policy found"},
		"prose":                {"hello\n", `:1: found "hello" in place of an object`},
		"no kind":              {"apiVersion: v1\n", ":1: kind: missing"},
		"misspelt type":        {"kind: DevicePolicy\napiversion: v1\n", ":2: apiversion: unknown field; did you mean apiVersion?"},
		"list of nothing":      {"apiVersion: v1\nkind: List\nitem: []\n", ":1: items: a List must have its objects in a list named items"},
		"no separator":         {configMap + clean, `:4: mapping key "apiVersion" already defined at line 1; put a line "---" between two objects`},
		"tab":                  {header + "spec:\n\tpools: []\n", ":5: not valid YAML (found character that cannot start any token); indent with spaces"},
		"Markdown":             {"```yaml\n" + clean + "```\n", ":1: not valid YAML (found character that cannot start any token); remove the Markdown"},
		"no-break space":       {strings.Replace(clean, ": ", ":\u00a0", 1), ":1: not valid YAML (mapping values are not allowed in this context); replace the no-break"},
		"comment in JSON":      {"// note\n" + cleanJSON, "remove the comment"},
		"glob as an alias":     {match("products: [*X710]"), ":6: not valid YAML (unknown anchor 'X710' referenced); quote a value that starts with *"},
		"unquoted glob":        {match("products: [*X710*]"), "quote a value that starts with *"},
		"template":             {spec("priority: {{ .Values.priority }}"), ":6: spec.priority: a key must be text; if this is a template, render it first"},
		"cut-off JSON":         {strings.TrimSuffix(cleanJSON, "}"), "not valid YAML (did not find expected ',' or '}'); check the indentation, commas"},
		"JSON values in a row": {cleanJSON + "\n" + cleanJSON, `put a line "---" between two objects`},
		"escaped slash":        {strings.Replace(cleanJSON, "/", `\/`, 1), ":2: not valid YAML (found unknown escape character); write the character itself"},
		"surrogate pair":       {strings.Replace(cleanJSON, "😀", `\ud83d\ude00`, 1), ":3: not valid YAML (found invalid Unicode character escape code); write the character itself"},
		"unmarked UTF-16":      {encoded(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), spec("")), ":1: not valid YAML (control characters are not allowed); save the file as text in UTF-8"},
		"UTF-32":               {encoded(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), clean), "save the file as text in UTF-8"},
		"Latin-1 after a mark": {"\ufeff" + header + "# caf\xe9\nspec: {}\n", ":4: not valid YAML (invalid trailing UTF-8 octet); save the file as text in UTF-8"},
		"terminal colours":     {header + "\x1b[0m\n", ":4: not valid YAML (control characters are not allowed)"},
		"repeated text":        {"a: &a " + strings.Repeat("x", 1<<20) + "\nb: [*a, *a, *a, *a]", "repeat more than the limit of 4 MiB"},
		"one key without end":  {"{" + strings.Repeat("a,", 100_000) + "}", ":1: has more than the limit of 1000 fields"},
		"many merged fields":   {"<<: [{" + strings.Join(repeat(1000, "a%d"), ",") + "}, {b}]", ":1: has more than the limit of 1000 fields"},
		"number in JSON":       {strings.Replace(cleanJSON, `"8086"`, "8086", 1), ":5: spec.pools[0].match.vendors[0]: must be text"},
		"Latin-1":              {header + "# caf\xe9\n", ":4: is neither UTF-8 nor UTF-16 with a byte order mark; save the file as text in UTF-8"},
		"binary":               {"\x1f\x8b\x08\x00", ":1: is neither UTF-8 nor UTF-16"},
		"alias bomb":           {aliasBomb(), "the aliases up to here repeat more than the limit of 4 MiB"},
		"alias loop":           {"a: &a [*a]", ":1: a[0]: the alias *a is inside its own anchor"},
		"merged value":         {spec("<<: 3"), ":5: spec: only fields can be merged with <<"},
		"deep YAML":            {strings.Repeat("[", 200) + strings.Repeat("]", 200), "nested deeper than the limit of 100"},
		"deep JSON":            {strings.Repeat(`{"a":`, 20000), "exceeded max depth"},
		"many mistakes":        {spec(strings.Join(repeat(150, "field%d: 1"), "\n  ")), "\nand 50 more"},
	}
}

func TestBrokenFilesNameTheCause(t *testing.T) {
	for name, file := range brokenFiles() {
		t.Run(name, func(t *testing.T) {
			if _, err := load(t, file.text); err == nil || !strings.Contains(err.Error(), file.want) {
				t.Errorf("got %v, want %q in it", err, file.want)
			}
		})
	}
}

func TestSizeLimit(t *testing.T) {
	full := clean + "#" + strings.Repeat("x", manifest.MaxFileSize-len(clean)-1)
	if _, err := load(t, full); err != nil {
		t.Errorf("a file at the limit: %v", err)
	}
	const want = "standard input: larger than the limit of 4 MiB"
	if _, err := load(t, full+"x"); err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("a byte more: got %v, want %s", err, want)
	}
	if _, mistakes := manifest.Read([]string{manifest.Stdin}, rand.Reader); !strings.HasPrefix(mistakes.Error(), want) {
		t.Errorf("an endless stream: got %v, want %s", mistakes, want)
	}
}

func TestDirectories(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"a.yaml": metadata("name: a"), "b.yml": configMap, "c.json": cleanJSON, "README.md": "words", ".#a.yaml": "lock",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got, err := manifest.LoadPolicies(t.Context(), []string{dir}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if len(got.Items) != 2 || got.Items[0].Name != "a" || got.Items[1].Name != "p" {
		t.Errorf("got %+v, want the policies a and p", got.Items)
	}
	if len(got.Skipped) != 1 || got.Skipped[0].Position().String() != filepath.Join(dir, "b.yml:1") {
		t.Errorf("skipped %+v, want b.yml's ConfigMap", got.Skipped)
	}

	_, err = manifest.LoadPolicies(t.Context(), []string{t.TempDir(), filepath.Join(dir, "gone.yaml")}, nil)
	mistakes, _ := errors.AsType[manifest.FileErrors](err)
	if len(mistakes) != 2 || !strings.Contains(mistakes[0].Message, "has no .yaml") || !strings.Contains(mistakes[1].Message, "no such file") {
		t.Errorf("got %v, want an empty directory and a missing file", err)
	}
}

func TestOnlyEthernetHasDHCP(t *testing.T) {
	for link, valid := range map[string]bool{"Ethernet": true, "InfiniBand": false} {
		network := `{apiVersion: riser.io/v1alpha1, kind: DeviceNetwork, metadata: {name: n1}, spec: {resourceName: example.com/vf, ipam: {type: dhcp}, type: ` + link + `}}`
		if mistakes := manifest.Validate(t.Context(), []byte(network)); (len(mistakes) == 0) != valid {
			t.Errorf("%s gave %v", link, mistakes)
		}
	}
}

func TestAPartitionKeyHasFifteenBits(t *testing.T) {
	for key, valid := range map[string]bool{"0x1": true, "0xfff": true, "0x7FFF": true, "0x8001": false, "0XFFFF": false} {
		network := `{apiVersion: riser.io/v1alpha1, kind: DeviceNetwork, metadata: {name: n1}, spec: {resourceName: example.com/ib, type: InfiniBand, pkey: "` + key + `"}}`
		if mistakes := manifest.Validate(t.Context(), []byte(network)); (len(mistakes) == 0) != valid {
			t.Errorf("%s gave %v", key, mistakes)
		}
	}
}
