package vm_test

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// serveTenant answers as a tenant's API server, on loopback, until the test ends.
func serveTenant(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(func() {
		_ = server.Config.Close() // Close alone would wait for the operator's requests.
		server.Close()
	})
	return server
}

func refusingTenant(t *testing.T) *httptest.Server {
	return serveTenant(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
}

func kubeconfigOf(server *httptest.Server) string {
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %s}}], users: [{name: u, user: {token: t}}]}`, server.URL, base64.StdEncoding.EncodeToString(authority))
}

// tenantAt stores a server's kubeconfig, and returns the field that makes it a pool's tenant.
func tenantAt(s *clustertest.Scenario, server *httptest.Server) string {
	s.Create(&corev1.Secret{}, fmt.Sprintf("{metadata: {namespace: default, name: %s}, stringData: {kubeconfig: %q}}", s.ID, kubeconfigOf(server)))
	return "tenant: {kubeconfigSecretName: " + s.ID + "}"
}

func TestATenantsAnswerHasASizeLimit(t *testing.T) {
	s := begin(t)
	pool := newPool(s, "replicas: 0, "+tenantAt(s, serveTenant(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"kind": "NodeList", "apiVersion": "v1", "items": [{"metadata": {"name": "a", "annotations": {"a": %q}}}]}`, strings.Repeat("a", 5<<20))
	})))
	s.AwaitNotReady(pool, v1alpha1.ReasonTenantUnreachable, "4 MiB")
}

func TestSilentTenantsHoldUpNoOtherPool(t *testing.T) {
	s := begin(t)
	const pools = 40
	var waiting atomic.Int32
	silent := tenantAt(s, serveTenant(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("watch") == "" {
			waiting.Add(1)
			defer waiting.Add(-1)
		}
		<-r.Context().Done()
	}))
	last := &v1alpha1.VMNodePool{}
	for i := range pools {
		last = &v1alpha1.VMNodePool{}
		s.Create(last, fmt.Sprintf("{metadata: {namespace: default, name: %s-%d}, spec: {replicas: 0, rootVolume: {image: registry.example/node}, %s}}", s.ID, i, silent))
	}
	// If pools waited in turn, for a worker say, their requests would never all be open at once.
	clustertest.AwaitEqual(s, true, func() (bool, error) { return waiting.Load() >= pools, nil })
	s.AwaitReady(newPool(s, "replicas: 0"))
	s.AwaitNotReady(last, v1alpha1.ReasonTenantUnreachable, "no answer")
}

func TestABlockedDrainListsNoNodes(t *testing.T) {
	s := begin(t)
	guests := newTenant(t, s)
	target, err := url.Parse(guests.Config.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(guests.Config)
	require.NoError(t, err)
	var lists, evictions atomic.Int32
	s.Node(simhost.Server())
	pool := newPool(s, tenantAt(s, serveTenant(t, func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		switch {
		case strings.HasSuffix(r.URL.Path, "/eviction"):
			evictions.Add(1)
		case r.URL.Path == "/api/v1/nodes" && query.Get("watch") == "" && query.Get("fieldSelector") == "" && query.Get("limit") != "1":
			lists.Add(1)
		}
		proxy.ServeHTTP(w, r)
	})))
	guests.awaitReady(pool)
	guests.runProtected(vmsOf(t, pool)[0].Name)

	// The edit itself brings a new connection, which starts with one list.
	s.Patch(pool, "{spec: {replicas: 0}}")
	clustertest.AwaitEqual(s, true, func() (bool, error) { return evictions.Load() >= 1, nil })
	before := lists.Load()
	clustertest.AwaitEqual(s, true, func() (bool, error) { return evictions.Load() >= 3, nil })
	require.Equal(t, before, lists.Load())
}
