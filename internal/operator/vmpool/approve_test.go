package vmpool

import (
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	virtv1 "kubevirt.io/api/core/v1"
)

func TestOnlyWhatAGuestsKubeletWouldAskForIsApproved(t *testing.T) {
	type request struct {
		certificatesv1.CertificateSigningRequest
		asked x509.CertificateRequest
	}
	started := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	node := func(serving bool, edit func(*request)) string {
		r := &request{asked: x509.CertificateRequest{Subject: pkix.Name{CommonName: "system:node:vm", Organization: []string{nodesGroup}}}}
		r.CreationTimestamp = metav1.NewTime(started)
		r.Spec.SignerName, r.Spec.Username = certificatesv1.KubeAPIServerClientKubeletSignerName, openShiftBootstrapper
		r.Spec.Usages = []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth}
		if serving {
			r.Spec.SignerName, r.Spec.Username, r.Spec.Groups = certificatesv1.KubeletServingSignerName, "system:node:vm", []string{nodesGroup}
			r.Spec.Usages[1], r.asked.DNSNames, r.asked.IPAddresses = certificatesv1.UsageServerAuth, []string{"vm"}, []net.IP{net.ParseIP("192.0.2.1")}
		}
		edit(r)
		var err error
		r.Spec.Request, err = cert.MakeCSRFromTemplate(key, &r.asked)
		require.NoError(t, err)
		return requestingNode(&r.CertificateSigningRequest, map[string]guest{"vm": {started: started, addresses: []string{"192.0.2.1"}}})
	}
	for _, serving := range []bool{false, true} {
		require.Equal(t, "vm", node(serving, func(*request) {}))
		for name, edit := range map[string]func(*request){
			"another name":      func(r *request) { r.asked.Subject.CommonName = "system:node:other" },
			"another requester": func(r *request) { r.Spec.Username = "system:node:other" },
			"another group":     func(r *request) { r.asked.Subject.Organization = []string{nodesGroup, "admins"} },
			"another signer":    func(r *request) { r.Spec.SignerName = certificatesv1.KubeAPIServerClientSignerName },
			"another usage":     func(r *request) { r.Spec.Usages = append(r.Spec.Usages, certificatesv1.UsageCertSign) },
			"another host":      func(r *request) { r.asked.DNSNames = append(r.asked.DNSNames, "other.example") },
			"another address":   func(r *request) { r.asked.IPAddresses = append(r.asked.IPAddresses, net.ParseIP("192.0.2.2")) },
			"denied": func(r *request) {
				r.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateDenied}}
			},
		} {
			require.Empty(t, node(serving, edit), name)
		}
	}
	require.Equal(t, "vm", node(false, func(r *request) {
		r.Spec.Username, r.Spec.Groups = "system:bootstrap:abcdef", []string{bootstrappersGroup}
	}))
	require.Empty(t, node(false, func(r *request) { r.CreationTimestamp = metav1.NewTime(started.Add(-time.Hour)) }), "it was made before the VM ran")
}

func TestOnlyThePoolsOwnRunningVMsAreGuests(t *testing.T) {
	const own = "pool-0123abcd"
	guests := func(edit func(*machine)) map[string]guest {
		m := &machine{vm: &virtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Name: own, UID: "vm"}}, instance: &virtv1.VirtualMachineInstance{}}
		m.instance.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(m.vm, virtv1.VirtualMachineGroupVersionKind)}
		m.instance.Status.Conditions = []virtv1.VirtualMachineInstanceCondition{{Type: virtv1.VirtualMachineInstanceReady, Status: corev1.ConditionTrue}}
		edit(m)
		a := &approver{tenant: &tenant{pool: "pool"}}
		a.expect([]*machine{m})
		return *a.guests.Load()
	}
	require.Contains(t, guests(func(*machine) {}), own)
	for name, edit := range map[string]func(*machine){
		"a name that Riser did not give": func(m *machine) { m.vm.Name = "master-0" },
		"another VM's instance":          func(m *machine) { m.vm.UID = "successor" },
		"no instance":                    func(m *machine) { m.instance = nil },
		"leaving":                        func(m *machine) { m.stop = &stop{} },
	} {
		require.Empty(t, guests(edit), name)
	}
}
