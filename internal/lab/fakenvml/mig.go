package fakenvml

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// Instance is a GPU instance: a MIG profile, such as 1g.10gb, from a memory slice on.
type Instance struct {
	Profile string
	Start   int
}

// UUID returns that of its MIG device. A slice that is made again gets the same one, as on the real card.
func (i Instance) UUID(gpuUUID string) string {
	return "MIG-" + uuid.NewSHA1(uuid.Nil, fmt.Append(nil, gpuUUID, i.Profile, i.Start)).String()
}

// profile is a GPU instance profile.
type profile struct {
	name string
	// kind is its NVML_GPU_INSTANCE_PROFILE, and id what nvidia-smi shows.
	kind, id uint32
	// computeKind is the NVML_COMPUTE_INSTANCE_PROFILE that takes all of it.
	computeKind uint32
	slices, max uint32
	// It takes size of the eight memory slices, from one of starts on.
	size   int
	starts []int

	multiprocessors, copyEngines, decoders, ofa uint32
	memoryMiB                                   uint64
}

// profiles are those of an H100 with 80 GB.
func profiles() []profile {
	anywhere := []int{0, 1, 2, 3, 4, 5, 6}
	return []profile{
		{"1g.10gb", 0, 19, 0, 1, 7, 1, anywhere, 16, 1, 1, 0, 9984},
		{"1g.10gb+me", 7, 20, 0, 1, 1, 1, anywhere, 16, 1, 1, 1, 9984},
		{"1g.20gb", 9, 15, 7, 1, 4, 2, []int{0, 2, 4, 6}, 26, 1, 1, 0, 20096},
		{"2g.20gb", 1, 14, 1, 2, 3, 2, []int{0, 2, 4}, 32, 2, 2, 0, 20096},
		{"3g.40gb", 2, 9, 2, 3, 2, 4, []int{0, 4}, 60, 3, 3, 0, 40448},
		{"4g.40gb", 3, 5, 3, 4, 1, 4, []int{0}, 64, 4, 4, 0, 40448},
		{"7g.80gb", 4, 0, 4, 7, 1, 8, []int{0}, 132, 8, 7, 1, 81152},
	}
}

func findProfile(matches func(profile) bool) (profile, bool) {
	for _, p := range profiles() {
		if matches(p) {
			return p, true
		}
	}
	return profile{}, false
}

// engines are the counts that NVML's structures all have in this order.
func (p profile) engines() []uint32 {
	const encoders = 0
	jpeg := p.decoders
	return []uint32{p.multiprocessors, p.copyEngines, p.decoders, encoders, jpeg, p.ofa}
}

// instance is a GPU instance.
type instance struct {
	profile
	start    int
	handle   uint64
	computes []*compute
}

// instanceID numbers the placements as a binary tree, from the whole GPU down.
func (i *instance) instanceID() int { return 8/i.size - 1 + i.start/i.size }

// The shape of the table of capabilities.
const instanceIDs, computeIDs = 15, 8

func capMinor(gpuMinor, instanceID int) int {
	return 3 + (gpuMinor*instanceIDs+instanceID)*(1+computeIDs)
}

// MIGMinors returns /proc/driver/nvidia-caps/mig-minors, for the GPU minors below count.
func MIGMinors(count int) string {
	var table strings.Builder
	table.WriteString("config 1\nmonitor 2\n")
	for gpu := range count {
		for gi := range instanceIDs {
			fmt.Fprintf(&table, "gpu%d/gi%d/access %d\n", gpu, gi, capMinor(gpu, gi))
			for ci := range computeIDs {
				fmt.Fprintf(&table, "gpu%d/gi%d/ci%d/access %d\n", gpu, gi, ci, capMinor(gpu, gi)+1+ci)
			}
		}
	}
	return table.String()
}

// place adds an instance if the rules allow it.
func (d *Driver) place(g *gpu, p profile, start int) (*instance, result) {
	if !slices.Contains(p.starts, start) {
		return nil, invalidArgument
	}
	var count uint32
	for _, other := range g.instances {
		count += flag(other.id == p.id)
		if count == p.max || other.start < start+p.size && start < other.start+other.size {
			return nil, insufficientResources
		}
	}
	placed := &instance{profile: p, start: start, handle: d.newHandle()}
	g.instances = append(g.instances, placed)
	return placed, success
}

// Divide turns a GPU's MIG mode on and adds slices to it, as an admin would with nvidia-smi.
func (d *Driver) Divide(address string, instances ...Instance) (err error) {
	d.updateGPU(address, func(g *gpu) {
		g.mig, g.pendingMIG, g.computeMode = true, true, ModeDefault
		for _, wanted := range instances {
			p, _ := findProfile(func(p profile) bool { return p.name == wanted.Profile })
			placed, r := d.place(g, p, wanted.Start)
			if r != success {
				err = fmt.Errorf("%s cannot have a %s at %d", address, wanted.Profile, wanted.Start)
				return
			}
			_, _ = d.placeCompute(placed, Compute{Slices: int(p.slices)}) // A whole one fits in an empty instance.
		}
	})
	return err
}

// MIG returns a GPU's mode, and its instances in the order of their placement.
func (d *Driver) MIG(address string) (enabled bool, instances []Instance) {
	d.updateGPU(address, func(g *gpu) {
		enabled = g.mig
		for _, i := range g.instances {
			instances = append(instances, Instance{i.name, i.start})
		}
	})
	slices.SortFunc(instances, func(a, b Instance) int { return a.Start - b.Start })
	return enabled, instances
}

// Destroy removes the GPU instance that begins at start, as an admin would with nvidia-smi.
func (d *Driver) Destroy(address string, start int) {
	d.updateGPU(address, func(g *gpu) {
		g.instances = slices.DeleteFunc(g.instances, func(i *instance) bool { return i.start == start })
	})
}
