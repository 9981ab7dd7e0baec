package healthtest

import (
	"context"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"riser.io/riser/internal/operator/fleet"
)

// newCluster returns a client and a cache for the tests' pods. The manager's own cache holds no pods but the agents'.
func newCluster(ctx context.Context, env fleet.Env) (cluster.Cluster, error) {
	mgr := env.Manager
	local, err := cluster.New(mgr.GetConfig(), func(o *cluster.Options) {
		o.Scheme, o.Logger, o.HTTPClient = mgr.GetScheme(), mgr.GetLogger(), mgr.GetHTTPClient()
		o.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return mgr.GetRESTMapper(), nil }
		o.Cache = cache.Options{
			DefaultNamespaces:    map[string]cache.Config{env.Namespace: {}},
			DefaultLabelSelector: podLabels().AsSelector(),
			DefaultTransform:     cache.TransformStripManagedFields(),
		}
	})
	if err != nil {
		return nil, err
	}
	return local, local.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, fleet.NodeNameField, func(pod client.Object) []string {
		return []string{pod.(*corev1.Pod).Spec.NodeName}
	})
}
