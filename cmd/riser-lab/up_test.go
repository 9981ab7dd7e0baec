package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/cli"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/process"
)

// TestMain makes the test binary riser when it is run under that name, and riser-lab when it is run with a subcommand.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "riser" {
		os.Exit(cli.Run(context.Background(), os.Args, os.Stdin, os.Stdout, os.Stderr))
	}
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		main()
		return
	}
	os.Exit(m.Run())
}

func riserLab(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	return exec.Command(self, args...)
}

// commandLinesWith returns those of the machine's processes that mention dir.
func commandLinesWith(dir string) []string {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline") // The pattern is well formed.
	var lines []string
	for _, file := range files {
		if line, err := os.ReadFile(file); err == nil && bytes.Contains(line, []byte(dir)) {
			lines = append(lines, strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return lines
}

const driverPolicy = `
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata: {name: gpus}
spec:
  pools: [{resourceName: nvidia.com/gpu, match: {kind: GPU, vendors: [nvidia]}}]
  drivers: {nvidia: {source: Container, version: "580.65.06"}}
`

func TestUpServesAClusterUntilSIGTERM(t *testing.T) {
	// Deeper than the address of a unix socket can reach.
	dir := filepath.Join(t.TempDir(), strings.Repeat("deep", 30))
	output := filepath.Join(t.TempDir(), "output")
	up := riserLab(t, "up", "--dir", dir, "--node", "a=connectx5", "--node", "b=h100x8-bare")
	lab, err := process.Start(up, output)
	require.NoError(t, err)
	defer lab.Kill()
	// The first run on a machine also builds Kubernetes.
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	require.NoError(t, lab.WaitUntil(ctx, func(context.Context) error {
		if text, _ := os.ReadFile(output); !slices.Contains(strings.Split(string(text), "\n"), "ready") {
			return fmt.Errorf("%s has no line \"ready\"", output)
		}
		return nil
	}))

	kubectl := func(args ...string) string {
		t.Helper()
		args = append(args, "--kubeconfig", filepath.Join(dir, "kubeconfig"), "--cache-dir", filepath.Join(dir, "cache"))
		out, err := process.Output(exec.Command(filepath.Join(dir, "bin", "kubectl"), args...))
		require.NoError(t, err)
		return out
	}
	require.Equal(t, "devicenode.riser.io/a\ndevicenode.riser.io/b\n", kubectl("get", "devicenodes,devicepolicies", "-o", "name"))
	require.FileExists(t, filepath.Join(dir, "nodes/a/sys/bus/pci/devices/0000:04:00.0/sriov_numvfs"))
	kubectl("apply", "-f", "../../examples")
	kubectl("wait", "--for=condition=Ready", "--timeout="+cluster.Patience.String(), "devicepolicy/rdma", "devicepolicy/dpdk")
	kubectl("wait", "--for=condition=Ready", "--timeout="+cluster.Patience.String(), "pod/workload")
	received := kubectl("get", "pod/workload", "-o", "jsonpath={.metadata.annotations}")
	require.Regexp(t, `deviceNodes.*/dev/infiniband/uverbs\d+[^/]*/dev/infiniband/uverbs`, received, "each of its two VFs has an RDMA device")
	require.FileExists(t, filepath.Join(dir, "nodes/a/var/run/cdi/riser_example.com_rdma.json"))

	t.Log("a bare node gets its driver once its agent may run")
	agent := func(node, verb string) error {
		_, err := process.Output(riserLab(t, "agent", "--dir", dir, node, verb))
		return err
	}
	require.ErrorContains(t, agent("c", "stop"), "choose one of a, b")
	require.ErrorContains(t, agent("b", "pause"), "must be stop or start")
	require.NotEmpty(t, commandLinesWith(dir+"/nodes/b"))
	require.NoError(t, agent("b", "stop"))
	policy := filepath.Join(t.TempDir(), "driver.yaml")
	require.NoError(t, os.WriteFile(policy, []byte(driverPolicy), 0o600))
	kubectl("apply", "-f", policy)
	kubectl("wait", `--for=jsonpath={.status.conditions[?(@.type=="Ready")].reason}=AgentPending`, "--timeout="+cluster.Patience.String(), "devicenode/b")
	require.Empty(t, commandLinesWith(dir+"/nodes/b"))
	require.NoError(t, agent("b", "start"))
	kubectl("wait", `--for=jsonpath={.status.allocatable.nvidia\.com/gpu}=8`, "--timeout="+cluster.Patience.String(), "node/b")

	t.Log("a GPU gets a fault")
	fault := func(args ...string) error {
		_, err := process.Output(riserLab(t, append([]string{"fault", "--dir", dir}, args...)...))
		return err
	}
	require.ErrorContains(t, fault("b", "13:00.0", "fire"), "choose one of xid=N, ecc")
	require.ErrorContains(t, fault("b", "13:00.0", "xid=x"), "must have a number")
	require.ErrorContains(t, fault("b", "13:00.0", "ecc", "--until=noon"), "must be reset, reboot or never")
	require.ErrorContains(t, fault("b", "gpu0", "ecc"), "must be a PCI address")
	require.ErrorContains(t, fault("a", "04:00.0", "ecc"), "needs a GPU")
	require.NoError(t, fault("b", "13:00.0", "xid=119", "--until=never"))
	kubectl("wait", `--for=jsonpath={.status.repairs[?(@.device=="0000:13:00.0")].current.phase}=Stopped`, "--timeout="+cluster.Patience.String(), "devicenode/b")

	_, err = process.Output(riserLab(t, "up", "--dir", dir, "--node", "a=cpu-only"))
	require.ErrorContains(t, err, "another lab is running")

	require.NotEmpty(t, commandLinesWith(dir))
	lab.Signal(syscall.SIGTERM)
	<-lab.Done()
	require.True(t, up.ProcessState.Success(), lab.Err())
	require.Empty(t, commandLinesWith(dir))
	require.FileExists(t, filepath.Join(dir, "kubeconfig"))
	require.DirExists(t, filepath.Join(dir, "nodes/b/sys"))
	require.ErrorContains(t, agent("b", "start"), "no lab is ready")
}

func TestUpRefusesBadArgumentsBeforeItStartsAnything(t *testing.T) {
	for want, args := range map[string][]string{
		"name at least one node":            nil,
		"must be NAME=PROFILE":              {"--node", "a"},
		"choose one of connectx5, cpu-only": {"--node", "a=connectx"},
		"cannot be a node's name":           {"--node", "../a=cpu-only"},
		"two nodes are named a":             {"--node", "a=cpu-only", "a=connectx5"},
		"--dir must name a directory":       {"--node", "a=cpu-only", "--dir="},
	} {
		t.Run(want, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "lab")
			_, err := process.Output(riserLab(t, append([]string{"up", "--dir", dir}, args...)...))
			require.ErrorContains(t, err, want)
			require.NoDirExists(t, dir)
		})
	}
}

func TestTheDemoEndsWithPodsThatHaveTheirDevices(t *testing.T) {
	output, err := process.Output(riserLab(t, "demo"))
	require.NoError(t, err)
	for _, want := range []string{
		"nic    Ready", "example.com/rdma=4", "The pod workload is Running", "/dev/infiniband/uverbs", "PCIDEVICE_EXAMPLE_COM_DPDK=",
		"nvidia.com/mig-1g.10gb=7", "nvidia.com/gpu.shared=4", "nvidia.com/gpu=6", "/dev/nvidiactl",
		"amd.com/cpx_nps1=8", "amd.com/gpu=7", "/dev/kfd",
		"Faulty (XID, ", "Repaired", "is back with its 7 slices", "never stopped",
	} {
		require.Contains(t, output, want)
	}
}
