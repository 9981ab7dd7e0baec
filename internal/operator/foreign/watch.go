package foreign

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata/metadatainformer"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/operator/cache"
)

// follow starts or stops the watches on one CRD's kind, and is tried again until a new kind is served.
func (k *Kinds) follow(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	for _, w := range k.watches[key.Name] {
		served, err := k.Served(ctx, w.Kind)
		switch {
		case err != nil:
			return 0, err
		case served == (w.stop != nil):
			continue
		case served:
			if err := k.start(w); meta.IsNoMatchError(err) {
				return time.Second, nil
			} else if err != nil {
				return 0, fmt.Errorf("watching %s: %w", key.Name, err)
			}
		default:
			w.stop()
			w.stop = nil
		}
		w.Defined()
	}
	return 0, nil
}

func (k *Kinds) start(w *watch) error {
	mapping, err := k.Client.RESTMapper().RESTMapping(w.Kind)
	if err != nil {
		return err
	}
	if w.Changed == nil {
		w.stop = func() {}
		return nil
	}
	informer := metadatainformer.NewFilteredMetadataInformer(k.metadata, mapping.Resource, metav1.NamespaceAll, 0, nil,
		func(options *metav1.ListOptions) { options.LabelSelector = w.Selector }).Informer()
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: w.notify, DeleteFunc: w.notify,
		UpdateFunc: func(was, is any) {
			if !w.SpecOnly || was.(metav1.Object).GetGeneration() != is.(metav1.Object).GetGeneration() {
				w.notify(is)
			}
		},
	})
	if err := errors.Join(err, informer.SetTransform(cache.Trim)); err != nil {
		return err
	}
	var ctx context.Context
	ctx, w.stop = context.WithCancel(k.life)
	go informer.RunWithContext(ctx)
	return nil
}

func (w *watch) notify(object any) {
	if missed, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	w.Changed(object.(metav1.Object))
}
