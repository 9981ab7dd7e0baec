package healthtest

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
)

func TestOnlyATestsOwnExitOrTimeoutCountsAgainstTheDevice(t *testing.T) {
	const passed, failed, notStarted = v1alpha1.TestPassed, v1alpha1.TestFailed, v1alpha1.TestNotStarted
	state := func(text string) string { return "containerStatuses: [{name: test, state: {" + text + "}}]" }
	killed := state("terminated: {exitCode: 137, reason: Error}")
	for _, tc := range []struct {
		metadata, status string
		want             v1alpha1.TestOutcome
		words            string
	}{
		{status: "phase: Pending"},
		{status: state("waiting: {reason: ContainerCreating}")},
		{status: state("running: {}")},
		{status: state("terminated: {exitCode: 0}"), want: passed},
		{status: state("terminated: {exitCode: 1, message: " + strings.Repeat("chatter ", 400) + "verdict}"), want: failed, words: "chatter verdict"},
		{status: state("terminated: {exitCode: 0, startedAt: '2001-01-01T00:00:00Z', finishedAt: '2001-01-01T00:01:01Z'}"), want: failed, words: "timeout"},
		{status: state("waiting: {reason: ImagePullBackOff}"), want: notStarted, words: "diag:1"},
		{status: state("terminated: {exitCode: 128, reason: StartError}"), want: notStarted},
		{status: state("terminated: {exitCode: 137, reason: OOMKilled}"), want: notStarted},
		{status: state("terminated: {exitCode: 255, reason: Unknown}"), want: notStarted},
		{status: "phase: Failed, reason: UnexpectedAdmissionError", want: notStarted, words: "UnexpectedAdmissionError"},
		{status: "phase: Failed, reason: Evicted, " + killed, want: notStarted},
		{status: "conditions: [{type: DisruptionTarget, status: 'True'}], " + killed, want: notStarted},
		{metadata: "deletionTimestamp: '2001-01-01T00:00:00Z'", status: state("terminated: {exitCode: 0}"), want: notStarted},
	} {
		var pod corev1.Pod
		require.NoError(t, yaml.UnmarshalStrict([]byte("{metadata: {"+tc.metadata+"}, status: {"+tc.status+"}}"), &pod))
		got := test{spec: &v1alpha1.HealthTest{Image: "diag:1"}, timeout: time.Minute}.verdict(&pod)
		if tc.want == "" {
			require.Nil(t, got, tc.status)
			continue
		}
		require.NotNil(t, got, tc.status)
		require.Equal(t, tc.want, got.Outcome, tc.status)
		require.Contains(t, got.Message, tc.words)
	}
}
