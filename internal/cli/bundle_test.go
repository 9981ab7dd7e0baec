package cli_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/process"
)

// add creates an object, with its status if it has one.
func (c *testCluster) add(text string) {
	c.t.Helper()
	object := &unstructured.Unstructured{}
	must(c.t, yaml.Unmarshal([]byte(text), object))
	status, hasStatus := object.Object["status"]
	if c.create(object); hasStatus {
		object.Object["status"] = status
		c.updateStatus(object)
	}
}

// withLogs returns the flag for a way to the cluster on which pods have logs, by their names, as their kubelets would serve them.
func (c *testCluster) withLogs(logs map[string]string) (flag string) {
	server, err := url.Parse(c.Config.Host)
	must(c.t, err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport, err = rest.TransportFor(c.Config)
	must(c.t, err)
	routes := http.NewServeMux()
	routes.Handle("/", proxy)
	routes.HandleFunc("/api/v1/namespaces/{namespace}/pods/{pod}/log", func(w http.ResponseWriter, r *http.Request) {
		if text, found := logs[r.PathValue("pod")]; found {
			fmt.Fprint(w, text)
		} else {
			http.Error(w, "through me:hunter-error@proxy.example", http.StatusBadGateway)
		}
	})
	front := httptest.NewServer(routes)
	c.t.Cleanup(front.Close)
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	must(c.t, controlplane.WriteKubeconfig(&rest.Config{Host: front.URL}, path))
	return "--kubeconfig=" + path
}

func TestABundleHoldsNoPasswordWhereverItWasTyped(t *testing.T) {
	c := startCluster(t)
	c.installRiser()
	const (
		riserKind = "apiVersion: riser.io/v1alpha1, kind: "
		annotated = `annotations: {kubectl.kubernetes.io/last-applied-configuration: hunter-applied, riser.io/note: hunter-note}`
		drivers   = `drivers: {nvidia: {source: Container, version: "580.65.06", moduleParameters: {nvidia: [key=hunter-nvidia]}, env: [{name: HTTPS_PROXY, value: hunter-proxy}]},
			amd: {source: KMM, version: "7.0", image: registry.example/amdgpu, moduleParameters: [key=hunter-amd], build: {mirror: "https://mirror.example/hunter-mirror"}}},
			health: {test: {image: registry.example/diag, command: [diag, --token=hunter-test]}}`
	)
	checkFailed := strconv.Quote(device.Fault{Code: device.FaultCheckFailed, Detail: v1alpha1.TestQuote + "exec: diag\n--token=hunter-check"}.String())
	failed := func(reason string) string {
		return `conditions: [{type: Ready, status: "False", lastTransitionTime: "2026-01-01T00:00:00Z", reason: ` + reason + `, message: hunter-` + reason + `}]`
	}
	pod := func(name, component string) string {
		return `{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `, namespace: default, ` + annotated + `,
			labels: {app.kubernetes.io/name: riser, app.kubernetes.io/component: ` + component + `}},
			spec: {nodeName: worker, serviceAccountName: jobs, initContainers: [{name: first, image: a, args: [hunter-init]}],
			volumes: [{name: v, csi: {driver: a.example, volumeAttributes: {key: hunter-volume}}}],
			containers: [{name: main, image: registry.example/image, command: [sh, hunter-command], env: [{name: HTTPS_PROXY, value: "http://me:a/b@hunter-env@proxy.example"}],
				livenessProbe: {httpGet: {port: 80, httpHeaders: [{name: Authorization, value: hunter-header}]}}}]},
			status: {containerStatuses: [{name: main, image: a, imageID: a, ready: false, restartCount: 0, state: {terminated: {exitCode: 7, reason: Error, message: hunter-exit}}}]}}`
	}
	for _, object := range []string{
		`{apiVersion: v1, kind: Node, metadata: {name: worker, ` + annotated + `}, status: {` + failed("KubeletNotReady") + `}}`,
		`{` + riserKind + `DevicePolicy, metadata: {name: p, ` + annotated + `}, spec: {` + drivers + `}, status: {` + failed("RolloutFailed") + `}}`,
		`{` + riserKind + `DevicePolicy, metadata: {name: q}, spec: {` + drivers + `}, status: {` + failed("Ready") + `}}`,
		`{` + riserKind + `DeviceNode, metadata: {name: worker, annotations: {riser.io/approve: f2529d131ecd, riser.io/repair: GPU-asked, quarantine.riser.io/GPU-a: hunter-reason}},
			spec: {policies: [{name: p, drain: Evict, reboot: Never, deletionPolicy: Restore, ` + drivers + `}], drivers: [{vendor: nvidia, message: hunter-installation}],
			testResults: [{attempt: a, outcome: Failed, message: hunter-result}]},
			status: {drivers: [{vendor: nvidia, ready: false, message: hunter-driver}],
			faults: [{device: a, message: ` + checkFailed + `}], pools: [{resourceName: a, count: 0, message: ` + checkFailed + `}],
			warnings: ["a could not be checked: health.test: exec: hunter-warning"],
			repairs: [{device: a, current: {attempt: a, cause: Fault, phase: Stopped, since: "2026-01-01T00:00:00Z", message: hunter-repair}}],
			problems: [{reason: Checking, message: it checks 8}, {reason: InsufficientDevices, message: ` + checkFailed + `}, {reason: DriverFailed, message: hunter-problem}, {reason: VFCreationFailed, message: it allows 8}]}}`,
		`{` + riserKind + `DeviceNetwork, metadata: {name: net, namespace: default}, spec: {resourceName: example.com/vf, vlan: 100,
			ipam: {type: whereabouts, etcd_password: hunter-ipam}, plugins: [{type: tuning, deep: [{url: "me:hunter-plugin@host"}]}]}, status: {` + failed("DefinitionRefused") + `}}`,
		`{` + riserKind + `VMNodePool, metadata: {name: vms, namespace: default}, spec: {rootVolume: {image: registry.example/node}}, status: {` + failed("TenantUnreachable") + `}}`,
		`{apiVersion: v1, kind: Event, metadata: {name: e, namespace: default}, involvedObject: {kind: VMNodePool, namespace: default, name: vms},
			reportingComponent: riser-operator, reason: SecretInvalid, message: hunter-event}`,
		pod("agent", "agent"), pod("operator", "operator"), pod("driver", "driver"),
	} {
		c.add(object)
	}
	kubeconfig := c.withLogs(map[string]string{
		"driver": "+ export https_proxy=me:hunter-script@proxy.example\n",
		"agent": `time=2026-01-01T00:00:00.000Z level=WARN msg="Step not taken" step="set the MTU" error="a \" step=hunter-quoted"` + "\n" +
			`time=2026-01-01T00:00:01.000Z level=INFO msg="Not ready" reason=DriverFailed message=hunter-logged` + "\n" +
			"panic: hunter-panic\n\ngoroutine 1 [running]:\n\triser.io/riser/internal/agent/pass.go:12 +0x1d\n",
	})

	file := filepath.Join(t.TempDir(), "bundle.tar.gz")
	riser(t, "", "bundle", "--file", file, kubeconfig).expect(t, 0)
	all, err := process.Output(exec.CommandContext(t.Context(), "tar", "-xzOf", file))
	must(t, err)
	for line := range strings.Lines(all) {
		assert.NotContains(t, line, "hunter")
	}
	for _, kept := range []string{
		"version: 580.65.06", "key=", "riser.io/approve: f2529d131ecd", "reason: DriverFailed", "it allows 8", "vlan: 100", "type: whereabouts", "type: tuning",
		"reason: SecretInvalid", "image: registry.example/image", "name: HTTPS_PROXY", "exitCode: 7",
		`msg="Step not taken" step="set the MTU"`, "agent/pass.go:12", "log of pod operator",
		"image: registry.example/diag", "riser.io/repair: GPU-asked", "it failed its check (health.test: REDACTED", "phase: Stopped", "it checks 8",
	} {
		assert.True(t, strings.Contains(all, kept), "the bundle lacks %q", kept)
	}
}
