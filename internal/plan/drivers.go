package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/gpu"
)

// driverWish is the configuration that a policy wants of a vendor's driver.
type driverWish struct{ policy, config string }

// Serving returns the vendors whose drivers the agent has business with. A pool that another
// plugin serves is none: an open driver would keep its owner from dividing a GPU, or from unloading it.
func Serving(vendors device.Vendors, spec *v1alpha1.DeviceNodeSpec, memory State, usage Usage) map[v1alpha1.Vendor]bool {
	serving := map[v1alpha1.Vendor]bool{}
	for _, vendor := range vendors {
		name, id := vendor.Name(), vendor.Traits().PCIID
		serving[name] = spec.DriverPolicy(name) != nil
		for _, policy := range spec.Policies {
			serving[name] = serving[name] || slices.ContainsFunc(policy.Pools, func(pool v1alpha1.Pool) bool {
				ids := newMatcher(pool.Match).Vendors
				return pool.Match.Kind == v1alpha1.KindGPU && (!pool.Mode.Passthrough() || pool.VGPU != nil) &&
					(len(ids) == 0 || slices.Contains(ids, id)) && !usage.ForeignResources[pool.ResourceName] && usage.ForeignGPUs[id] == ""
			})
		}
		for _, offer := range memory.Offers {
			serving[name] = serving[name] || offer.Vendor == name
		}
		for _, original := range memory.Originals {
			for setting, saved := range original.Settings {
				needed := vendors.Spec(setting).DividesGPU() || setting == device.SettingDriverConfig || saved.Value == device.DriverDefault
				serving[name] = serving[name] || original.Vendor == id && needed
			}
		}
	}
	return serving
}

// chooseDrivers takes each driver, like the host paths, from the first policy that sets it.
func (p *planner) chooseDrivers() {
	for _, driver := range p.Inventory.Drivers {
		name := string(driver.Vendor)
		if saved, ok := p.originals[device.Ref(name)].Settings[device.SettingDriverConfig]; ok {
			p.old.drivers[name] = driverWish{saved.Policy, driver.Allowed}
		}
		winner := p.Spec.DriverPolicy(driver.Vendor)
		if winner == nil {
			continue
		}
		config, _ := winner.Drivers.Config(driver.Vendor)
		p.wanted.drivers[name] = driverWish{winner.Name, config}
		for _, policy := range p.Spec.Policies {
			if other, set := policy.Drivers.Config(driver.Vendor); set && other != config {
				p.outvote(policy.Name, winner.Name, p.cardAt[name], "the "+name+" driver")
			}
		}
	}
	var first *v1alpha1.AssignedPolicy
	for _, policy := range p.Spec.Policies {
		if policy.HostPaths == nil {
			continue
		}
		if first = cmp.Or(first, &policy); !reflect.DeepEqual(first.HostPaths, policy.HostPaths) {
			p.outvote(policy.Name, first.Name, nil, "hostPaths")
		}
	}
}

// driverOf returns the state of the driver of a GPU, or of the one that f stands for.
func (p *planner) driverOf(f *device.Function) v1alpha1.DriverStatus {
	for _, driver := range p.Inventory.Drivers {
		if vendor := p.Vendors.Of(f); vendor != nil && driver.Vendor == vendor.Name() {
			return driver
		}
	}
	return v1alpha1.DriverStatus{}
}

// driverGoals goes from one configuration to another by way of none, so that the operator has
// removed the old driver before the host is made ready for the new.
func driverGoals(l layout, f *device.Function) []device.Goal {
	wish, ok := l.drivers[f.Address]
	if !ok {
		return nil
	}
	goal := device.Goal{Setting: device.SettingDriverConfig, Policy: wish.policy}
	var goals []device.Goal
	if current, _ := f.Current(goal.Setting); current != wish.config && wish.config != "" {
		goals = append(goals, goal)
	}
	goal.Value = wish.config
	return append(goals, goal)
}

// driven returns what a change of the driver that f stands for takes away.
func (p *planner) driven(f *device.Function) []*device.Function {
	return slices.DeleteFunc(p.Inventory.Functions(), func(other *device.Function) bool {
		return p.Vendors.Of(other) != p.Vendors.Of(f) || other.OnVFIO() && other.Parent == nil
	})
}

// driverChanging reports whether the driver of a GPU is to be replaced, or is coming or going.
func (p *planner) driverChanging(f *device.Function) bool {
	driver := p.driverOf(f)
	wish, wanted := p.wanted.drivers[string(driver.Vendor)]
	return wanted && wish.config != driver.Allowed || gpu.Paused(driver.Allowed, p.Spec.Installation(driver.Vendor))
}

// losingDriver reports whether f is a GPU's VF that may vanish, as the driver that made it is coming or going.
func (p *planner) losingDriver(f *device.Function) bool {
	if f.Parent == nil || f.Kind != v1alpha1.KindGPU {
		return false
	}
	driver := p.driverOf(f)
	return gpu.Paused(driver.Allowed, p.Spec.Installation(driver.Vendor))
}

// unprepared says why the node must not be drained for a driver yet.
func (p *planner) unprepared(step device.Step) *v1alpha1.Problem {
	driver, config := p.driverOf(step.Function), p.wanted.drivers[step.Function.Address].config
	switch installation := p.Spec.Installation(driver.Vendor); {
	case config == "":
		return nil
	case driver.Obstacle != "":
		return new(problem(v1alpha1.ReasonDriverFailed, "%s", driver.Obstacle))
	case installation.Prepared != config:
		return new(installationProblem(installation, "The operator is preparing the "+string(driver.Vendor)+" driver."))
	default:
		return nil
	}
}

// installationProblem says only what the node waits for. The operator adds the cause from its own condition.
func installationProblem(installation v1alpha1.DriverInstallation, message string) v1alpha1.Problem {
	reason := v1alpha1.ReasonDriverPending
	if installation.Failed {
		reason = v1alpha1.ReasonDriverFailed
	}
	return problem(reason, "%s", message)
}

// driverMustWait reports whether a driver's step is due only after something else has ended.
func (p *planner) driverMustWait(step device.Step) bool {
	if step.Action != device.ActionSwitchDriver {
		return false
	}
	driver := p.driverOf(step.Function)
	busy := slices.ContainsFunc(step.Affects, func(f *device.Function) bool { return len(p.cardOf(f).running) > 0 || p.cardOf(f).started })
	// Only a driver can put a GPU's division back, so one that is coming up does that before it goes.
	installation := p.Spec.Installation(driver.Vendor)
	if p.cleansUp(step) && !driver.Ready && !installation.Failed {
		busy = busy || slices.ContainsFunc(step.Affects, p.dividedByRiser)
	}
	return busy || step.Value != "" && (driver.Allowed != "" || installation.Installed != "")
}

func (p *planner) dividedByRiser(f *device.Function) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(p.originals[f.Ref()].Settings)), func(s device.Setting) bool { return p.Vendors.Spec(s).DividesGPU() })
}

// driverReplaced reports whether Riser has installed a driver for f, and has yet to see the last of it.
func (p *planner) driverReplaced(f *device.Function) bool {
	_, replaced := p.originals[device.Ref(p.driverOf(f).Vendor)]
	return replaced
}

// driverGone reports whether Riser has removed the driver that it installed for f, and no other has come.
func (p *planner) driverGone(f *device.Function) bool {
	return p.driverReplaced(f) && p.withoutDriver(f)
}

// withoutDriver reports whether a GPU's driver is down, and Riser has none on the node or on its way.
func (p *planner) withoutDriver(f *device.Function) bool {
	driver := p.driverOf(f)
	return !driver.Ready && driver.Allowed == "" && p.Spec.Installation(driver.Vendor).Installed == "" &&
		p.wanted.drivers[string(driver.Vendor)].config == ""
}

// awaitDriver keeps a driver's change open until the driver is up, or gone.
func (p *planner) awaitDriver(c *card) {
	driver := p.driverOf(c.devices[0])
	installation := p.Spec.Installation(driver.Vendor)
	_, wanted := p.wanted.drivers[c.key]
	_, changed := p.originals[device.Ref(c.key)]
	switch {
	case !wanted && !changed:
	case gpu.Paused(driver.Allowed, installation):
		p.refuse(c, installationProblem(installation, "The operator is changing the "+c.key+" driver."))
	case !driver.Ready && (driver.Allowed != "" || wanted && p.wanted.drivers[c.key].config == "" && !changed):
		p.refuse(c, p.noDriver(c.devices[0]))
	case wanted && driver.Ready && len(c.toWanted.steps) == 0:
		p.awaitGPUs(c)
	}
}

func (p *planner) workingGPUs() (addresses []string) {
	for _, dev := range p.Inventory.Devices {
		if dev.GPU != nil && p.unhealthy(dev) == "" {
			addresses = append(addresses, dev.Address)
		}
	}
	return addresses
}

// awaitGPUs keeps a new driver's change open until the GPUs that worked before do so again. A driver
// that loads and brings up none would otherwise go on to the next node.
func (p *planner) awaitGPUs(driver *card) {
	change := p.begunChange()
	if change == nil || !change.includes(driver) {
		return
	}
	const wayOut = "Revert the driver, or if the GPU is at fault, name it in the DeviceNode's annotation " + v1alpha1.AnnotationQuarantine
	for _, f := range p.driven(driver.devices[0]) {
		busy := len(p.cardOf(f).toWanted.steps)+len(p.cardOf(f).running) > 0
		switch why := p.unhealthy(f); {
		case !slices.Contains(change.Working, f.Address) || listed(p.Spec.Quarantined, f) || busy || len(f.VFs) > 0:
		case why != "":
			p.refuse(driver, problem(v1alpha1.ReasonDriverFailed, "%s worked before the %s driver was changed, and now %s. %s.", f, driver.key, why, wayOut))
		case f.GPU == nil:
			p.out.Poll = true
			p.refuse(driver, problem(v1alpha1.ReasonDriverPending,
				"The new %s driver does not show %s yet. If this lasts, see the node's kernel log (dmesg). %s.", driver.key, f, wayOut))
		}
	}
}
