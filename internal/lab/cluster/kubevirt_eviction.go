package cluster

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const evictionWebhook = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: virt-api}
webhooks:
- name: evictions.kubevirt.io
  admissionReviewVersions: [v1]
  sideEffects: NoneOnDryRun
  clientConfig: {url: %q, caBundle: %s}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]
  matchConditions: [{name: launcher, expression: 'request.name.startsWith("virt-launcher-")'}]
`

// serveEvictions starts virt-api's webhook for the eviction of launchers, on loopback.
func (c *Cluster) serveEvictions(ctx context.Context) error {
	c.virtAPI = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if err := c.admitEviction(r.Context(), review.Request); err != nil {
			review.Response.Allowed, review.Response.Result = false, &metav1.Status{Code: http.StatusTooManyRequests, Message: err.Error()}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review) // The API server reports a lost answer.
	}))
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.virtAPI.Certificate().Raw})
	return c.create(ctx, fmt.Sprintf(evictionWebhook, c.virtAPI.URL, base64.StdEncoding.EncodeToString(authority)))
}

// admitEviction refuses, also in a dry run, to evict a VM that someone else is to move. Outside a dry run it marks the instance for that.
func (c *Cluster) admitEviction(ctx context.Context, request *admissionv1.AdmissionRequest) error {
	var (
		pod      corev1.Pod
		instance virtv1.VirtualMachineInstance
		eviction policyv1.Eviction
	)
	if err := c.Client.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: request.Name}, &pod); err != nil {
		return client.IgnoreNotFound(err)
	}
	if err := c.Client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: pod.Annotations[virtv1.DomainAnnotation]}, &instance); err != nil {
		return err
	}
	if err := json.Unmarshal(request.Object.Raw, &eviction); err != nil {
		return err
	}
	switch strategy := ptr.Deref(instance.Spec.EvictionStrategy, virtv1.EvictionStrategyNone); {
	case strategy == virtv1.EvictionStrategyNone, strategy == virtv1.EvictionStrategyLiveMigrateIfPossible && !instance.IsMigratable():
		return nil
	case strategy == virtv1.EvictionStrategyLiveMigrate && !instance.IsMigratable():
		return fmt.Errorf("the instance %s must migrate, and cannot", instance.Name)
	}
	dryRun := ptr.Deref(request.DryRun, false) || len(ptr.Deref(eviction.DeleteOptions, metav1.DeleteOptions{}).DryRun) > 0
	if !dryRun && instance.Status.EvacuationNodeName == "" {
		instance.Status.EvacuationNodeName = pod.Spec.NodeName
		if err := c.Client.Update(ctx, &instance); err != nil {
			return err
		}
	}
	return fmt.Errorf("the instance %s is evacuated instead", instance.Name)
}
