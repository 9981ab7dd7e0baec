package cli_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/cli"
)

func TestAnInterruptEndsAnImportThatCannotGoOn(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe.yaml")
	must(t, syscall.Mkfifo(pipe, 0o600))
	ctx, interrupt := context.WithCancel(t.Context())
	status := make(chan int)
	go func() { status <- cli.Run(ctx, []string{"riser", "import", "-f", pipe}, nil, io.Discard, io.Discard) }()

	writer, err := os.OpenFile(pipe, os.O_WRONLY, 0) // This returns once the import has opened the other end.
	must(t, err)
	defer writer.Close()
	interrupt()
	if got := <-status; got != 1 {
		t.Errorf("the exit status is %d, want 1", got)
	}
}

func TestAnImportFromAClusterReadsThePluginsDaemonSet(t *testing.T) {
	c := startCluster(t)
	c.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: sriovdp-config, namespace: default},
		data: {config.json: '{"resourceList": [{"resourceName": "fast", "selectors": {"drivers": ["iavf"]}}]}'}}`)
	for _, name := range []string{"sriovdp", "other"} {
		c.add(fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: %s, namespace: default}, spec: {selector: {matchLabels: {a: b}},
			template: {metadata: {labels: {a: b}}, spec: {nodeSelector: {nics: %[1]s}, volumes: [{name: config, configMap: {name: %[1]s-config}}],
			containers: [{name: main, image: plugin, args: [--resource-prefix=%[1]s.example]}]}}}}`, name))
	}
	o := riser(t, "", "import", "--from-cluster", "--kubeconfig="+c.Kubeconfig).expect(t, 0, "sriovdp.example/fast", "nics: sriovdp")
	if o.stderr != "" {
		t.Errorf("got the notes %s", o.stderr)
	}

	c.add(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: configs}, rules: [{apiGroups: [""], resources: [configmaps], verbs: [list]}]}`)
	c.add(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: configs},
		roleRef: {kind: ClusterRole, name: configs}, subjects: [{kind: User, name: reader}]}`)
	require.Eventually(t, func() bool { return riser(t, "", "import", "--from-cluster", c.reader).status == 0 }, time.Minute, 10*time.Millisecond)
	riser(t, "", "import", "--from-cluster", c.reader).expect(t, 0, "intel.com/fast", "is a guess")
}
