//go:build kernel

package kernel

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/guest"
	"riser.io/riser/internal/lab/process"
)

// TestSandbox starts a daemon as the agent starts that of MPS, from a pod with the agent's rights.
func TestSandbox(t *testing.T) {
	program := filepath.Join(t.TempDir(), "sandboxer")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", program, "./sandboxer")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	_, err := process.Output(build)
	lab{T: t}.ok(err)
	l := boot(t, guest.Options{Programs: map[string]string{"/usr/bin/sandboxer": program}})
	join(l)

	const processes = `cat ` + host.SandboxesCgroup + `/test/cgroup.procs`
	// A driver container mounts its root on the host in this way.
	l.sh(`mkdir -p /run/driver && mount --rbind / /run/driver && mount --make-rslave /run/driver`)
	for i, root := range []string{"/", "/run/driver"} {
		agent := l.sandboxer(fmt.Sprint("start-", i), nil, "start", root)
		var daemon string
		l.eventually(func() error {
			if daemon = l.sh(`cat /run/daemon.pid 2>/dev/null || true`); daemon == "" {
				return fmt.Errorf("no daemon runs: %+v", l.statusOf(agent))
			}
			return nil
		})
		before := l.sh(processes)
		l.equal("the sandbox's processes", len(strings.Fields(before)), 2)

		l.remove(agent)
		l.sh(`systemctl restart containerd && systemctl daemon-reload`)
		l.equal("the processes after their pod has gone", l.sh(processes), before)

		mounts := map[string]string{"/tmp": host.SandboxTmp("test"), "/dev/shm": host.SandboxShm("test")}
		withProof := map[string]string{"/tmp": mounts["/tmp"], "/dev/shm": mounts["/dev/shm"], "/run/proof": "/proc/" + daemon + "/limits"}
		l.awaitSuccess(l.sandboxer(fmt.Sprint("client-", i), withProof, "look"))

		// The other process keeps the socket listening.
		l.sh(`kill -9 $1; while [ -e /proc/$1 ]; do sleep 0.1; done; rm /run/daemon.pid`, daemon)
		l.awaitSuccess(l.sandboxer(fmt.Sprint("late-", i), mounts, "look"))

		l.awaitSuccess(l.sandboxer(fmt.Sprint("stop-", i), nil, "stop"))
		l.equal("what is left", l.sh(`ls -d $1 $2 2>/dev/null || true`, host.SandboxesDir, host.SandboxesCgroup), "")
	}
}

// sandboxer runs that program in a pod: a plain one with these mounts or, without any, one like the agent's.
func (l lab) sandboxer(name string, mounts map[string]string, args ...string) *corev1.Pod {
	l.Helper()
	container := corev1.Container{
		Name: "sandboxer", Image: guest.Image("workload"), ImagePullPolicy: corev1.PullNever, Command: []string{"/sandboxer"}, Args: args,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}, Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever}}
	mount := func(source, target string, propagation corev1.MountPropagationMode) {
		volume := fmt.Sprint("volume-", len(pod.Spec.Volumes))
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: source}}})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: target, MountPropagation: &propagation})
	}
	mount("/usr/bin/sandboxer", "/sandboxer", corev1.MountPropagationNone)
	for target, source := range mounts {
		mount(source, target, corev1.MountPropagationNone)
	}
	if mounts == nil {
		mount("/", "/host", corev1.MountPropagationHostToContainer)
		pod.Spec.HostNetwork, pod.Spec.HostPID = true, true
		container.SecurityContext = &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))}
	}
	pod.Spec.Containers = []corev1.Container{container}
	l.eventually(func() error { return l.client.Create(l.Context(), pod) }) // The namespace's service account may be yet to come.
	return pod
}

// statusOf ends the test if the pod has failed.
func (l lab) statusOf(pod *corev1.Pod) corev1.PodStatus {
	l.Helper()
	l.ok(l.client.Get(l.Context(), client.ObjectKeyFromObject(pod), pod))
	if pod.Status.Phase == corev1.PodFailed {
		l.Fatalf("%s has failed: %v", pod.Name, &pod.Status)
	}
	return pod.Status
}

func (l lab) awaitSuccess(pod *corev1.Pod) {
	l.Helper()
	l.eventually(func() error { return differ("the phase of "+pod.Name, l.statusOf(pod).Phase, corev1.PodSucceeded) })
}
