// Package alignment records an Event on each pod whose GPUs and NICs do not lie beside each other, as its node's agent reports.
package alignment

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

const reasonMisaligned = "DevicesMisaligned"

// recent is how long after its start a pod still gets the Event. A new leader cannot tell which pods
// have had theirs, and must not repeat it for every pod in the cluster.
const recent = 10 * time.Minute

type controller struct {
	fleet.Env

	pods coreclient.PodInterface
	// handled has the pods in each node's report that need no Event any more.
	handled fleet.Table[sets.Set[types.UID]]
}

// Register adds the controller to the manager.
func Register(env fleet.Env) error {
	api, err := coreclient.NewForConfigAndClient(env.Manager.GetConfig(), env.Manager.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("making the client for misaligned pods: %w", err)
	}
	c := &controller{Env: env, pods: api.Pods(metav1.NamespaceAll)}
	return env.NodeController("alignment", fleet.NoParts).Complete(fleet.Reconciler(c.reconcile))
}

func (c *controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	s, err := c.View.State(ctx, key.Name)
	if err != nil {
		return 0, err
	}
	if s.DeviceNode == nil || len(s.DeviceNode.Status.Misaligned) == 0 {
		c.handled.Delete(key.Name)
		return 0, nil
	}
	before, now := c.handled.Get(key.Name), sets.New[types.UID]()
	var fresh []v1alpha1.MisalignedPod
	for _, reported := range s.DeviceNode.Status.Misaligned {
		if !before.Has(reported.PodUID) && !now.Has(reported.PodUID) {
			fresh = append(fresh, reported)
		}
		now.Insert(reported.PodUID)
	}
	if len(fresh) > 0 {
		if err := c.announce(ctx, key.Name, fresh); err != nil {
			return 0, err
		}
	}
	c.handled.Set(key.Name, now)
	return 0, nil
}

// announce looks for the reported pods among the node's own, so that no agent can have an Event put on another node's pod.
func (c *controller) announce(ctx context.Context, node string, reports []v1alpha1.MisalignedPod) error {
	pods, err := c.pods.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(fleet.NodeNameField, node).String()})
	if err != nil {
		return fmt.Errorf("listing the pods of node %s: %w", node, err)
	}
	for i := range pods.Items {
		pod := &pods.Items[i]
		found := slices.IndexFunc(reports, func(report v1alpha1.MisalignedPod) bool {
			// The kubelet knows a static pod by a UID of its own, which the mirror pod quotes.
			mirrors := report.PodUID != "" && pod.Annotations[corev1.MirrorPodAnnotationKey] == string(report.PodUID)
			return pod.UID == report.PodUID || mirrors
		})
		old := pod.Status.StartTime != nil && c.Clock.Since(pod.Status.StartTime.Time) > recent
		if found >= 0 && !old {
			c.Events.Eventf(pod, nil, corev1.EventTypeWarning, reasonMisaligned, "Allocate", "%s", checks.Clip(reports[found].Message))
		}
	}
	return nil
}
