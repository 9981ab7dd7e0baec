package inject

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

// name is the name of the MutatingWebhookConfiguration, and of the Secret with its certificate. The chart makes both.
const name = "riser-webhook"

// Register has every operator, leader or not, serve the webhook at an address. Default networks are in multusNamespace.
func Register(env fleet.Env, kinds *foreign.Kinds, address, multusNamespace string) error {
	mgr := env.Manager
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("serving the webhook: %w", err)
	}
	k := &certRotator{client: kinds.Client, namespace: env.Namespace, clock: env.Clock}
	mux := http.NewServeMux()
	mux.Handle("POST /pods", &admission.Webhook{Handler: &injector{kinds: kinds, cached: mgr.GetCache(), view: env.View, multusNamespace: multusNamespace}})
	return errors.Join(
		registerRequiredWebhooks(env, kinds, multusNamespace),
		mgr.AddReadyzCheck("webhook", k.ready),
		mgr.Add(&manager.Server{
			Name: "webhook", Server: &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second},
			Listener: tls.NewListener(listener, &tls.Config{GetCertificate: k.certificate}),
		}),
		builder.ControllerManagedBy(mgr).Named("webhook").For(&admissionv1.MutatingWebhookConfiguration{}).
			WithOptions(controller.Options{NeedLeaderElection: new(false), RateLimiter: fleet.Retries()}).Complete(fleet.Reconciler(k.reconcile)),
	)
}

// Cached narrows the manager's cache to the webhook's own configuration.
func Cached() (client.Object, cache.ByObject) {
	return &admissionv1.MutatingWebhookConfiguration{}, cache.ByObject{Field: fields.OneTermEqualSelector(metav1.ObjectNameField, name)}
}
