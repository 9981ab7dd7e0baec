//go:build kernel

package kernel

import (
	"testing"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/guest"
	"riser.io/riser/internal/lab/programs"
)

// setCDI replaces the line about CDI in containerd's configuration, and restarts containerd.
func (l lab) setCDI(line string) {
	l.Helper()
	l.sh(`sed -i "s/.*enable_cdi.*/$1/" /etc/containerd/config.toml; systemctl restart containerd`, line)
}

// reportsThatCDIIsOff uses Debian's containerd 1.7, in which that is the default.
func reportsThatCDIIsOff(l lab) {
	const name = "without-cdi"
	l.setCDI("# enable_cdi is unset.")
	l.apply(mainPolicy, pools(4))
	l.says(l.waitNotReady(mainPolicy, v1alpha1.ReasonCDIDisabled), "runs containerd 1.7")
	pod := workload(name, "example.com/dpdk")
	pod.Spec.Containers[0].Args = []string{"only-list"}
	l.equal("the pod's /dev/vfio", l.start(pod).Nodes, []string{})
	l.remove(pod)
	l.remove(l.policy(mainPolicy))

	l.setCDI("enable_cdi = false")
	l.apply(mainPolicy, pools(4))
	l.says(l.waitNotReady(mainPolicy, v1alpha1.ReasonCDIDisabled), "sets enable_cdi = false")

	l.setCDI("enable_cdi = true")
	hasPools(l, 4)
	runsWithVF(l, "with-cdi")
	l.remove(l.pod("with-cdi"))
	l.remove(l.policy(mainPolicy))
}

// TestContainerd2 puts containerd 2 in place of Debian's, and leaves CDI at its default.
func TestContainerd2(t *testing.T) {
	options := guest.Options{Programs: map[string]string{}}
	for _, program := range []programs.Program{programs.Containerd, programs.ContainerdShim, programs.Ctr} {
		path, err := programs.Path(t.Context(), program)
		lab{T: t}.ok(err)
		options.Programs["/usr/bin/"+string(program)] = path
	}
	l := boot(t, options)
	l.setCDI("# enable_cdi is unset.")
	join(l)
	l.says(l.node().Status.NodeInfo.ContainerRuntimeVersion, "containerd://2.")
	install(l, release(l))
	makesPools(l)
	holder := runsWithVF(l, "holder")
	l.reloadSystemd("holder")
	l.undisturbed("holder", holder)
	runsWithClaim(l)
}
