package release_test

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/internal/convert"
	"riser.io/riser/internal/manifest"
)

// pages returns the text of each Markdown file in the repository, by its path.
func pages(t *testing.T) map[string]string {
	texts := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{root + ".git", root + "bin", root + "dist"}, path) && entry.IsDir() {
			return fs.SkipDir
		}
		if filepath.Ext(path) == ".md" {
			texts[path] = read(t, path)
		}
		return err
	}))
	require.Contains(t, texts, root+"docs/tasks/install.md")
	return texts
}

func TestEveryExampleIsAccepted(t *testing.T) {
	block := regexp.MustCompile("(?ms)^( *)```ya?ml\n(.*?)^ *```")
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
				case "# gpu-operator.yaml":
					documents, mistakes := manifest.ParseAny(first, example)
					require.Empty(t, mistakes)
					imported, err := convert.Import(t.Context(), documents, convert.Options{Chart: "gpu-operator"})
					require.NoError(t, err)
					require.NotContains(t, fmt.Sprint(imported.Notes), "unknown field")
				case "# KubeletConfiguration":
					require.NoError(t, yaml.UnmarshalStrict([]byte(example), &kubeletconfig.KubeletConfiguration{}))
				default:
					accept(t, example)
				}
			})
		}
	}
	for _, dir := range []string{"", "dra", "drivers", "gpus", "health", "sharing", "training", "vms"} {
		files, _ := filepath.Glob(filepath.Join(root, "examples", dir, "*.yaml"))
		require.NotEmpty(t, files)
		for _, file := range files {
			accept(t, read(t, file))
		}
	}
}

var (
	// A link with a colon leads out of the repository.
	localLink = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```")
)

// anchors returns the names that GitHub gives a page's headings.
func anchors(page string) (names []string) {
	dropped := regexp.MustCompile(`[^a-z0-9 _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for path, text := range pages(t) {
		for _, link := range localLink.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(link[1], filepath.Base(path)))
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s has a broken link: %v", path, err)
			} else if link[2] != "" && !slices.Contains(anchors(read(t, target)), link[2]) {
				t.Errorf("%s links to %s, which has no heading %s", path, target, link[2])
			}
		}
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	index := read(t, root+"docs/README.md")
	for path := range pages(t) {
		if name, inManual := strings.CutPrefix(path, root+"docs/"); inManual && name != "README.md" && !strings.Contains(index, "]("+name+")") {
			t.Errorf("docs/README.md has no link to %s", name)
		}
	}
}

func TestEveryReasonMetricAndValueIsInTheManual(t *testing.T) {
	for _, kind := range []struct{ page, sources, pattern string }{
		{"reference/reasons.md", "api/v1alpha1/*.go", `Reason = "(\w+)"`},
		{"reference/metrics.md", "internal/*/metrics.go", `New\("(riser_\w+)"`},
		{"reference/metrics.md", "charts/riser/files/alerts.yaml", `alert: (\w+)`},
		{"reference/chart-values.md", "charts/riser/values.yaml", `(?m)^(?:  )?(\w+):`},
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
