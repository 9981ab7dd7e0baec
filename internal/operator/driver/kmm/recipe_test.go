package kmm_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/charts"
)

// runStep runs the step of a recipe that has a phrase in it, after some shell functions that stand in for its programs.
func runStep(t *testing.T, recipe, phrase, functions string, env ...string) (string, error) {
	t.Helper()
	dockerfile, err := charts.Chart.ReadFile("riser/files/" + recipe + ".Dockerfile")
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(`(?m)^RUN (.*)$`).FindAllStringSubmatch(strings.ReplaceAll(string(dockerfile), "\\\n", ""), -1) {
		if strings.Contains(match[1], phrase) {
			// A POSIX shell takes no hyphen in a function's name, and the release must not be this machine's.
			step := strings.NewReplacer("apt-get", "apt_get", ". /etc/os-release", "VERSION_ID=9.6").Replace(match[1])
			shell := exec.CommandContext(t.Context(), "sh", "-c", functions+"\n"+step)
			shell.Env = append([]string{"PATH=" + os.Getenv("PATH"), "KERNEL_FULL_VERSION=7.0.0-1-generic"}, env...)
			output, err := shell.CombinedOutput()
			return string(output), err
		}
	}
	require.Fail(t, "no step has "+phrase)
	return "", nil
}

func TestAnUbuntuKernelNeedNotHaveExtraModules(t *testing.T) {
	const programs = `apt_get() { case "$*" in *"$ABSENT"*) return 100;; *--simulate*) ;; *) echo "$@";; esac; }; sed() { :; }`
	for _, recipe := range []string{"amdgpu-ubuntu", "gim-ubuntu"} {
		for absent, hasExtra := range map[string]bool{"linux-modules-extra": false, "nothing": true} {
			output, err := runStep(t, recipe, "linux-headers", programs, "ABSENT="+absent)
			require.NoError(t, err, recipe)
			require.Contains(t, output, "linux-modules-7.0.0-1-generic")
			require.Equal(t, hasExtra, strings.Contains(output, "linux-modules-extra-7.0.0-1-generic"))
		}
	}
}

func TestGIMsRPMIsFoundInItsReleaseUnderAnotherName(t *testing.T) {
	const (
		files    = "https://github.com/amd/MxGPU-Virtualization/releases/download/9.3.0.K/"
		programs = `dnf() { :; }; dkms() { :; }
curl() {
	for url; do :; done
	case "$url" in
	https://api.github.com/repos/amd/MxGPU-Virtualization/releases/tags/9.3.0.K) for file in $FILES; do echo "\"browser_download_url\": \"` + files + `$file\","; done;;
	*) for file in $FILES; do [ "$url" != "` + files + `$file" ] || { echo "got $file"; return; }; done; return 22;;
	esac
}`
	)
	download := func(fields, published string) (string, error) {
		env := []string{"FILES=" + published}
		for _, arg := range moduleFor(t, rhcos, "version: 9.3.0.K, module: GIM, "+fields).Mapping().Build.BuildArgs {
			env = append(env, arg.Name+"="+arg.Value)
		}
		return runStep(t, "gim-rhcos", "PACKAGE_URL", programs, env...)
	}
	for published, want := range map[string]string{
		"gim-dkms-9.3.0.K-0.noarch.rpm": "gim-dkms-9.3.0.K-0.noarch.rpm",
		"amdsmi-9.3.0.K.rpm gim-dkms_9.3.0.K_all.deb gim-dkms-9.3.0.K-1.src.rpm gim-dkms-9.3.0.K-1.x86_64.rpm": "gim-dkms-9.3.0.K-1.x86_64.rpm",
		"gim-amdsmi-9.3.0.K-1.el9.x86_64.rpm gim-dkms-9.3.0.K-1.noarch.rpm":                                    "gim-dkms-9.3.0.K-1.noarch.rpm",
		"gim-dkms-9.3.0.K-1.el10.noarch.rpm gim-dkms-9.3.0.K-1.el9.noarch.rpm":                                 "gim-dkms-9.3.0.K-1.el9.noarch.rpm",
	} {
		output, err := download("", published)
		require.NoError(t, err, output)
		require.Equal(t, "got "+want+"\n", output)
	}
	for fields, published := range map[string]string{"": "gim-dkms_9.3.0.K_all.deb", "build: {mirror: 'https://mirror.example'}": "gim-dkms-9.3.0.K-1.x86_64.rpm"} {
		output, err := download(fields, published)
		require.Error(t, err, "there is no RPM, or the admin has chosen another source")
		require.Contains(t, output, "build.packageURL")
	}
}
