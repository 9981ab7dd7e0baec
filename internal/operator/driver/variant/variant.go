// Package variant names one configuration of a driver for one kind of node. Each variant has its
// own DaemonSet or Module, so a change of configuration never touches a driver that is in use.
package variant

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

const (
	// LabelPrefix and a variant's name make the Node label that its object selects. The value is the digest.
	LabelPrefix = "drivers.riser.io/"

	// LabelName is on a variant's object and its pods.
	LabelName = "riser.io/driver"
	// LabelDigest is wherever LabelName is.
	LabelDigest = "riser.io/driver-digest"
	// LabelComponent tells the kinds of pods apart.
	LabelComponent = "app.kubernetes.io/component"
	// Component is the component label of a variant's object, and of a pod that loads the driver.
	Component = "driver"

	// AnnotationConfig holds the configuration, for the nodes that keep it after their policy has moved on.
	AnnotationConfig = "riser.io/driver-config"
	// annotationBuild holds a hash of the Build.
	annotationBuild = "riser.io/driver-build"
)

// Variant is a driver's configuration, applied to a distribution and perhaps to a kernel.
type Variant struct {
	Name, Digest string
	// Config has only this vendor's part.
	Config v1alpha1.Drivers
	OS     v1alpha1.OSRelease
	// Kernel is empty if the variant suits any.
	Kernel string

	Image       string
	PullSecrets []corev1.LocalObjectReference
	// Sidecars are the images of the containers that load further modules beside the driver's.
	Sidecars []Sidecar
	// Inputs are the ConfigMaps and Secrets without which the driver's pod cannot start.
	Inputs []corev1.Volume
	// Build is set on RHCOS.
	Build Build
}

// Sidecar is a container of the driver's pod without which the GPUs work.
type Sidecar struct{ Name, Image string }

// Build is what a driver's build must know of an OpenShift cluster. A Build can change without a new load of the driver.
type Build struct {
	// Toolkit is the Driver Toolkit's image for the variant's RHCOS, if the cluster names one.
	Toolkit string
	Proxy   []corev1.EnvVar
	// TrustedCA is true if the cluster trusts more authorities than the usual ones.
	TrustedCA bool
}

// ServiceAccount returns the account of the pods which load the driver. Only OpenShift needs one, for its privileges.
func (v Variant) ServiceAccount() string {
	if v.CoreOS() {
		return "riser-driver"
	}
	return ""
}

// Patterns for what a node says of itself, which is checked because it ends up in images' names.
var (
	osPattern     = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)
	kernelPattern = regexp.MustCompile(`^[0-9][A-Za-z0-9._+~-]*$`)
	notInTags     = regexp.MustCompile(`[^A-Za-z0-9._-]`)
)

// New returns a variant that has no image yet. The error is a phrase for an admin.
func New(vendor v1alpha1.Vendor, config v1alpha1.Drivers, host v1alpha1.HostStatus, perKernel bool) (Variant, error) {
	if !osPattern.MatchString(host.OS.ID) || !osPattern.MatchString(host.OS.Version) {
		return Variant{}, fmt.Errorf("the node's /etc/os-release gives no usable ID and VERSION_ID (%.64q, %.64q)", host.OS.ID, host.OS.Version)
	}
	v := Variant{Config: config, OS: host.OS}
	if perKernel {
		if !kernelPattern.MatchString(host.Kernel) {
			return Variant{}, fmt.Errorf("the node's kernel release %.64q cannot be part of an image's tag", host.Kernel)
		}
		v.Kernel = host.Kernel
	}
	v.Digest, _ = config.Config(vendor)
	v.Name = Name(vendor, v.Digest, v.OS, v.Kernel)
	return v, nil
}

// Name returns the name of a variant and of its object. The name is short, because KMM allows a Module's
// name and namespace 40 characters together.
func Name(vendor v1alpha1.Vendor, digest string, os v1alpha1.OSRelease, kernel string) string {
	return string(vendor) + "-" + Hash(digest, os.ID, os.Version, os.Variant, os.Build, kernel)
}

// Hash returns ten hex digits that stand for the parts.
func Hash(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%x", sum[:5])
}

// Of reports whether name is the name of one of the vendor's variants.
func Of(vendor v1alpha1.Vendor, name string) bool { return strings.HasPrefix(name, string(vendor)+"-") }

// Image returns the name of an image whose tag is the parts, joined by hyphens.
func Image(repository v1alpha1.Repository, parts ...string) (string, error) {
	const maxTag = 128
	tag := notInTags.ReplaceAllString(strings.Join(parts, "-"), "_")
	if len(tag) > maxTag {
		return "", fmt.Errorf("its image's tag %.64s… would be longer than %d characters", tag, maxTag)
	}
	return string(repository) + ":" + tag, nil
}

// Secrets converts a policy's secrets to a pod's.
func Secrets(secrets []v1alpha1.SecretReference) []corev1.LocalObjectReference {
	var converted []corev1.LocalObjectReference
	for _, secret := range secrets {
		converted = append(converted, corev1.LocalObjectReference(secret))
	}
	return converted
}

// CoreOS reports whether the distribution is Red Hat's CoreOS, which since OpenShift 4.19 is a variant of RHEL.
func (v Variant) CoreOS() bool {
	rhelVariant := v.OS.ID == "rhel" && v.OS.Variant == "coreos"
	return v.OS.ID == "rhcos" || rhelVariant
}

// Selector returns the Node label that the variant's object selects.
func Selector(name, digest string) map[string]string {
	return map[string]string{LabelPrefix + name: digest}
}

// Labels returns the labels of one of the variant's objects or pods.
func (v Variant) Labels(component string) map[string]string {
	return map[string]string{"app.kubernetes.io/name": "riser", LabelComponent: component, LabelName: v.Name, LabelDigest: v.Digest}
}

// Meta returns the metadata of the variant's object. The object has no owner: to delete a policy or to
// uninstall Riser must not unload a driver under running pods.
func (v Variant) Meta(namespace string) metav1.ObjectMeta {
	config, _ := json.Marshal(v.Config) // Plain data always encodes.
	return metav1.ObjectMeta{
		Namespace: namespace, Name: v.Name, Labels: v.Labels(Component),
		Annotations: map[string]string{AnnotationConfig: string(config), annotationBuild: Hash(fmt.Sprint(v.Build))},
	}
}

// StoredConfig returns the configuration that an object was made from, or nil if it does not say.
func StoredConfig(object metav1.Object) *v1alpha1.Drivers {
	config := &v1alpha1.Drivers{}
	if json.Unmarshal([]byte(object.GetAnnotations()[AnnotationConfig]), config) != nil {
		return nil
	}
	return config
}

// Current reports whether an object was made from the same configuration and Build as want.
func Current(have, want metav1.Object) bool {
	a, b := have.GetAnnotations(), want.GetAnnotations()
	return a[AnnotationConfig] == b[AnnotationConfig] && a[annotationBuild] == b[annotationBuild]
}

// Objects returns the objects of all variants in a namespace, given an empty list of their kind.
func Objects(ctx context.Context, c client.Reader, namespace string, list client.ObjectList) (objects []client.Object, err error) {
	if err := c.List(ctx, list, client.InNamespace(namespace), client.HasLabels{LabelName}); err != nil {
		return nil, fmt.Errorf("listing the drivers' objects: %w", err)
	}
	err = meta.EachListItem(list, func(object runtime.Object) error {
		objects = append(objects, object.(client.Object))
		return nil
	})
	return objects, err
}
