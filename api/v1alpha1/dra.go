package v1alpha1

import (
	"regexp"
	"slices"
	"strings"
)

// DRADriver is the name under which pools with api: DRA are published, and the domain of their attributes.
const DRADriver = "devices.riser.io"

// AttributeResourceName is the attribute of a DRA device that names its pool.
const AttributeResourceName = "resourceName"

// AttributePlacement is the attribute that only slices made on demand have: the memory block at which one begins.
const AttributePlacement = "placement"

// ProfileWhole is the attribute profile of an undivided GPU.
const ProfileWhole = "whole"

// WholeClassPrefix starts the name of the second DeviceClass of a pool with slices on demand, which has none of those
// slices. No pool's own class can start so, because DeviceClassName never leaves two hyphens in a row there.
const WholeClassPrefix = "whole--"

// SlicesOnDemand reports whether a pool has its slices made for claims.
func SlicesOnDemand(pool Pool) bool { return pool.MIG != nil && pool.MIG.OnDemand }

// SlicesOnDemand reports whether any of the node's pools has its slices made for claims.
func (s *DeviceNodeSpec) SlicesOnDemand() bool {
	return slices.ContainsFunc(s.Policies, func(policy AssignedPolicy) bool { return slices.ContainsFunc(policy.Pools, SlicesOnDemand) })
}

var notInLabels = regexp.MustCompile(`[^a-z0-9]+`)

// DNSLabel returns text in lower case, with a hyphen for each run of what a DNS label cannot hold.
func DNSLabel(text string) string {
	return strings.Trim(notInLabels.ReplaceAllString(strings.ToLower(text), "-"), "-")
}

// DeviceClassName returns the name of a pool's DeviceClass: gpu.nvidia.com for nvidia.com/gpu.
func DeviceClassName(resource string) string {
	domain, name, _ := strings.Cut(resource, "/")
	var labels []string
	for part := range strings.SplitSeq(name, ".") {
		if label := DNSLabel(part); label != "" {
			labels = append(labels, label)
		}
	}
	return strings.Join(append(labels, domain), ".")
}
