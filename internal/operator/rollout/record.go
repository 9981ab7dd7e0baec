package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

const (
	// recordName names the ConfigMap, which exists while any slot is granted.
	recordName = "riser-slots"
	// annotationFollows has the ConfigMap's previous resource version, so that every write makes a new one.
	annotationFollows = "riser.io/follows"
	// publishDelay lets the write for the next grant also carry the release before it.
	publishDelay = time.Second
)

// record keeps the ledger's grants in a ConfigMap, where they outlast an operator and a Node. Each write
// is a compare-and-swap, so an operator that does not know of another's grant can make none itself.
type record struct {
	configMaps typedcorev1.ConfigMapInterface
	ledger     *ledger
	// changed is told of the nodes whose grants were read from the ConfigMap.
	changed *fleet.Trigger

	// begun counts the writes that have begun.
	begun atomic.Int64

	mu sync.Mutex
	// stored is the ConfigMap as it was last read or written, or zero if there was none.
	stored corev1.ConfigMap
	// succeeded is the number of the last write that did.
	succeeded int64
	// encoded has the entry of each grant that was last in the ledger, so that one grant costs no encoding of all others.
	encoded map[*grant]string
}

// confirm returns nil once a write that began after the call has stored the node's grant. Grants that
// are made at the same time share one write.
func (r *record) confirm(ctx context.Context, node string, g *grant) error {
	asked := r.begun.Load()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.succeeded <= asked {
		if err := r.write(ctx); err != nil {
			return err
		}
	}
	var recorded grant
	if err := json.Unmarshal([]byte(r.stored.Data[node]), &recorded); err != nil || !sameSlot(&recorded.Slot, &g.Slot) {
		return apierrors.NewConflict(corev1.Resource("configmaps"), recordName, errors.New("another operator has granted slots meanwhile"))
	}
	return nil
}

// save writes the ledger's grants, if they differ from those that are stored.
func (r *record) save(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if maps.Equal(r.stored.Data, r.encode()) {
		return nil
	}
	return r.write(ctx)
}

// refresh gives the ledger the stored grants, if someone else has written them.
func (r *record) refresh(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.read(ctx)
}

func (r *record) encode() map[string]string {
	slots := r.ledger.slots()
	entries, encoded := make(map[string]string, len(slots)), make(map[*grant]string, len(slots))
	for node, g := range slots {
		entry, known := r.encoded[g]
		if !known {
			data, _ := json.Marshal(g) // Plain data always encodes.
			entry = string(data)
		}
		entries[node], encoded[g] = entry, entry
	}
	r.encoded = encoded
	return entries
}

func (r *record) write(ctx context.Context) (err error) {
	number, version := r.begun.Add(1), r.stored.ResourceVersion
	next := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Name: recordName, ResourceVersion: version,
			Labels: map[string]string{v1alpha1.LabelManagedBy: fleet.ManagedBy}, Annotations: map[string]string{annotationFollows: version},
		},
		Data: r.encode(),
	}
	switch {
	case len(next.Data) == 0 && version == "":
		return nil
	case len(next.Data) == 0:
		next, err = &corev1.ConfigMap{}, r.configMaps.Delete(ctx, recordName, *metav1.NewRVDeletionPrecondition(version))
	case version == "":
		next, err = r.configMaps.Create(ctx, next, metav1.CreateOptions{})
	default:
		next, err = r.configMaps.Update(ctx, next, metav1.UpdateOptions{})
	}
	if err == nil {
		r.stored, r.succeeded = *next, number
		return nil
	}
	if lostRace(err) {
		if err := r.read(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("recording the slots in ConfigMap %s: %w", recordName, err)
}

// lostRace reports whether a write failed because someone else had written first.
func lostRace(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

func (r *record) read(ctx context.Context) error {
	stored, err := r.configMaps.Get(ctx, recordName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		// The ConfigMap may have been deleted by hand, so the ledger keeps what it has.
		r.stored = corev1.ConfigMap{}
		return nil
	case err != nil:
		return fmt.Errorf("reading the slots in ConfigMap %s: %w", recordName, err)
	case stored.ResourceVersion == r.stored.ResourceVersion:
		return nil
	}
	grants := map[string]*grant{}
	for node, entry := range stored.Data {
		g := &grant{}
		if err := json.Unmarshal([]byte(entry), g); err != nil {
			log.FromContext(ctx).Error(err, "Dropping an entry of the record of slots", "node", node)
			continue
		}
		grants[node] = g
	}
	r.stored = *stored
	for _, node := range r.ledger.replace(grants) {
		r.changed.Wake(node, 0)
	}
	return nil
}

// publish brings the record and the policies' lost nodes in line with the ledger.
func (c *controller) publish(ctx context.Context, _ client.ObjectKey) (time.Duration, error) {
	policies, err := c.View.Policies(ctx)
	if err != nil {
		return 0, err
	}
	if err := c.openLedger(ctx, policies); err != nil {
		return 0, err
	}
	return 0, errors.Join(c.record.save(ctx), c.showLostNodes(ctx, policies))
}
