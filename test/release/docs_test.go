package release_test

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"
)

// pages returns the text of each Markdown file, by its path.
func pages(t *testing.T) map[string]string {
	top, _ := filepath.Glob(root + "*.md")
	docs, _ := filepath.Glob(root + "docs/*.md")
	nested, _ := filepath.Glob(root + "docs/*/*.md")
	texts := map[string]string{}
	for _, path := range slices.Concat(top, docs, nested) {
		texts[path] = read(t, path)
	}
	return texts
}

func TestEveryExampleIsAccepted(t *testing.T) {
	block := regexp.MustCompile("(?ms)^( *)```yaml\n(.*?)^ *```")
	for path, text := range pages(t) {
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			example := regexp.MustCompile("(?m)^"+match[1]).ReplaceAllString(match[2], "")
			t.Run(filepath.Base(path), func(t *testing.T) {
				t.Parallel()
				switch first, _, _ := strings.Cut(example, "\n"); first {
				case "# values.yaml":
					values := filepath.Join(t.TempDir(), "values.yaml")
					require.NoError(t, os.WriteFile(values, []byte(example), 0o600))
					render(t, "--values", values)
				case "# KubeletConfiguration":
					require.NoError(t, yaml.UnmarshalStrict([]byte(example), &kubeletconfig.KubeletConfiguration{}))
				default:
					accept(t, example)
				}
			})
		}
	}
	for _, dir := range []string{"", "dra", "drivers", "gpus", "health", "vms"} {
		files, _ := filepath.Glob(filepath.Join(root, "examples", dir, "*.yaml"))
		require.NotEmpty(t, files)
		for _, file := range files {
			accept(t, read(t, file))
		}
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	link, heading, dropped := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^a-z0-9 -]`)
	for path, text := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(match[1], filepath.Base(path)))
			_, err := os.Stat(target)
			require.NoError(t, err, path)
			if match[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, target), -1), func(h []string) bool {
				return strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			}) {
				t.Errorf("%s links to %s, which has no heading %s", path, target, match[2])
			}
		}
	}
}

func TestEveryReasonMetricAndValueIsInTheManual(t *testing.T) {
	for _, kind := range []struct{ page, sources, pattern string }{
		{"reference/reasons.md", "api/v1alpha1/*.go", `Reason = "(\w+)"`},
		{"metrics.md", "internal/*/metrics.go", `New\("(riser_\w+)"`},
		{"metrics.md", "charts/riser/files/alerts.yaml", `alert: (\w+)`},
		{"install.md", "charts/riser/values.yaml", `(?m)^(?:  )?(\w+):`},
	} {
		page, names := read(t, root+"docs/"+kind.page), 0
		files, _ := filepath.Glob(root + kind.sources)
		for _, file := range files {
			for _, name := range regexp.MustCompile(kind.pattern).FindAllStringSubmatch(read(t, file), -1) {
				if names++; !regexp.MustCompile("[`.]" + name[1] + "[`.]").MatchString(page) {
					t.Errorf("%s lacks %s", kind.page, name[1])
				}
			}
		}
		require.NotZero(t, names, kind.sources)
	}
}
