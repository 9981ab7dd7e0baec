package fleet

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	virtv1 "kubevirt.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
)

// Scheme returns a scheme with the kinds that the operator and the command line read.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, resourcev1.AddToScheme, admissionv1.AddToScheme,
		metav1.AddMetaToScheme, virtv1.AddToScheme, v1alpha1.AddToScheme)
	utilruntime.Must(kinds.AddToScheme(scheme))
	return scheme
}

// Mapper knows those kinds and some more, which all have one scope. A client with this mapper needs no discovery,
// and so can start while the API server is away.
func Mapper(scope meta.RESTScope, more ...schema.GroupVersionKind) meta.RESTMapper {
	core, resource, riser := corev1.SchemeGroupVersion.WithKind, resourcev1.SchemeGroupVersion.WithKind, v1alpha1.GroupVersion.WithKind
	mapper := meta.NewDefaultRESTMapper(nil)
	add := func(scope meta.RESTScope, kinds ...schema.GroupVersionKind) {
		for _, kind := range kinds {
			mapper.Add(kind, scope)
			// A cache that is limited to one namespace looks up the scope of the list itself.
			mapper.Add(kind.GroupVersion().WithKind(kind.Kind+"List"), scope)
		}
	}
	add(meta.RESTScopeRoot, core("Node"), resource("ResourceSlice"), resource("DeviceClass"), riser("DeviceNode"), riser("DevicePolicy"),
		admissionv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration"))
	add(meta.RESTScopeNamespace, core("Pod"), core("Event"), appsv1.SchemeGroupVersion.WithKind("DaemonSet"), riser("DeviceNetwork"), riser("VMNodePool"),
		virtv1.VirtualMachineInstanceGroupVersionKind)
	add(scope, more...)
	return mapper
}
