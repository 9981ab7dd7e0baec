package journal_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

func TestWhoseAJournalIs(t *testing.T) {
	assigning := func(names ...string) *v1alpha1.DeviceNode {
		node := &v1alpha1.DeviceNode{Spec: &v1alpha1.DeviceNodeSpec{}}
		for _, name := range names {
			node.Spec.Policies = append(node.Spec.Policies, v1alpha1.AssignedPolicy{Name: name})
		}
		return node
	}
	releasing, reporting := assigning("default"), assigning()
	releasing.Spec.Released = []v1alpha1.ReleasedPolicy{{Name: "vfs"}}
	reporting.Status.Policies = []string{"default", "vfs"}

	for name, tc := range map[string]struct {
		writer journal.Machine
		boot   string
		node   *v1alpha1.DeviceNode
		want   journal.Origin
	}{
		"a renamed machine":                    {writer: journal.Machine{UUID: "this", NodeName: "b"}, want: journal.Own},
		"another machine under the same name":  {writer: journal.Machine{UUID: "other", NodeName: "a"}, node: reporting, want: journal.Foreign},
		"no UUID, and the same name":           {writer: journal.Machine{NodeName: "a"}, want: journal.Own},
		"no UUID, and another name":            {writer: journal.Machine{NodeName: "b"}, want: journal.Foreign},
		"no identity, in the same boot":        {boot: "now", want: journal.Own},
		"no identity, and no DeviceNode":       {want: journal.Undecided},
		"no identity, and the same policies":   {node: assigning("default", "vfs"), want: journal.Own},
		"no identity, and a policy that left":  {node: releasing, want: journal.Own},
		"no identity, and an earlier report":   {node: reporting, want: journal.Own},
		"no identity, and just one policy met": {node: assigning("default"), want: journal.Foreign},
	} {
		j := journal.Journal{
			Machine: tc.writer, Spec: assigning("default", "vfs").Spec,
			State: plan.State{Offers: map[string]plan.Offer{"0000:04:00.2": {BootID: tc.boot}}},
		}
		require.Equal(t, tc.want, j.Origin(journal.Machine{UUID: "this", NodeName: "a"}, "now", tc.node), name)
	}
}

func TestAUUIDThatManyBoardsShareIsNoIdentity(t *testing.T) {
	_, unique := simhost.Start(t, simhost.Hardware{})
	require.NotEmpty(t, journal.Identify(unique, "a").UUID)
	_, cheap := simhost.Start(t, simhost.Hardware{UUID: "03000200-0400-0500-0006-000700080009"})
	require.Equal(t, journal.Machine{NodeName: "a"}, journal.Identify(cheap, "a"))
}

func TestTheIdentityStaysForAsLongAsADriversRecord(t *testing.T) {
	const record = "/var/lib/riser/nvidia-driver"
	_, machine := simhost.Start(t, simhost.Hardware{})
	retained := &journal.Journal{Machine: journal.Machine{NodeName: "a"}, Spec: &v1alpha1.DeviceNodeSpec{}}
	require.NoError(t, machine.Files().WriteFile(record, []byte("digest\n"), 0o644))
	require.NoError(t, retained.Save(machine.Files()))
	j, err := journal.Load(machine)
	require.NoError(t, err)
	require.Equal(t, journal.Foreign, j.Origin(journal.Machine{NodeName: "b"}, "now", nil))

	require.NoError(t, machine.Files().Remove(record))
	require.NoError(t, retained.Save(machine.Files()))
	require.False(t, machine.Exists(journal.Path))
}
