package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
)

func connectX5(t *testing.T) *simhost.Host {
	t.Helper()
	h, _ := simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	return h
}

// capture unpacks the capture of a real machine.
func capture(t *testing.T, name string) string {
	t.Helper()
	corpus := os.Getenv("RISER_CORPUS")
	if corpus == "" {
		t.Skip("RISER_CORPUS does not name the folder of captures")
	}
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "tar", "-xzf", filepath.Join(corpus, "hosts", name+".tar.gz"), "-C", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func TestInspectDrawsTheTreeAndChecksTheHost(t *testing.T) {
	h := connectX5(t)
	must(t, h.SetNumVFs("0000:04:00.0", 4))
	must(t, h.Rebind("0000:04:00.1", ""))
	must(t, h.Files().WriteFile("/etc/containerd/config.toml", []byte("version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nenable_cdi = false\n"), 0o600))

	riser(t, "", "inspect", "--root", h.Dir()).expect(t, 0,
		"0 GPUs, 7 NIC functions",
		"├─0000:00:03.0 │ ├─0000:04:00.0 NIC 15b3:1017 mlx5_core",
		"enp4s0f0np0 MT27800 Family [ConnectX-5] (4 of 8 VFs; RDMA)",
		"└─VF 0-3 NIC 15b3:1018 mlx5_core", "0000:04:00.2..0000:04:00.5",
		"in use: eno1 carries the default route",
		"ok IOMMU on.",
		"NO CDI off; containerd: /etc/containerd/config.toml sets enable_cdi = false",
		"NO Drivers none is bound to 0000:04:00.1.")
}

func TestInspectShowsANarrowLink(t *testing.T) {
	h := connectX5(t)
	require.NotContains(t, riser(t, "", "inspect", "--root", h.Dir()).stdout, "Links")
	must(t, h.Break("0000:04:00.0", simhost.Fault{Kind: simhost.FaultPCIeWidth}))
	riser(t, "", "inspect", "--root", h.Dir()).expect(t, 0, "NO Links 0000:04:00.0 is degraded")
}

func TestInspectNamesTheMissingKernelArgument(t *testing.T) {
	hardware := simhost.Server()
	hardware.KernelArguments = ""
	h, _ := simhost.Start(t, hardware)
	riser(t, "", "inspect", "--root", h.Dir()).expect(t, 0, "NO IOMMU off", "boot with intel_iommu=on")
}

func TestInspectPrintsADeviceNode(t *testing.T) {
	h := connectX5(t)
	must(t, h.SetNumVFs("0000:04:00.1", 2))
	node := decode[v1alpha1.DeviceNode](t, riser(t, "", "inspect", "--root", h.Dir(), "-o", "json").expect(t, 0))
	port := node.Status.Devices[len(node.Status.Devices)-1]
	if node.Kind != "DeviceNode" || node.Name == "" || port.Address != "0000:04:00.1" || port.PCIeRoot != "pci0000:00" ||
		port.IOMMUGroup == nil || len(port.VFs) != 1 || len(port.VFs[0].Addresses) != 2 {
		t.Errorf("got %+v", node)
	}

	var fromYAML v1alpha1.DeviceNode
	must(t, yaml.UnmarshalStrict([]byte(riser(t, "", "inspect", "--root", h.Dir(), "-o", "yaml").stdout), &fromYAML))
	if !reflect.DeepEqual(fromYAML, node) {
		t.Errorf("the YAML says %+v, and the JSON %+v", fromYAML, node)
	}
}

func TestACapturesTextIsNotObeyed(t *testing.T) {
	h := connectX5(t)
	must(t, h.Close())
	must(t, os.Mkdir(filepath.Join(h.Dir(), "sys/bus/pci/devices/0000:04:00.0/net", "a\x1b[2J\u009b\x7f\nb"), 0o700))
	riser(t, "", "inspect", "--root", h.Dir()).expect(t, 0, `a\x1b[2J\u009b\x7f\nb`)
	riser(t, "", "inspect", "--root", h.Dir(), "-o", "json").expect(t, 0, `a\u001b[2J\u009b\u007f\nb`)
	riser(t, "", "inspect", "--root", h.Dir(), "-o", "yaml").expect(t, 0, "[2J")
}

func TestInspectOnCapturesOfRealMachines(t *testing.T) {
	type census struct {
		nics, igbVFs int
		gpus         []string
	}
	for name, want := range map[string]census{
		"xeon-i350-vfs": {nics: 14, igbVFs: 8},
		"ryzen-radeon":  {nics: 4, gpus: []string{"1002:6758"}},
	} {
		t.Run(name, func(t *testing.T) {
			var got census
			node := decode[v1alpha1.DeviceNode](t, riser(t, "", "inspect", "--root", capture(t, name), "-o", "json").expect(t, 0))
			for _, dev := range node.Status.Devices {
				id := dev.Vendor + ":" + dev.DeviceID
				if dev.Kind == v1alpha1.KindGPU {
					got.gpus = append(got.gpus, id)
				}
				if dev.Kind == v1alpha1.KindNIC {
					got.nics++
				}
				if id == "8086:1520" && dev.Driver == "igbvf" {
					got.igbVFs++
				}
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestInspectNamesTheCureForNVIDIAsDefaultRuntime(t *testing.T) {
	const config = "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'nvidia'\n"
	gpus, _ := simhost.Start(t, simhost.H100(1))
	nics := connectX5(t)
	for _, h := range []*simhost.Host{gpus, nics} {
		must(t, h.Files().WriteFile("/etc/containerd/config.toml", []byte(config), 0o600))
	}
	riser(t, "", "inspect", "--root", gpus.Dir()).expect(t, 0, "NO Runtime /etc/containerd/config.toml makes NVIDIA's runtime the default", "set default_runtime_name")
	require.NotContains(t, riser(t, "", "inspect", "--root", nics.Dir()).stdout, "Runtime")
}

func TestACaptureSaysWhatItCannotTellOfTheHostsUse(t *testing.T) {
	h := connectX5(t)
	file := writeFile(t, "policy.yaml", policy("vfs", vfPool("example.com/vf", 0, 4)))
	partial := func() bool {
		return decode[struct{ Nodes []struct{ Partial bool } }](t, riser(t, "", "plan", "-f", file, "--root", h.Dir(), "-o", "json")).Nodes[0].Partial
	}
	require.False(t, partial())
	require.NotContains(t, riser(t, "", "inspect", "--root", h.Dir()).stdout, "??")

	must(t, h.Files().Remove("/proc/net/route"))
	require.True(t, partial())
	riser(t, "", "plan", "-f", file, "--root", h.Dir()).expect(t, 0, "lacks proc/net/route")
	riser(t, "", "inspect", "--root", h.Dir()).expect(t, 0, "?? Use", "lacks proc/net/route")
}

func TestInspectDoesNotTakeNoIOMMUModeForAnIOMMU(t *testing.T) {
	hardware := simhost.Server(simhost.X710()...)
	hardware.NoIOMMU, hardware.UnsafeNoIOMMU = true, true
	h, _ := simhost.Start(t, hardware)
	must(t, h.Rebind("0000:18:00.0", "vfio-pci"))
	riser(t, "", "inspect", "--root", h.Dir()).expect(t, 0, "NO IOMMU off, and VFIO is in no-IOMMU mode", "unsafeNoIOMMU: true")
}
