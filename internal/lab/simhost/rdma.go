package simhost

import (
	"fmt"
	"net"
)

// The modules that rdma-core loads at boot. The first makes /dev/infiniband/rdma_cm, and the second the interfaces of InfiniBand ports.
const rdmaCMModule, ipoibModule = "rdma_ucm", "ib_ipoib"

func (k *kernel) loadRDMACore(device Device) {
	infiniBand := device.Interface != nil && device.Interface.InfiniBand
	for module, needed := range map[string]bool{rdmaCMModule: device.RDMA, ipoibModule: infiniBand} {
		if needed && !k.hardware.NoRDMACore && k.hardware.installed(module) {
			k.modules[module] = true
		}
	}
}

// startInterface makes a function's interface as it is bound. iavf returns first, and asks the VF's card in the background.
func (k *kernel) startInterface(f *function) {
	if f.pf == nil || f.Driver != "iavf" {
		k.addInterface(f)
		return
	}
	f.starting = true
	k.later(func() { k.finishStarting(f) })
}

func (k *kernel) finishStarting(f *function) {
	if f.starting {
		f.starting, k.announce = false, true
		k.addInterface(f)
	}
}

// addInterface makes the interface of a function that is on its own driver.
func (k *kernel) addInterface(f *function) {
	if f.Interface == nil {
		return
	}
	if lacksIPoIB := f.Interface.InfiniBand && !k.modules[ipoibModule]; !lacksIPoIB {
		f.link = &link{mtu: 1500, address: f.assigned()}
		k.autoconnect(f)
	}
}

func (k *kernel) addInfiniBandInterfaces() {
	for _, f := range k.functions {
		if f.link == nil && !f.starting && f.bound != "" && f.bound == f.Driver {
			k.addInterface(f)
		}
	}
}

// cardsNodeGUID is the node GUID that a function's card has for it now. For an Ethernet VF, mlx5 derives
// that from the MAC address which the card assigns. A VF without an address has all zeros.
func (f *function) cardsNodeGUID() string {
	guid := make(net.HardwareAddr, 8)
	if f.pf == nil {
		guid = net.HardwareAddr{0x0c, 0x42, 0xa1, 0x03, 0, 0, 0, 1}
	} else if mac, err := net.ParseMAC(f.settings.MAC); err == nil {
		guid = net.HardwareAddr{mac[0], mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}
	} else if assigned, err := net.ParseMAC(f.settings.NodeGUID); err == nil {
		guid = assigned
	}
	return fmt.Sprintf("%x:%x:%x:%x", []byte(guid[:2]), []byte(guid[2:4]), []byte(guid[4:6]), []byte(guid[6:]))
}

// renderRDMA adds the attributes of a function's RDMA device, unless another namespace has that.
func (k *kernel) renderRDMA(t tree, f *function, name string, hidden bool) {
	if k.modules[rdmaCMModule] {
		t.device("dev/infiniband/rdma_cm")
	}
	if hidden {
		return
	}
	dir, layer := f.path+"/infiniband/"+name, "Ethernet"
	if f.Interface != nil && f.Interface.InfiniBand {
		layer = "InfiniBand"
	}
	t.link(dir+"/device", f.path)
	t.attribute(dir+"/node_guid", f.nodeGUID)
	t.attribute(dir+"/ports/1/link_layer", layer)
	if layer == "InfiniBand" && f.pf == nil {
		f.renderPort(t, dir+"/ports/1")
	}
}
