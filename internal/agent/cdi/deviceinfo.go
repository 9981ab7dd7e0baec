package cdi

import (
	"encoding/json"
	"strings"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// InfoDir is where Multus looks for what device plugins say about their devices.
const InfoDir = "/var/run/k8s.cni.cncf.io/devinfo/dp"

// deviceInfo follows the Network Plumbing Working Group's Device Information Specification.
type deviceInfo struct {
	Type    string  `json:"type"`
	Version string  `json:"version"`
	PCI     pciInfo `json:"pci"`
}

type pciInfo struct {
	Address    string `json:"pci-address"`
	PFAddress  string `json:"pf-pci-address,omitempty"`
	RDMADevice string `json:"rdma-device,omitempty"`
	VhostNet   string `json:"vhost-net,omitempty"`
}

func infoPath(resource, id string) string {
	return InfoDir + "/" + strings.ReplaceAll(resource, "/", "-") + "-" + id + "-device.json"
}

// writeInfo runs ahead of any allocation, because the kubelet does not allocate again after a reboot.
func writeInfo(root host.Files, resource string, unit device.Unit) error {
	if len(unit.Access.Info) == 0 {
		return nil // A GPU for containers is nothing to Multus.
	}
	info := deviceInfo{Type: "pci", Version: "1.1.0", PCI: pciInfo{
		Address:    unit.ID,
		RDMADevice: unit.Access.Info["rdma"]["rdma_dev"],
		VhostNet:   unit.Access.Info["vhost"]["net-mount"],
	}}
	if unit.Parent != unit.ID {
		info.PCI.PFAddress = unit.Parent
	}
	data, _ := json.Marshal(info) // Plain data always encodes.
	return root.WriteFile(infoPath(resource, unit.ID), data, 0o644)
}
