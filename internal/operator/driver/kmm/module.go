package kmm

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
)

const (
	// maxNameAndNamespace is KMM's limit, since both go into one label's key.
	maxNameAndNamespace = 40
	defaultMirror       = "https://repo.radeon.com"

	// The name of a variant's builder is the variant's with another prefix, which is as long.
	variantPrefix, builderPrefix = "amd-", "bld-"
)

// recipe is one of the chart's Dockerfiles. Everything that varies reaches it as a build argument.
type recipe struct {
	configMap string
	base      v1alpha1.Repository
	baseTag   string
}

// recipeFor returns how to build the variant, unless its image must exist already.
func recipeFor(v variant.Variant) (recipe, bool) {
	switch {
	case v.Config.AMD.Precompiled:
		return recipe{}, false
	case v.CoreOS():
		return recipe{"riser-" + moduleName(v) + "-rhcos", "registry.access.redhat.com/ubi9/ubi-minimal", "latest"}, true
	case v.OS.ID == "ubuntu":
		return recipe{"riser-" + moduleName(v) + "-ubuntu", "docker.io/library/ubuntu", v.OS.Version}, true
	default:
		return recipe{}, false
	}
}

// Variant chooses the image for a node. The error is a phrase for an admin.
func (i *Installer) Variant(drivers *v1alpha1.Drivers, host v1alpha1.HostStatus) (variant.Variant, error) {
	config := drivers.AMD
	v, err := variant.New(v1alpha1.VendorAMD, v1alpha1.Drivers{AMD: config}, host, true)
	if err != nil {
		return v, err
	}
	if room := maxNameAndNamespace - len(v.Name); len(i.namespace) > room {
		return v, fmt.Errorf("KMM needs a namespace of at most %d characters; install Riser in a shorter one than %s", room, i.namespace)
	}
	if _, builds := recipeFor(v); !builds && !config.Precompiled {
		return v, fmt.Errorf("it can be built for Ubuntu and RHCOS, but not for %s; push an image of your own, and set precompiled", v.OS.ID)
	}
	v.PullSecrets = variant.Secrets(config.ImagePullSecrets)
	tag := unsignedTag(v)
	if sign := config.Sign; sign != nil {
		// KMM takes any image that exists for done, so another key needs another tag.
		tag = append(tag, "signed", variant.Hash(sign.KeySecret.Name, sign.CertSecret.Name))
	}
	v.Image, err = variant.Image(config.Image, tag...)
	return v, err
}

// unsignedTag has the parts that AMD's own operator uses, so that its images can be kept.
func unsignedTag(v variant.Variant) []string {
	os := v.OS.ID
	if v.CoreOS() {
		os = "coreos"
	}
	if isGIM(v) {
		return []string{os, v.OS.Version, kernel(v), "vf-passthrough", v.Config.AMD.Version}
	}
	return []string{os, v.OS.Version, kernel(v), v.Config.AMD.Version}
}

// kernel returns the release as KMM knows it.
func kernel(v variant.Variant) string { return strings.TrimSuffix(v.Kernel, "+") }

// Module returns the Module of a variant that Variant returned.
func (i *Installer) Module(v variant.Variant) *Module {
	mapping := KernelMapping{Literal: kernel(v), ContainerImage: v.Image, Sign: sign(v)}
	if mapping.Sign == nil {
		mapping.Build = build(v)
	}
	return i.module(v, mapping)
}

// builder returns a second Module, which builds the image that the variant's own Module signs, or nil if
// none is needed. No node has its version label, so it is never loaded. Given both tasks, KMM pushes
// the build to the signed tag, and after a failed signing takes that for done.
func (i *Installer) builder(v variant.Variant) *Module {
	signing, building := sign(v), build(v)
	if signing == nil || building == nil {
		return nil
	}
	module := i.module(v, KernelMapping{Literal: kernel(v), ContainerImage: signing.UnsignedImage, Build: building})
	module.Name = builderPrefix + strings.TrimPrefix(v.Name, variantPrefix)
	return module
}

// VariantOf returns the name of the variant that an object belongs to. That is the object's own name, unless it is a builder.
func VariantOf(object string) string {
	if hash, isBuilder := strings.CutPrefix(object, builderPrefix); isBuilder {
		return variantPrefix + hash
	}
	return object
}

func (i *Installer) module(v variant.Variant, mapping KernelMapping) *Module {
	modprobe := Modprobe{ModuleName: moduleName(v), DirName: "/opt", Parameters: v.Config.AMD.ModuleParameters}
	if !isGIM(v) {
		modprobe.FirmwarePath = "firmwareDir/updates"
	}
	if !isGIM(v) && !v.CoreOS() {
		modprobe.ModulesLoadingOrder = []string{"amdgpu", "amdttm", "amdkcl"}
	}
	module := &Module{
		ObjectMeta: v.Meta(i.namespace),
		Spec: ModuleSpec{
			Selector: variant.Selector(v.Name, v.Digest),
			// KMM unloads the module from a node with a taint that is not tolerated, and Riser sets one itself.
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			ModuleLoader: ModuleLoader{ServiceAccountName: v.ServiceAccount(), Container: Container{
				Version: v.Digest, Modprobe: modprobe, InTreeModulesToRemove: []string{"amdgpu"}, KernelMappings: []KernelMapping{mapping},
			}},
		},
	}
	module.SetGroupVersionKind(GVK(KindModule))
	if len(v.PullSecrets) > 0 {
		module.Spec.ImageRepoSecret = &v.PullSecrets[0]
	}
	return module
}

func build(v variant.Variant) *Build {
	recipe, builds := recipeFor(v)
	if !builds {
		return nil
	}
	inputs := cmp.Or(v.Config.AMD.Build, &v1alpha1.DriverBuild{})
	args := []BuildArg{{"BASE_IMAGE", string(cmp.Or(inputs.BaseImage, recipe.base)) + ":" + recipe.baseTag}}
	if version := v.Config.AMD.Version; isGIM(v) {
		args = append(args, BuildArg{"PACKAGE_URL", cmp.Or(inputs.PackageURL, gimPackage(inputs.Mirror, version, v.CoreOS()))})
	} else {
		args = append(args, BuildArg{"DRIVER_VERSION", version}, BuildArg{"MIRROR", strings.TrimSuffix(cmp.Or(inputs.Mirror, defaultMirror), "/")})
	}
	if isGIM(v) && v.CoreOS() {
		args = append(args, BuildArg{"RELEASE_URL", gimRelease(inputs, v.Config.AMD.Version)})
	}
	// Every builder knows these arguments without an ARG.
	for _, variable := range v.Build.Proxy {
		args = append(args, BuildArg{variable.Name, variable.Value})
	}
	// KMM 2.6 gives a build the Module's tolerations but not its selector, so it could land on any node.
	selector := variant.Selector(v.Name, v.Digest)
	if v.CoreOS() {
		selector = anyBuildNode()
	}
	return &Build{DockerfileConfigMap: corev1.LocalObjectReference{Name: recipe.configMap}, BuildArgs: args, Selector: selector}
}

// anyBuildNode is the selector of a build that gets no tolerations, as on OpenShift or before KMM 2.6. The nodes
// that want the driver may all be tainted. AMD has packages for one architecture only.
func anyBuildNode() map[string]string { return map[string]string{corev1.LabelArchStable: "amd64"} }

func sign(v variant.Variant) *Sign {
	config := v.Config.AMD
	if config.Sign == nil {
		return nil
	}
	dir := "updates/dkms"
	if v.CoreOS() {
		dir = "extra"
	}
	files := "amd*.ko"
	if isGIM(v) {
		files = "gim*.ko"
	}
	signing := &Sign{
		KeySecret: corev1.LocalObjectReference(config.Sign.KeySecret), CertSecret: corev1.LocalObjectReference(config.Sign.CertSecret),
		// Which modules there are depends on the version. KMM takes patterns since 2.6.
		FilesToSign: []string{"/opt/lib/modules/*/" + dir + "/" + files},
	}
	signing.UnsignedImage, _ = variant.Image(config.Image, unsignedTag(v)...) // Variant has accepted a longer tag.
	return signing
}
