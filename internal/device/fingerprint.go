package device

import "riser.io/riser/api/v1alpha1"

// Fingerprint tells a card from another of its model, or is empty while nothing shows that could.
// The journal stores it.
func (f *Function) Fingerprint() string {
	const ethernetLength, guidLength, locallyAdministered = 6, 8, 0x02
	address := f.Net.PermanentAddress
	switch {
	case f.GPU != nil && f.GPU.ID != "" && f.GPU.ID != f.Address && !f.IsSlice():
		return f.GPU.ID
	case len(f.Net.Interfaces) != 1 || f.InOtherNetns || f.ReadError != "":
		return ""
	case f.Net.LinkType == v1alpha1.LinkInfiniBand && len(address) > guidLength:
		return address[len(address)-guidLength:].String() // The rest changes with each boot.
	// A port without an address of its own shows one that its driver or an admin made up.
	case len(address) == ethernetLength && address[0]&locallyAdministered == 0 && f.Net.MAC == "":
		return address.String()
	default:
		return ""
	}
}
