package release_test

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/charts"
	"riser.io/riser/internal/lab/dist"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/programs"
	"riser.io/riser/internal/lab/simhost"
)

func TestThePlainManifestsInstallRiser(t *testing.T) {
	got, err := kubectl(t.Context(), "", "get", "--namespace=riser-system", "deployment/riser-operator", "daemonset/riser-agent", "devicepolicy/riser-default",
		"-o", "jsonpath={.items[*].spec.template.spec.containers[0].image}")
	require.NoError(t, err)
	require.Equal(t, "registry.example:5000/riser:1 registry.example:5000/riser:1", got)

	_, err = dist.Manifests(t.Context(), t.TempDir(), chart, "registry.example:5000/riser")
	require.ErrorContains(t, err, "must end in a tag")
}

func TestTheCommandLineRunsFromItsArchive(t *testing.T) {
	dir := t.TempDir()
	archive, err := dist.CLI(t.Context(), dir, runtime.GOOS+"/"+runtime.GOARCH)
	require.NoError(t, err)
	require.NoError(t, dist.Checksums(dir, archive))
	kubectl, err := programs.Path(t.Context(), programs.Kubectl)
	require.NoError(t, err)
	machine, _ := simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	require.NoError(t, machine.SetNumVFs("0000:04:00.1", 2))
	foreign := t.TempDir() + "/plugin.yaml"
	require.NoError(t, os.WriteFile(foreign, []byte(`{"resourceList": [{"resourcePrefix": "example.com", "resourceName": "vf",
		"selectors": {"vendors": ["15b3"], "devices": ["1018"], "drivers": ["mlx5_core"]}}]}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: plugin}, spec: {template: {spec: {containers: [{image: sriov-network-device-plugin}]}}}}`), 0o600))

	script := exec.CommandContext(t.Context(), "sh", "-ec", `sha256sum -c SHA256SUMS; tar -xzf riser-*.tar.gz; PATH=$PWD:$PATH
		riser plan --root "$1" -f -; riser import -f "$3" >imported.yaml; riser plan --root "$1" -f imported.yaml
		riser completion bash | grep -c __start_riser; "$2" riser version`, "sh", machine.Dir(), kubectl, foreign)
	script.Dir, script.Stdin = dir, strings.NewReader(read(t, root+"examples/rdma.yaml"))
	out, err := process.Output(script)
	require.NoError(t, err)
	require.Contains(t, out, "set the number of VFs on 0000:04:00.0 to 4")
	require.Regexp(t, `example.com/vf +0 → 2`, out)
	require.Contains(t, out, "riser "+charts.AppVersion())
	require.False(t, strings.Contains(read(t, dir+"/riser"), "text/template.(*state)"), "something executes a template, so the linker keeps every method")
}

func TestGoInstallIsPossible(t *testing.T) {
	require.NotRegexp(t, `(?m)^(replace|exclude)\b`, read(t, root+"go.mod"))
}

func TestTheValuesForEachPlatform(t *testing.T) {
	monitoring := installMonitoringKinds(t)
	for platform, want := range map[string][]string{
		"gke":       {"kind: ResourceQuota", "driverInstallDir: /home/kubernetes/bin/nvidia", `path: "/home/kubernetes/bin",`, "address=:10250", "containerPort: 10250"},
		"k3s":       {"/var/lib/rancher/k3s/data/cni"},
		"talos":     {"kind: RuntimeClass"},
		"openshift": {"system:openshift:scc:privileged", "/var/lib/cni/bin", "kind: ServiceMonitor", "kind: PrometheusRule"},
	} {
		t.Run(platform, func(t *testing.T) {
			args := []string{"--values", root + "examples/values/" + platform + ".yaml", "--set=cni.enabled=true,metrics.dashboard.enabled=true"}
			if platform == "openshift" {
				args = append(args, "--api-versions=security.openshift.io/v1")
			}
			objects := render(t, args...)
			for _, text := range want {
				require.Contains(t, objects, text)
			}
			if strings.Contains(objects, "monitoring.coreos.com") && !monitoring {
				t.Skip("RISER_CORPUS names no corpus, which has the Prometheus Operator's CRDs")
			}
			accept(t, objects)
		})
	}
}

func installMonitoringKinds(t *testing.T) bool {
	crds := os.Getenv("RISER_CORPUS") + "/crds/"
	if crds == "/crds/" {
		return false
	}
	require.NoError(t, define(t.Context(), "-f", crds+"servicemonitors.yaml", "-f", crds+"prometheusrules.yaml"))
	return true
}
