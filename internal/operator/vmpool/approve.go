package vmpool

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	certificateRequests = "certificatesigningrequests"
	nodeUserPrefix      = "system:node:"
	nodesGroup          = "system:nodes"
	// A kubelet that has no certificate yet is this user on OpenShift, and in this group where it has a bootstrap token.
	openShiftBootstrapper = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper"
	bootstrappersGroup    = "system:bootstrappers"
	// clockSkew is how far a tenant's clock may be behind that of the VMs' cluster.
	clockSkew = time.Minute
	// annotationJoined is on a VM whose kubelet has had a Node, and so needs no first certificate any more.
	annotationJoined = "riser.io/joined"
)

// guest is what the request of a running VM's kubelet is checked against.
type guest struct {
	// created is when the VM was made, and started when its instance was.
	created, started time.Time
	addresses        []string
	node             nodeState
	joined           bool
}

// approver approves the certificate requests of one pool's kubelets, and leaves all others pending.
type approver struct {
	*tenant
	// guests are by name.
	guests atomic.Pointer[map[string]guest]
	wake   chan struct{}
	// failure says why the last round failed, if it did.
	failure atomic.Pointer[string]
}

// expect tells the approver which VMs run.
func (a *approver) expect(machines []*machine) {
	guests := map[string]guest{}
	for _, m := range machines {
		// An owner reference or a label is easily copied, and must not get a certificate for any name.
		if !m.running() || m.leaving() || !isVMName(a.pool, m.vm.Name) || !metav1.IsControlledBy(m.instance, m.vm) {
			continue
		}
		g := guest{created: m.vm.CreationTimestamp.Time, started: m.instance.CreationTimestamp.Time, node: m.node, joined: m.joined()}
		for _, nic := range m.instance.Status.Interfaces {
			g.addresses = append(append(g.addresses, nic.IP), nic.IPs...)
		}
		guests[m.vm.Name] = g
	}
	if was := a.guests.Swap(&guests); was == nil || !reflect.DeepEqual(*was, guests) {
		select {
		case a.wake <- struct{}{}:
		default:
		}
	}
}

// joined reports whether the VM has its own Node, or has had one.
func (m *machine) joined() bool {
	return metav1.HasAnnotation(m.vm.ObjectMeta, annotationJoined) || m.node.newerThan(m.vm.CreationTimestamp.Time)
}

// approvalFailure says why the pool's certificate requests cannot be approved, or returns "".
func (p *pass) approvalFailure() string {
	if p.tenant == nil || p.tenant.approver == nil {
		return ""
	}
	return *cmp.Or(p.tenant.approver.failure.Load(), new(""))
}

// run looks at the tenant's requests until ctx ends. A kubelet asks soon after its VM or its Node has
// changed, or after its last request was approved, so the pauses start short then.
func (a *approver) run(ctx context.Context) {
	for pause := tenantInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
			pause = firstPause
		case <-time.After(pause):
			pause = min(2*pause, tenantInterval)
		}
		approved, err := a.round(ctx)
		if approved {
			pause = firstPause
		}
		var failure string
		if err != nil {
			failure = causeOf(err)
		}
		if was := cmp.Or(a.failure.Swap(&failure), new("")); *was != failure && ctx.Err() == nil {
			log.FromContext(ctx).Info("The approval of a tenant's certificate requests fails, or works again", "cause", failure)
			a.changed()
		}
	}
}

// round approves what is due, and reports whether anything was.
func (a *approver) round(ctx context.Context) (approved bool, err error) {
	guests := a.guests.Load()
	if guests == nil || len(*guests) == 0 {
		return false, nil
	}
	a.turn.Lock()
	defer a.turn.Unlock()
	var refusal error
	_, err = list(ctx, a.tenant, certificateRequests, "", func(request *certificatesv1.CertificateSigningRequest) {
		// After one failure the rest waits for the next round, so that a slow tenant holds up no drain for long.
		if node := requestingNode(request, *guests); node != "" && refusal == nil {
			var done bool
			done, refusal = a.approve(ctx, request, node, (*guests)[node])
			approved = approved || done
		}
	})
	return approved, cmp.Or(err, refusal)
}

// vacate reports whether the tenant has no Node of a guest's name, or else a bootstrapper could take that Node over.
// vacate deletes the dead Node of a former VM, which `kubectl delete vm` leaves behind.
func (a *approver) vacate(ctx context.Context, name string, g guest) (vacant bool, err error) {
	node, err := a.readNode(ctx, name)
	if node == nil || err != nil {
		return err == nil, err
	}
	if state := node.state(); state.alive || state.newerThan(g.created) {
		return false, nil
	}
	log.FromContext(ctx).Info("Deleting the Node of a former VM from a tenant", "node", name)
	err = a.deleteNode(ctx, name)
	return err == nil, err
}

func (a *approver) approve(ctx context.Context, request *certificatesv1.CertificateSigningRequest, name string, g guest) (done bool, err error) {
	if request.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName {
		if vacant, err := a.vacate(ctx, name, g); !vacant {
			return false, err
		}
	}
	request.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "VMNodePool", Message: "Riser runs the VM " + name + ".",
	}}
	ctx, cancel := context.WithTimeout(ctx, tenantTimeout)
	defer cancel()
	err = a.api.CertificatesV1().RESTClient().Put().Resource(certificateRequests).Name(request.Name).SubResource("approval").Body(request).Do(ctx).Error()
	if err == nil {
		log.FromContext(ctx).Info("Approved a certificate for a tenant's Node", "node", name, "signer", request.Spec.SignerName)
	}
	return err == nil, err
}

// requestingNode returns the guest whose kubelet has made a pending request, or "" if the request is not
// just what that kubelet would ask for.
func requestingNode(request *certificatesv1.CertificateSigningRequest, guests map[string]guest) string {
	spec := &request.Spec
	block, _ := pem.Decode(spec.Request)
	if block == nil || len(request.Status.Conditions) > 0 {
		return ""
	}
	asked, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return ""
	}
	name, isNode := strings.CutPrefix(asked.Subject.CommonName, nodeUserPrefix)
	g, runs := guests[name]
	if !isNode || !runs || !slices.Equal(asked.Subject.Organization, []string{nodesGroup}) || len(asked.EmailAddresses)+len(asked.URIs) > 0 {
		return ""
	}
	var sound bool
	switch spec.SignerName {
	case certificatesv1.KubeAPIServerClientKubeletSignerName:
		byBootstrapper := spec.Username == openShiftBootstrapper || slices.Contains(spec.Groups, bootstrappersGroup)
		sound = byBootstrapper && usedOnlyFor(spec.Usages, certificatesv1.UsageClientAuth) && len(asked.DNSNames)+len(asked.IPAddresses) == 0 &&
			!g.joined && request.CreationTimestamp.After(g.started.Add(-clockSkew))
	case certificatesv1.KubeletServingSignerName:
		byNode := spec.Username == asked.Subject.CommonName && slices.Contains(spec.Groups, nodesGroup)
		sound = byNode && usedOnlyFor(spec.Usages, certificatesv1.UsageServerAuth) &&
			!slices.ContainsFunc(asked.DNSNames, func(host string) bool { return host != name }) &&
			!slices.ContainsFunc(asked.IPAddresses, func(ip net.IP) bool { return !slices.Contains(g.addresses, ip.String()) })
	}
	if !sound {
		return ""
	}
	return name
}

// usedOnlyFor reports whether some usages have a purpose, and besides that only what any TLS key needs.
func usedOnlyFor(usages []certificatesv1.KeyUsage, purpose certificatesv1.KeyUsage) bool {
	allowed := []certificatesv1.KeyUsage{purpose, certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment}
	return slices.Contains(usages, purpose) && !slices.ContainsFunc(usages, func(usage certificatesv1.KeyUsage) bool { return !slices.Contains(allowed, usage) })
}
