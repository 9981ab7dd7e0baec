package cli_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/lab/simhost"
)

func in(groups string) string {
	return "nodeSelector: {matchExpressions: [{key: group, operator: In, values: [" + groups + "]}]}"
}

func ownedBy(kind string) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: "d", UID: "1", Controller: new(true)}}
	}
}

// Every plan here is made by a user who cannot write.
func TestPlanAgainstACluster(t *testing.T) {
	c := startCluster(t)
	c.installRiser()
	a := c.addPolicy(policy("a", in("nic"), vfPool("example.com/a", 0, 4)))
	b := c.addPolicy(policy("b", in("nic"), vfPool("example.com/b", 1, 4)))
	nics := twoPortsOfFourVFs(t)
	for _, name := range []string{"nic-1", "nic-2"} {
		c.addNode(name, "nic", "example.com/a", "example.com/b")
		c.addReport(name, nics, a, b)
	}
	plain, _ := simhost.Start(t, simhost.Server())
	c.addNode("plain", "plain")
	c.addReport("plain", plain)
	c.addNode("incumbent", "incumbent", "example.com/theirs")
	c.addReport("incumbent", nics)
	c.addNode("new", "new")
	outdated := c.addNode("outdated", "outdated")
	outdated.Status.NodeInfo.ContainerRuntimeVersion = "containerd://1.6.28"
	c.updateStatus(outdated)
	c.addReport("outdated", nics)

	c.addPod("holder", "nic-1", "example.com/a", ownedBy("ReplicaSet"))
	c.addPod("neighbour", "nic-1", "example.com/b", ownedBy("ReplicaSet"))
	c.addPod("bystander", "nic-1", corev1.ResourceCPU)
	c.addPod("init", "nic-2", "example.com/a", ownedBy("ReplicaSet"), func(p *corev1.Pod) {
		p.Spec.InitContainers, p.Spec.Containers = p.Spec.Containers, []corev1.Container{{Name: "rest", Image: "example.com/job"}}
	})
	c.addPod("daemon", "nic-2", "example.com/a", ownedBy("DaemonSet"))
	done := c.addPod("done", "nic-1", "example.com/a")
	done.Status.Phase = corev1.PodSucceeded
	c.updateStatus(done)

	for _, test := range []struct {
		name, policies string
		args           []string
		status         int
		text           []string
		// nodes has each node's name, then its evictions and the reasons of its problems.
		nodes []string
	}{
		{
			name: "no edit, no step", policies: policy("a", in("nic"), vfPool("example.com/a", 0, 4)),
			text:  []string{"2 nodes: nic-1, nic-2 No steps Pools example.com/a 4 example.com/b 4"},
			nodes: []string{"nic-1", "nic-2"},
		},
		{
			name: "more VFs evict the holders of that port only", policies: policy("a", in("nic"), vfPool("example.com/a", 0, 8)),
			text: []string{
				"2 nodes: nic-1, nic-2 Steps set the number of VFs on 0000:04:00.0 to 8 (disruptive)", "example.com/a 4 → 8 example.com/b 4",
				"May evict on nic-1: default/holder on nic-2: default/init Blocked by on nic-2: default/daemon: Riser does not evict a pod of DaemonSet d.",
				"2 nodes: 2 to change, 2 of them disruptively; 2 pods may be evicted",
			},
			nodes: []string{"nic-1 default/holder", "nic-2 default/init"},
		},
		{
			name: "Manual evicts nobody", policies: policy("a", in("nic"), vfPool("example.com/a", 0, 8), "rollout: {drain: Manual}"),
			text:  []string{"for your approval", "Waits for on nic-1: default/holder on nic-2: default/daemon, default/init"},
			nodes: []string{"nic-1", "nic-2"},
		},
		{
			name: "a new policy outranks one in the cluster", policies: policy("c", "priority: 1", in("nic"), vfPool("example.com/c", 1, 2)),
			text:  []string{"example.com/c 0 → 2 example.com/a 4 example.com/b 4 → 0", "b: Policy c takes precedence"},
			nodes: []string{"nic-1 default/neighbour", "nic-2"},
		},
		{
			name: "nodes that are let go are shown", policies: policy("a", in("plain"), vfPool("example.com/a", 0, 4), "rollout: {maxUnavailable: 0}"), status: 2,
			text: []string{
				"To withdraw 4 of example.com/a, the node waits for a rollout slot of policy a It gets none while policy a is paused", "example.com/a 4 → 0",
			},
			nodes: []string{"nic-1", "nic-2", "plain NoMatchingDevices"},
		},
		{
			name: "an edit that selects no node is held", policies: policy("a", in("none"), vfPool("example.com/a", 0, 4)), status: 2,
			text:  []string{"and for your approval", "example.com/a 4 → 0", "what follows if you approve it", "Policy a selects no node."},
			nodes: []string{"nic-1 EditHeld", "nic-2 EditHeld"},
		},
		{
			name: "a window", policies: policy("a", in("nic"), vfPool("example.com/a", 0, 8), `rollout: {windows: [{start: "0 2 * * sat", duration: 4h}]}`),
			text:  []string{"It gets one only inside rollout.windows of policy a"},
			nodes: []string{"nic-1 default/holder", "nic-2 default/init"},
		},
		{
			name: "a deletion", args: []string{"--delete", "a"},
			text:  []string{"example.com/a 4 → 0", "Waits for on nic-1: default/holder", "2 to change, 2 of them disruptively; 0 pods may be evicted"},
			nodes: []string{"nic-1", "nic-2"},
		},
		{
			name: "a new name for a policy", policies: policy("renamed", in("nic"), vfPool("example.com/a", 0, 4)), args: []string{"--delete", "a"},
			text:  []string{"No steps", "2 nodes: 0 to change"},
			nodes: []string{"nic-1", "nic-2"},
		},
		{
			name: "a pool may be empty on some nodes", policies: policy("a", in("nic, plain"), vfPool("example.com/a", 0, 4)),
			text:  []string{"plain No steps Pools example.com/a 0"},
			nodes: []string{"nic-1", "nic-2", "plain"},
		},
		{
			name: "but not on all", policies: policy("c", in("plain"), vfPool("example.com/c", 0, 4)), status: 2,
			nodes: []string{"plain NoMatchingDevices"},
		},
		{
			name: "a node without a report", policies: policy("c", in("new"), vfPool("example.com/c", 0, 4)), status: 2,
			text:  []string{"new Partial"},
			nodes: []string{"new AgentPending"},
		},
		{
			name: "a handover", policies: policy("c", in("incumbent"), vfPool("example.com/theirs", 0, 4)), status: 2,
			text:  []string{"No steps Pools example.com/theirs 0 → 4"},
			nodes: []string{"incumbent " + string(v1alpha1.ReasonForeignOwner)},
		},
		{
			name: "a runtime without CDI", policies: policy("c", in("outdated"), vfPool("example.com/c", 0, 4)), status: 2,
			nodes: []string{"outdated CDIDisabled"},
		},
		{name: "no node", policies: policy("c", in("none"), vfPool("example.com/c", 0, 4)), text: []string{"0 nodes", "Policy c selects no node."}},
	} {
		t.Run(test.name, func(t *testing.T) {
			args := append([]string{"plan", c.reader}, test.args...)
			if test.policies != "" {
				args = append(args, "-f", "-")
			}
			riser(t, test.policies, args...).expect(t, test.status, test.text...)

			o := riser(t, test.policies, append(args, "-o", "json")...).expect(t, test.status)
			var got []string
			for _, node := range decode[preview.Report](t, o).Nodes {
				words := append([]string{node.Name}, node.Evictions...)
				for _, reason := range reasons(node) {
					words = append(words, string(reason))
				}
				got = append(got, strings.Join(words, " "))
			}
			if !slices.Equal(got, test.nodes) || strings.Contains(o.stdout, "null") {
				t.Errorf("got %q, want %q and no null:\n%s", got, test.nodes, o.stdout)
			}
		})
	}

	riser(t, "", "plan", c.reader, "--delete", "z").expect(t, 1, `no DevicePolicy "z" to delete`)
	riser(t, "", "plan", c.reader, "--delete", "a", "b").expect(t, 1, "--delete once for each policy")
	riser(t, "", "plan", "--root", nics.Dir(), "--delete", "a").expect(t, 1, "--delete needs a cluster")
	riser(t, policy("a", vfPool("example.com/a", 0, 4)), "plan", c.reader, "-f", "-", "--delete", "a").expect(t, 1, "one or the other")
}

func TestPlanOfAMoveToDRA(t *testing.T) {
	c := startCluster(t)
	c.installRiser()
	c.addNode("a", "nic", "example.com/a")
	c.addReport("a", twoPortsOfFourVFs(t), c.addPolicy(policy("a", vfPool("example.com/a", 0, 4))))
	const pool = `pools: [{resourceName: example.com/%s, match: {kind: NIC, addresses: ["04:00.%d"]}, sriov: {numVFs: 4}, api: DRA}]`
	moved, admin := policy("a", fmt.Sprintf(pool, "a", 0)), "--kubeconfig="+c.Kubeconfig

	// Whether the gate is on depends on the version of Kubernetes.
	probe := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: resourcev1.DeviceClassSpec{ExtendedResourceName: new("example.com/probe")}}
	c.create(probe)
	if o := riser(t, moved, "plan", "-f", "-", admin); probe.Spec.ExtendedResourceName == nil {
		o.expect(t, 2, "example.com/a 4, now through DRA", "FeatureGateMissing: Pods can get example.com/a only through a ResourceClaim")
	} else {
		o.expect(t, 0, "example.com/a 4, now through DRA")
	}
	riser(t, moved, "plan", "-f", "-", c.reader).expect(t, 2, "stays Pending unless the cluster has the feature gate")
	riser(t, policy("b", fmt.Sprintf(pool, "b", 1)), "plan", "-f", "-", c.reader).expect(t, 0, "example.com/b 0 → 4")

	c.create(&resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "a.example.com"}})
	riser(t, moved, "plan", "-f", "-", c.reader).expect(t, 2, "No steps Pools example.com/a 4 Problems DeviceClassConflict: The DeviceClass a.example.com belongs to another driver")
}
