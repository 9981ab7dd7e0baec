package plan

import (
	"cmp"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// underGIM reports whether a card gets its VFs from GIM, which makes them as it loads and takes no
// write to sriov_numvfs.
func (p *planner) underGIM(dev *device.Function) bool {
	vfDriver := p.Vendors.TraitsOf(dev).VFDriver
	return vfDriver != nil && (dev.Driver == vfDriver.Module || p.managed(p.driverOf(dev).Vendor).ForVMs)
}

// followGIM lets a pool have the VFs that a card has now. Another number comes only with a change of driver.
func (p *planner) followGIM(e *entry, dev *device.Function) {
	count, _ := e.numVFs()
	p.wanted.divisions[dev.Address] = device.Division{Policy: e.policy, Resource: e.ResourceName, NumVFs: dev.NumVFs()}
	p.pools.get(e.ResourceName).policies.add(e.policy)
	p.describePassthrough(dev.PredictVF(0), e.claim(false))
	switch {
	case dev.NumVFs() == count:
	case p.driverChanging(dev):
		p.out.Partial = true
		for i := min(count, dev.NumVFs()); i < max(count, dev.NumVFs()); i++ {
			if e.vfs.contains(i) {
				p.pools.get(e.ResourceName).Count += cmp.Compare(count, dev.NumVFs())
			}
		}
	default:
		p.cardOf(dev).failed = true // The driver's change stops at this node.
		p.refuse(p.cardOf(dev), problem(v1alpha1.ReasonVFCreationFailed,
			"%s has %d VFs from %s, and the %s asks for %d. %s. The node's kernel log (dmesg) may say more.",
			dev, dev.NumVFs(), p.Vendors.TraitsOf(dev).VFDriver.Title, e, count, p.Vendors.TraitsOf(dev).VFDriver.Advice))
	}
}
