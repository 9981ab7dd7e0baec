package plan_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/plan"
)

// patient is a node of two AMD GPUs whose faults, resets and checks the test dictates, so that every turn of a
// repair can be reached. The vendors' own tests, and the cluster tier, cover what the drivers really do.
type patient struct {
	*node
	faults map[string][]device.Fault
	// group makes the GPUs reset together, and stubborn makes a reset cure nothing.
	group, stubborn    bool
	resetErr, checkErr error
	driverDown         bool
	// done lists the resets and checks so far.
	done []string
}

type patientVendor struct {
	amd.Vendor
	p *patient
}

func (v patientVendor) Open(site device.Site) device.Session {
	return patientSession{v.Vendor.Open(site), v.p}
}

type patientSession struct {
	device.Session
	p *patient
}

func (s patientSession) Observe(ctx context.Context, gpus []*device.Function, goal device.HostGoal, _ map[string][]device.Fault) device.Observation {
	found := s.Session.Observe(ctx, gpus, goal, nil)
	if found.Faults = s.p.faults; s.p.driverDown {
		found.Driver.Ready, found.GPUs = false, nil
	}
	for _, gpu := range found.GPUs {
		if gpu.Serial = "SN-" + gpu.ID; !s.p.group {
			gpu.ResetGroup = ""
		}
	}
	return found
}

func (s patientSession) Reset(_ context.Context, gpus []*device.Function) error {
	if s.p.done = append(s.p.done, "reset "+gpus[0].Address); s.p.resetErr != nil {
		return s.p.resetErr
	}
	for _, gpu := range gpus {
		if !s.p.stubborn {
			delete(s.p.faults, gpu.Address)
		}
		require.NoError(s.p.t, s.p.SetComputePartition(gpu.Address, "SPX"))
	}
	return nil
}

func (s patientSession) Check(_ context.Context, gpu *device.Function) error {
	s.p.done = append(s.p.done, "check "+gpu.Address)
	return s.p.checkErr
}

var (
	needsReset  = device.Fault{Code: "Stuck", Detail: "it is stuck", Recovery: v1alpha1.RecoveryReset}
	needsReboot = device.Fault{Code: "Wedged", Detail: "it is wedged", Recovery: v1alpha1.RecoveryReboot}
)

// newPatient serves the GPUs in the pool x of a policy with these repair settings, and more fields of the pool.
func newPatient(t *testing.T, repair v1alpha1.Repair, more string) *patient {
	p := &patient{node: instincts(t), faults: map[string][]device.Fault{}}
	require.NoError(t, p.scanner.Close())
	p.scanner = inventory.NewScanner(p.machine, device.Vendors{patientVendor{p: p}}, inventory.DefaultTimeout, func() {})
	p.in.Now = noon
	served := policy("p", gpus("x", more))
	served.Repair = &repair
	p.want(served).settle()
	return p
}

func (p *patient) fail(address string, faults ...device.Fault) *patient {
	p.faults[address] = faults
	return p
}

// heal settles, as an operator that allows every attempt would have it.
func (p *patient) heal() *plan.Plan {
	for range 8 {
		now := p.settle()
		i := slices.IndexFunc(now.Repairs, func(r v1alpha1.DeviceRepairs) bool {
			return r.Current != nil && r.Current.Phase == v1alpha1.RepairPending
		})
		if i < 0 {
			return now
		}
		p.in.Spec.AllowedRepairs = append(p.in.Spec.AllowedRepairs, now.Repairs[i].Current.Attempt)
	}
	require.Fail(p.t, "one attempt after another is asked for")
	return nil
}

// allow gives a GPU a fault that needs a reset, and allows that reset.
func (p *patient) allow(address string) *patient {
	p.in.Spec.AllowedRepairs = []string{p.fail(address, needsReset).settle().Repairs[0].Current.Attempt}
	return p
}

// step plans and acts once.
func (p *patient) step() *plan.Plan {
	now := p.plan()
	p.remember(now)
	for _, batch := range now.Batches {
		p.run(batch)
	}
	return now
}

// without plans once as if a GPU were gone from the bus.
func (p *patient) without(address string) *plan.Plan {
	p.plan()
	p.in.Inventory.Devices = slices.DeleteFunc(p.in.Inventory.Devices, isAt(address))
	now := plan.Make(p.in)
	p.remember(now)
	return now
}

func isAt(address string) func(*device.Function) bool {
	return func(f *device.Function) bool { return f.Address == address }
}

func (p *patient) openOnHost(address string) *patient {
	p.in.Usage.Holders[address] = []plan.Holder{{Holder: v1alpha1.Holder{Description: "process 7"}}}
	return p
}

// withDriver returns the policy with a version of the driver, and that driver's digest.
func (p *patient) withDriver(version string) (next v1alpha1.AssignedPolicy, digest string) {
	next = p.in.Spec.Policies[0]
	next.Drivers = &v1alpha1.Drivers{AMD: &v1alpha1.AMDDriver{Source: v1alpha1.SourceKMM, Image: "registry.example/amdgpu", Version: version}}
	digest, _ = next.Drivers.Config(v1alpha1.VendorAMD)
	return next, digest
}

// installDriver rolls a driver out, and stops before the first plan that sees it.
func (p *patient) installDriver(version string) *patient {
	next, digest := p.withDriver(version)
	old := p.in.Spec.Installation(v1alpha1.VendorAMD).Installed
	p.grant(p.want(next).operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old, Ready: true})).settle()
	p.operator(v1alpha1.DriverInstallation{Prepared: digest})
	p.in.Spec.Drivers = []v1alpha1.DriverInstallation{{Vendor: v1alpha1.VendorAMD, Prepared: digest, Installed: digest, Ready: true}}
	return p
}

func (p *patient) later(by time.Duration) *patient {
	p.in.Now = p.in.Now.Add(by)
	return p
}

func (p *patient) request(action v1alpha1.RequestAction, address string) *patient {
	p.in.Generation++
	p.in.Spec.Requests = []v1alpha1.DeviceRequest{{ID: p.later(time.Second).in.Now.String(), Action: action, Device: address}}
	return p
}

// healthy counts the units that a pod could get.
func healthy(p *plan.Plan) (count int) {
	for _, pool := range p.Pools {
		for _, unit := range pool.Units {
			if unit.Unhealthy == "" && pool.ResourceName == "example.com/x" {
				count++
			}
		}
	}
	return count
}

func requireRepair(t *testing.T, p *plan.Plan, phase v1alpha1.RepairPhase, naming string) *v1alpha1.CurrentRepair {
	t.Helper()
	require.NotEmpty(t, p.Repairs)
	current := p.Repairs[0].Current
	require.NotNil(t, current, "%+v", p.Repairs)
	require.Equal(t, phase, current.Phase, current.Message)
	require.Contains(t, current.Message, naming)
	return current
}

func requireOutcome(t *testing.T, p *plan.Plan, outcome v1alpha1.RepairOutcome) v1alpha1.PastRepair {
	t.Helper()
	require.NotEmpty(t, p.Repairs)
	require.Nil(t, p.Repairs[0].Current)
	last := p.Repairs[0].History[len(p.Repairs[0].History)-1]
	require.Equal(t, outcome, last.Outcome)
	require.Empty(t, p.Faults)
	require.Nil(t, p.Change)
	return last
}
