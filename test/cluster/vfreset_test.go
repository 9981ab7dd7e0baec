package cluster_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// asATenant sets what a CNI plugin would for a pod.
func asATenant(vf *host.VFSettings) {
	vf.VLAN, vf.Trust, vf.SpoofCheck, vf.MaxRate, vf.LinkState = 100, true, !vf.SpoofCheck, 1000, 2
}

func vfSettings(s *clustertest.Scenario, n *clustertest.Node, vf string) (settings host.VFSettings) {
	s.Check(n.Host.ConfigureVF(vf, func(now *host.VFSettings) { settings = *now }))
	return settings
}

func TestAVFReachesItsNextPodAsItWasFirstOffered(t *testing.T) {
	for name, fields := range map[string]string{"plugin": "", "vfio": "mode: VFIO", "dra": "api: DRA"} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			n, resource := s.Node(connectX5()), own(s, "vf")
			s.Check(n.Host.SetNumVFs(port0, 2))
			for _, vf := range n.Device(port0).VFs {
				s.Check(n.Host.ConfigureVF(vf, func(byHand *host.VFSettings) { byHand.VLAN = 7 }))
			}
			s.Policy("vfs", vfPolicy(resource, port0, 2, fields)).AwaitReady()
			start := func() *clustertest.Pod {
				if name == "dra" {
					return n.Pod(nil, s.Claim(resource, 1))
				}
				return n.Pod(clustertest.Limits{resource: 1})
			}
			first, neighbour := start(), start()
			vf, neighbours := first.AwaitRunning().Devices[resource][0], neighbour.AwaitRunning().Devices[resource][0]
			found := vfSettings(s, n, vf)
			require.Equal(t, 7, found.VLAN)
			require.False(t, slices.ContainsFunc(n.Host.Writes(), func(w simhost.Write) bool { return w.Op == simhost.OpVFSettings }))
			s.Check(n.Host.ConfigureVF(vf, asATenant))
			s.Check(n.Host.ConfigureVF(neighbours, asATenant))
			inUse := vfSettings(s, n, neighbours)

			n.Agent.Kill()
			s.Check(n.Kubelet.Restart())
			first.Delete()
			first.AwaitGone()
			n.AwaitReady()
			require.Equal(t, []string{vf}, start().AwaitRunning().Devices[resource])
			require.Equal(t, found, vfSettings(s, n, vf))
			require.Equal(t, inUse, vfSettings(s, n, neighbours))
		})
	}
}

func TestAVFInUseIsNeitherRecordedNorReset(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(connectX5()), own(s, "vf")
	s.Policy("vfs", vfPolicy(resource, port0, 1, "mode: VFIO")).AwaitReady()
	vf, pod := n.Device(port0).VFs[0], n.Pod(clustertest.Limits{resource: 1})
	pod.AwaitRunning()
	clean := vfSettings(s, n, vf)
	replace := func(meanwhile func()) {
		pod.Delete()
		pod.AwaitGone()
		meanwhile()
		pod = n.Pod(clustertest.Limits{resource: 1})
		pod.AwaitRunning()
	}

	t.Log("an agent without a record, as after an upgrade, finds a pod's settings")
	s.Check(n.Host.ConfigureVF(vf, asATenant))
	inUse := vfSettings(s, n, vf)
	n.Agent.Hold()
	const record = "/var/run/riser/vfs.json"
	s.Check(n.Host.Files().Remove(record))
	n.Agent.Release()
	clustertest.AwaitEqual(s, true, func() (bool, error) { return n.Host.Files().Exists(record), nil })
	n.AwaitReady()
	require.Equal(t, inUse, vfSettings(s, n, vf))
	replace(func() { s.Check(n.Host.ConfigureVF(vf, func(now *host.VFSettings) { *now = clean })) })
	require.Equal(t, clean, vfSettings(s, n, vf))
	replace(func() { s.Check(n.Host.ConfigureVF(vf, asATenant)) })
	require.Equal(t, clean, vfSettings(s, n, vf))

	t.Log("the kubelet gives out a VF that its last pod still has open")
	pod.Delete()
	pod.AwaitGone()
	s.Check(n.Host.ConfigureVF(vf, asATenant))
	_, err := n.Host.Hold("testpmd", vf)
	s.Check(err)
	pod = n.Pod(clustertest.Limits{resource: 1})
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		now, err := pod.Get()
		return strings.Contains(now.Status.String(), "device or resource busy"), err
	})
	require.Equal(t, inUse, vfSettings(s, n, vf))
}

func TestAVFIsResetAlsoAfterItHasMovedToVFIO(t *testing.T) {
	s := parallel(t)
	n, resource, dpdk := s.Node(connectX5()), own(s, "vf"), own(s, "dpdk")
	policy := s.Policy("vfs", vfPolicy(resource, port0, 1, ""))
	policy.AwaitReady()
	vf := n.Device(port0).VFs[0]
	clean := vfSettings(s, n, vf)
	s.Check(n.Host.ConfigureVF(vf, asATenant))
	policy.Update(vfPolicy(dpdk, port0, 1, "mode: VFIO"))
	policy.AwaitReady()
	n.Pod(clustertest.Limits{dpdk: 1}).AwaitRunning()
	require.Equal(t, clean, vfSettings(s, n, vf))
}

func TestAVFThatCannotBeResetIsRefused(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(connectX5()), own(s, "vf")
	policy := s.Policy("vfs", vfPolicy(resource, port0, 1, ""))
	policy.AwaitReady()
	s.Check(n.Host.ConfigureVF(n.Device(port0).VFs[0], asATenant))
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpVFSettings {
			return syscall.EPERM
		}
		return apply()
	})
	pod := n.Pod(clustertest.Limits{resource: 1})
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		now, err := pod.Get()
		return strings.Contains(now.Status.Message, "operation not permitted"), err
	})
	policy.Delete()
	n.AwaitAsFound()
}

func TestAVFWhoseCardDoesNotAnswerForItIsNotHandedOutAsItWasLeft(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(connectX5()), own(s, "vf")
	s.Policy("vfs", vfPolicy(resource, port0, 1, "")).AwaitReady()
	vf := n.Device(port0).VFs[0]
	clean := vfSettings(s, n, vf)
	s.Check(n.Host.ConfigureVF(vf, asATenant), n.Host.SetInReset(vf, true))

	refused := n.Pod(clustertest.Limits{resource: 1})
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		pod, err := refused.Get()
		return err == nil && strings.Contains(pod.Status.Message, "does not answer for the VF"), err
	})
	s.Check(n.Host.SetInReset(vf, false))
	n.Pod(clustertest.Limits{resource: 1}).AwaitRunning()
	require.Equal(t, clean, vfSettings(s, n, vf))
}
