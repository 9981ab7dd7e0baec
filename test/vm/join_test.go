package vm_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"testing"

	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/fleet"
)

// requestCertificate asks for a node's client certificate as OpenShift's bootstrapper, or for its serving certificate as the node.
func (c tenant) requestCertificate(node string, serving bool) (approved func() (bool, error)) {
	user, names := "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper", []string(nil)
	groups := []string{"kubelets"}
	spec := certificatesv1.CertificateSigningRequestSpec{
		SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
	}
	if serving {
		user, names, groups = "system:node:"+node, []string{node}, append(groups, "system:nodes")
		spec.SignerName, spec.Usages[1] = certificatesv1.KubeletServingSignerName, certificatesv1.UsageServerAuth
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(c.t, err)
	spec.Request, err = cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}, names, nil)
	require.NoError(c.t, err)
	config, err := c.UserConfig(user, groups...)
	require.NoError(c.t, err)
	request := &certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"}, Spec: spec}
	var created *certificatesv1.CertificateSigningRequest
	c.s.Await(func() (err error) {
		created, err = kubernetes.NewForConfigOrDie(config).CertificatesV1().CertificateSigningRequests().Create(c.t.Context(), request, metav1.CreateOptions{})
		return err
	})
	return func() (bool, error) {
		now, err := c.Client.CertificatesV1().CertificateSigningRequests().Get(c.t.Context(), created.Name, metav1.GetOptions{})
		return len(now.Status.Conditions) > 0 && now.Status.Conditions[0].Type == certificatesv1.CertificateApproved, err
	}
}

func TestAVMJoinsATenantThatApprovesOnlyItsOwnMachines(t *testing.T) {
	s := begin(t)
	guests := newTenant(t, s)
	_, err := guests.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "kubelets"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "kubelets"}},
		RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:node-bootstrapper"},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	s.Node(simhost.Server())
	source := &corev1.Secret{}
	s.Create(source, "{metadata: {namespace: default, name: user-data-1}, stringData: {value: first}}")
	pool := newPool(s, "labels: {hypershift.openshift.io/infra-id: guests}, bootstrap: {secretName: user-data-1}, "+
		"tenant: {kubeconfigSecretName: tenant, approveCertificates: true}")
	s.AwaitNotReady(pool, v1alpha1.ReasonVMsPending, "tenant has no Node")
	vm := vmsOf(t, pool)[0]
	require.Equal(t, "guests", vm.Spec.Template.ObjectMeta.Labels["hypershift.openshift.io/infra-id"])
	userdata := func() (string, error) {
		var secret corev1.Secret
		name := vmsOf(t, pool)[0].Spec.Template.Spec.Volumes[1].CloudInitConfigDrive.UserDataSecretRef.Name
		err := lab.Client.Get(t.Context(), client.ObjectKey{Namespace: pool.Namespace, Name: name}, &secret)
		return string(secret.Data["userdata"]), err
	}
	clustertest.AwaitEqual(s, "first", userdata)

	stranger := guests.requestCertificate(pool.Name+"-00000000", false)
	clustertest.AwaitEqual(s, true, guests.requestCertificate(vm.Name, false))
	s.Patch(source, "{stringData: {value: rotated}}")
	guests.awaitReady(pool)
	clustertest.AwaitEqual(s, "rotated", userdata)
	impostor := guests.requestCertificate(vm.Name, false)
	clustertest.AwaitEqual(s, true, guests.requestCertificate(vm.Name, true))
	clustertest.AwaitEqual(s, false, stranger)
	clustertest.AwaitEqual(s, false, impostor)

	t.Log("a VM that has joined gets no second first certificate, even without its Node")
	nodes := guests.Client.CoreV1().Nodes()
	s.Check(nodes.Delete(t.Context(), vm.Name, metav1.DeleteOptions{}))
	s.AwaitNotReady(pool, v1alpha1.ReasonVMsPending, "tenant has no Node")
	// Two approvals in turn prove that a whole round has passed.
	for range 2 {
		clustertest.AwaitEqual(s, true, guests.requestCertificate(vm.Name, true))
	}
	approved, err := impostor()
	require.NoError(t, err)
	require.False(t, approved)

	t.Log("the successor of a VM that was deleted by hand joins in place of its dead Node")
	guests.awaitReady(pool)
	_, err = nodes.Patch(t.Context(), vm.Name, types.MergePatchType, []byte(`{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`), metav1.PatchOptions{}, "status")
	s.Check(err, lab.Client.Delete(t.Context(), &vm, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		now := vmsOf(t, pool)
		return len(now) == 1 && now[0].UID != vm.UID && now[0].Name == vm.Name, nil
	})
	clustertest.AwaitEqual(s, true, guests.requestCertificate(vm.Name, false))
	guests.awaitReady(pool)
	vm = vmsOf(t, pool)[0]

	t.Log("the Secret of a new configuration replaces no VM that has joined")
	s.Create(&corev1.Secret{}, "{metadata: {namespace: default, name: user-data-2}, stringData: {value: second}}")
	s.Patch(pool, "{spec: {bootstrap: {secretName: user-data-2}}}")
	clustertest.AwaitEqual(s, "second", userdata)
	s.AwaitReady(pool)
	require.Equal(t, vm.UID, vmsOf(t, pool)[0].UID)
	s.Check(lab.Client.Delete(t.Context(), pool))
	clustertest.AwaitEqual(s, 0, func() (int, error) { return len(vmsOf(t, pool)), nil })
}

func TestTheOperatorWritesNoSecretButItsOwnCopy(t *testing.T) {
	s := begin(t)
	theirs := &corev1.Secret{}
	s.Create(theirs, "{metadata: {namespace: default, name: "+s.ID+"-riser-userdata}, stringData: {userdata: theirs}}")
	s.Create(&corev1.Secret{}, "{metadata: {namespace: default, name: "+s.ID+"}, stringData: {value: ours}}")
	pool := newPool(s, "replicas: 0, bootstrap: {secretName: "+s.ID+"}")
	s.AwaitNotReady(pool, v1alpha1.ReasonSecretInvalid, "does not own")
	s.Check(lab.Client.Get(t.Context(), client.ObjectKeyFromObject(theirs), theirs))
	require.Equal(t, "theirs", string(theirs.Data["userdata"]))

	t.Log("nor would the API server let it")
	config, err := lab.ControlPlane.UserConfig("system:serviceaccount:" + cluster.Namespace + ":riser-operator")
	require.NoError(t, err)
	secrets := kubernetes.NewForConfigOrDie(config).CoreV1().Secrets("default")
	theirs.Data = nil
	_, err = secrets.Update(t.Context(), theirs, metav1.UpdateOptions{})
	require.ErrorContains(t, err, "may write no Secret but")
	owners := fleet.OwnedBy(pool, "VMNodePool")
	for _, secret := range []*corev1.Secret{
		{ObjectMeta: metav1.ObjectMeta{Name: "other", OwnerReferences: owners}},
		{ObjectMeta: metav1.ObjectMeta{Name: theirs.Name, OwnerReferences: owners}, Type: "example.com/other"},
	} {
		_, err = secrets.Create(t.Context(), secret, metav1.CreateOptions{})
		require.ErrorContains(t, err, "may write no Secret but")
	}
}
