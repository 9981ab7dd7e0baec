package inject

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	applymetav1 "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/certificate"
	"riser.io/riser/internal/operator/fleet"
)

// A certificate is its own authority, and is replaced when it has renewBefore left.
const (
	year        = 365 * 24 * time.Hour
	lifetime    = 10 * year
	renewBefore = year
)

// certRotator keeps a certificate in the Secret, in the webhook's configuration and in this process.
// Operators agree on one because each write to the Secret names the version that it replaces.
type certRotator struct {
	client    client.Client
	namespace string
	clock     clock.PassiveClock
	current   atomic.Pointer[tls.Certificate]
}

func (k *certRotator) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if current := k.current.Load(); current != nil {
		return current, nil
	}
	return nil, fmt.Errorf("the webhook has no certificate yet; it needs the MutatingWebhookConfiguration and the Secret %s", name)
}

// ready keeps an operator without a certificate out of the webhook's Service.
func (k *certRotator) ready(*http.Request) error {
	_, err := k.certificate(nil)
	return err
}

// reconcile runs when the configuration changes, as it does when another operator has renewed the certificate.
func (k *certRotator) reconcile(ctx context.Context, req client.ObjectKey) (time.Duration, error) {
	var configuration admissionv1.MutatingWebhookConfiguration
	err := k.client.Get(ctx, req, &configuration)
	webhook := findChartWebhook(&configuration)
	if err != nil || webhook == nil {
		return 0, client.IgnoreNotFound(err)
	}
	secret, err := k.secret(ctx, &configuration)
	if err != nil {
		return 0, err
	}
	pair, authority, err := k.load(ctx, secret, hostOf(&webhook.ClientConfig))
	if err != nil {
		return 0, err
	}
	k.current.Store(&pair)
	if !bytes.Equal(webhook.ClientConfig.CABundle, authority) {
		for i := range configuration.Webhooks {
			configuration.Webhooks[i].ClientConfig.CABundle = authority
		}
		err = k.client.Update(ctx, &configuration)
	}
	return pair.Leaf.NotAfter.Add(-renewBefore).Sub(k.clock.Now()), err
}

// hostOf returns the name under which the API server calls the webhook.
func hostOf(target *admissionv1.WebhookClientConfig) string {
	if service := target.Service; service != nil {
		return service.Name + "." + service.Namespace + ".svc"
	}
	parsed, _ := url.Parse(*target.URL) // The API server has checked it.
	return parsed.Hostname()
}

// secret reads the Secret, and makes it anew if it was deleted. Recreating takes an apply, because RBAC
// cannot limit a plain create to one name. The owner has it go with the chart.
func (k *certRotator) secret(ctx context.Context, owner *admissionv1.MutatingWebhookConfiguration) (*corev1.Secret, error) {
	secret, key := &corev1.Secret{}, client.ObjectKey{Namespace: k.namespace, Name: name}
	err := k.client.Get(ctx, key, secret)
	if apierrors.IsNotFound(err) {
		empty := applycorev1.Secret(name, k.namespace).WithOwnerReferences(applymetav1.OwnerReference().
			WithAPIVersion(admissionv1.SchemeGroupVersion.String()).WithKind("MutatingWebhookConfiguration").WithName(owner.Name).WithUID(owner.UID))
		if err := k.client.Apply(ctx, empty, client.FieldOwner(fleet.ManagedBy)); err != nil {
			return nil, fmt.Errorf("creating the Secret %s: %w", key, err)
		}
		err = k.client.Get(ctx, key, secret)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the Secret %s: %w", key, err)
	}
	return secret, nil
}

// load returns the Secret's certificate, after it has replaced one that will not do.
func (k *certRotator) load(ctx context.Context, secret *corev1.Secret, host string) (pair tls.Certificate, authority []byte, err error) {
	pair, err = tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err == nil && pair.Leaf.VerifyHostname(host) == nil && pair.Leaf.NotAfter.Sub(k.clock.Now()) > renewBefore {
		return pair, secret.Data[corev1.TLSCertKey], nil
	}
	signed, key, err := certificate.SelfSigned(host, k.clock.Now(), lifetime)
	if err != nil {
		return pair, nil, fmt.Errorf("making a certificate for %s: %w", host, err)
	}
	secret.Data = map[string][]byte{corev1.TLSCertKey: signed, corev1.TLSPrivateKeyKey: key}
	if err := k.client.Update(ctx, secret); err != nil {
		return pair, nil, fmt.Errorf("storing the certificate in the Secret %s: %w", name, err)
	}
	pair, err = tls.X509KeyPair(signed, key)
	return pair, signed, err
}
