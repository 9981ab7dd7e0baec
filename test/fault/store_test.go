package fault_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

// store follows one scenario's objects in etcd. Watches on the API server would not do: each kind
// lags by itself, and all skip versions after an outage. Here every version comes, in one order.
type store struct {
	etcd     *clientv3.Client
	prefixes [][]byte
	// revision is the last that has been handled.
	revision atomic.Int64
}

// openStore starts at the present, with the objects whose names start with id.
func openStore(ctx context.Context, id string) (*store, error) {
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{lab.ControlPlane.EtcdAddress().String()}})
	if err != nil {
		return nil, fmt.Errorf("connecting to etcd: %w", err)
	}
	s := &store{etcd: etcd}
	for _, kind := range []string{"minions", "pods/default", "resourceslices", "riser.io/devicenodes", "riser.io/devicepolicies"} {
		s.prefixes = append(s.prefixes, []byte("/registry/"+kind+"/"+id))
	}
	revision, err := s.latest(ctx)
	if err != nil {
		return nil, errors.Join(err, etcd.Close())
	}
	s.revision.Store(revision)
	return s, nil
}

func (s *store) latest(ctx context.Context) (int64, error) {
	response, err := s.etcd.Get(ctx, "/")
	if err != nil {
		return 0, fmt.Errorf("asking etcd for its revision: %w", err)
	}
	return response.Header.Revision, nil
}

// follow hands over each version of each object until ctx ends, and then closes the store.
func (s *store) follow(ctx context.Context, handle func(object runtime.Object, gone bool)) error {
	defer s.etcd.Close()
	decoder := serializer.NewCodecFactory(lab.Client.Scheme()).UniversalDeserializer()
	// All keys are watched, so that no revision goes by unseen.
	for response := range s.etcd.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithRev(s.revision.Load()+1)) {
		if err := response.Err(); err != nil {
			return fmt.Errorf("watching etcd: %w", err)
		}
		for _, event := range response.Events {
			if slices.ContainsFunc(s.prefixes, func(prefix []byte) bool { return bytes.HasPrefix(event.Kv.Key, prefix) }) {
				stored, gone := event.Kv, event.Type == clientv3.EventTypeDelete
				if gone {
					stored = event.PrevKv
				}
				object, err := runtime.Decode(decoder, stored.Value)
				if err != nil {
					return fmt.Errorf("decoding %s: %w", stored.Key, err)
				}
				handle(object, gone)
			}
			s.revision.Store(event.Kv.ModRevision)
		}
	}
	return nil
}

// catchUp returns once all that was stored before the call has been handled.
func (s *store) catchUp(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	revision, err := s.latest(ctx)
	for err == nil && s.revision.Load() < revision {
		if !sleep(ctx, time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return err
}
