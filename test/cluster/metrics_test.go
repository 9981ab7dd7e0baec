package cluster_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/charts"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/programs"
	"riser.io/riser/internal/lab/simhost"
)

func token(t *testing.T, namespace, account string) string {
	config, err := lab.ControlPlane.ServiceAccountConfig(t.Context(), namespace, account, nil)
	require.NoError(t, err)
	return config.BearerToken
}

func get(ctx context.Context, url, token string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

func scrape(t *testing.T, url string) string {
	t.Helper()
	status, body, err := get(t.Context(), url, token(t, cluster.Namespace, "riser-metrics-reader"))
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, status, body)
	return body
}

func TestMetricsAreOnlyForTheirReaders(t *testing.T) {
	n := parallel(t).Node(simhost.Server())
	for _, url := range []string{lab.MetricsURL, n.MetricsURL()} {
		scrape(t, url)
		for token, want := range map[string]int{"": http.StatusUnauthorized, "forged": http.StatusUnauthorized, token(t, "default", "default"): http.StatusForbidden} {
			status, body, err := get(t.Context(), url, token)
			require.NoError(t, err)
			require.Equal(t, want, status, body)
		}
	}
}

func TestARevokedReaderIsShutOut(t *testing.T) {
	s := parallel(t)
	binding := &rbacv1.ClusterRoleBinding{}
	s.Create(&corev1.ServiceAccount{}, "{metadata: {namespace: default, name: "+s.ID+"}}")
	s.Create(binding, fmt.Sprintf("{metadata: {name: %s}, roleRef: {kind: ClusterRole, name: riser-metrics-reader}, subjects: [{kind: ServiceAccount, namespace: default, name: %[1]s}]}", s.ID))
	reader := token(t, "default", s.ID)
	status := func() (int, error) {
		status, _, err := get(t.Context(), lab.MetricsURL, reader)
		return status, err
	}
	clustertest.AwaitEqual(s, http.StatusOK, status)
	s.Check(lab.Client.Delete(t.Context(), binding))
	clustertest.AwaitEqual(s, http.StatusForbidden, status)
}

func TestTheDashboardAndTheAlertsAskForWhatIsServed(t *testing.T) {
	s := parallel(t)
	nvidia, amd := s.Node(simhost.H100(1)), s.Node(simhost.AMDServer(simhost.MI210(2)...))
	gpu, nic := own(s, "gpu"), own(s, "vf")
	s.Policy("all", fmt.Sprintf("repair: {upTo: None}\npools: [{resourceName: %s, match: {kind: GPU}}, {resourceName: %s, match: {kind: NIC, vendors: [mellanox]}, sriov: {numVFs: 1}}]", gpu, nic)).AwaitReady()
	pod := nvidia.Pod(clustertest.Limits{gpu: 1, nic: 1})
	vf := pod.AwaitRunning().Devices[nic][0]
	s.Check(nvidia.Host.SetTraffic(vf, host.Traffic{Received: host.Count{Bytes: 3000, Packets: 2}}), amd.Host.RaiseRASError(simhost.AMDAddress(1), "umc"))
	amd.AwaitAllocatable(gpu, 1)
	// The panels also need a fault that has ended, and a degraded device.
	cleared := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, v1alpha1.AnnotationClearFault, simhost.AMDAddress(1))
	s.Check(lab.Client.Patch(t.Context(), amd.DeviceNode(), client.RawPatch(types.MergePatchType, cleared)))
	amd.AwaitAllocatable(gpu, 2)
	s.Await(func() error {
		if amd.DeviceNode().Spec.Cleared != nil {
			return errors.New("the request to clear the fault is still in the spec")
		}
		return nil
	})
	s.Check(amd.Host.RaiseRASError(simhost.AMDAddress(1), "umc"), nvidia.Host.Break(simhost.H100NICAddress(0), simhost.Fault{Kind: simhost.FaultPCIeWidth}))
	amd.AwaitAllocatable(gpu, 1)

	h100, mi210 := fmt.Sprintf(`{device=%q,node=%q,vendor="nvidia"} `, simhost.H100Address(0), nvidia.Name), fmt.Sprintf(`{device=%q,node=%q,vendor="amd"} `, simhost.AMDAddress(0), amd.Name)
	s.Await(func() error {
		served := scrape(t, nvidia.MetricsURL()) + scrape(t, amd.MetricsURL()) + scrape(t, lab.MetricsURL)
		for _, series := range []string{
			"riser_gpu_utilization_ratio" + h100 + "0.25", "riser_gpu_temperature_celsius" + h100 + "41", "riser_gpu_power_watts" + h100 + "118.5",
			"riser_gpu_utilization_ratio" + mi210 + "0.5", "riser_gpu_temperature_celsius" + mi210 + "44", "riser_gpu_power_watts" + mi210 + "136",
			fmt.Sprintf(`riser_unit_holder{device=%q,namespace="default",node=%q,pod=%q,resource=%q,unit=%q} 1`, simhost.H100Address(0), nvidia.Name, pod.Name, gpu, simhost.H100UUID(0)),
			fmt.Sprintf(`riser_vf_bytes_total{device=%q,direction="receive",node=%q,resource=%q} 3000`, vf, nvidia.Name, nic),
			fmt.Sprintf(`riser_pool_units{health="unhealthy",node=%q,resource=%q} 1`, amd.Name, gpu),
			fmt.Sprintf(`riser_policy_nodes{policy="%s-all",state="ready"} 2`, s.ID),
		} {
			if !strings.Contains(served, series+"\n") {
				return fmt.Errorf("%s is not among:\n%s", series, served)
			}
		}
		return nil
	})

	api := startPrometheus(t, lab.MetricsURL, nvidia.MetricsURL(), amd.MetricsURL())
	for _, query := range queriesOfTheChart(t) {
		s.Await(func() error {
			_, answer, err := get(t.Context(), api+"/query?query="+url.QueryEscape(query), "")
			if err == nil && !strings.Contains(answer, `"value":`) {
				return fmt.Errorf("%s gives %s", query, answer)
			}
			return err
		})
	}
}

// queriesOfTheChart returns those of the dashboard's panels, and the metrics that the alerts use.
func queriesOfTheChart(t *testing.T) []string {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := charts.Chart.ReadFile("riser/files/dashboard.json")
	require.NoError(t, errors.Join(err, json.Unmarshal(text, &dashboard)))
	require.NotEmpty(t, dashboard.Panels)
	alerts, err := charts.Chart.ReadFile("riser/files/alerts.yaml")
	require.NoError(t, err)
	queries := regexp.MustCompile(`riser_\w+`).FindAllString(string(alerts), -1)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$node", ".*", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	return queries
}

// startPrometheus scrapes as the chart's ServiceMonitor says, and returns the address of its API.
func startPrometheus(t *testing.T, urls ...string) string {
	program, err := programs.Path(t.Context(), programs.Prometheus)
	if errors.Is(err, programs.ErrUnavailable) {
		t.Skip(err)
	}
	require.NoError(t, err)
	port, err := process.ReservePort()
	require.NoError(t, err)
	t.Cleanup(port.Release)

	targets := strings.NewReplacer("https://", "", "/metrics", "").Replace(strings.Join(urls, `","`))
	cmd := exec.Command(program, "--web.listen-address="+port.String(), "--config.file=prometheus.yml", "--storage.tsdb.path=data")
	cmd.Dir = t.TempDir()
	require.NoError(t, os.WriteFile(cmd.Dir+"/prometheus.yml", fmt.Appendf(nil, `scrape_configs:
- {job_name: riser, scrape_interval: 2s, honor_labels: true, scheme: https, tls_config: {insecure_skip_verify: true},
  authorization: {credentials: %q}, static_configs: [{targets: ["%s"]}]}`, token(t, cluster.Namespace, "riser-metrics-reader"), targets), 0o600))
	server, err := process.Start(cmd, cmd.Dir+"/log")
	require.NoError(t, err)
	t.Cleanup(server.Kill)
	return "http://" + port.String() + "/api/v1"
}
