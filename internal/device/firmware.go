package device

import (
	"fmt"
	"strings"
)

// FirmwareAdvice says where, and if a tool is known how, a card is made to allow so many VFs.
func (f *Function) FirmwareAdvice(numVFs int) string {
	const where = "in the card's firmware"
	switch f.Vendor {
	case NormalVendor("mellanox"):
		return fmt.Sprintf("%s: run `mstconfig -d %s set SRIOV_EN=1 NUM_OF_VFS=%d`, and reboot", where, f.Address, numVFs)
	case NormalVendor("broadcom"):
		return fmt.Sprintf("%s: run `devlink dev param set pci/%s name enable_sriov value true cmode permanent`, "+
			"set the number in the server's firmware setup, and reboot", where, f.Address)
	default:
		return where + ", through the server's firmware setup"
	}
}

// Bonded reports whether a card's firmware has joined its ports under this device, which may be nil.
func (r *RDMA) Bonded() bool { return r != nil && strings.HasPrefix(r.Name, "mlx5_bond_") }
