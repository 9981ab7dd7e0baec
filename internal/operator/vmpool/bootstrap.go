package vmpool

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

const (
	// annotationBootstrap is on a VM that boots from the pool's copy of a Secret, and names the original.
	annotationBootstrap = "riser.io/bootstrap-secret"
	keyUserdata         = "userdata"
)

// checkBootstrap notes the Secret that the VMs boot from, or says why there is none. KubeVirt does not
// read the key value, so such data goes into a copy, which follows the original's changes.
func (p *pass) checkBootstrap(ctx context.Context, name v1alpha1.SecretName) (*v1alpha1.Problem, error) {
	const keyValue = "value"
	key, data, problem, err := p.secret(ctx, name, keyUserdata, "userData", keyValue)
	if problem != nil || err != nil {
		return problem, err
	}
	if key != keyValue {
		p.userdata = string(name)
		return nil, nil
	}
	p.lookAgain(tenantInterval) // HyperShift rotates the token in its data.

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: p.pool.Namespace, Name: p.pool.Name + "-riser-userdata"}}
	switch err = p.kinds.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret); {
	case apierrors.IsNotFound(err):
		secret.OwnerReferences, secret.Data = fleet.OwnedBy(p.pool, "VMNodePool"), map[string][]byte{keyUserdata: data}
		log.FromContext(ctx).Info("Copying a pool's bootstrap data", "namespace", secret.Namespace, "name", secret.Name)
		err = p.kinds.Client.Create(ctx, secret)
	case err != nil:
	case !metav1.IsControlledBy(secret, p.pool):
		return fleet.Problemf(v1alpha1.ReasonSecretInvalid,
			"The pool needs the name of the Secret %s for its copy of %s, but does not own that Secret. Delete it, or use another name for the pool.", secret.Name, name), nil
	case !bytes.Equal(secret.Data[keyUserdata], data):
		secret.Data = map[string][]byte{keyUserdata: data}
		log.FromContext(ctx).Info("Renewing the copy of a pool's bootstrap data", "namespace", secret.Namespace, "name", secret.Name)
		err = p.kinds.Client.Update(ctx, secret)
	}
	// A refusal, as by a quota, is no error, which would also hold up the pool's drains.
	if fleet.Refused(err) {
		return fleet.Problemf(v1alpha1.ReasonSecretInvalid, "The API server refuses the copy of the Secret %s: %s", name, checks.Sentence(err.Error())), nil
	}
	if err != nil {
		return nil, fmt.Errorf("writing the Secret %s: %w", secret.Name, err)
	}
	p.userdata = secret.Name
	return nil, nil
}

// setBootstrap points a VM that has bootstrap data at the Secret that checkBootstrap has found, if it has.
func (p *pass) setBootstrap(vm *virtv1.VirtualMachine) {
	secret := bootstrapSecret(&vm.Spec.Template.Spec)
	if secret == nil || p.userdata == "" {
		return
	}
	secret.Name = p.userdata
	if original := string(p.pool.Spec.Bootstrap.SecretName); original == p.userdata {
		delete(vm.Annotations, annotationBootstrap)
	} else {
		metav1.SetMetaDataAnnotation(&vm.ObjectMeta, annotationBootstrap, original)
	}
}

// bootstrapOf returns the bootstrap of the template that a VM was made from, or nil.
func bootstrapOf(vm *virtv1.VirtualMachine) *v1alpha1.VMBootstrap {
	secret := bootstrapSecret(&vm.Spec.Template.Spec)
	if secret == nil {
		return nil
	}
	return &v1alpha1.VMBootstrap{SecretName: v1alpha1.SecretName(cmp.Or(vm.Annotations[annotationBootstrap], secret.Name))}
}
