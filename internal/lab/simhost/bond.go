package simhost

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Bond makes interfaces the ports of a bond. If they are all the ports of one ConnectX card, the card
// bonds them in hardware for as long as none has VFs, as mlx5_lag_check_prereq in Linux decides.
// Its first port then has the RDMA device mlx5_bond_0, and the others have none.
func (h *Host) Bond(bond string, names ...string) error {
	var errs []error
	for _, name := range names {
		errs = append(errs, h.editLink(name, func(l *link) { l.master, l.bonded = bond, true }))
	}
	return errors.Join(errs...)
}

// hardwareBond returns the ports of f's card if they are bonded in hardware, and otherwise nil.
func (k *kernel) hardwareBond(f *function) []*function {
	if f.Driver != "mlx5_core" || f.pf != nil || f.link == nil || !f.link.bonded {
		return nil
	}
	slot := f.Address[:len(f.Address)-1]
	ports := slices.DeleteFunc(k.sortedFunctions(), func(other *function) bool { return other.pf != nil || !strings.HasPrefix(other.Address, slot) })
	apart := func(port *function) bool {
		return port.link == nil || port.link.master != f.link.master || len(port.vfs) > 0
	}
	if len(ports) < 2 || slices.ContainsFunc(ports, apart) {
		return nil
	}
	return ports
}

// rdmaName returns the name of a function's RDMA device, or "" if it has none.
func (k *kernel) rdmaName(f *function) string {
	minor, has := f.minors["rdma"]
	switch ports := k.hardwareBond(f); {
	case !has:
		return ""
	case ports == nil:
		return fmt.Sprint(strings.TrimSuffix(f.Driver, "_core"), "_", minor)
	case ports[0] == f:
		return "mlx5_bond_0"
	default:
		return ""
	}
}
