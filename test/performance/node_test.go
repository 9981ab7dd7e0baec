package performance_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/lab/bench"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/dist"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

// untilOffered returns how long after cause the kubelet has so many healthy devices of a resource.
func untilOffered(b *testing.B, n *clustertest.Node, resource string, count int, cause func()) time.Duration {
	start := time.Now()
	cause()
	for healthy, _ := n.Kubelet.Devices(resource); len(healthy) != count; healthy, _ = n.Kubelet.Devices(resource) {
		require.Less(b, time.Since(start), cluster.Patience)
		time.Sleep(time.Millisecond)
	}
	return time.Since(start)
}

// quantile sorts times, and returns one of them in milliseconds.
func quantile(times []time.Duration, share float64) float64 {
	slices.Sort(times)
	return times[int(share*float64(len(times)))].Seconds() * 1000
}

// timePolicy applies a policy again and again, and reports the median time until its units are on offer.
func timePolicy(b *testing.B, s *clustertest.Scenario, n *clustertest.Node, spec string, units int) {
	const resource = "example.com/unit"
	var times []time.Duration
	for b.Loop() {
		var policy *clustertest.Policy
		times = append(times, untilOffered(b, n, resource, units, func() { policy = s.Policy("p", "pools: [{resourceName: "+resource+", "+spec+"}]") }))
		policy.AwaitReady()
		policy.Delete()
		policy.AwaitGone()
		time.Sleep(time.Second) // A step that was just taken rests.
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(quantile(times, 0.5), "median-ms")
}

// The first two cases ask nothing of the host but to be read. The others include the simulator's own time.
func BenchmarkPolicyToKubelet(b *testing.B) {
	const gpus, nics = "match: {kind: GPU}", "match: {kind: NIC, vendors: [mellanox]}, "
	for _, c := range []struct {
		name, spec string
		hardware   simhost.Hardware
		prepare    []func(*simhost.Host) error
	}{
		{"AMDGPUs", gpus, simhost.AMDServer(simhost.MI300X(8)...), nil},
		{"ExistingVFs", nics + "sriov: {}", cards(8, 1), []func(*simhost.Host) error{withVFs(cards(8, 1))}},
		{"NewVFs", nics + "sriov: {numVFs: 1}", cards(8, 1), nil},
		{"NVIDIAGPUs", gpus, simhost.H100(8), nil},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := clustertest.New(b, lab)
			timePolicy(b, s, s.Node(c.hardware, c.prepare...), c.spec, 8)
		})
	}
}

// The kernel tells of a module's loading, and inotify of a library that comes after it.
func BenchmarkDriverToKubelet(b *testing.B) {
	for name, lateLibrary := range map[string]bool{"ModuleLast": false, "LibraryLast": true} {
		b.Run(name, func(b *testing.B) {
			s, hardware := clustertest.New(b, lab), simhost.H100(8)
			driver := *hardware.NVIDIA
			s.Policy("gpus", bench.Policy)
			hardware.NVIDIA = nil
			for i, d := range hardware.Devices {
				if d.NVIDIAGPU != nil {
					hardware.Devices[i].Driver, hardware.Devices[i].Display = "", false // nouveau would be in the way.
				}
			}
			var times []time.Duration
			for b.Loop() {
				n := s.Node(hardware)
				n.AwaitNotReady(v1alpha1.ReasonDriverPending)
				finish := func() error { return n.Host.LoadNVIDIA(driver) }
				if lateLibrary {
					n.Agent.Hold()
					libraries := filepath.Join(n.Host.Dir(), "usr/lib/x86_64-linux-gnu")
					s.Check(errors.Join(finish(), os.Rename(libraries, libraries+".new")))
					finish = func() error { return os.Rename(libraries+".new", libraries) }
					n.Agent.Release()
				}
				// By now the agent looks as seldom as it ever does. Each turn meets it at another moment.
				time.Sleep(5*time.Second + time.Duration(len(times))*time.Second/3)
				s.Check(finish())
				times = append(times, untilOffered(b, n, "nvidia.com/gpu", 8, func() {}))
				n.Agent.Hold()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(quantile(times, 0.5), "median-ms")
		})
	}
}

// cards returns a server with NICs that can each have so many VFs.
func cards(count, vfs int) simhost.Hardware {
	var devices []simhost.Device
	for i := range count {
		port, nic := simhost.RootPort(fmt.Sprintf("0000:00:%02x.0", 3+i)), simhost.ConnectX5()[1]
		nic.Address, nic.Parent, nic.Interface = fmt.Sprintf("0000:%02x:00.0", 16*(i+1)), port.Address, &simhost.Interface{Name: fmt.Sprint("ens", i)}
		nic.SRIOV.TotalVFs = vfs
		devices = append(devices, port, nic)
	}
	return simhost.Server(devices...)
}

// Each write takes 200 ms, as on a card that asks its firmware.
func BenchmarkVFsOnSlowCards(b *testing.B) {
	for _, count := range []int{1, 8} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			s := clustertest.New(b, lab)
			n := s.Node(cards(count, 4))
			n.Host.Intercept(func(_ simhost.Write, apply func() error) error {
				time.Sleep(200 * time.Millisecond)
				return apply()
			})
			timePolicy(b, s, n, "match: {kind: NIC, vendors: [mellanox]}, sriov: {numVFs: 4}", 4*count)
		})
	}
}

// withVFs gives each of a host's cards all its VFs.
func withVFs(hardware simhost.Hardware) func(*simhost.Host) error {
	return func(h *simhost.Host) (err error) {
		for _, card := range hardware.Devices {
			if card.Vendor == "15b3" {
				err = errors.Join(err, h.SetNumVFs(card.Address, card.SRIOV.TotalVFs))
			}
		}
		return err
	}
}

const allVFs = "pools: [{resourceName: example.com/vf, match: {kind: NIC, vendors: [mellanox]}, sriov: {}, rdma: true}]"

func BenchmarkDiscoverAndPlan(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(50)) // As in the agent.
	for _, vfs := range []int{104, 1024} {
		b.Run(fmt.Sprint(vfs), func(b *testing.B) {
			hardware := cards(8, vfs/8)
			h, machine := simhost.Start(b, hardware)
			var policy v1alpha1.DevicePolicy
			require.NoError(b, errors.Join(withVFs(hardware)(h), yaml.Unmarshal([]byte(allVFs), &policy.Spec)))
			scanner := inventory.NewScanner(machine, family.Vendors(), inventory.DefaultTimeout, func() {})
			in := plan.Input{Spec: v1alpha1.DeviceNodeSpec{Policies: []v1alpha1.AssignedPolicy{policy.Assignment()}}}
			for b.Loop() {
				var err error
				in.Inventory, err = scanner.Scan(b.Context(), inventory.Config{Spec: &in.Spec})
				require.NoError(b, err)
				p := plan.Make(in)
				require.Len(b, p.Pools[0].Units, vfs)
				in.State = p.State
			}
		})
	}
}

// It calls as the kubelet does, over the plugin's socket, with 1,024 VFs on offer.
func BenchmarkAllocate(b *testing.B) {
	s, hardware := clustertest.New(b, lab), cards(8, 128)
	n := s.Node(hardware, withVFs(hardware))
	s.Policy("vfs", allVFs).AwaitReady()
	ids, _ := n.Kubelet.Devices("example.com/vf")
	sockets, err := n.Host.Files().ReadDir(deviceplugin.Dir)
	require.NoError(b, err)
	connection, err := n.Host.Files().Connect(deviceplugin.Dir + "/" + sockets[slices.IndexFunc(sockets, deviceplugin.IsOwnSocket)])
	require.NoError(b, err)
	defer connection.Close()
	plugin := pluginapi.NewDevicePluginClient(connection)

	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		request := &pluginapi.ContainerAllocateRequest{DevicesIds: []string{ids[len(times)%len(ids)]}}
		_, err := plugin.Allocate(b.Context(), &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{request}})
		times = append(times, time.Since(start))
		require.NoError(b, err)
	}
	b.ReportMetric(quantile(times, 0.99), "p99-ms")
	usage, err := n.Agent.Usage()
	require.NoError(b, err)
	b.ReportMetric(usage.PeakMiB, "peak-MiB")
}

// Each turn is a minute. The agents run from a program that is built as riser-agent is, and is as large. All of
// NVIDIA's health checks are on, as by default.
func BenchmarkIdleAgent(b *testing.B) {
	s := clustertest.New(b, lab)
	nodes := map[string]*clustertest.Node{
		"nvidia": s.Node(simhost.H100(8)), "amd": s.Node(simhost.AMDServer(simhost.MI300X(8)...)), "nic": s.Node(simhost.Server(simhost.ConnectX5()...)),
	}
	agent, err := dist.Build(b.Context(), "../internal/lab/simagent", b.TempDir(), runtime.GOOS+"/"+runtime.GOARCH)
	require.NoError(b, err)
	for _, n := range nodes {
		n.Agent.Replace(agent)
	}
	s.Policy("all", "pools: [{resourceName: example.com/gpu, match: {kind: GPU}}, {resourceName: example.com/vf, match: {kind: NIC, vendors: [mellanox]}, sriov: {numVFs: 4}}]").AwaitReady()
	time.Sleep(5 * time.Second)
	programs := map[string]func() (process.Usage, error){"nvml": nodes["nvidia"].Agent.ChildUsage}
	for name, n := range nodes {
		programs[name] = n.Agent.Usage
	}
	usage := func(name string) process.Usage {
		usage, err := programs[name]()
		require.NoError(b, err)
		return usage
	}
	before := map[string]time.Duration{}
	for name := range programs {
		before[name] = usage(name).CPU
	}
	for b.Loop() {
		time.Sleep(time.Minute)
	}
	b.ReportMetric(0, "ns/op")
	for name := range programs {
		now := usage(name)
		b.ReportMetric(now.ResidentMiB, name+"-MiB")
		b.ReportMetric(now.OwnMiB, name+"-own-MiB")
		b.ReportMetric(100*(now.CPU-before[name]).Seconds()/b.Elapsed().Seconds(), name+"-%core")
	}
}
