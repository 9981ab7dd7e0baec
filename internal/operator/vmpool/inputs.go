package vmpool

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

// checkInputs says why no VM can be made from the template now, and notes which networks are SR-IOV.
func (p *pass) checkInputs(ctx context.Context) (*v1alpha1.Problem, error) {
	policies, err := p.View.Policies(ctx)
	if err != nil {
		return nil, err
	}
	for _, device := range p.pool.Spec.HostDevices {
		// A name that no policy has may be another plugin's.
		if pool := policies.Pool(device.DeviceName, suitsVMs); pool != nil && !suitsVMs(pool) {
			return fleet.Problemf(v1alpha1.ReasonPoolMismatch,
				"The pool %s has mode %s and api %s, so no VM can have its devices. Give it mode: VirtualMachine and api: DevicePlugin.",
				pool.ResourceName, pool.Mode, pool.API), nil
		}
	}
	for _, network := range p.pool.Spec.Networks {
		key := foreign.NetworkKey(network.Name, p.pool.Namespace)
		definition, err := p.kinds.Get(ctx, foreign.AttachmentKind, key)
		if definition == nil {
			return fleet.Problemf(v1alpha1.ReasonNetworkNotFound,
				"There is no NetworkAttachmentDefinition %s. Create it, or a DeviceNetwork of that name, or correct spec.networks.", key), err
		}
		resource := definition.GetAnnotations()[foreign.AnnotationResourceName]
		pool := policies.Pool(resource, suitsVMs)
		// A VM that got a bridged interface now would keep it once the pool has come.
		if owner := metav1.GetControllerOf(definition); pool == nil && owner != nil && owner.Kind == "DeviceNetwork" {
			return fleet.Problemf(v1alpha1.ReasonPoolNotFound, "The DeviceNetwork %s is on %s, which no DevicePolicy has. Add that pool.", key, resource), nil
		}
		p.sriov = append(p.sriov, pool != nil && pool.Mode.Passthrough())
	}
	if bootstrap := p.pool.Spec.Bootstrap; bootstrap != nil {
		return p.checkBootstrap(ctx, bootstrap.SecretName)
	}
	return nil, nil
}

func suitsVMs(pool *v1alpha1.Pool) bool {
	return pool.Mode.Passthrough() && pool.API != v1alpha1.APIDRA
}

// secret returns the first of some keys in a Secret of the pool's own namespace, and its data.
func (p *pass) secret(ctx context.Context, name v1alpha1.SecretName, keys ...string) (key string, data []byte, problem *v1alpha1.Problem, err error) {
	var secret corev1.Secret
	switch err := p.kinds.Client.Get(ctx, client.ObjectKey{Namespace: p.pool.Namespace, Name: string(name)}, &secret); {
	case apierrors.IsNotFound(err):
		return "", nil, fleet.Problemf(v1alpha1.ReasonSecretInvalid, "There is no Secret %s in the namespace %s. Create it.", name, p.pool.Namespace), nil
	case apierrors.IsForbidden(err):
		return "", nil, fleet.Problemf(v1alpha1.ReasonSecretInvalid,
			"Riser may not read the Secret %s. Add %s to the chart's vmNodePools.namespaces.", name, p.pool.Namespace), nil
	case err != nil:
		return "", nil, nil, fmt.Errorf("reading the Secret %s: %w", name, err)
	}
	for _, key := range keys {
		if data := secret.Data[key]; len(data) > 0 {
			return key, data, nil, nil
		}
	}
	return "", nil, fleet.Problemf(v1alpha1.ReasonSecretInvalid, "The Secret %s has no key %s. Add one.", name, strings.Join(keys, " or ")), nil
}
