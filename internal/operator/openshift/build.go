package openshift

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/foreign"
)

// The kinds that a driver's build depends on. Only the first is a CRD, so none is watched.
var (
	ProxyKind       = schema.GroupVersionKind{Group: "config.openshift.io", Version: "v1", Kind: "Proxy"}
	ImageStreamKind = schema.GroupVersionKind{Group: "image.openshift.io", Version: "v1", Kind: "ImageStream"}
	BuildKind       = schema.GroupVersionKind{Group: "build.openshift.io", Version: "v1", Kind: "Build"}
)

// Builds reads what a driver's build on RHCOS must know. Builds is safe for concurrent use.
type Builds struct {
	Kinds *foreign.Kinds
	Clock clock.PassiveClock

	mu       sync.Mutex
	expires  time.Time
	common   variant.Build
	toolkits map[string]string
}

type proxy struct {
	Spec struct {
		TrustedCA corev1.LocalObjectReference `json:"trustedCA"`
	} `json:"spec"`
	Status struct {
		HTTPProxy  string `json:"httpProxy"`
		HTTPSProxy string `json:"httpsProxy"`
		NoProxy    string `json:"noProxy"`
	} `json:"status"`
}

type imageStream struct {
	Spec struct {
		Tags []struct {
			Name string                 `json:"name"`
			From corev1.ObjectReference `json:"from"`
		} `json:"tags"`
	} `json:"spec"`
}

// For returns the surroundings of a build for one image of RHCOS. One reading serves many nodes.
func (b *Builds) For(ctx context.Context, os v1alpha1.OSRelease) (variant.Build, error) {
	const keep = 10 * time.Second
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.Clock.Now().After(b.expires) {
		if err := errors.Join(b.readProxy(ctx), b.readToolkits(ctx)); err != nil {
			return variant.Build{}, err
		}
		b.expires = b.Clock.Now().Add(keep)
	}
	build := b.common
	build.Toolkit = b.toolkits[os.Build]
	return build, nil
}

// Interrupted reports whether a Build with these labels has lost its pod before its end, as in a drain.
func (b *Builds) Interrupted(ctx context.Context, namespace string, labels map[string]string) (bool, error) {
	var builds unstructured.UnstructuredList
	builds.SetGroupVersionKind(BuildKind)
	if err := b.Kinds.Client.List(ctx, &builds, client.InNamespace(namespace), client.MatchingLabels(labels)); err != nil && !meta.IsNoMatchError(err) {
		return false, fmt.Errorf("listing the Builds of %s: %w", namespace, err)
	}
	return slices.ContainsFunc(builds.Items, func(build unstructured.Unstructured) bool {
		reason, _, _ := unstructured.NestedString(build.Object, "status", "reason")
		return reason == "BuildPodDeleted"
	}), nil
}

func (b *Builds) readProxy(ctx context.Context) error {
	object, err := b.Kinds.Get(ctx, ProxyKind, client.ObjectKey{Name: "cluster"})
	if b.common = (variant.Build{}); object == nil {
		return err
	}
	p, err := foreign.Decode[proxy](object)
	b.common.TrustedCA = p.Spec.TrustedCA.Name != ""
	for _, v := range [][2]string{{"HTTP_PROXY", p.Status.HTTPProxy}, {"HTTPS_PROXY", p.Status.HTTPSProxy}, {"NO_PROXY", p.Status.NoProxy}} {
		if name, value := v[0], v[1]; value != "" {
			// Some programs read only one of the two cases.
			b.common.Proxy = append(b.common.Proxy, corev1.EnvVar{Name: name, Value: value}, corev1.EnvVar{Name: strings.ToLower(name), Value: value})
		}
	}
	return err
}

func (b *Builds) readToolkits(ctx context.Context) error {
	object, err := b.Kinds.Get(ctx, ImageStreamKind, client.ObjectKey{Namespace: "openshift", Name: "driver-toolkit"})
	if b.toolkits = map[string]string{}; object == nil {
		return err
	}
	stream, err := foreign.Decode[imageStream](object)
	for _, tag := range stream.Spec.Tags {
		b.toolkits[tag.Name] = tag.From.Name
	}
	return err
}
