//go:build kernel

package kernel

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/guest"
)

// report is what the workload prints.
type report struct {
	Beat           int
	Nodes, Denied  []string
	IDs, Variables map[string]string
}

// workloads is a namespace that admits only pods without any privilege.
func workloads() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name:   "workloads",
		Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
}

// run starts a workload with one unit of a resource, and returns its first report.
func (l lab) run(name, resourceName string, args ...string) report {
	l.Helper()
	pod := workload(name, resourceName)
	pod.Spec.Containers[0].Args = args
	return l.start(pod)
}

// start starts a workload that a drain may evict, and returns its first report.
func (l lab) start(pod *corev1.Pod) report {
	l.Helper()
	l.ok(cluster.GiveController(l.Context(), l.client, pod))
	l.ok(l.client.Create(l.Context(), pod))
	return l.report(pod.Name)
}

func workload(name, resourceName string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: workloads().Name, Name: name},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			Containers: []corev1.Container{{
				Name:            "workload",
				Image:           guest.Image("workload"),
				ImagePullPolicy: corev1.PullNever,
				Resources:       corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceName(resourceName): resource.MustParse("1")}},
				SecurityContext: &corev1.SecurityContext{
					RunAsUser:                new(int64(1000)),
					RunAsNonRoot:             new(true),
					AllowPrivilegeEscalation: new(false),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
}

func (l lab) pod(name string) *corev1.Pod {
	l.Helper()
	pod := &corev1.Pod{}
	l.ok(l.client.Get(l.Context(), client.ObjectKey{Namespace: workloads().Name, Name: name}, pod))
	return pod
}

// report returns a running workload's latest report.
func (l lab) report(name string) (latest report) {
	l.Helper()
	l.eventually(func() error {
		pod := l.pod(name)
		switch {
		case pod.Status.Phase == corev1.PodPending:
			return fmt.Errorf("pod %s is pending: %+v", name, pod.Status)
		case pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil:
			l.Fatalf("pod %s is ending or has ended: %+v", name, pod.Status)
		}
		// The runtime puts a time, a stream and a tag before each line.
		line := l.sh(`tail -n 1 /var/log/pods/*_$1/workload/$2.log | cut -d ' ' -f 4-`, string(pod.UID), fmt.Sprint(pod.Status.ContainerStatuses[0].RestartCount))
		if err := json.Unmarshal([]byte(line), &latest); err != nil {
			return fmt.Errorf("pod %s printed %q: %w", name, line, err)
		}
		return nil
	})
	return latest
}

// undisturbed checks that a workload still runs, and reads what it did before from its devices.
func (l lab) undisturbed(name string, before report) {
	l.Helper()
	since := l.report(name).Beat
	l.eventually(func() error {
		now := l.report(name)
		// The next report may have been under way already.
		if now.Beat < since+2 {
			return fmt.Errorf("pod %s has stopped reporting", name)
		}
		now.Beat = before.Beat
		l.equal("what pod "+name+" sees", now, before)
		return nil
	})
}

// agent waits for an agent pod that runs and satisfies want.
func (l lab) agent(want func(corev1.Pod) bool) (agent corev1.Pod) {
	l.Helper()
	l.eventually(func() error {
		var pods corev1.PodList
		l.ok(l.client.List(l.Context(), &pods, client.MatchingLabels{"app.kubernetes.io/component": "agent"}))
		i := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool {
			return len(pod.Status.ContainerStatuses) == 1 && pod.Status.ContainerStatuses[0].State.Running != nil && want(pod)
		})
		if i < 0 {
			return fmt.Errorf("no such agent runs: %+v", pods.Items)
		}
		agent = pods.Items[i]
		return nil
	})
	return agent
}

func anyPod(corev1.Pod) bool { return true }

// kill sends SIGKILL to a pod's only container.
func (l lab) kill(pod corev1.Pod) {
	l.Helper()
	l.sh(`ctr --namespace k8s.io tasks kill --signal KILL $1`, containerID(&pod))
}

func containerID(pod *corev1.Pod) string {
	return strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
}

// unit returns systemd's unit for a pod's only container.
func unit(pod *corev1.Pod) string { return "cri-containerd-" + containerID(pod) + ".scope" }

// pid returns the guest's ID of the process of a pod's only container.
func (l lab) pid(pod *corev1.Pod) string {
	l.Helper()
	return l.sh(`cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/$1/init.pid`, containerID(pod))
}
