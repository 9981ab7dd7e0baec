package operator_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// asAgent returns a client with the agents' service account, whose token is bound to the pod if there is one.
func asAgent(t *testing.T, pod *corev1.Pod) client.Client {
	t.Helper()
	config, err := plane.ServiceAccountConfig(t.Context(), namespace, "riser-agent", pod)
	must(t, err)
	c, err := client.New(config, client.Options{Scheme: admin.Scheme()})
	must(t, err)
	return c
}

func TestAnAgentSpeaksOnlyForItsNode(t *testing.T) {
	begin(t)
	a, b := newNode(t, "a", script{}), newNode(t, "b", script{})
	eventually(t, a.is("True/Ready"), b.is("True/Ready"))
	bound, unbound := asAgent(t, a.pod), asAgent(t, nil)
	write := func(c client.Client, node, patch string) error {
		return c.Status().Patch(t.Context(), &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: node}}, mergePatch(patch))
	}
	refused := func(c client.Client, node, patch, why string) expectation {
		return func() error {
			if err := write(c, node, patch); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), why) {
				return fmt.Errorf("writing %s to %s: got %w, want a refusal that says %q", patch, node, err, why)
			}
			return nil
		}
	}

	const report = `{"status":{"summary":"a report"}}`
	// The API server takes a moment to load a new admission policy.
	eventually(t,
		refused(bound, "b", report, "the agent of node a may not write the DeviceNode of node b"),
		refused(unbound, "a", report, "names no node"),
	)
	must(t, refused(bound, "a", `{"status":{"conditions":null}}`, "status.conditions")())
	must(t, refused(bound, "a", `{"status":null}`, "status.conditions")())
	must(t, write(bound, "a", report))

	must(t, write(bound, "a", `{"metadata":{"annotations":{"riser.io/approve":"x"},"labels":{"x":"y"},"finalizers":["example.com/x"]},"spec":null}`))
	must(t, matches(t, "a", "metadata and generation", "map[] map[] [] 1", func(n *v1alpha1.DeviceNode) string {
		return fmt.Sprint(n.Annotations, n.Labels, n.Finalizers, n.Generation)
	})())
}

// One DeviceNode that the operator cannot decode would stop its watch on all of them. Kubernetes
// 1.34 checks an int32 only against the bounds that the schema gives.
func TestAReportThatCannotBeDecodedIsRefused(t *testing.T) {
	begin(t)
	n := newNode(t, "a", script{})
	eventually(t, n.is("True/Ready"))
	n.play(func(s *script) { s.silent = true })
	agent := asAgent(t, n.pod)
	const device = `"devices":[{"address":"0000:04:00.0","kind":"NIC","vendor":"15b3","deviceID":"1017",%s}]`
	for _, field := range []string{
		`"observedGeneration":#`,
		`"pools":[{"resourceName":"example.com/p","count":#}]`,
		`"pools":[{"resourceName":"example.com/p","count":1,"unhealthy":#}]`,
		fmt.Sprintf(device, `"numaNode":#`),
		fmt.Sprintf(device, `"iommuGroup":#`),
		fmt.Sprintf(device, `"totalVFs":#`),
		fmt.Sprintf(device, `"numVFs":#`),
		fmt.Sprintf(device, `"mtu":#`),
		fmt.Sprintf(device, `"vfs":[{"range":"0","addresses":["0000:04:00.2"],"iommuGroups":[#]}]`),
	} {
		write := func(number string) error {
			patch := `{"status":{` + strings.ReplaceAll(field, "#", number) + `}}`
			return agent.Status().Patch(t.Context(), &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, mergePatch(patch), client.DryRunAll)
		}
		must(t, write("1"))
		numbers := []string{"1e30", "-1e30", "1.5"}
		if !strings.Contains(field, "Generation") {
			numbers = append(numbers, "4294967296", "-4294967296")
		}
		for _, number := range numbers {
			if err := write(number); !apierrors.IsInvalid(err) {
				t.Errorf("%s with %s: got %v, want it refused as invalid", field, number, err)
			}
		}
	}
}

func TestTheChartGrantsNoMoreThanItNeeds(t *testing.T) {
	for account, denied := range map[string][]authorizationv1.ResourceAttributes{
		"riser-agent": {
			{Verb: "patch", Group: "riser.io", Resource: "devicenodes"},
			{Verb: "create", Group: "riser.io", Resource: "devicenodes"},
			{Verb: "delete", Group: "riser.io", Resource: "devicenodes"},
			{Verb: "patch", Group: "riser.io", Resource: "devicepolicies"},
			{Verb: "patch", Resource: "nodes"},
			{Verb: "patch", Resource: "nodes", Subresource: "status"},
			{Verb: "list", Resource: "pods"},
			{Verb: "create", Resource: "pods", Subresource: "eviction"},
			{Verb: "get", Resource: "secrets"},
		},
		"riser-operator": {
			{Verb: "delete", Resource: "pods", Namespace: "default"},
			{Verb: "create", Resource: "pods", Namespace: "default"},
			{Verb: "create", Group: "apps", Resource: "daemonsets", Namespace: "default"},
			{Verb: "create", Resource: "pods", Subresource: "exec"},
			{Verb: "delete", Resource: "nodes"},
			{Verb: "get", Resource: "secrets"},
			{Verb: "create", Group: "riser.io", Resource: "devicepolicies"},
			{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Name: "another"},
		},
	} {
		for _, attributes := range denied {
			attributes.Namespace = cmp.Or(attributes.Namespace, namespace)
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: "system:serviceaccount:" + namespace + ":" + account, ResourceAttributes: &attributes,
			}}
			must(t, admin.Create(t.Context(), review))
			if review.Status.Allowed {
				t.Errorf("%s may %s %s/%s", account, attributes.Verb, attributes.Resource, attributes.Subresource)
			}
		}
	}
}

func TestValuesAreCheckedAndUsed(t *testing.T) {
	render := func(set string) (string, error) {
		return plane.Helm(t.Context(), "template", "riser", release.Chart, "--kube-version=1.34.0", "--set", set)
	}
	for set, want := range map[string]string{
		"image.repository=registry.example/riser,image.tag=v9": `image: "registry.example/riser:v9"`,
		"agent.kubeletDir=/data/kubelet":                       "--kubelet-dir=/data/kubelet",
		"operator.replicas=1":                                  "startup-taint.cluster-autoscaler.kubernetes.io/riser-not-ready",
		"webhook.port=10250":                                   "--webhook-address=:10250",
		"webhook.multusNamespace=multus":                       "--multus-namespace=multus",
		"cni.enabled=true":                                     "/rdma-cni:",
		"imagePullSecrets[0].name=pull":                        "- name: pull",
		"metrics.authenticate=false":                           "--metrics-open=true",
		"runtimeClass.enabled=true,runtimeClass.handler=crun":  `handler: "crun"`,
		"operator.tolerations[0].key=own":                      "riser.io/not-ready",
	} {
		if out, err := render(set); err != nil || !strings.Contains(out, want) {
			t.Errorf("--set %s: got error %v, and want %q in:\n%s", set, err, want, out)
		}
	}
	for set, want := range map[string]string{"agent.kubeletdir=/x": "kubeletdir", "agent.kubeletDir=relative": "kubeletDir"} {
		if out, err := render(set); err == nil || !strings.Contains(out+err.Error(), want) {
			t.Errorf("--set %s: got %v, want an error that names %s", set, err, want)
		}
	}
}

func TestUninstallIsRefusedWhilePoliciesExist(t *testing.T) {
	o := begin(t)
	p := newPolicy(t, "training")
	eventually(t, p.is("True/NoMatchingNodes"))
	installed := func() error {
		return admin.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "riser-operator"}, &appsv1.Deployment{})
	}
	// guard tries what Helm will, and changes nothing. The API server learns of policies by a watch.
	guard := func(refusal string) expectation {
		return func() error {
			err := admin.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "riser-uninstall"}}, client.DryRunAll)
			if refusal != "" && (err == nil || !strings.Contains(err.Error(), refusal)) {
				return fmt.Errorf("got %w, want a refusal that says %q", err, refusal)
			}
			if refusal == "" {
				return err
			}
			return nil
		}
	}

	record := func() error {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "sh.helm.release.v1." + release.Name + ".v1"}}
		return admin.Patch(t.Context(), secret, mergePatch(`{"metadata":{"labels":{"status":"uninstalling"}}}`), client.DryRunAll)
	}

	for round := range 2 {
		eventually(t, guard("DevicePolicy training"), saying(record, "DevicePolicy training"))
		out, err := plane.Uninstall(t.Context(), release)
		if err == nil || !strings.Contains(out+err.Error(), "kubectl delete devicepolicies --all") {
			t.Fatalf("round %d: got %q and %v, want a refusal that says what to do", round, out, err)
		}
		t.Log(err)
		must(t, installed())
		if round == 1 {
			t.Log("whoever thinks better of it can upgrade again")
			_, err = plane.Install(t.Context(), release)
			must(t, err)
			break
		}

		p.delete()
		eventually(t, p.gone(), guard(""))
		o.stop()
		_, err = plane.Uninstall(t.Context(), release)
		must(t, err)
		if err := installed(); !apierrors.IsNotFound(err) {
			t.Fatalf("after the uninstall, reading the operator's Deployment gave %v", err)
		}
		_, err = plane.Install(t.Context(), release)
		must(t, err)
		newPolicy(t, "training")
	}
}
