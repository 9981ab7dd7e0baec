package checks

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"riser.io/riser/api/v1alpha1"
)

// CDIOffByRelease says why the release of the node's container runtime ignores Riser's CDI specs, or
// returns "". The agent reads only the runtime's files, which do not tell its release.
func (s State) CDIOffByRelease() string {
	name, number, _ := strings.Cut(s.Node.Status.NodeInfo.ContainerRuntimeVersion, "://")
	release, err := version.ParseGeneric(number)
	switch unset := s.DeviceNode.Status.Host.CDIUnset; {
	case name != "containerd" || err != nil:
		return ""
	case release.LessThan(version.MajorMinor(1, 7)):
		return fmt.Sprintf("The node runs containerd %s, which has no CDI, so pods would start without their devices. Upgrade to containerd 2.", release)
	case release.LessThan(version.MajorMinor(2, 0)) && unset != "":
		return fmt.Sprintf("The node runs containerd %s, so pods would start without their devices: %s, and restart containerd.", release, unset)
	case release.LessThan(version.MustParseGeneric("1.7.16")) && slices.ContainsFunc(s.DeviceNode.Status.Drivers, isReadyNVIDIA):
		return fmt.Sprintf("The node runs containerd %s, which refuses the CDI specs of NVIDIA GPUs that have DRM nodes. Upgrade to containerd 1.7.16 or later.", release)
	default:
		return ""
	}
}

func isReadyNVIDIA(driver v1alpha1.DriverStatus) bool {
	return driver.Vendor == v1alpha1.VendorNVIDIA && driver.Ready
}

// checkRuntime has no check for a runtime that works, or on a node that offers nothing.
func (s State) checkRuntime() []Check {
	offers := slices.ContainsFunc(s.DeviceNode.Status.Pools, func(pool v1alpha1.PoolStatus) bool { return pool.Count > 0 })
	if why := s.CDIOffByRelease(); why != "" && offers {
		return []Check{fail("Devices", v1alpha1.ReasonCDIDisabled, why)}
	}
	return nil
}

// These annotations of an OpenShift Node each name a rendered MachineConfig.
const (
	// AnnotationCurrentConfig is the one that the node has booted with.
	AnnotationCurrentConfig = "machineconfiguration.openshift.io/currentConfig"
	// AnnotationDesiredConfig differs from that while the node is being drained and rebooted.
	AnnotationDesiredConfig = "machineconfiguration.openshift.io/desiredConfig"
)

// OnOpenShift reports whether a Node has the label that OpenShift gives all of its nodes.
func OnOpenShift(node *corev1.Node) bool {
	return metav1.HasLabel(node.ObjectMeta, "node.openshift.io/os_id")
}
