package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

const imexChannel0 = "/dev/nvidia-caps-imex-channels/channel0"

func TestTheDriversSidecarsComeAndGoAndTheGPUsServeWithoutThem(t *testing.T) {
	s := parallel(t)
	hardware := driverless(simhost.OS{})
	hardware.MissingModules = []string{"nouveau"}
	n := s.Node(hardware)
	spec := func(version, fields string) string {
		return strings.Replace(containerDriver(s, version, fields), "match:", "imexChannel: true, powerLimitWatts: 500, match:", 1)
	}
	policy := s.Policy("gpus", spec(driverA, ""))
	policy.AwaitReady()
	s.Check(n.Host.LoadGPUDirect(simhost.ModuleGDRCopy)) // The driver's image does not unload a module that it does not know.
	job := n.Pod(clustertest.Limits{drivenGPU: 1})
	require.NotContains(t, job.AwaitRunning().DeviceNodes, "/dev/gdrdrv")

	image := driverRepository(s) + "-fs"
	mend := lab.Images.Break(image, cluster.ImageMissing)
	policy.Update(spec(driverB, "gdrcopy: true, gds: true, gdsImage: {image: "+image+"}"))
	n.AwaitNotReady(v1alpha1.ReasonDriverFailed, "cannot be pulled")
	s.Check(job.CheckRunning())

	mendCrash := lab.Images.Break(image, cluster.ImageCrashes)
	mend()
	job.AwaitGone()
	n.AwaitNotReady(v1alpha1.ReasonDriverFailed, "without gds", "its container gds keeps failing")
	n.AwaitAllocatable(drivenGPU, 1)
	require.Equal(t, driverB, n.Host.NVIDIAVersion())
	require.NotNil(t, n.DeviceNode().Spec.Slot, "the rollout stops at this node")

	mendCrash()
	policy.AwaitReady()
	job = n.Pod(clustertest.Limits{drivenGPU: 1})
	require.Subset(t, job.AwaitRunning().DeviceNodes, []string{"/dev/gdrdrv", "/dev/nvidia-fs0", "/dev/nvidia-fs15", imexChannel0})
	require.InDelta(t, 500, n.Host.PowerLimit(simhost.H100Address(0)), 0, "the new driver has the limit too")
	require.True(t, n.Host.Files().Exists(fmt.Sprintf("/dev/char/%d:0", n.Host.Major("nvidia-caps-imex-channels"))), "the channel has the new driver's major")
	job.Finish()

	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
	require.Empty(t, n.Host.NVIDIAVersion())
}

func TestPodsGetTheIMEXChannelAndAreNotEvictedForAPowerLimit(t *testing.T) {
	s := parallel(t)
	claimed := s.ID + ".example.com/gpu"
	pools := func(watts int) string {
		return fmt.Sprintf(`pools:
- {resourceName: %s, match: {kind: GPU, addresses: [%q]}, api: DRA, imexChannel: true, powerLimitWatts: %d}
- {resourceName: %s, match: {kind: GPU}, imexChannel: true, powerLimitWatts: %[3]d}`, claimed, simhost.H100Address(0), watts, nvidiaGPU)
	}
	n := s.Node(simhost.H100(2))
	policy := s.Policy("gpus", pools(500))
	policy.AwaitReady()
	jobs := []*clustertest.Pod{n.Pod(nil, s.Claim(claimed, 1)), n.Pod(clustertest.Limits{nvidiaGPU: 1})}
	for _, job := range jobs {
		require.Contains(t, job.AwaitRunning().DeviceNodes, imexChannel0)
	}

	policy.Update(pools(400) + "\nrollout: {alsoEvict: [BarePods]}")
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		change := n.DeviceNode().Status.Change
		return change != nil && change.Phase == v1alpha1.ChangeDraining, nil
	})
	for i, job := range jobs {
		require.InDelta(t, 500, n.Host.PowerLimit(simhost.H100Address(i)), 0)
		s.Check(job.CheckRunning())
		job.Finish()
		clustertest.AwaitEqual(s, 400, func() (float64, error) { return n.Host.PowerLimit(simhost.H100Address(i)), nil })
	}
	policy.AwaitReady()
	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
}
