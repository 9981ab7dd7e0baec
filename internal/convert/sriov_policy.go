package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
)

// lowestPriority is the SR-IOV operator's, whose smallest number wins.
const lowestPriority = 99

// maxPools is how many a policy can have.
const maxPools = 64

// sriovPolicy is a SriovNetworkNodePolicy, and what it becomes.
type sriovPolicy struct {
	from     field
	priority int32
	spec     *v1alpha1.DevicePolicySpec
}

// labels are those that the policy's nodes have.
func (p *sriovPolicy) labels() labels.Set {
	if p.spec.NodeSelector == nil {
		return nil
	}
	return p.spec.NodeSelector.MatchLabels
}

func (im *importer) sriovPolicies() {
	var policies []*sriovPolicy
	for _, spec := range im.objects[sriovPolicyKind] {
		if p := im.sriovPolicy(spec); p != nil {
			policies = append(policies, p)
		}
	}
	im.applyOperatorConfig(policies)
	// Of two with one priority, the last by name wins there. Here they would conflict, so none may be equal.
	ranked := slices.SortedStableFunc(slices.Values(policies), func(a, b *sriovPolicy) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.from.doc.Name, b.from.doc.Name))
	})
	for i, p := range ranked {
		if p.spec.Priority = 100 * (lowestPriority - p.priority); i > 0 {
			p.spec.Priority = max(p.spec.Priority, ranked[i-1].spec.Priority+1)
		}
	}
	whole := indexPorts(policies)
	for _, p := range policies {
		p.splitSharedPorts(whole)
	}
	split := indexPorts(policies)
	for _, p := range ranked {
		p.share(split)
	}
	for i, pool := range im.objects[sriovPoolKind] {
		if i == maxPoolConfigs {
			pool.refuse("there are more than %d SriovNetworkPoolConfigs; import them in parts", maxPoolConfigs)
			break
		}
		applyPoolConfig(pool, policies)
	}
	for _, p := range policies {
		im.emitPolicy(p.from, p.spec, p.from.doc.Name)
	}
}

// sriovPolicy returns nil for a policy that does nothing.
func (im *importer) sriovPolicy(spec field) *sriovPolicy {
	nic, numVFs := spec.get("nicSelector"), spec.get("numVfs").positive()
	pool := v1alpha1.Pool{
		ResourceName: im.operatorResource(spec),
		Match: v1alpha1.Match{
			Kind: v1alpha1.KindNIC, Vendors: one(nic.get("vendor").text()), DeviceIDs: one(nic.get("deviceID").text()), Addresses: nic.get("rootDevices").texts(),
		},
		SRIOV: &v1alpha1.SRIOV{NumVFs: numVFs, MTU: spec.get("mtu").positive()},
		RDMA:  spec.get("isRdma").flag(false), VhostNet: spec.get("needVhostNet").flag(false), ExcludeTopology: spec.get("excludeTopology").flag(false),
	}
	ports := nic.get("pfNames").texts()
	switch {
	case spec.doc.Name == "default" || numVFs == nil:
		spec.mention("skipped, as the SR-IOV operator makes no VFs for it either")
		return nil
	case nic.get("netFilter").text() != "":
		spec.lose("left out: Riser has no netFilter. Name the cloud's VFs by address, interface or device ID")
		return nil
	case len(ports)+len(pool.Match.Vendors)+len(pool.Match.DeviceIDs)+len(pool.Match.Addresses) == 0:
		nic.reportRest()
		spec.lose("left out, as its nicSelector matches nothing. Name a port, an address, a vendor or a device ID there")
		return nil
	}
	if len(ports)+len(pool.Match.Addresses) == 0 && !spec.get("externallyManaged").flag(false) {
		nic.about().mention("names no port, so Riser makes no VFs on a port that the host uses, such as one in a bond. Add such a port to match.interfaces")
	}
	if spec.get("deviceType").choice("netdevice", "vfio-pci") == "vfio-pci" {
		pool.Mode = v1alpha1.ModeVFIO
	}
	if link := spec.get("linkType"); link.text() != "" {
		infiniBand := strings.EqualFold(link.choice("eth", "ETH", "ib", "IB"), "ib")
		pool.Match.LinkTypes = []v1alpha1.LinkType{map[bool]v1alpha1.LinkType{false: v1alpha1.LinkEthernet, true: v1alpha1.LinkInfiniBand}[infiniBand]}
		impliesRDMA := infiniBand && pool.Mode == ""
		pool.RDMA = pool.RDMA || impliesRDMA
		link.mention("Riser matches ports of this type, and does not switch a port's firmware to it")
	}
	if spec.get("externallyManaged").flag(false) {
		pool.SRIOV.NumVFs, pool.SRIOV.VFs = nil, firstVFs(*numVFs)
	}
	if mode := spec.get("eSwitchMode"); mode.choice("legacy", "switchdev") == "switchdev" {
		mode.lose("Riser leaves a card's embedded switch in the mode that it has. Set switchdev when the node boots, or keep the SR-IOV operator there")
	}
	spec.unsupported("Riser has neither vDPA nor software bridges. Keep the SR-IOV operator on the nodes that need them", "vdpaType", "bridge")

	p := &sriovPolicy{from: spec, priority: ptr.Deref(spec.get("priority").number(), lowestPriority)}
	if p.priority < 0 || p.priority > lowestPriority {
		spec.get("priority").refuse("must be from 0 to %d", lowestPriority)
	}
	p.spec = &v1alpha1.DevicePolicySpec{
		NodeSelector: orEveryNode(spec.get("nodeSelector").nodeLabels()),
		Pools:        byRange(pool, ports, func(m *v1alpha1.Match) *[]string { return &m.Interfaces }),
	}
	return p
}

func one(value string) []string {
	if value == "" {
		return nil
	}
	return []string{value}
}

func firstVFs(count int32) string { return fmt.Sprint("0-", count-1) }

// byRange returns a copy of a pool for each range among ports such as eth0#2-5, with those ports in a field of its match.
func byRange(pool v1alpha1.Pool, ports []string, in func(*v1alpha1.Match) *[]string) []v1alpha1.Pool {
	if len(ports) == 0 {
		return []v1alpha1.Pool{pool}
	}
	var pools []v1alpha1.Pool
	var ranges []string
	for _, port := range ports {
		name, vfs, _ := strings.Cut(port, "#")
		i := slices.Index(ranges, vfs)
		if i < 0 && len(pools) > maxPools {
			break // The policy is past its limit already, and will be reported.
		} else if i < 0 {
			i, ranges, pools = len(pools), append(ranges, vfs), append(pools, *pool.DeepCopy())
		}
		if vfs != "" {
			pools[i].SRIOV = cmp.Or(pools[i].SRIOV, &v1alpha1.SRIOV{})
			pools[i].SRIOV.VFs = vfs
		}
		*in(&pools[i].Match) = append(*in(&pools[i].Match), name)
	}
	return pools
}
