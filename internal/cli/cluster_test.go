package cli_test

import (
	"errors"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

// testCluster is a real API server with no operator and no agent. The test writes what they would.
type testCluster struct {
	*controlplane.ControlPlane

	t     *testing.T
	admin client.Client
	// reader is the flag that names a user who may list and watch six kinds, and nothing else.
	reader string
}

func startCluster(t *testing.T) *testCluster {
	t.Helper()
	cp, err := controlplane.Start(t.Context(), controlplane.Options{Dir: t.TempDir()})
	must(t, err)
	t.Cleanup(cp.Stop)

	admin, err := cp.ObjectClient()
	must(t, err)
	c := &testCluster{ControlPlane: cp, t: t, admin: admin}

	name := metav1.ObjectMeta{Name: "reader"}
	c.create(&rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"nodes", "pods"}, Verbs: []string{"list", "watch"}},
		{APIGroups: []string{"resource.k8s.io"}, Resources: []string{"resourceslices", "deviceclasses"}, Verbs: []string{"list", "watch"}},
		{APIGroups: []string{"riser.io"}, Resources: []string{"devicepolicies", "devicenodes"}, Verbs: []string{"list", "watch"}},
	}})
	c.create(&rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "reader"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "reader"}},
	})
	c.create(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "jobs", Namespace: "default"}})
	c.reader = c.user("reader")
	return c
}

func (c *testCluster) user(name string) (flag string) {
	config, err := c.UserConfig(name)
	must(c.t, err)
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	must(c.t, controlplane.WriteKubeconfig(config, path))
	return "--kubeconfig=" + path
}

func (c *testCluster) installRiser() {
	release := controlplane.Release{
		Name: "riser", Namespace: "riser-system", Chart: "../../charts/riser",
		Values: map[string]any{"defaultPolicy": map[string]bool{"enabled": false}},
	}
	if out, err := c.Install(c.t.Context(), release); err != nil {
		c.t.Fatalf("%v\n%s", err, out)
	}
}

func (c *testCluster) create(object client.Object) {
	c.t.Helper()
	must(c.t, c.admin.Create(c.t.Context(), object))
}

func (c *testCluster) updateStatus(object client.Object) {
	c.t.Helper()
	must(c.t, c.admin.Status().Update(c.t.Context(), object))
}

func parsePolicy(t *testing.T, text string) *v1alpha1.DevicePolicy {
	var p v1alpha1.DevicePolicy
	must(t, yaml.UnmarshalStrict([]byte(text), &p))
	return &p
}

func (c *testCluster) addPolicy(text string) *v1alpha1.DevicePolicy {
	p := parsePolicy(c.t, text)
	c.create(p)
	return p
}

func discover(t *testing.T, h *simhost.Host) *device.Inventory {
	machine, err := host.OpenCapture(h.Dir())
	must(t, err)
	inv, err := inventory.Discover(t.Context(), machine, family.Vendors())
	must(t, err)
	return inv
}

// addNode adds a Ready Node with the label group, and with some of each resource.
func (c *testCluster) addNode(name, group string, resources ...corev1.ResourceName) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"group": group}},
		Status: corev1.NodeStatus{
			Capacity:   corev1.ResourceList{},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	for _, name := range resources {
		node.Status.Capacity[name] = resource.MustParse("4")
	}
	c.create(node)
	return node
}

// addReport adds the DeviceNode that an agent on h would fill in.
func (c *testCluster) addReport(name string, h *simhost.Host, policies ...*v1alpha1.DevicePolicy) *v1alpha1.DeviceNode {
	node := &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: &v1alpha1.DeviceNodeSpec{}}
	for _, p := range policies {
		node.Spec.Policies = append(node.Spec.Policies, p.Assignment())
	}
	c.create(node)

	inv := discover(c.t, h)
	node.Status = report.Status(inv, plan.Make(plan.Input{Inventory: inv, Spec: *node.Spec}))
	node.Status.ObservedGeneration = node.Generation
	c.updateStatus(node)
	return node
}

// addPod adds a pod whose container asks for one unit of a resource.
func (c *testCluster) addPod(name, node string, wants corev1.ResourceName, edits ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default"},
		Spec: corev1.PodSpec{NodeName: node, ServiceAccountName: "jobs", Containers: []corev1.Container{{
			Name: "main", Image: "example.com/job", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{wants: resource.MustParse("1")}},
		}}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	c.create(pod)
	return pod
}

// twoPortsOfFourVFs returns a machine that needs no step for vfPool(…, 4) on either port.
func twoPortsOfFourVFs(t *testing.T) *simhost.Host {
	h := connectX5(t)
	must(t, errors.Join(h.SetLinkUp("enp4s0f0np0", true), h.SetLinkUp("enp4s0f1np1", true)))
	must(t, errors.Join(h.SetNumVFs("0000:04:00.0", 4), h.SetNumVFs("0000:04:00.1", 4)))
	return h
}
