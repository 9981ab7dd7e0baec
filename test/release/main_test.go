// Package release_test tests what users are given: the archives, the plain manifests, the values
// for each platform, the monitoring files and the manual.
package release_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/dist"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/programs"
)

const root = "../../"

// plane has Riser's plain manifests applied. It runs no controller, so nothing acts on them.
var plane *controlplane.ControlPlane

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "riser-release-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if plane, err = controlplane.Start(ctx, controlplane.Options{Dir: dir}); err != nil {
		return err
	}
	defer plane.Stop()
	if chart, err = dist.Chart(ctx, dir); err != nil {
		return err
	}
	manifests, err := dist.Manifests(ctx, dir, chart, "registry.example:5000/riser:1")
	if err != nil {
		return err
	}
	// As the manual has users install Riser without Helm.
	if err := define(ctx, "-f", manifests[0]); err != nil {
		return err
	}
	for _, args := range [][]string{
		{"apply", "-f", manifests[1]},
		// The manual's HyperShift example is in a hosted control plane's namespace.
		{"create", "namespace", "clusters-guests"},
		// No controller makes the one, and no operator serves the other.
		{"create", "serviceaccount", "default"},
		{"delete", "mutatingwebhookconfiguration", "riser-webhook"},
	} {
		if _, err := kubectl(ctx, "", args...); err != nil {
			return err
		}
	}
	m.Run()
	return nil
}

// chart is the packaged one.
var chart string

func kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	path, err := programs.Path(ctx, programs.Kubectl)
	if err != nil {
		return "", err
	}
	cache := filepath.Join(filepath.Dir(plane.Kubeconfig), "kubectl")
	cmd := exec.CommandContext(ctx, path, append([]string{"--kubeconfig", plane.Kubeconfig, "--cache-dir", cache}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	return process.Output(cmd)
}

// define applies files of CRDs, and waits until they are established.
func define(ctx context.Context, files ...string) error {
	if _, err := kubectl(ctx, "", append([]string{"apply", "--server-side"}, files...)...); err != nil {
		return err
	}
	// A new CRD's conditions are null, on which kubectl fails instead of waiting.
	return cluster.Await(ctx, func() error {
		_, err := kubectl(ctx, "", "wait", "--for=condition=Established", "crd", "--all")
		return err
	})
}

// accept fails unless the API server would take the objects, with no field that it does not know.
func accept(t *testing.T, objects string) {
	t.Helper()
	_, err := kubectl(t.Context(), objects, "apply", "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "-f", "-")
	require.NoError(t, err, objects)
}

func render(t *testing.T, args ...string) string {
	t.Helper()
	out, err := plane.Helm(t.Context(), append([]string{"template", "riser", chart, "--namespace=riser-system", "--kube-version=1.34.0"}, args...)...)
	require.NoError(t, err)
	return out
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}
