package healthtest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

const (
	// serviceAccount is the chart's. It has no rights, and gives the pods the chart's image pull secrets.
	serviceAccount = "riser-health-test"
	containerName  = "test"
	// startTimeout is how long a test may take to start. The vendors' images have many gigabytes.
	startTimeout = 15 * time.Minute
	// defaultTimeout is the API's default for health.test.timeout.
	defaultTimeout = 10 * time.Minute
)

// podLabels select the tests' pods.
func podLabels() labels.Set {
	return labels.Set{"app.kubernetes.io/name": "riser", "app.kubernetes.io/component": "health-test"}
}

// test is one run of health.test that an agent asks for.
type test struct {
	attempt, podName string
	resource         corev1.ResourceName
	// units is how many the agent offers under that name: one GPU, or all of its slices.
	units   int64
	spec    *v1alpha1.HealthTest
	timeout time.Duration
}

// testsOf returns the tests that a node's agent waits for.
func testsOf(s checks.State) (tests []test) {
	spec := new(s.Spec()).Health().Test
	if spec == nil {
		return nil
	}
	for _, device := range s.DeviceNode.Status.Repairs {
		if device.Current == nil || device.Current.Phase != v1alpha1.RepairTesting {
			continue
		}
		name := v1alpha1.TestResource(device.Device)
		pool, _ := fleet.First(s.DeviceNode.Status.Pools, func(p v1alpha1.PoolStatus) bool { return p.ResourceName == name })
		// The name is the same for every operator, so that an attempt never has two pods.
		sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %s", s.DeviceNode.UID, device.Device, device.Current.Attempt))
		tests = append(tests, test{
			attempt: device.Current.Attempt, podName: fmt.Sprintf("riser-test-%x", sum[:8]),
			resource: corev1.ResourceName(name), units: int64(pool.Count),
			spec: spec, timeout: cmp.Or(spec.Timeout, &metav1.Duration{Duration: defaultTimeout}).Duration,
		})
	}
	return tests
}

// pod returns the test's pod.
func (t test) pod(namespace string, node *v1alpha1.DeviceNode) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: t.podName, Labels: podLabels(), OwnerReferences: fleet.OwnedBy(node, "DeviceNode")},
		Spec: corev1.PodSpec{
			NodeName:                      node.Name,
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			RestartPolicy:                 corev1.RestartPolicyNever,
			ServiceAccountName:            serviceAccount,
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			TerminationGracePeriodSeconds: new(int64(5)),
			// The kubelet ends a test that no operator is there to end.
			ActiveDeadlineSeconds: new(int64((startTimeout + t.timeout).Seconds())),
			Containers: []corev1.Container{{
				Name: containerName, Image: t.spec.Image, Command: slices.Clone(t.spec.Command),
				Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{t.resource: *resource.NewQuantity(t.units, resource.DecimalSI)}},
				// NVIDIA's images ask a runtime that has its hook for every GPU.
				Env:                      []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
}

// holdsDevice reports whether a pod has yet to give the test's device back.
func (t test) holdsDevice(pod corev1.Pod) bool {
	_, asks := pod.Spec.Containers[0].Resources.Limits[t.resource]
	return asks && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}
