package cdi

import (
	"path"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/host"
)

// networkKind is that of the devices which keep a container from starting without its claim's interfaces.
const networkKind = "riser.io/network"

// networkMounts is the directory in which such a device mounts a file, under the claim's UID.
const networkMounts = "/run/riser/networks/"

// NetworkName returns the qualified CDI name that resolves only while a claim's interfaces are in its pod.
func NetworkName(uid string) string { return networkKind + "=" + uid }

// NetworkClaim returns the UID of the claim whose device made a container's mount, if one did.
func NetworkClaim(destination string) (uid string, found bool) {
	dir, uid := path.Split(destination)
	return uid, dir == networkMounts
}

// WriteNetwork defines a claim's NetworkName, once its interfaces are in a network namespace. The device mounts
// that namespace's file, which ends with the sandbox. So no container starts in a later sandbox, even if the agent is down.
func WriteNetwork(root host.Files, uid, namespace string) error {
	mount := &specs.Mount{HostPath: namespace, ContainerPath: networkMounts + uid, Options: []string{"bind"}}
	devices := []specs.Device{{Name: uid, ContainerEdits: specs.ContainerEdits{Mounts: []*specs.Mount{mount}}}}
	return writeSpec(root, networkPath(uid), &specs.Spec{Kind: networkKind, Devices: devices})
}

// RemoveNetwork undoes WriteNetwork, even one that was cut short.
func RemoveNetwork(root host.Files, uid string) error {
	if err := root.Remove(networkPath(uid)); err != nil {
		return err
	}
	return root.Remove(networkPath(uid) + host.TempSuffix)
}

func networkPath(uid string) string { return Dir + "/riser-network_" + uid + ".json" }
