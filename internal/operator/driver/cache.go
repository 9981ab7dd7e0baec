package driver

import (
	"context"
	"net/http"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/fleet"
)

// newCluster returns a client and a cache for the drivers' objects in the namespace. The manager's
// own cache holds no pods but the agents', and must not depend on kinds that may be missing.
func newCluster(ctx context.Context, mgr manager.Manager, namespace string) (cluster.Cluster, error) {
	ours, err := labels.Parse(variant.LabelComponent + " in (" + variant.Component + "," + pullerComponent + "," + kmm.WorkerComponent + ")")
	if err != nil {
		return nil, err
	}
	local, err := cluster.New(mgr.GetConfig(), func(o *cluster.Options) {
		o.Scheme, o.Logger, o.HTTPClient = mgr.GetScheme(), mgr.GetLogger(), mgr.GetHTTPClient()
		o.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) {
			return fleet.Mapper(meta.RESTScopeNamespace, kmm.GVK(kmm.KindModule), kmm.GVK(kmm.KindImages)), nil
		}
		o.Client.Cache = &client.CacheOptions{Unstructured: true}
		// A KMM that lacks a field must refuse it. Without its tolerations, say, a Module would be unloaded under its users.
		o.Client.FieldValidation = metav1.FieldValidationStrict
		o.Cache = cache.Options{
			DefaultNamespaces: map[string]cache.Config{namespace: {}},
			DefaultTransform:  trim,
			ByObject:          map[client.Object]cache.ByObject{&corev1.Pod{}: {Label: ours}, &appsv1.DaemonSet{}: {Label: ours}},
		}
	})
	if err != nil {
		return nil, err
	}
	return local, local.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, fleet.NodeNameField, func(pod client.Object) []string {
		return []string{pod.(*corev1.Pod).Spec.NodeName}
	})
}

func trim(object any) (any, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		pod.Annotations, pod.Spec = nil, corev1.PodSpec{NodeName: pod.Spec.NodeName}
	}
	return cache.TransformStripManagedFields()(object)
}
