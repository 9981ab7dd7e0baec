package simhost

import (
	"cmp"
	"fmt"
	"slices"
)

// dhcpSubnet is what the DHCP server of each network gives out.
const dhcpSubnet = "192.0.2.128/25"

// renewal is a thread of the dhcp plugin's daemon. It stays in its pod's network namespace, which cannot end meanwhile.
type renewal struct {
	holder    string
	namespace *Process
}

func (k *kernel) dhcpRenewsIn(p *Process) bool {
	return slices.ContainsFunc(k.renewals, func(r renewal) bool { return r.namespace == p })
}

// runDHCP reaches the server only through the pod's interface. So a DEL without that succeeds, and leaves the address leased.
func (h *Host) runDHCP(call cniCall) error {
	k := h.kernel
	i := slices.IndexFunc(k.renewals, func(r renewal) bool { return r.holder == call.holder() })
	switch {
	case call.Command == "DEL" && i >= 0:
		namespace := k.renewals[i].namespace
		k.renewals = slices.Delete(k.renewals, i, i+1)
		defer k.endNamespace(namespace)
		if f := k.interfaceIn(namespace, call.Interface); f != nil && f.link.up {
			return h.allocate(call)
		}
		return nil
	case call.Command == "DEL", i >= 0:
		return nil
	}
	namespace, err := k.namespaceOwner(call.Namespace)
	f := k.interfaceIn(namespace, call.Interface)
	if err != nil || f == nil {
		return cmp.Or(err, fmt.Errorf("there is no interface %s", call.Interface))
	}
	if f.link.up = true; h.leaseOf(call) == "" {
		if err := h.allocate(call); err != nil {
			return err
		}
	}
	k.renewals = append(k.renewals, renewal{call.holder(), namespace})
	return nil
}
