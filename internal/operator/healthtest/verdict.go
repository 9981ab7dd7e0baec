package healthtest

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// maxOutput is how much of a test's output a result quotes, in bytes. The rest of a message must fit beside it.
const maxOutput = 600

var (
	// cannotStart are the reasons of a waiting container that waiting does not mend.
	cannotStart = []string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError", "CreateContainerError"}
	// notItsOwnExit are the reasons of a terminated container whose exit code is not the test's: the command
	// could not be run, the node ran out of memory, or the node restarted.
	notItsOwnExit = []string{"StartError", "ContainerCannotRun", "OOMKilled", "ContainerStatusUnknown", "Unknown"}
)

// verdict returns the result that a pod's status shows, or nil if it shows none yet. Only the test's own exit, or
// its timeout, counts against the device.
func (t test) verdict(pod *corev1.Pod) *v1alpha1.TestResult {
	state := containerState(pod)
	ended := state.Terminated
	ranToItsEnd := ended != nil && !slices.Contains(notItsOwnExit, ended.Reason)
	switch {
	case ranToItsEnd && !ended.StartedAt.IsZero() && ended.FinishedAt.Sub(ended.StartedAt.Time) > t.timeout:
		return t.timedOut()
	case pod.Status.Reason != "":
		return t.result(v1alpha1.TestNotStarted, "The kubelet refused or ended the test's pod (%s). %s", pod.Status.Reason, pod.Status.Message)
	case pod.DeletionTimestamp != nil, slices.ContainsFunc(pod.Status.Conditions, isDisruption):
		return t.result(v1alpha1.TestNotStarted, "The test's pod was evicted or deleted.")
	case ranToItsEnd && ended.ExitCode == 0:
		return t.result(v1alpha1.TestPassed, "")
	case ranToItsEnd:
		return t.result(v1alpha1.TestFailed, "The test exited with %d. %s", ended.ExitCode, tail(ended.Message))
	case ended != nil:
		return t.result(v1alpha1.TestNotStarted, "The test's container could not run (%s). %s", ended.Reason, tail(ended.Message))
	case state.Waiting != nil && slices.Contains(cannotStart, state.Waiting.Reason):
		return t.result(v1alpha1.TestNotStarted, "A container of the image %s cannot start (%s). Check health.test, and the chart's imagePullSecrets. %s",
			t.spec.Image, state.Waiting.Reason, state.Waiting.Message)
	case pod.Status.Phase == corev1.PodFailed:
		return t.result(v1alpha1.TestNotStarted, "The test's pod failed before its container had ended. %s", pod.Status.Message)
	default:
		return nil
	}
}

func containerState(pod *corev1.Pod) corev1.ContainerState {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == containerName {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

func isDisruption(c corev1.PodCondition) bool {
	return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
}

func (t test) timedOut() *v1alpha1.TestResult {
	return t.result(v1alpha1.TestFailed, "The test ran for longer than its timeout of %s.", t.timeout)
}

func (t test) result(outcome v1alpha1.TestOutcome, format string, args ...any) *v1alpha1.TestResult {
	return &v1alpha1.TestResult{Attempt: t.attempt, Outcome: outcome, Message: checks.Clip(strings.TrimSpace(fmt.Sprintf(format, args...)))}
}

// tail returns the end of a test's output, which is where its verdict is, on one line.
func tail(output string) string {
	output = strings.Join(strings.Fields(output), " ")
	if len(output) > maxOutput {
		output = "…" + strings.ToValidUTF8(output[len(output)-maxOutput:], "")
	}
	return output
}
