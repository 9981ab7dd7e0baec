package kmm_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/operator/driver/kmm"
)

// apiServer has KMM's kinds, and no controller.
var apiServer client.Client

func TestMain(m *testing.M) {
	if err := run(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "riser-kmm-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	plane, err := controlplane.Start(ctx, controlplane.Options{Dir: dir})
	if err != nil {
		return err
	}
	defer plane.Stop()
	if apiServer, err = plane.ObjectClient(); err != nil {
		return err
	}
	if err := errors.Join(define(ctx, kmm.KindModule, "modules"), define(ctx, kmm.KindImages, "moduleimagesconfigs")); err != nil {
		return err
	}
	m.Run()
	return nil
}

// define adds one of KMM's kinds, and waits until it is served.
func define(ctx context.Context, kind, plural string) error {
	definition := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(controlplane.AnyFields(kmm.GVK(kind), plural, "Namespaced"), definition); err != nil {
		return err
	}
	if err := apiServer.Create(ctx, definition); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kmm.GVK(kind))
		return apiServer.List(ctx, &list) == nil, nil
	})
}
