package convert

import (
	"cmp"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

func (im *importer) sriovNetworks() {
	for _, spec := range slices.Concat(im.objects[sriovNetworkKind], im.objects[sriovIBNetworkKind]) {
		if spec.doc.Kind == sriovNetworkKind.Kind && variable.MatchString(spec.get("vlan").text()) {
			spec.lose("left out, as its VLAN is a variable whose value is not known. Write the value in its place")
			continue
		}
		network := &v1alpha1.DeviceNetworkSpec{ResourceName: im.operatorResource(spec)}
		network.LinkState = map[string]v1alpha1.VFLinkState{
			"auto": v1alpha1.VFLinkAuto, "enable": v1alpha1.VFLinkEnable, "disable": v1alpha1.VFLinkDisable,
		}[spec.get("linkState").choice("auto", "enable", "disable")]
		spec.get("capabilities").decode("", "", &network.Capabilities)
		spec.get("metaPlugins").decode("[", "]", &network.Plugins)
		if spec.get("ipam").decode("", "", &network.IPAM); network.IPAM != nil && network.IPAM.Type == "" && len(network.IPAM.Settings) == 0 {
			network.IPAM = nil
		}
		if spec.doc.Kind == sriovIBNetworkKind.Kind {
			network.Type = v1alpha1.LinkInfiniBand
		} else {
			addEthernet(spec, network)
		}
		im.emit(spec, "DeviceNetwork", cmp.Or(spec.get("networkNamespace").text(), spec.namespace()), spec.doc.Name, network)
	}
}

func addEthernet(spec field, network *v1alpha1.DeviceNetworkSpec) {
	onOff := func(f field) *bool {
		return map[string]*bool{"on": new(true), "off": new(false)}[f.choice("on", "off")]
	}
	network.VLAN, network.VLANQoS = spec.get("vlan").positive(), spec.get("vlanQoS").positive()
	if proto := spec.get("vlanProto").text(); network.VLAN != nil {
		network.VLANProto = v1alpha1.VLANProto(strings.ToLower(proto))
	}
	network.SpoofCheck, network.Trust = onOff(spec.get("spoofChk")), onOff(spec.get("trust"))
	network.MinTxRate, network.MaxTxRate = spec.get("minTxRate").number(), spec.get("maxTxRate").number()
	spec.needless("sriov-cni keeps to its default logging", "logLevel", "logFile")
}
