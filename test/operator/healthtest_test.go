package operator_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// testedNode returns a node whose policy has a test that may run for five minutes.
func testedNode(t *testing.T) *node {
	n := newNode(t, "a", script{})
	p := newPolicy(t, "p", func(p *v1alpha1.DevicePolicy) {
		p.Spec.Health = &v1alpha1.Health{Test: &v1alpha1.HealthTest{Image: "diag:1", Command: []string{"run"}, Timeout: &metav1.Duration{Duration: 5 * time.Minute}}}
	})
	eventually(t, p.counts(1, 1, 0, 0))
	return n
}

// underTest offers a GPU's seven slices to its test.
func underTest(device, attempt string) amendment {
	return func(s *v1alpha1.DeviceNodeStatus) {
		s.Pools = append(s.Pools, v1alpha1.PoolStatus{ResourceName: v1alpha1.TestResource(device), Count: 7})
		s.Repairs = []v1alpha1.DeviceRepairs{{Device: device, Current: &v1alpha1.CurrentRepair{
			Attempt: attempt, Cause: v1alpha1.CauseRequest, Since: metav1.Now(), Phase: v1alpha1.RepairTesting,
		}}}
	}
}

func testPods(t *testing.T) []corev1.Pod {
	var pods corev1.PodList
	must(t, admin.List(t.Context(), &pods, client.InNamespace(namespace), client.MatchingLabels{"app.kubernetes.io/component": "health-test"}))
	return pods.Items
}

// testPodsAre expects "live" or "deleted" for each pod.
func testPodsAre(t *testing.T, want string) expectation {
	return func() error {
		got := joined(testPods(t), func(p corev1.Pod) string {
			if p.DeletionTimestamp != nil {
				return "deleted"
			}
			return "live"
		})
		if got != want {
			return fmt.Errorf("the tests' pods: got %q, want %q", got, want)
		}
		return nil
	}
}

// setTestPod waits for the one pod, and gives it a phase and its container a state.
func setTestPod(t *testing.T, phase corev1.PodPhase, state string) *corev1.Pod {
	t.Helper()
	eventually(t, testPodsAre(t, "live"))
	pod := &testPods(t)[0]
	must(t, admin.Status().Patch(t.Context(), pod, mergePatch(fmt.Sprintf(`{"status":{"phase":%q,"containerStatuses":[{"name":"test","state":%s}]}}`, phase, state))))
	return pod
}

func (n *node) result(want, words string) expectation {
	return n.spec("test results", want, func(s *v1alpha1.DeviceNodeSpec) string {
		return joined(s.TestResults, func(r v1alpha1.TestResult) string {
			if !strings.Contains(r.Message, words) {
				return r.Message
			}
			return r.Attempt + ":" + string(r.Outcome)
		})
	})
}

func TestAHealthTestRunsOnceAndLeavesNothing(t *testing.T) {
	o := begin(t)
	n, name := testedNode(t), v1alpha1.TestResource(gpu)
	n.play(func(s *script) { s.slowKubelet, s.amend = true, underTest(gpu, "1") })
	stays(t, testPodsAre(t, ""), n.is("True/Ready"))
	n.play(func(s *script) { s.slowKubelet = false })
	pod := setTestPod(t, corev1.PodRunning, `{"running":{}}`)
	container := pod.Spec.Containers[0]
	require.Equal(t, "a diag:1 [run] 7", fmt.Sprint(pod.Spec.NodeName, " ", container.Image, " ", container.Command, " ", new(container.Resources.Limits[corev1.ResourceName(name)])))
	require.Equal(t, n.own().UID, metav1.GetControllerOf(pod).UID)
	require.Empty(t, pod.Spec.Volumes, "the pod has no token")
	require.False(t, *container.SecurityContext.AllowPrivilegeEscalation)
	require.Contains(t, pod.Spec.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists})

	t.Log("the result outlasts the pod and the operator")
	o.stop()
	setTestPod(t, corev1.PodFailed, `{"terminated":{"exitCode":226,"message":"memory: Fail"}}`)
	o = startOperator(t)
	failed := []expectation{n.result("1:Failed", "226. memory: Fail"), testPodsAre(t, "")}
	eventually(t, failed...)
	o.stop()
	o = startOperator(t)
	stays(t, failed...)

	n.amend(underTest(gpu, "2"))
	setTestPod(t, corev1.PodSucceeded, `{"terminated":{"exitCode":0}}`)
	eventually(t, n.result("2:Passed", ""), testPodsAre(t, ""))

	t.Log("a pod that is no longer wanted goes, and the next waits for its device")
	n.amend(underTest(gpu, "3"))
	pod = setTestPod(t, corev1.PodRunning, `{"running":{}}`)
	n.amend(underTest(gpu, "4"))
	stays(t, testPodsAre(t, "deleted"), n.result("", ""))
	must(t, admin.Delete(t.Context(), pod, client.GracePeriodSeconds(0)))
	setTestPod(t, corev1.PodFailed, `{"terminated":{"exitCode":128,"reason":"StartError"}}`)
	eventually(t, n.result("4:NotStarted", "StartError"))

	n.amend(nil)
	stays(t, n.result("", ""), testPodsAre(t, ""), n.offers("example.com/p"))

	t.Log("the kubelet puts the test's name back, which is removed again only after a pause")
	o.ahead.Store(int64(-time.Hour))
	must(t, n.advertise(name, 0))
	stays(t, n.offers("example.com/p "+name))
	o.ahead.Store(int64(time.Hour))
	n.amend(func(s *v1alpha1.DeviceNodeStatus) { s.Summary = "an event" })
	eventually(t, n.offers("example.com/p"))
}

func TestAHealthTestThatTakesTooLongOrIsRefusedEnds(t *testing.T) {
	o := begin(t)
	n := testedNode(t)
	skip := func(ahead time.Duration) {
		stays(t, n.result("", ""))
		o.ahead.Store(int64(ahead))
		n.annotate("example.com/wake", ahead.String())
	}
	n.amend(underTest(gpu, "1"))
	// The node's clock is years behind.
	pod := setTestPod(t, corev1.PodRunning, `{"running":{"startedAt":"2001-01-01T00:00:00Z"}}`)
	skip(6 * time.Minute)
	eventually(t, n.result("1:Failed", "timeout of 5m"), testPodsAre(t, "deleted"))
	must(t, admin.Delete(t.Context(), pod, client.GracePeriodSeconds(0)))

	n.amend(underTest(gpu, "2"))
	pod = setTestPod(t, corev1.PodPending, `{"waiting":{"reason":"ContainerCreating"}}`)
	skip(16 * time.Minute)
	eventually(t, n.result("2:NotStarted", "not running after 15m"), testPodsAre(t, "deleted"))
	must(t, admin.Delete(t.Context(), pod, client.GracePeriodSeconds(0)))

	t.Log("the end of a test cannot be seen on a node that is cut off")
	o.ahead.Store(0)
	n.amend(underTest(gpu, "3"))
	pod = setTestPod(t, corev1.PodRunning, `{"running":{}}`)
	n.setReady(corev1.ConditionUnknown)
	skip(30 * time.Minute)
	eventually(t, n.result("3:NotStarted", "stopped reporting"), testPodsAre(t, "deleted"))
	must(t, admin.Delete(t.Context(), pod, client.GracePeriodSeconds(0)))
	n.setReady(corev1.ConditionTrue)

	n.amend(underTest("no address", "4"))
	eventually(t, n.result("4:NotStarted", "refused"))
}
