package dra

import (
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"riser.io/riser/api/v1alpha1"
)

// Attributes that Kubernetes, Multus and KubeVirt have defined.
const (
	attributeAddress  = "resource.kubernetes.io/pciBusID"
	attributeRoot     = "resource.kubernetes.io/pcieRoot"
	attributeNUMANode = "resource.kubernetes.io/numaNode"

	attributeMultusID       = "k8s.cni.cncf.io/deviceID"
	attributeMultusResource = "k8s.cni.cncf.io/resourceName"

	attributeMediated = "mdevUUID"
)

// attributeDegraded is on every device, so that a selector need not test for its presence.
const attributeDegraded = "degraded"

func describe(u unit) resourcev1.Device {
	described := resourcev1.Device{Name: u.name(), Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{}}
	for name, value := range attributesOf(u) {
		described.Attributes[resourcev1.QualifiedName(name)] = value
	}
	described.Attributes[attributeDegraded] = resourcev1.DeviceAttribute{BoolValue: new(u.Degraded != "")}
	if size := int64(u.Hardware.MemoryMiB) << 20; size > 0 {
		described.Capacity = map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: *resource.NewQuantity(size, resource.BinarySI)}}
	}
	if u.Unhealthy != "" {
		described.Taints = []resourcev1.DeviceTaint{{Key: taintUnhealthy, Effect: resourcev1.DeviceTaintEffectNoSchedule}}
	}
	return described
}

// attributesOf leaves out what is unknown.
func attributesOf(u unit) map[string]resourcev1.DeviceAttribute {
	hardware := u.Hardware
	texts := map[string]string{
		v1alpha1.AttributeResourceName: u.resource, "kind": string(hardware.Kind),
		"vendor": hardware.Vendor, "deviceID": hardware.DeviceID, "product": hardware.Product, "profile": hardware.Profile,
		attributeAddress: hardware.Address, attributeRoot: u.PCIeRoot,
	}
	switch {
	case hardware.Kind == v1alpha1.KindNIC:
		texts[attributeMultusID], texts[attributeMultusResource] = u.ID, u.resource
	case u.Access.Mediated:
		texts[attributeMediated] = u.ID
	case u.Access.Passthrough:
		texts[attributeAddress] = u.ID // A vGPU goes by the address of its VF, and not by that of its GPU.
	}
	attributes := map[string]resourcev1.DeviceAttribute{}
	for name, text := range texts {
		if text != "" {
			attributes[name] = resourcev1.DeviceAttribute{StringValue: new(strings.ToValidUTF8(text[:min(len(text), resourcev1.DeviceAttributeMaxValueLength)], ""))}
		}
	}
	if u.isSlice() {
		attributes[v1alpha1.AttributePlacement] = resourcev1.DeviceAttribute{IntValue: new(int64(u.placement.Start))}
	}
	if u.NUMANode != nil {
		attributes[attributeNUMANode] = resourcev1.DeviceAttribute{IntValue: new(int64(*u.NUMANode))}
	}
	return attributes
}

// metadataOf is what a container can read of its device. Given an address, KubeVirt would pass the whole GPU through.
func metadataOf(u unit) map[string]resourcev1.DeviceAttribute {
	attributes := attributesOf(u)
	if u.Access.Mediated {
		delete(attributes, attributeAddress)
	}
	return attributes
}
