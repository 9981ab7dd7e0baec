package device

import "riser.io/riser/api/v1alpha1"

// DivisionRequest is what one pool asks of a GPU's division. It has at most one of MIG, VGPU and Partition.
type DivisionRequest struct {
	MIG       *v1alpha1.MIG
	VGPU      *v1alpha1.VGPU
	Partition *v1alpha1.Partition
	// Rank is the pool's place in the order of precedence.
	Rank int
}

// RequestOf returns a pool's request.
func RequestOf(pool v1alpha1.Pool, rank int) DivisionRequest {
	return DivisionRequest{MIG: pool.MIG, VGPU: pool.VGPU, Partition: pool.Partition, Rank: rank}
}

// Empty reports whether the pool takes GPUs as they are.
func (r DivisionRequest) Empty() bool { return r.MIG == nil && r.VGPU == nil && r.Partition == nil }

// OnDemand returns the profile of which the pool has slices made for claims, or "". Such a pool's units are whole GPUs.
func (r DivisionRequest) OnDemand() string {
	if r.MIG == nil || !r.MIG.OnDemand {
		return ""
	}
	return r.MIG.Profile
}

// ForVMs reports whether the pool wants slices that only virtual machines can use.
func (r DivisionRequest) ForVMs() bool { return r.VGPU != nil }

// Uniform reports whether the pool wants equal slices that act as small GPUs, which a pool with an
// empty request takes too.
func (r DivisionRequest) Uniform() bool { return r.Partition != nil }

// Limit returns how many slices of each GPU the pool takes, if it says.
func (r DivisionRequest) Limit() (count int, limited bool) {
	if r.MIG == nil || r.MIG.Count == nil {
		return 0, false
	}
	return int(*r.MIG.Count), true
}
