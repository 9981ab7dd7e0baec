package kmm

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The kinds of KMM's that Riser uses.
const (
	KindModule = "Module"
	// KindImages has a Module's name, and says which of its images exist. KMM has had it since 2.4.
	KindImages = "ModuleImagesConfig"
)

// GVK returns the full name of one of those kinds.
func GVK(kind string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: "kmm.sigs.x-k8s.io", Version: "v1beta1", Kind: kind}
}

// Module is the part of KMM's Module that Riser sets.
type Module struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec ModuleSpec `json:"spec"`
}

// Mapping returns the one kernel mapping that each of Riser's Modules has.
func (m *Module) Mapping() KernelMapping { return m.Spec.ModuleLoader.Container.KernelMappings[0] }

// ModuleSpec says what to load, and where. KMM builds for every node that it selects.
type ModuleSpec struct {
	Selector        map[string]string            `json:"selector"`
	Tolerations     []corev1.Toleration          `json:"tolerations"`
	ImageRepoSecret *corev1.LocalObjectReference `json:"imageRepoSecret,omitempty"`
	ModuleLoader    ModuleLoader                 `json:"moduleLoader"`
}

// ModuleLoader wraps a Container.
type ModuleLoader struct {
	ServiceAccountName string    `json:"serviceAccountName,omitempty"`
	Container          Container `json:"container"`
}

// Container says how to load the module.
type Container struct {
	// Version makes KMM load it only on the selected nodes whose version label has this value.
	Version               string          `json:"version"`
	Modprobe              Modprobe        `json:"modprobe"`
	InTreeModulesToRemove []string        `json:"inTreeModulesToRemove"`
	KernelMappings        []KernelMapping `json:"kernelMappings"`
}

// Modprobe is what modprobe is told.
type Modprobe struct {
	ModuleName          string   `json:"moduleName"`
	DirName             string   `json:"dirName"`
	FirmwarePath        string   `json:"firmwarePath,omitempty"`
	Parameters          []string `json:"parameters,omitempty"`
	ModulesLoadingOrder []string `json:"modulesLoadingOrder,omitempty"`
}

// KernelMapping gives a kernel its image.
type KernelMapping struct {
	Literal        string `json:"literal"`
	ContainerImage string `json:"containerImage"`
	Build          *Build `json:"build,omitempty"`
	Sign           *Sign  `json:"sign,omitempty"`
}

// Build is how to make an image that does not exist.
type Build struct {
	DockerfileConfigMap corev1.LocalObjectReference `json:"dockerfileConfigMap"`
	BuildArgs           []BuildArg                  `json:"buildArgs"`
	// Selector chooses the nodes that may run the build.
	Selector map[string]string `json:"selector,omitempty"`
}

// BuildArg is the value of a Dockerfile's ARG.
type BuildArg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Sign is how to sign the modules of UnsignedImage.
type Sign struct {
	UnsignedImage string                      `json:"unsignedImage,omitempty"`
	KeySecret     corev1.LocalObjectReference `json:"keySecret"`
	CertSecret    corev1.LocalObjectReference `json:"certSecret"`
	FilesToSign   []string                    `json:"filesToSign"`
}

// Images is the part of a ModuleImagesConfig that Riser reads.
type Images struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec   ImagesSpec   `json:"spec"`
	Status ImagesStatus `json:"status"`
}

// State returns what KMM says of an image, or "" while it is looking for it.
func (i *Images) State(image string) string {
	for _, state := range i.Status.ImagesStates {
		if state.Image == image {
			return state.Status
		}
	}
	return ""
}

// ImagesSpec is what KMM has taken from the Module.
type ImagesSpec struct {
	// Tolerations are for the pods that build and sign. Before 2.6, KMM leaves them out.
	Tolerations []corev1.Toleration `json:"tolerations"`
}

// ImagesStatus has an entry for each image that KMM has looked for.
type ImagesStatus struct {
	ImagesStates []ImageState `json:"imagesStates"`
}

// ImageState says how an image stands.
type ImageState struct {
	Image  string `json:"image"`
	Status string `json:"status"`
}

// The states of an image.
const (
	ImageNeedsBuilding = "NeedsBuilding"
	ImageNeedsSigning  = "NeedsSigning"
	ImageExists        = "Exists"
	// ImageDoesNotExist follows a build or a signing that has failed.
	ImageDoesNotExist = "DoesNotExist"
)
