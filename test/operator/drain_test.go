package operator_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// workload runs a Job's pod that has one unit of example.com/p, and the label app=NAME.
func (n *node) workload(name string, options ...func(*corev1.Pod)) *corev1.Pod {
	n.t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: workloads, Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "job", Image: "job", Resources: corev1.ResourceRequirements{
			Limits: corev1.ResourceList{"example.com/p": resource.MustParse("1")},
		}}}},
	}
	ownedBy("Job", name)(pod)
	for _, option := range options {
		option(pod)
	}
	return n.run(pod)
}

func ownedBy(kind, name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: kind, Name: name, UID: "owner", Controller: new(true)}}
	}
}

func bare(pod *corev1.Pod) { pod.OwnerReferences = nil }

func withScratch(pod *corev1.Pod) {
	pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
}

func alsoEvict(kinds ...v1alpha1.FragilePods) policyOption {
	return func(p *v1alpha1.DevicePolicy) { p.Spec.Rollout.AlsoEvict = kinds }
}

// repels expects the taint riser.io/changing to have exactly this effect.
func (n *node) repels(want corev1.TaintEffect) expectation {
	return matches(n.t, n.name, "the taint's effect", string(want), func(o *corev1.Node) string {
		own := slices.DeleteFunc(o.Spec.Taints, func(t corev1.Taint) bool { return t.Key != v1alpha1.TaintChanging })
		return joined(own, func(t corev1.Taint) string { return string(t.Effect) })
	})
}

func byName(pod *corev1.Pod) v1alpha1.Holder {
	return v1alpha1.Holder{Device: "0000:04:00.2", Namespace: pod.Namespace, Pod: pod.Name}
}

func byUID(pod *corev1.Pod) v1alpha1.Holder {
	return v1alpha1.Holder{Device: "0000:04:00.3", PodUID: pod.UID}
}

// evicted expects exactly these workloads to be terminating. No kubelet finishes the job.
func evicted(t *testing.T, want string) expectation {
	return func() error {
		var pods corev1.PodList
		if err := admin.List(t.Context(), &pods, client.InNamespace(workloads)); err != nil {
			return err
		}
		leaving := slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp == nil })
		if got := joined(leaving, func(p corev1.Pod) string { return p.Name }); got != want {
			return fmt.Errorf("evicted pods: got %q, want %q", got, want)
		}
		return nil
	}
}

// protect adds a PodDisruptionBudget that allows no disruption of the workload.
func protect(t *testing.T, workload string) *policyv1.PodDisruptionBudget {
	t.Helper()
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: workloads, Name: "keep-" + workload},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": workload}}},
	}
	must(t, admin.Create(t.Context(), budget))
	must(t, admin.Status().Patch(t.Context(), budget, mergePatch(
		`{"status":{"observedGeneration":1,"disruptionsAllowed":0,"currentHealthy":1,"desiredHealthy":1,"expectedPods":1}}`)))
	return budget
}

func oneNode(t *testing.T) *node {
	t.Helper()
	n, p := newNode(t, "a", script{}), newPolicy(t, "p")
	eventually(t, p.is("True/Ready"), p.counts(1, 1, 0, 0))
	return n
}

func TestOnlyHoldersOnTheNodeAreEvictedAndOnlyAfterSlotAndTaint(t *testing.T) {
	o := begin(t)
	n, other := oneNode(t), newNode(t, "b", script{})
	named, found, elsewhere := n.workload("named"), n.workload("found"), other.workload("elsewhere")
	namesake := byName(n.workload("namesake"))
	namesake.PodUID = "an-earlier-pod"
	n.workload("bystander")
	holders := []v1alpha1.Holder{byName(named), byUID(found), byName(elsewhere), byUID(elsewhere), namesake}

	t.Log("nothing is evicted before the agent has withdrawn the units")
	before := len(o.writes())
	n.play(func(s *script) {
		s.change = &v1alpha1.Change{Hash: "new", Phase: v1alpha1.ChangeWaiting, Policies: []string{"p"}, Drain: v1alpha1.DrainEvict, Holders: holders}
		s.change.Summary = "make 4 VFs on 0000:04:00.0"
	})
	stays(t, n.holds("new"), evicted(t, ""), o.logged("Granted a slot", `"node"="a"`, `"change"="new"`, "0000:04:00.0"))
	writes := o.writes()[before:]
	slot, taint := slices.Index(writes, "PATCH /apis/riser.io/v1alpha1/devicenodes/a"), slices.Index(writes, "PATCH /api/v1/nodes/a")
	if slot < 0 || taint < slot {
		t.Errorf("the taint came before the slot:\n%s", strings.Join(writes, "\n"))
	}

	n.ask("new", []string{"p"}, holders...)
	stays(t, evicted(t, "found named"), n.is("False/Draining", "workloads/named", "workloads/found"), hasEvent(t, "named", "Evicted"))
	eventually(t, o.logged("Evicted a pod", `"node"="a"`, "named", `"device"="0000:04:00.2"`), o.logged("Evicted a pod", "found", `"device"="0000:04:00.3"`))

	t.Log("a new pod takes an evicted one's name while the report still lists it")
	must(t, admin.Delete(t.Context(), named, client.GracePeriodSeconds(0)))
	n.workload("named")
	n.ask("new", []string{"p"}, byName(named))
	stays(t, evicted(t, "found"))
}

func TestAPodDisruptionBudgetBlocksTheDrain(t *testing.T) {
	o := begin(t)
	n := oneNode(t)
	job, budget := n.workload("job"), protect(t, "job")
	n.ask("new", []string{"p"}, byName(job))
	blocked := n.is("False/DrainBlocked", "pod workloads/job", "PodDisruptionBudget workloads/keep-job")
	p := policy{t, "p"}
	stays(t, blocked, p.is("False/DrainBlocked", "keep-job"), hasEvent(t, "a", "DrainBlocked"), evicted(t, ""))

	t.Log("neither a restart nor the retries rewrite any status")
	o.stop()
	o = startOperator(t)
	eventually(t, func() error {
		if writes := o.writes(); len(writes) < 3 {
			return fmt.Errorf("the eviction was not retried: %q", writes)
		}
		return nil
	})
	if writes := slices.Compact(o.writes()); len(writes) != 1 || !strings.HasSuffix(writes[0], "/job/eviction") {
		t.Errorf("got the writes %q, want only evictions", writes)
	}

	must(t, admin.Delete(t.Context(), budget))
	eventually(t, evicted(t, "job"), n.is("False/Draining"))
}

func TestRevertingABlockedChangeLiftsTheTaintButNotTheCordon(t *testing.T) {
	begin(t)
	n := oneNode(t)
	edit(t, "a", func(n *corev1.Node) { n.Spec.Unschedulable = true })
	protect(t, "job")
	n.ask("new", []string{"p"}, byName(n.workload("job")))
	eventually(t, n.is("False/DrainBlocked"), n.holds("new"))

	n.finish()
	stays(t, n.holds(""), n.is("True/Ready"), evicted(t, ""), matches(t, "a", "the cordon", "true", func(n *corev1.Node) string {
		return fmt.Sprint(n.Spec.Unschedulable)
	}))
}

func TestWhatCannotBeEvictedIsNamed(t *testing.T) {
	begin(t)
	n := oneNode(t)
	daemon := n.workload("daemon", ownedBy("DaemonSet", "exporter"))
	static := n.workload("static", func(pod *corev1.Pod) { pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"} })
	launcher := n.workload("launcher", ownedBy("VirtualMachineInstance", "router"), func(pod *corev1.Pod) { pod.Labels["kubevirt.io"] = "virt-launcher" })

	for want, holder := range map[string]v1alpha1.Holder{
		"DaemonSet exporter":  byName(daemon),
		"static pod":          byName(static),
		"VM workloads/router": byUID(launcher),
		"process 42 (qemu)":   {Device: "0000:04:00.2", Description: "process 42 (qemu)"},
	} {
		n.ask("new", []string{"p"}, holder)
		eventually(t, n.is("False/DrainBlocked", want))
	}
	must(t, evicted(t, "")())
}

func TestAPodThatRequestsNoDeviceIsEvictedOnlyForAReboot(t *testing.T) {
	begin(t)
	n := oneNode(t)
	privileged := n.workload("privileged", func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Limits = nil })
	n.ask("new", []string{"p"}, byUID(privileged), byName(n.workload("job")))
	stays(t, n.is("False/DrainBlocked", "without requesting", "workloads/privileged"), evicted(t, ""))

	n.play(func(s *script) { s.change.Hash, s.change.Reboot = "newer", true })
	eventually(t, evicted(t, "job privileged"))
}

func TestFragilePodsAreEvictedOnlyIfEveryPolicyAllowsIt(t *testing.T) {
	begin(t)
	n, p, q := oneNode(t), policy{t, "p"}, newPolicy(t, "q")
	eventually(t, q.is("True/Ready"))
	job, loner, hoarder := n.workload("job"), n.workload("loner", bare), n.workload("hoarder", withScratch)
	marked := n.workload("marked", func(pod *corev1.Pod) { pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"} })
	n.ask("new", []string{"p", "q"}, byName(job), byName(loner), byName(hoarder), byName(marked))
	stays(t, evicted(t, ""), n.is("False/DrainBlocked", "workloads/loner", "BarePods", "workloads/hoarder", "LocalData", "workloads/marked", "do-not-disrupt"))

	p.edit(alsoEvict(v1alpha1.BarePods, v1alpha1.LocalData))
	q.edit(alsoEvict(v1alpha1.BarePods))
	must(t, admin.Patch(t.Context(), marked, mergePatch(`{"metadata":{"annotations":null}}`)))
	stays(t, evicted(t, ""), n.is("False/DrainBlocked", "blocked: Riser does not evict a pod that has an emptyDir on disk: pod workloads/hoarder."))

	q.edit(alsoEvict(v1alpha1.BarePods, v1alpha1.LocalData))
	eventually(t, evicted(t, "hoarder job loner marked"), n.is("False/Draining"))
}

func TestNoHolderIsEvictedWhileAnotherBlocksTheChange(t *testing.T) {
	begin(t)
	n := oneNode(t)
	job, kept, mover := byName(n.workload("job")), byName(n.workload("kept")), byName(n.workload("mover"))
	mover.WaitOnly = true
	budget := protect(t, "kept")
	n.ask("new", []string{"p"}, job, mover, v1alpha1.Holder{Device: "0000:04:00.4", Description: "process 42 (qemu)"})
	stays(t, n.is("False/DrainBlocked", "process 42"), evicted(t, ""))
	n.ask("new", []string{"p"}, job, mover, kept)
	stays(t, n.is("False/DrainBlocked", "keep-kept"), evicted(t, ""))

	must(t, admin.Delete(t.Context(), budget))
	stays(t, evicted(t, "job kept"), n.is("False/Draining", "workloads/mover"))
}

func TestANodeThatWaitsForHoldersTakesOtherPods(t *testing.T) {
	begin(t)
	n := oneNode(t)
	n.play(func(s *script) { s.slowKubelet, s.withdrawn = true, 1 })
	n.ask("new", []string{"p"}, byName(n.workload("job")))
	t.Log("until the scheduler knows of the withdrawal, a replacement would land on the node and fail")
	stays(t, n.is("False/Draining"), n.repels(corev1.TaintEffectNoSchedule), evicted(t, ""))

	n.play(func(s *script) { s.slowKubelet = false })
	stays(t, n.repels(corev1.TaintEffectPreferNoSchedule), evicted(t, "job"))

	n.play(func(s *script) { s.slowKubelet, s.withdrawn, s.change.Hash = true, 2, "wider" })
	stays(t, n.holds("wider"), n.repels(corev1.TaintEffectNoSchedule))
}

func TestWaitEvictsNothing(t *testing.T) {
	begin(t)
	n := oneNode(t)
	change := v1alpha1.Change{Hash: "new", Phase: v1alpha1.ChangeDraining, Policies: []string{"p"}, Drain: v1alpha1.DrainWait, Holders: []v1alpha1.Holder{byUID(n.workload("job", bare))}}
	n.play(func(s *script) { s.change = &change })
	stays(t, n.is("False/Draining", "pod workloads/job"), evicted(t, ""))
}

func TestAnEditStopsADrainThatIsHalfwayThroughItsRequests(t *testing.T) {
	o, n := begin(t), oneNode(t)
	reached, edited := make(chan struct{}), make(chan struct{})
	wait := sync.OnceFunc(func() {
		close(reached)
		<-edited
	})
	o.delay.Store(new(func(r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/eviction") {
			wait()
		}
	}))
	n.ask("new", []string{"p"}, byName(n.workload("one")), byName(n.workload("two")))

	<-reached
	n.play(func(s *script) { s.change.Drain = v1alpha1.DrainWait })
	edit(t, "p", func(p *v1alpha1.DevicePolicy) { p.Spec.Rollout.Drain = v1alpha1.DrainWait })
	eventually(t, n.spec("the drain mode", "Wait", func(s *v1alpha1.DeviceNodeSpec) string { return string(s.Policies[0].Drain) }))
	close(edited)
	stays(t, n.is("False/Draining"), evicted(t, ""))
}

func (n *node) drained(want bool) expectation {
	return n.spec("drained", fmt.Sprint(want), func(s *v1alpha1.DeviceNodeSpec) string { return fmt.Sprint(s.Slot != nil && s.Slot.Drained) })
}

func TestARebootDrainsTheWholeNode(t *testing.T) {
	begin(t)
	n, other := oneNode(t), newNode(t, "b", script{})
	other.workload("elsewhere")
	n.workload("daemon", ownedBy("DaemonSet", "exporter"))
	n.workload("static", bare, func(pod *corev1.Pod) { pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"} })
	must(t, admin.Status().Patch(t.Context(), n.workload("done", bare), mergePatch(`{"status":{"phase":"Succeeded"}}`)))
	holder, web, loner, budget := n.workload("holder"), n.workload("web"), n.workload("loner", bare), protect(t, "web")
	end := func(pod *corev1.Pod) { must(t, admin.Delete(t.Context(), pod, client.GracePeriodSeconds(0))) }

	t.Log("under Wait the other pods stay for as long as a holder does")
	n.play(func(s *script) {
		s.change = &v1alpha1.Change{Hash: "new", Phase: v1alpha1.ChangeDraining, Policies: []string{"p"}, Drain: v1alpha1.DrainWait, Reboot: true, Holders: []v1alpha1.Holder{byName(holder)}}
	})
	stays(t, n.is("False/Draining", "workloads/holder"), n.repels(corev1.TaintEffectNoSchedule), evicted(t, ""), n.drained(false))
	end(holder)
	n.play(func(s *script) { s.change.Holders = nil })
	stays(t, n.is("False/DrainBlocked", "workloads/loner", "BarePods"), evicted(t, ""), n.drained(false))
	end(loner)
	stays(t, n.is("False/DrainBlocked", "keep-web"), evicted(t, ""), n.drained(false))
	must(t, admin.Delete(t.Context(), budget))
	stays(t, n.is("False/Draining", "workloads/web"), evicted(t, "web"), n.drained(false))

	t.Log("a replacement that tolerates the taint would come back for ever, so it stays")
	n.workload("replacement")
	end(web)
	stays(t, n.drained(true), evicted(t, ""), n.repels(corev1.TaintEffectNoSchedule))

	n.play(func(s *script) { s.change.Hash, s.change.Reboot = "newer", false })
	eventually(t, n.holds("newer"), n.drained(false))
}
