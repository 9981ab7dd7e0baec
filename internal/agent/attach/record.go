package attach

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/host"
)

// A claim's record is named after its UID. It outlasts a reboot, as the claim's addresses do.
const recordDir, recordPrefix, recordSuffix = "/var/lib/riser", "network_", ".json"

// recordVersion goes up whenever an older agent would misread, or drop, something that is stored.
const recordVersion = 1

func format(uid types.UID) journal.Format {
	return journal.Format{
		Path: recordDir + "/" + recordPrefix + string(uid) + recordSuffix, Version: recordVersion,
		Remedy: "Delete it once the claim's pod has stopped, and release that pod's addresses by hand",
	}
}

// record is what is stored of a claim. Each change to the host is in it before it is made.
type record struct {
	Version    int         `json:"version"`
	Node       string      `json:"node"`
	Namespace  string      `json:"namespace"`
	Name       string      `json:"name"`
	Pod        pod         `json:"pod"`
	Interfaces []claimedVF `json:"interfaces"`

	// Sandbox is the one that the interfaces are in, or on their way into or out of.
	Sandbox sandbox `json:"sandbox,omitzero"`
	// Attached is true while all of them are in it and set up, which they have been since Since.
	Attached bool        `json:"attached,omitempty"`
	Since    metav1.Time `json:"since,omitzero"`
}

type pod struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

type sandbox struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	BootID    string `json:"bootID"`
}

// claimedVF is one of a claim's devices, and the network that it is to join.
type claimedVF struct {
	// Device is its name in the ResourceSlice.
	Device   string `json:"device"`
	Address  string `json:"address"`
	Resource string `json:"resource"`
	RDMA     bool   `json:"rdma,omitempty"`

	Network    string                     `json:"network"`
	Spec       v1alpha1.DeviceNetworkSpec `json:"spec"`
	WantedName string                     `json:"wantedName,omitempty"`

	Attachment attachment `json:"attachment,omitzero"`
}

// attachment is what it takes to undo a VF's stay in a sandbox.
type attachment struct {
	// Name is the interface's in the pod, and HostName the one that it had before.
	Name     string `json:"name"`
	HostName string `json:"hostName"`
	// Found and FoundOnCard are the settings that it had.
	Found       host.InterfaceSettings `json:"found"`
	FoundOnCard host.VFSettings        `json:"foundOnCard"`
	// RDMADevice is set if that moves too.
	RDMADevice string `json:"rdmaDevice,omitempty"`
	// Leased is true once the IPAM plugin has answered, and Result is the last plugin's answer.
	Leased bool            `json:"leased,omitempty"`
	Result json.RawMessage `json:"result,omitempty"`
	// MAC and IPs are what the pod got.
	MAC string   `json:"mac,omitempty"`
	IPs []string `json:"ips,omitempty"`
}

// clone shares only what is replaced whole, and never changed.
func (r record) clone() record {
	r.Interfaces = slices.Clone(r.Interfaces)
	return r
}

func (r record) devices() (names []string) {
	for _, vf := range r.Interfaces {
		names = append(names, vf.Device)
	}
	return names
}

func (r record) save(disk host.Files, uid types.UID) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return disk.WriteFile(format(uid).Path, data, 0o600)
}
