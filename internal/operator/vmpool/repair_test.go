package vmpool

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
)

// repairScene is a pool of four VMs that have been healthy for a day, on a clock that the test moves.
type repairScene struct {
	pool *v1alpha1.VMNodePool
	vms  []*machine
	seen observation
}

func newRepairScene(t *testing.T) *repairScene {
	start := time.Date(2026, time.May, 1, 0, 0, 0, 0, time.UTC)
	s := &repairScene{pool: &v1alpha1.VMNodePool{}, vms: make([]*machine, 4), seen: observation{now: start, answering: start}}
	require.NoError(t, yaml.UnmarshalStrict([]byte("{replicas: 4, autoRepair: {joinTimeout: 20m, notReadyTimeout: 8m, maxUnhealthy: 2}}"), &s.pool.Spec))
	for i := range s.vms {
		s.create(i)
	}
	s.wait(time.Minute)
	for i := range s.vms {
		s.report(i, corev1.ConditionTrue)
	}
	s.wait(24 * time.Hour)
	return s
}

// create puts a new, running VM without a Node in a place.
func (s *repairScene) create(i int) {
	meta := metav1.ObjectMeta{Name: fmt.Sprint("vm-", i), UID: types.UID(fmt.Sprint(i, s.seen.now)), CreationTimestamp: metav1.NewTime(s.seen.now)}
	s.vms[i] = &machine{vm: &virtv1.VirtualMachine{ObjectMeta: meta, Spec: virtv1.VirtualMachineSpec{RunStrategy: new(virtv1.RunStrategyAlways)}}}
	s.boot(i)
}

func (s *repairScene) boot(i int) {
	s.vms[i].instance = &virtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{UID: types.UID(s.seen.now.String()), CreationTimestamp: metav1.NewTime(s.seen.now)}}
	s.vms[i].instance.Status.Conditions = []virtv1.VirtualMachineInstanceCondition{{Type: virtv1.VirtualMachineInstanceReady, Status: corev1.ConditionTrue}}
}

// report sets the Ready condition of a VM's own Node.
func (s *repairScene) report(i int, status corev1.ConditionStatus) {
	m := s.vms[i]
	m.node = nodeState{alive: status != corev1.ConditionUnknown, ready: status == corev1.ConditionTrue, created: m.vm.CreationTimestamp.Unix() + 1, transition: s.seen.now.Unix()}
	metav1.SetMetaDataAnnotation(&m.vm.ObjectMeta, annotationJoined, "true")
}

// pass decides as a reconcile does, and takes each record through its stored form.
func (s *repairScene) pass() repairPlan {
	for _, m := range s.vms {
		setAnnotation(&m.vm.ObjectMeta, annotationOutage, m.currentOutage(s.pool.Spec.AutoRepair, s.seen))
		m.outage, m.ready = annotation[outage](m.vm, annotationOutage), m.running() && m.node.ready
	}
	plan := planRepairs(s.pool, s.vms, s.seen)
	setAnnotation(&s.pool.ObjectMeta, annotationRepairs, plan.history)
	return plan
}

// wait lets the operator see the scene, and then moves the clock.
func (s *repairScene) wait(d time.Duration) {
	s.pass()
	s.seen.now = s.seen.now.Add(d)
}

// failSuccessors has vm-0 break, and then that many of its successors fail to join. The last successor is still there.
func (s *repairScene) failSuccessors(count int) {
	s.report(0, corev1.ConditionUnknown)
	s.wait(8 * time.Minute)
	for range count {
		s.wait(time.Minute)
		s.create(0)
		s.wait(20 * time.Minute)
	}
}

func TestWhichVMsAreRepaired(t *testing.T) {
	const minute, dead = time.Minute, corev1.ConditionUnknown
	// broken has vm-0 lose its Node for an hour, after a change to the scene.
	broken := func(change func(*repairScene)) func(*repairScene) {
		return func(s *repairScene) { s.report(0, dead); change(s); s.wait(time.Hour) }
	}
	first := []string{"vm-0"}
	for name, c := range map[string]struct {
		story func(*repairScene)
		start []string
		wait  time.Duration
		held  string
	}{
		"a healthy pool sets no timer":   {story: func(*repairScene) {}},
		"a Node within its timeout":      {story: func(s *repairScene) { s.report(0, dead); s.wait(7 * minute) }, wait: minute},
		"a dead Node":                    {story: func(s *repairScene) { s.report(0, dead); s.wait(8 * minute) }, start: first},
		"a Node that says it is unready": {story: func(s *repairScene) { s.report(0, corev1.ConditionFalse); s.wait(8 * minute) }, start: first},
		"a Node that was deleted":        {story: func(s *repairScene) { s.vms[0].node = nodeState{}; s.wait(minute) }, wait: 7 * minute},
		"a VM that has yet to join":      {story: func(s *repairScene) { s.create(0); s.wait(19 * minute) }, wait: minute},
		"a VM that never joins":          {story: func(s *repairScene) { s.create(0); s.wait(20 * minute) }, start: first},
		"a predecessor's dead Node": {story: func(s *repairScene) {
			s.create(0)
			s.vms[0].node = nodeState{created: 1}
			s.wait(8 * minute)
		}, wait: 12 * minute},
		"a slow import uses up no time": {story: func(s *repairScene) {
			s.create(0)
			s.vms[0].instance = nil
			s.wait(time.Hour)
			s.boot(0)
		}, wait: 20 * minute},
		"a restart gives time to boot": {story: func(s *repairScene) { s.report(0, dead); s.wait(7 * minute); s.boot(0); s.wait(8 * minute) }, wait: 12 * minute},
		"a recovery restarts the clock": {story: func(s *repairScene) {
			s.report(0, dead)
			s.wait(7 * minute)
			s.report(0, corev1.ConditionTrue)
			s.wait(minute)
			s.report(0, dead)
		}, wait: 8 * minute},
		"a change between False and Unknown does not": {story: func(s *repairScene) {
			s.report(0, dead)
			s.wait(7 * minute)
			s.report(0, corev1.ConditionFalse)
		}, wait: minute},

		"without autoRepair":    {story: broken(func(s *repairScene) { s.pool.Spec.AutoRepair = nil })},
		"an unreachable tenant": {story: broken(func(s *repairScene) { s.seen.answering = time.Time{} })},
		"an unscheduled VM":     {story: broken(func(s *repairScene) { s.vms[0].instance.Status.Conditions = nil })},
		"a stopped VM":          {story: broken(func(s *repairScene) { s.vms[0].vm.Spec.RunStrategy = new(virtv1.RunStrategyHalted) })},
		"an evacuated VM":       {story: broken(func(s *repairScene) { s.vms[0].stop = &stop{Instance: s.vms[0].instance.UID} })},
		"a repair under way":    {story: broken(func(s *repairScene) { s.vms[0].stop = &stop{Repair: true} })},
		"a failing approval":    {story: broken(func(s *repairScene) { s.create(0); s.seen.approvalFails = true })},
		"a paused VM": {story: broken(func(s *repairScene) {
			status := &s.vms[0].instance.Status
			status.Conditions = append(status.Conditions, virtv1.VirtualMachineInstanceCondition{Type: virtv1.VirtualMachineInstancePaused, Status: corev1.ConditionTrue})
		})},
		"a tenant's outage restarts the clock": {story: func(s *repairScene) {
			s.report(0, dead)
			s.wait(7 * minute)
			s.seen.answering = time.Time{}
			s.wait(time.Hour)
			s.seen.answering = s.seen.now
		}, wait: 8 * minute},

		"a new operator keeps the clock":      {story: func(s *repairScene) { s.report(0, dead); s.wait(3 * minute); s.seen.answering = s.seen.now }, wait: 5 * minute},
		"a new operator lets kubelets report": {story: func(s *repairScene) { s.report(0, dead); s.wait(time.Hour); s.seen.answering = s.seen.now }, wait: reportTime},
		"a new operator may have missed a recovery": {story: func(s *repairScene) {
			s.report(0, dead)
			s.wait(time.Hour)
			s.report(0, dead)
			s.seen.answering = s.seen.now
		}, wait: 8 * minute},

		"a paused rollout":        {story: broken(func(s *repairScene) { s.pool.Spec.Rollout.MaxUnavailable = new(intstr.FromInt32(0)) }), held: "maxUnavailable is 0"},
		"as many as maxUnhealthy": {story: broken(func(s *repairScene) { s.report(1, dead) }), start: []string{"vm-0", "vm-1"}},
		"more, though some only just": {story: func(s *repairScene) {
			s.report(0, dead)
			s.wait(8 * minute)
			s.report(1, dead)
			s.vms[2].instance = nil
		}, wait: 8 * minute, held: "allows 2 without a Ready Node and the pool has 3"},
		"a percentage allows at least one, and a stopped VM does not count": {story: broken(func(s *repairScene) {
			s.pool.Spec.AutoRepair.MaxUnhealthy = new(intstr.FromString("10%"))
			s.vms[1].instance, s.vms[1].vm.Spec.RunStrategy = nil, new(virtv1.RunStrategyHalted)
		}), start: first},

		"the last retry":                 {story: func(s *repairScene) { s.failSuccessors(maxRetries) }, start: first},
		"a retry is counted once":        {story: func(s *repairScene) { s.failSuccessors(maxRetries); s.wait(minute) }, start: first},
		"successors that never join":     {story: func(s *repairScene) { s.failSuccessors(maxRetries + 1); s.wait(24 * time.Hour) }, held: "3 new VMs"},
		"an old VM is repaired even so":  {story: func(s *repairScene) { s.failSuccessors(maxRetries + 1); s.report(1, dead); s.wait(8 * minute) }, start: []string{"vm-1"}, held: "3 new VMs"},
		"a new template gets new tries":  {story: func(s *repairScene) { s.failSuccessors(maxRetries + 1); s.pool.Spec.RootVolume.Image = "other" }, start: first},
		"a successor that fails at once": {story: func(s *repairScene) { s.failSuccessors(maxRetries + 1); s.serve(0, minute) }, held: "3 new VMs"},
		"a successor that proved sound":  {story: func(s *repairScene) { s.failSuccessors(maxRetries + 1); s.serve(0, provingTime) }, start: first},
	} {
		t.Run(name, func(t *testing.T) {
			s := newRepairScene(t)
			c.story(s)
			plan := s.pass()
			var started []string
			for _, m := range plan.start {
				started = append(started, m.vm.Name)
			}
			require.Equal(t, c.start, started)
			require.Equal(t, c.wait, plan.wait)
			if c.held == "" {
				require.Nil(t, plan.held)
			} else {
				require.NotNil(t, plan.held)
				require.Contains(t, plan.held.Message, c.held)
			}
		})
	}
}

// serve has a VM's Node be Ready for a while, and then dead for its timeout.
func (s *repairScene) serve(i int, d time.Duration) {
	s.report(i, corev1.ConditionTrue)
	s.wait(d)
	s.pass()
	s.report(i, corev1.ConditionUnknown)
	s.wait(8 * time.Minute)
}

func TestARepairUsesUpARolloutsBudget(t *testing.T) {
	for _, outdated := range []bool{false, true} {
		s := newRepairScene(t)
		for _, m := range s.vms {
			m.outdated = true
		}
		broken := s.vms[0]
		broken.ready, broken.outdated, broken.stop = false, outdated, &stop{Repair: true}
		require.Equal(t, []*machine{broken}, choose(s.vms, goal{replicas: 4, budget: 1, replace: true}))
		require.Len(t, choose(s.vms, goal{replicas: 4, budget: 2, replace: true}), 2)
	}
}
