package cli_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

func reasons(node *preview.Node) []v1alpha1.Reason {
	var all []v1alpha1.Reason
	for _, problem := range node.Problems {
		all = append(all, problem.Reason)
	}
	return all
}

func TestPlanPrintsTheContractsJSON(t *testing.T) {
	h := connectX5(t)
	must(t, h.SetLinkUp("enp4s0f0np0", true))
	must(t, h.Files().WriteFile("/proc/sys/kernel/hostname", []byte("Worker-1\n"), 0o600))
	elsewhere := "nodeSelector: {matchLabels: {is: ignored}}"
	o := riser(t, policy("p", elsewhere, vfPool("example.com/a", 0, 4)), "plan", "-f", "-", "--root", h.Dir(), "-o", "json").expect(t, 0)

	want := outcome{stdout: `{"nodes": [{"name": "worker-1", "partial": false,
		"pools": [{"resourceName": "example.com/a", "before": 0, "count": 4}],
		"steps": [{"action": "SetNumVFs", "device": "0000:04:00.0", "disruptive": false}],
		"evictions": [], "problems": []}]}`}
	if !reflect.DeepEqual(decode[any](t, o), decode[any](t, want)) || o.stderr != "" {
		t.Errorf("got %+v", o)
	}
	if writes := h.Writes(); len(writes) > 0 {
		t.Errorf("planning wrote %v", writes)
	}
}

func TestPlanTakesSeveralFiles(t *testing.T) {
	root := connectX5(t).Dir()
	a := writeFile(t, "a,1.yaml", policy("a", vfPool("example.com/a", 0, 4)))
	b := writeFile(t, "b.yaml", "apiVersion: v1\nkind: Pod\nmetadata: {name: demo}\n"+policy("b", vfPool("example.com/b", 1, 2)))
	for _, files := range [][]string{{"-f", a, b}, {"-f", b, "-f", a}} {
		o := riser(t, "", slices.Concat([]string{"plan"}, files, []string{"--root", root})...).expect(t, 0, "Pools example.com/a 0 → 4 example.com/b 0 → 2")
		if want := b + `:1: skipped Pod "demo", which is not a DevicePolicy` + "\n"; o.stderr != want {
			t.Errorf("standard error is %q, want %q", o.stderr, want)
		}
	}
}

func TestPlanFoldsTheStepsOfLikeVFs(t *testing.T) {
	riser(t, policy("p", `pools: [{resourceName: example.com/dpdk, match: {kind: NIC, addresses: ["04:00.0"]}, sriov: {numVFs: 8, vfs: "1,4-7"}, mode: VFIO}]`),
		"plan", "-f", "-", "--root", connectX5(t).Dir()).
		expect(t, 0, "set the number of VFs on 0000:04:00.0 to 8", "bind VFs 1,4-7 of 0000:04:00.0 to vfio-pci", "example.com/dpdk 0 → 5")
}

func TestPlanProblems(t *testing.T) {
	const (
		gpus   = "{resourceName: example.com/gpu, match: {kind: GPU}, mode: VFIO"
		some   = "nodeSelector: {matchLabels: {pool: vms}}"
		uplink = "{resourceName: example.com/up, match: {kind: NIC, interfaces: [eno1]}, mode: VFIO}"
	)
	root := connectX5(t).Dir()
	for _, test := range []struct {
		name, policies string
		want           []v1alpha1.Reason
		text           string
	}{
		{"a pool that matches nothing", policy("p", some, "pools: ["+gpus+"}]"), []v1alpha1.Reason{v1alpha1.ReasonNoMatchingDevices}, "minPerNode: 0"},
		{"an optional pool", policy("p", some, "pools: ["+gpus+", minPerNode: 0}]"), nil, "example.com/gpu 0"},
		{"a minimum explains itself", policy("p", some, "pools: ["+gpus+", minPerNode: 1}]"), []v1alpha1.Reason{v1alpha1.ReasonInsufficientDevices}, "asks for 1"},
		{"the uplink", policy("p", "pools: ["+uplink+"]"), []v1alpha1.Reason{v1alpha1.ReasonDeviceInUse}, "No steps"},
		{
			"one pool's problem does not hide another's", policy("p", some, "pools: ["+uplink+", "+gpus+"}]"),
			[]v1alpha1.Reason{v1alpha1.ReasonDeviceInUse, v1alpha1.ReasonNoMatchingDevices},
			"The pool example.com/gpu of policy p gets no device",
		},
		{
			"a policy that loses everything", policy("a", vfPool("example.com/a", 0, 4)) + policy("b", "priority: 1", vfPool("example.com/b", 0, 4)),
			[]v1alpha1.Reason{v1alpha1.ReasonNoMatchingDevices},
			"of policy a gets no device. Policy b takes precedence",
		},
		{
			"what cannot be known yet", policy("p", `pools: [{resourceName: example.com/a, match: {kind: NIC, addresses: ["04:00.0"], drivers: [other]}, sriov: {numVFs: 2}}]`),
			nil, "Partial",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			status := 2 * min(len(test.want), 1)
			riser(t, test.policies, "plan", "-f", "-", "--root", root).expect(t, status, test.text)
			report := decode[preview.Report](t, riser(t, test.policies, "plan", "-f", "-", "--root", root, "-o", "json").expect(t, status))
			if got := reasons(report.Nodes[0]); !slices.Equal(got, test.want) {
				t.Errorf("got %+v, want %v", report.Nodes[0].Problems, test.want)
			}
		})
	}
}

func TestPlanRefusesBadInputWithEveryMistake(t *testing.T) {
	file := writeFile(t, "p.yaml", policy("p", "pools: [{resourceName: example.com/a, match: {kind: NIC, vendors: [0x15b3]}, srivo: {}}]"))
	o := riser(t, "", "plan", "-f", file, "--root", connectX5(t).Dir()).expect(t, 1,
		file+":5: spec.pools[0].match.vendors[0]:", `quote it: "0x15b3"`, "did you mean sriov?")
	if o.stdout != "" || strings.Count(o.stderr, "\n") != 2 {
		t.Errorf("got %+v, want two lines on standard error", o)
	}
}

func TestTheAgentsJournalCounts(t *testing.T) {
	h := twoPortsOfFourVFs(t)
	j := journal.Journal{Spec: &v1alpha1.DeviceNodeSpec{
		Policies: []v1alpha1.AssignedPolicy{parsePolicy(t, policy("a", vfPool("example.com/a", 0, 4))).Assignment()},
	}}
	j.State = plan.Make(plan.Input{Inventory: discover(t, h), Spec: *j.Spec}).State
	must(t, j.Save(h.Files()))

	edit := policy("a", vfPool("example.com/a", 0, 8))
	riser(t, "", "inspect", "--root", h.Dir()).expect(t, 0, "in pool example.com/a")
	riser(t, edit, "plan", "-f", "-", "--root", h.Dir()).expect(t, 0, "to 8 (disruptive)", "example.com/a 4 → 8")

	must(t, h.Files().WriteFile(journal.Path, []byte("{"), 0o600))
	riser(t, edit, "plan", "-f", "-", "--root", h.Dir()).expect(t, 0, "Leaving out what Riser has done", "is damaged", "example.com/a 0 → 8")
}

func TestPlanAndInspectSeeAJournalledLinkFault(t *testing.T) {
	h, served := twoPortsOfFourVFs(t), policy("a", vfPool("example.com/a", 0, 4))
	inv := discover(t, h)
	port := slices.IndexFunc(inv.Devices, func(f *device.Function) bool { return f.Address == "0000:04:00.0" })
	inv.Devices[port].LinkFaults = []device.Fault{{Code: device.FaultLinkFlap, Detail: "its link flaps", Recovery: v1alpha1.RecoveryNone}}
	inv.Devices[port+1].LinkFaults = []device.Fault{{Code: device.FaultPCIeErrors, Detail: "its link has errors", Recovery: v1alpha1.RecoveryNone}}
	j := journal.Journal{Spec: &v1alpha1.DeviceNodeSpec{Policies: []v1alpha1.AssignedPolicy{parsePolicy(t, served).Assignment()}}}
	j.State = plan.Make(plan.Input{Inventory: inv, Spec: *j.Spec}).State
	must(t, j.Save(h.Files()))

	report := decode[preview.Report](t, riser(t, served, "plan", "-f", "-", "--root", h.Dir(), "-o", "json"))
	if want := []preview.Pool{{ResourceName: "example.com/a"}}; !reflect.DeepEqual(report.Nodes[0].Pools, want) {
		t.Errorf("got %+v, want no healthy unit", report.Nodes[0].Pools)
	}
	shown := riser(t, "", "inspect", "--root", h.Dir()).stdout
	if strings.Count(shown, "0000:04:00.0 is unhealthy") != 1 || strings.Count(shown, "0000:04:00.1 is unhealthy") != 1 {
		t.Errorf("want the fault of each port once, got:\n%s", shown)
	}
}

func TestPlanAdoptsTheVFsOfARealMachine(t *testing.T) {
	o := riser(t, policy("p", `pools: [{resourceName: example.com/vf, match: {kind: NIC, vendors: [intel], deviceIDs: ["1520"]}}]`),
		"plan", "-f", "-", "--root", capture(t, "xeon-i350-vfs"))
	o.expect(t, 0, "No steps Pools example.com/vf 0 → 8")
}
