package driver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/driver/variant"
)

// usesField indexes Nodes and DeviceNodes by the variants that they have a use for.
const usesField = "drivers"

func indexUses(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(indexer.IndexField(ctx, &corev1.Node{}, usesField, uses), indexer.IndexField(ctx, &v1alpha1.DeviceNode{}, usesField, uses))
}

// uses returns the names of the variants that a Node is labelled for, or that a DeviceNode may want
// or allow. For a DeviceNode it adds the names of their vendors.
func uses(object client.Object) (names []string) {
	node, ok := object.(*v1alpha1.DeviceNode)
	if !ok {
		for label := range object.GetLabels() {
			if name, ok := strings.CutPrefix(label, variant.LabelPrefix); ok {
				names = append(names, name)
			}
		}
		return names
	}
	host := node.Status.Host
	for _, report := range node.Status.Drivers {
		for _, digest := range []string{wanted(node, report.Vendor), report.Allowed} {
			if digest != "" {
				// A digest does not tell whether its variants are per kernel.
				names = append(names, string(report.Vendor), variant.Name(report.Vendor, digest, host.OS, ""), variant.Name(report.Vendor, digest, host.OS, host.Kernel))
			}
		}
	}
	return names
}

// sweep deletes the DaemonSets and Modules that no node has a use for.
func (c *controller) sweep(ctx context.Context) error {
	c.sweeping.Lock()
	defer c.sweeping.Unlock()
	for _, installer := range c.installers {
		objects, err := installer.Objects(ctx)
		if err != nil {
			return err
		}
		for _, object := range objects {
			if err := c.deleteIfUnused(ctx, object); err != nil {
				return fmt.Errorf("removing the unused driver %s: %w", object.GetName(), err)
			}
		}
	}
	return nil
}

func (c *controller) deleteIfUnused(ctx context.Context, object client.Object) error {
	var (
		nodes       corev1.NodeList
		deviceNodes v1alpha1.DeviceNodeList
		users       = client.MatchingFields{usesField: kmm.VariantOf(object.GetName())}
	)
	if err := errors.Join(c.Client.List(ctx, &nodes, users, client.Limit(1)), c.Client.List(ctx, &deviceNodes, users, client.Limit(1))); err != nil {
		return err
	}
	if len(nodes.Items)+len(deviceNodes.Items) > 0 || object.GetDeletionTimestamp() != nil {
		return nil
	}
	if runs, err := c.stillRuns(ctx, object.GetName()); runs || err != nil {
		return err
	}
	log.FromContext(ctx).Info("Deleting the DaemonSet or Module of a driver that no node uses", "name", object.GetName())
	if err := c.local.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)); err != nil {
		return client.IgnoreNotFound(err)
	}
	if len(object.GetFinalizers()) > 0 {
		c.awaitFinalized(ctx, object)
	}
	return nil
}

// awaitFinalized gives a Module some time to go before the next is deleted. KMM forbids the deletion of a
// namespace that has Modules, and lifts that only when it finalizes one that has no other beside it.
func (c *controller) awaitFinalized(ctx context.Context, object client.Object) {
	const interval, timeout = 50 * time.Millisecond, 10 * time.Second
	uid := object.GetUID()
	// NotFound ends the wait. So does the timeout, since KMM may not be running.
	_ = wait.PollUntilContextTimeout(ctx, interval, timeout, false, func(ctx context.Context) (bool, error) {
		err := c.local.Get(ctx, client.ObjectKeyFromObject(object), object)
		return object.GetUID() != uid, err
	})
}

// stillRuns reports whether a node has a pod of the variant that its DaemonSet has yet to delete.
// The garbage collector cannot be left to do that: if the DaemonSet comes back under its name while
// the collector is cut off, the old one's pods stay for good, and their driver with them.
func (c *controller) stillRuns(ctx context.Context, name string) (bool, error) {
	var pods corev1.PodList
	if err := c.local.List(ctx, &pods, client.MatchingLabels{variant.LabelComponent: variant.Component, variant.LabelName: name}); err != nil {
		return false, err
	}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil {
			continue
		}
		if err := c.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &corev1.Node{}); !apierrors.IsNotFound(err) {
			return true, err
		}
	}
	return false, nil
}
