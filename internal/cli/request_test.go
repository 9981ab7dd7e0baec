package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
)

// start runs a command as an admin, and returns once the command has written its request.
func (n playedNode) start(command string, args ...string) *running {
	n.t.Helper()
	r := startWatch(n.t, append([]string{command, n.name, "--kubeconfig=" + n.Kubeconfig}, args...)...)
	r.await("leaves the work running")
	return r
}

func (n playedNode) run(command string, args ...string) outcome {
	return riser(n.t, "", append([]string{command, n.name, "--kubeconfig=" + n.Kubeconfig}, args...)...)
}

func testNames(t *testing.T, n playedNode) {
	n.run("quarantine", "GPU-a").expect(t, 1, "say with --reason")
	n.run("quarantine", "GPU-a", "--reason", strings.Repeat("x", 513)).expect(t, 1, "may have 512")
	n.run("quarantine", "14:00.0", "--reason=r").expect(t, 1, `no device with the address, ID or serial number "14:00.0"`, "0000:04:00.0, 0000:13:00.0")
	n.run("release", "222").expect(t, 1, "name one of 0000:23:00.0, 0000:33:00.0")
	n.run("release", "").expect(t, 1, "no device with")
	n.run("repair", "04:00.2").expect(t, 1, "0000:04:00.2 is no GPU in a pool", "choose one of 0000:13:00.0, 0000:23:00.0, 0000:33:00.0")
	n.run("check", "43:00.0").expect(t, 1, "is no GPU in a pool")
	n.run("check", "--timeout=-1s").expect(t, 1, "must not be negative")
	riser(t, "", "check", "typo", "--kubeconfig="+n.Kubeconfig).expect(t, 1, "is named typo")
	for _, word := range []string{slicedGPU, "13:00.0", "00000000:13:00.0", "gpu-A", "111"} {
		n.run("release", word).expect(t, 0, slicedGPU+" on names is neither quarantined nor faulty")
	}
	require.Empty(t, n.get().Annotations)
}

func testQuarantine(t *testing.T, n playedNode) {
	const reason = `it "drops" packets, often`
	n.addPod("holder", n.name, "cpu")
	n.annotate("quarantine.riser.io/0000-01-00.0", "this one was released with kubectl")
	r := startWatch(t, "quarantine", n.name, "04:00.2", "--reason", reason, n.beforeTheFirstWrite(func() { n.annotate(v1alpha1.AnnotationQuarantine, "GPU-b") }))
	r.await("Waiting for the operator")
	require.Equal(t, map[string]string{v1alpha1.AnnotationQuarantine: "GPU-b,0000:04:00.2", "quarantine.riser.io/0000-04-00.2": reason}, n.get().Annotations)

	n.assign(v1alpha1.DeviceNodeSpec{Quarantined: []string{"0000:04:00.2", "GPU-b"}})
	r.await("Waiting for the agent")
	n.report("problems: [{reason: JournalFailed, message: The disk is full.}]")
	r.await("Waiting for the agent. The disk is full.")
	n.report(`quarantined: [{name: "0000:04:00.2", device: "0000:04:00.2"}], holders: [{unit: "0000:04:00.2", namespace: default, pod: holder}]`)
	r.wait().expect(t, 0, "0000:04:00.2 on quarantine is quarantined", "still held by default/holder")

	t.Log("a release that the operator has yet to see would end the new quarantine too")
	n.annotate(v1alpha1.AnnotationRelease, slicedGPU)
	r = startWatch(t, "quarantine", n.name, "MIG-a0", "--reason=r", "--kubeconfig="+n.Kubeconfig)
	r.await("finish an earlier request")
	require.NotContains(t, n.get().Annotations[v1alpha1.AnnotationQuarantine], "MIG-a0")
	n.assign(*n.get().Spec, v1alpha1.AnnotationRelease)
	r.await("leaves the work running")
	n.assign(v1alpha1.DeviceNodeSpec{}, v1alpha1.AnnotationQuarantine)
	r.wait().expect(t, 1, "someone else has released MIG-a0")
}

func testRelease(t *testing.T, n playedNode) {
	const quarantinedCard = `{name: "13:00.0", device: "0000:13:00.0"}`
	n.annotate("quarantine.riser.io/GPU-c", "why")
	n.assign(v1alpha1.DeviceNodeSpec{Quarantined: []string{"13:00.0", "GPU-c"}})
	n.report(`faults: [` + xidFault + `], quarantined: [` + quarantinedCard + `, {name: GPU-c, device: "0000:33:00.0"}]`)
	n.run("release", "MIG-a0").expect(t, 1, "its whole card is quarantined: run `riser release release 13:00.0`")

	r := n.start("release", "33:00.0")
	require.Equal(t, map[string]string{v1alpha1.AnnotationRelease: "GPU-c"}, n.get().Annotations)
	n.assign(v1alpha1.DeviceNodeSpec{Unquarantined: []string{"GPU-c"}}, v1alpha1.AnnotationRelease)
	r.await("Waiting for the agent")
	n.report("faults: [" + xidFault + "]")
	r.wait().expect(t, 0, "Ended the quarantine of 0000:33:00.0", "it reported XID 119", "It stays out for its fault")
	require.Empty(t, n.get().Annotations)

	clearing := func(after string) outcome { return n.clear("GPU-c", wholeGPU, after) }
	require.NotContains(t, clearing("faults: ["+xidFault+"]").expect(t, 2, "a fault that clearing does not end").stdout, "Cleared")
	clearing("").expect(t, 0, "Cleared the fault XID of 0000:33:00.0")
}

// clear runs riser release for the device at an address, and plays the operator and an agent whose next report is after.
func (n playedNode) clear(word, address, after string) outcome {
	n.t.Helper()
	r := n.start("release", word)
	require.Equal(n.t, map[string]string{v1alpha1.AnnotationClearFault: address}, n.get().Annotations)
	n.assign(v1alpha1.DeviceNodeSpec{Cleared: []string{address}})
	r.await("Waiting for the agent")
	n.report(after)
	n.assign(v1alpha1.DeviceNodeSpec{}, v1alpha1.AnnotationClearFault)
	return r.wait()
}

func testTakingBack(t *testing.T, n playedNode) {
	takeBack := func(after string) outcome {
		n.report("repairs: [" + current(slicedGPU, "Waiting", "It waits for a slot.") + "]")
		return n.clear("MIG-a0", slicedGPU, "repairs: ["+after+"]")
	}
	takeBack(past(slicedGPU, "Cleared")).expect(t, 0, "Took back the request to repair or check "+slicedGPU)
	takeBack(current(slicedGPU, "Resetting", "It is being reset.")).expect(t, 2, "has begun, so it goes on", "It is being reset.")
	takeBack(past(slicedGPU, "Repaired")).expect(t, 0, "ended before it could be taken back")
}

func testReleaseOfAPort(t *testing.T, n playedNode) {
	const flaps = `faults: [{device: "0000:04:00.2", resourceName: example.com/vf, code: LinkFlap, message: its link flaps.},
		{device: "0000:04:00.3", resourceName: example.com/vf, code: LinkFlap, message: its link flaps.}]`
	n.report(flaps)
	n.clear("04:00.0", "0000:04:00.0", flaps).expect(t, 2, "a fault that clearing does not end", "its link flaps.")
}

func current(address, phase, message string) string {
	return `{device: "` + address + `", current: {attempt: a, cause: Request, since: "2026-01-01T00:00:00Z", remedy: Reset, phase: ` + phase + `, message: ` + message + `}}`
}

func past(address, outcome string) string {
	return `{device: "` + address + `", history: [{cause: Request, since: "2026-01-01T00:00:00Z", until: "2026-01-01T00:00:09Z", outcome: ` + outcome + `}]}`
}

// passOn plays the operator and the agent up to the agent's first report on the requests in an annotation.
func (n playedNode) passOn(action v1alpha1.RequestAction, annotation, report string) {
	var spec v1alpha1.DeviceNodeSpec
	for address := range strings.SplitSeq(n.get().Annotations[annotation], ",") {
		spec.Requests = append(spec.Requests, v1alpha1.DeviceRequest{ID: address, Action: action, Device: address})
	}
	n.assign(spec)
	n.report(report)
	n.assign(v1alpha1.DeviceNodeSpec{}, annotation)
}

func testRepair(t *testing.T, n playedNode) {
	n.report("repairs: [" + current(slicedGPU, "Stopped", "This is from before.") + "]")
	r := n.start("repair", "MIG-a1")
	require.Equal(t, slicedGPU, n.get().Annotations[v1alpha1.AnnotationRepair])
	n.passOn(v1alpha1.RequestRepair, v1alpha1.AnnotationRepair, "repairs: ["+current(slicedGPU, "Waiting", "It waits for a slot.")+`],
		change: {hash: h, reason: Repair, phase: Waiting, policies: [p], drain: Wait},
		conditions: [{type: Ready, status: "False", reason: WaitingForSlot, message: The rollout is paused., lastTransitionTime: "2026-01-01T00:00:00Z"}]`)
	n.report("repairs: [" + current(slicedGPU, "Resetting", "It is being reset.") + "]")
	n.report("repairs: [" + past(slicedGPU, "Repaired") + "]")
	o := r.wait().expect(t, 0, "the request is for that whole GPU", "(repair, Waiting): It waits for a slot. WaitingForSlot: The rollout is paused.",
		"It is being reset.", slicedGPU+" on repair is repaired")
	require.Equal(t, 1, strings.Count(o.stdout, "It waits for a slot."))

	t.Log("an earlier repair is no answer to this request")
	r = n.start("repair", slicedGPU)
	n.passOn(v1alpha1.RequestRepair, v1alpha1.AnnotationRepair, "repairs: ["+past(slicedGPU, "Repaired")+`], warnings: ["`+slicedGPU+` has no driver."]`)
	r.wait().expect(t, 2, "was left as it is. "+slicedGPU+" has no driver.")

	r = n.start("repair", wholeGPU)
	n.passOn(v1alpha1.RequestRepair, v1alpha1.AnnotationRepair, "repairs: ["+current(wholeGPU, "Stopped", "Replace it.")+`],
		faults: [{device: "0000:33:00.0", resourceName: nvidia.com/gpu, code: ECC, recovery: Replace, serial: "222", message: it counts errors.}]`)
	r.wait().expect(t, 2, "did not pass", "Replace it.", "Its serial number is 222.")
}

func testCheck(t *testing.T, n playedNode) {
	r := n.start("check")
	require.Equal(t, slicedGPU+","+sharedGPU+","+wholeGPU, n.get().Annotations[v1alpha1.AnnotationCheck])
	finished := past(slicedGPU, "Passed") + ", " + past(sharedGPU, "Unchecked")
	n.passOn(v1alpha1.RequestCheck, v1alpha1.AnnotationCheck, "repairs: ["+finished+", "+current(wholeGPU, "Waiting", "It waits for pod a/b.")+"]")
	r.await("It waits for pod a/b.")
	n.report("repairs: [" + finished + ", " + past(wholeGPU, "Passed") + "]")
	r.wait().expect(t, 2, slicedGPU+" on check passed its check", sharedGPU+" on check has not passed a check: the outcome is Unchecked", wholeGPU+" on check passed")
}

func testImpatience(t *testing.T, n playedNode) {
	n.start("check", "GPU-c").interrupt().expect(t, 1, "The work goes on")
	n.run("check", "GPU-b", "--timeout=1s").expect(t, 1, "--timeout 1s has passed")
	require.Contains(t, n.get().Annotations[v1alpha1.AnnotationCheck], wholeGPU)

	r := n.start("repair", "GPU-c")
	must(t, n.admin.Delete(t.Context(), n.get()))
	r.wait().expect(t, 1, "was deleted meanwhile")
}
