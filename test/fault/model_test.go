package fault_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
)

// This file says what policies mean for the machines that histories use. It shares no code with
// the planner, and knows only the fields that histories set.

const (
	vfioDriver = "vfio-pci"
	defaultMTU = 1500
)

// setup is all that the holder of a function depends on.
type setup struct {
	Driver           string
	MTU              int
	PortVFs, PortMTU int
	// Division is a GPU's slices or modes, and Version that of its driver, unless that is the host's own.
	Division, Version string
}

// claim is a pool's hold on a unit.
type claim struct {
	policy, resource string
	vfio, dra        bool
	mtu              int
	mig              v1alpha1.MIG
	partition        v1alpha1.Partition
	sharing          v1alpha1.Sharing
}

// layout is what a node's policies ask of it.
type layout struct {
	numVFs map[string]int
	claims map[string]claim
	// driver is the version that Riser installs, and memory the hive's mode.
	driver, memory string
	// conflict is true if a pool has a GPU, but cannot have its modes. The model does not say what then.
	conflict bool
}

// layoutOf takes policies in order of precedence. The first pool on a port decides its number of
// VFs, the first to match a unit has it, and the first that has a GPU to partition decides the hive's
// memory mode. The first policy to set a driver decides that.
func layoutOf(policies []v1alpha1.AssignedPolicy) layout {
	l := layout{numVFs: map[string]int{}, claims: map[string]claim{}}
	for _, policy := range policies {
		l.driver = cmp.Or(l.driver, versionOf(policy.Drivers))
		for _, pool := range policy.Pools {
			c := claim{policy: policy.Name, resource: pool.ResourceName, vfio: pool.Mode == v1alpha1.ModeVFIO, dra: pool.API == v1alpha1.APIDRA}
			c.mig, c.partition = ptr.Deref(pool.MIG, c.mig), ptr.Deref(pool.Partition, c.partition)
			c.sharing = ptr.Deref(pool.Sharing, c.sharing)
			units := pool.Match.Addresses
			if _, taken := l.claims[units[0]]; !taken && pool.Partition != nil {
				l = l.withMemoryFor(c.partition)
			}
			if pool.SRIOV != nil {
				port := units[0]
				l.numVFs[port] = cmp.Or(l.numVFs[port], int(*pool.SRIOV.NumVFs))
				first, last := vfRange(pool.SRIOV)
				vfs := min(l.numVFs[port], len(vfsOf(port)))
				units = vfsOf(port)[min(first, vfs):min(last+1, vfs)]
				c.mtu = int(ptr.Deref(pool.SRIOV.MTU, 0))
			}
			for _, unit := range units {
				l.claims[unit] = cmp.Or(l.claims[unit], c)
			}
		}
	}
	// NPS4 would quarter a GPU that another pool offers whole.
	for _, c := range l.claims {
		l.conflict = l.conflict || l.memory == "NPS4" && c.partition == v1alpha1.Partition{}
	}
	return l
}

func versionOf(drivers *v1alpha1.Drivers) string {
	switch {
	case drivers == nil:
		return ""
	case drivers.NVIDIA != nil && drivers.NVIDIA.Source == v1alpha1.SourceContainer:
		return drivers.NVIDIA.Version
	case drivers.AMD != nil && drivers.AMD.Source == v1alpha1.SourceKMM:
		return drivers.AMD.Version
	default:
		return ""
	}
}

func (l layout) withMemoryFor(p v1alpha1.Partition) layout {
	l.memory = cmp.Or(l.memory, p.Memory, "NPS1")
	fits := l.memory == "NPS1" || p.Compute == "QPX" || p.Compute == "CPX"
	l.conflict = l.conflict || !fits || p.Memory != "" && p.Memory != l.memory
	return l
}

// division returns how an H100 or an MI300X should be divided.
func (l layout) division(address string) string {
	switch c := l.claims[address]; {
	case isInstinct(address) && l.memory == "NPS4":
		return cmp.Or(c.partition.Compute, "QPX") + "/NPS4"
	case isInstinct(address):
		return cmp.Or(c.partition.Compute, "SPX") + "/NPS1"
	case c.sharing.Strategy == v1alpha1.SharingMPS:
		return fmt.Sprint("MPS ", c.sharing.Replicas)
	case c.mig.Profile != "":
		return "MIG" + strings.Repeat(" "+c.mig.Profile, migProfiles()[c.mig.Profile])
	default:
		return ""
	}
}

// migProfiles says how many slices of each fill an H100, which then has no room for another pool's.
func migProfiles() map[string]int {
	return map[string]int{"1g.10gb": 7, "1g.20gb": 4, "3g.40gb": 2, "7g.80gb": 1}
}

func vfRange(sriov *v1alpha1.SRIOV) (first, last int) {
	if _, err := fmt.Sscanf(sriov.VFs, "%d-%d", &first, &last); err != nil {
		return 0, len(vfsOf(port0)) - 1
	}
	return first, last
}

// setup returns how a function should be set up.
func (l layout) setup(address string) setup {
	port, index := portOf(address)
	switch {
	case divisible(address):
		return setup{Division: l.division(address), Version: l.driver}
	case port == "" && l.claims[gpu].vfio:
		return setup{Driver: vfioDriver}
	case address == gpu:
		return setup{Driver: "nouveau"}
	case address == audio:
		return setup{Driver: "snd_hda_intel"}
	}
	s := setup{PortVFs: l.numVFs[port], PortMTU: defaultMTU}
	for _, vf := range vfsOf(port) {
		s.PortMTU = max(s.PortMTU, l.claims[vf].mtu)
	}
	if c := l.claims[address]; c.vfio {
		s.Driver = vfioDriver
	} else if index < s.PortVFs {
		s.Driver, s.MTU = "mlx5_core", cmp.Or(c.mtu, defaultMTU)
	}
	return s
}

// pools returns each resource's units, sorted.
func (l layout) pools() map[string][]string {
	pools := map[string][]string{}
	for unit, c := range l.claims {
		pools[c.resource] = append(pools[c.resource], unit)
		slices.Sort(pools[c.resource])
	}
	return pools
}

func resourceName(family, pool string) string { return "example.com/" + family + "." + pool }
