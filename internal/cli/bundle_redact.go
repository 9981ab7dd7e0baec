package cli

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// No pattern finds every password, so a bundle leaves out each value in which one can be typed or quoted.
const redacted = "REDACTED"

// safeReasons are the reasons whose messages only describe a node's hardware and Riser's objects. The others
// can quote a driver's output, an API server, a webhook or a tenant.
var safeReasons = sets.New(
	v1alpha1.ReasonNoMatchingNodes, v1alpha1.ReasonNoMatchingDevices, v1alpha1.ReasonTooFewNodes, v1alpha1.ReasonTooManyPolicies,
	v1alpha1.ReasonLostPrecedence, v1alpha1.ReasonUnhealthyDevices, v1alpha1.ReasonNodeNotReady, v1alpha1.ReasonWaitingForSlot,
	v1alpha1.ReasonDevicePluginPending, v1alpha1.ReasonResourceSlicePending, v1alpha1.ReasonVFIOBindingPending, v1alpha1.ReasonDeviceHeld,
	v1alpha1.ReasonKubeletUnreachable, v1alpha1.ReasonDiscoveryFailed, v1alpha1.ReasonJournalFailed, v1alpha1.ReasonForeignOwner,
	v1alpha1.ReasonUnknownHolder, v1alpha1.ReasonPoolConflict, v1alpha1.ReasonTooManyUnits, v1alpha1.ReasonDeviceInUse,
	v1alpha1.ReasonDeviceUnresponsive, v1alpha1.ReasonUnsupportedDevice, v1alpha1.ReasonIOMMUDisabled, v1alpha1.ReasonIOMMUGroupNotViable,
	v1alpha1.ReasonRebootRequired, v1alpha1.ReasonPartitionFailed, v1alpha1.ReasonVFCreationFailed, v1alpha1.ReasonVFIOBindFailed,
	v1alpha1.ReasonDeviceNodeMissing, v1alpha1.ReasonRDMAModeMismatch, v1alpha1.ReasonCDIDisabled, v1alpha1.ReasonInsufficientDevices,
	v1alpha1.ReasonPoolNotFound, v1alpha1.ReasonPoolMismatch, v1alpha1.ReasonPolicyConflict, v1alpha1.ReasonEditHeld,
	v1alpha1.ReasonTooManyFaults, v1alpha1.ReasonChecking, v1alpha1.ReasonNetworkAttached,
)

// safeAnnotations hold only hashes, times, devices and resource names.
var safeAnnotations = sets.New(
	v1alpha1.AnnotationApprove, v1alpha1.AnnotationWithdrawn, v1alpha1.AnnotationQuarantine, v1alpha1.AnnotationClearFault,
	v1alpha1.AnnotationRelease, v1alpha1.AnnotationRepair, v1alpha1.AnnotationCheck, v1alpha1.AnnotationApproveRepairs,
)

// redact returns an object's fields without their free-form values.
func redact(object client.Object) (map[string]any, error) {
	object.SetManagedFields(nil)
	switch o := object.(type) {
	case *corev1.Pod:
		object = podOutline(o)
	case *corev1.Node:
		o.Spec.ProviderID, o.Status.Addresses, o.Status.Images = "", nil, nil
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	redactField("", fields)
	return fields, err
}

// podOutline keeps what says where a pod runs, from which images, and its status.
func podOutline(pod *corev1.Pod) *corev1.Pod {
	outline := func(containers []corev1.Container) (outlines []corev1.Container) {
		for _, c := range containers {
			kept := corev1.Container{Name: c.Name, Image: c.Image, Resources: c.Resources}
			for _, variable := range c.Env {
				kept.Env = append(kept.Env, corev1.EnvVar{Name: variable.Name, Value: redacted})
			}
			outlines = append(outlines, kept)
		}
		return outlines
	}
	return &corev1.Pod{TypeMeta: pod.TypeMeta, ObjectMeta: pod.ObjectMeta, Status: pod.Status, Spec: corev1.PodSpec{
		NodeName: pod.Spec.NodeName, NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations,
		InitContainers: outline(pod.Spec.InitContainers), Containers: outline(pod.Spec.Containers),
	}}
}

// redactField changes in place the value of the field called name. A list's entries go by the list's name.
func redactField(name string, value any) {
	switch value := value.(type) {
	case []any:
		for i, entry := range value {
			value[i] = withoutTestQuote(entry)
			redactField(name, entry)
		}
	case map[string]any:
		for key, inner := range value {
			switch {
			case freeForm(name, key, value):
				value[key] = redacted
			case key == "moduleParameters":
				redactParameters(inner)
			default:
				value[key] = withoutTestQuote(inner)
				redactField(key, inner)
			}
		}
	}
}

// withoutTestQuote cuts a text short where it starts to quote health.test. Pools and conditions repeat a fault's message.
func withoutTestQuote(value any) any {
	text, _ := value.(string)
	if own, _, quotes := strings.Cut(text, v1alpha1.TestQuote); quotes {
		return own + v1alpha1.TestQuote + redacted
	}
	return value
}

// freeForm reports whether a password could be in the field key of an object, which is itself the field parent.
func freeForm(parent, key string, object map[string]any) bool {
	switch {
	case parent == "annotations":
		return !safeAnnotations.Has(key)
	case parent == "ipam", parent == "plugins":
		return key != "type"
	case parent == "env":
		return key != "name"
	case parent == "test":
		return key == "command"
	case parent == "build":
		return key != "baseImage" // A mirror can take its token in the path.
	case key == "message":
		reason, _ := object["reason"].(string)
		ofHardware := slices.Contains([]string{"pools", "faults", "overrides", "misaligned"}, parent)
		return !ofHardware && !safeReasons.Has(v1alpha1.Reason(reason))
	default:
		return false
	}
}

// redactParameters keeps the names in a list of name=value, or in such lists by module.
func redactParameters(parameters any) {
	switch parameters := parameters.(type) {
	case map[string]any:
		for _, list := range parameters {
			redactParameters(list)
		}
	case []any:
		for i, parameter := range parameters {
			text, _ := parameter.(string)
			name, _, _ := strings.Cut(text, "=")
			parameters[i] = name + "=" + redacted
		}
	}
}

var (
	logAttribute = regexp.MustCompile(`([^\s="]+)=("(?:[^"\\]|\\.)*"|\S*)`)
	stackLine    = regexp.MustCompile(`^(goroutine \d+ \[[\w ,]+\]:|\t\S+\.go:\d+( \+0x[0-9a-f]+)?)\n?$`)
	// safeAttributes are the keys of a log line that hold a fixed text or a name. An error can quote anything.
	safeAttributes = sets.New("time", "level", "msg", "logger", "controller", "controllerKind", "namespace", "name",
		"node", "policy", "pod", "claim", "device", "step", "reason", "while", "retryIn",
		"devices", "resource", "code", "recovery", "vendor", "version", "ready", "module", "took", "timeout",
		"vm", "change", "policies", "taint", "effect", "cause", "phase", "remedy", "outcome")
)

// redactLog keeps of the agent's or the operator's log what happened to what, and where a panic was.
func redactLog(text string) []byte {
	var kept []byte
	for line := range strings.Lines(text) {
		switch {
		case stackLine.MatchString(line):
			kept = append(kept, line...)
		case strings.HasPrefix(line, "time="):
			var attributes []string
			for _, attribute := range logAttribute.FindAllStringSubmatch(line, -1) {
				if safeAttributes.Has(attribute[1]) {
					attributes = append(attributes, attribute[0])
				} else {
					attributes = append(attributes, attribute[1]+"="+redacted)
				}
			}
			kept = append(kept, strings.Join(attributes, " ")+"\n"...)
		default:
			kept = append(kept, redacted+"\n"...)
		}
	}
	return kept
}
