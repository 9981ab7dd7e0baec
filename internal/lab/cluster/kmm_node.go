package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/operator/driver/kmm"
)

type placementKey struct {
	node   *Node
	module string
}

// placement is one Module on one node. KMM treats each apart, so two Modules can undo each other's work.
type placement struct {
	// relayed is true once KMM has copied the node's version label to labels of its own, which it obeys.
	relayed bool
	// loaded is the Module as it was loaded in the boot bootID, or nil.
	loaded *kmm.Module
	bootID string
}

func (k *kmmStandIn) inUse(module string) bool {
	for key, p := range k.placements {
		if key.module == module && p.loaded != nil {
			return true
		}
	}
	return false
}

// syncNode acts on a node's version labels, given the Modules whose images exist.
func (k *kmmStandIn) syncNode(ctx context.Context, n joinedNode, modules map[string]*kmm.Module, workers []corev1.Pod) (err error) {
	for label := range n.object.Labels {
		name, isVersion := strings.CutPrefix(label, kmm.VersionLabel(Namespace, ""))
		if key := (placementKey{n.Node, name}); isVersion && k.placements[key] == nil {
			k.placements[key] = &placement{}
		}
	}
	for key := range k.placements {
		if key.node != n.Node {
			continue
		}
		var worker *corev1.Pod
		if i := slices.IndexFunc(workers, func(pod corev1.Pod) bool { return pod.Name == workerName(key) }); i >= 0 {
			worker = &workers[i]
		}
		err = errors.Join(err, k.syncPlacement(ctx, n, key, modules[key.module], worker))
	}
	return err
}

// syncPlacement takes one step. The Module and the worker may be nil.
func (k *kmmStandIn) syncPlacement(ctx context.Context, n joinedNode, key placementKey, module *kmm.Module, worker *corev1.Pod) error {
	p := k.placements[key]
	version, asked := n.object.Labels[kmm.VersionLabel(Namespace, key.module)]
	// A label that comes back counts only once the unloading has been gone through with.
	if !asked || p.loaded == nil {
		p.relayed = asked
	}
	wanted := p.relayed && module != nil && n.targetOf(module) && version == module.Spec.ModuleLoader.Container.Version
	bootID := n.Host.BootID()
	if !wanted && p.bootID != bootID {
		p.loaded = nil
	}

	var next *corev1.Pod
	if up := p.loaded != nil && p.bootID == bootID; wanted && !up {
		next = newWorker(key, module, actionLoad)
	} else if !wanted && p.loaded != nil {
		next = newWorker(key, p.loaded, kmm.ActionUnload)
	}
	done, err := k.syncWorker(ctx, n.Node, worker, next)
	if done && wanted {
		p.loaded, p.bootID = module, bootID
	} else if done {
		p.loaded = nil
	}

	edits := relayLabels(key.module, nil)
	if p.relayed {
		edits = relayLabels(key.module, &version)
	}
	// The label that says that a module is loaded outlasts a reboot.
	if ready := kmm.LoadedLabel(Namespace, key.module); p.loaded != nil {
		edits[ready] = new("")
	} else if !wanted {
		edits[ready] = nil
	}
	err = errors.Join(err, k.label(ctx, n.object, edits))
	if err == nil && !asked && p.loaded == nil && worker == nil {
		delete(k.placements, key)
	}
	return err
}

func relayLabels(module string, version *string) map[string]*string {
	const prefix = "beta.kmm.node.kubernetes.io/version-"
	return map[string]*string{prefix + "worker-pod." + Namespace + "." + module: version, prefix + "device-plugin." + Namespace + "." + module: version}
}

// syncWorker keeps the worker that a node is to have, if any, and reports whether that has just done its work.
func (k *kmmStandIn) syncWorker(ctx context.Context, n *Node, have, want *corev1.Pod) (done bool, err error) {
	switch {
	case have == nil && want == nil, have != nil && have.DeletionTimestamp != nil:
		return false, nil
	case have == nil:
		return false, k.Client.Create(ctx, want)
	case want != nil && want.Labels[kmm.LabelAction] == have.Labels[kmm.LabelAction]:
		if done, err = k.runWorker(ctx, n, have); !done {
			return false, err
		}
	}
	return done, client.IgnoreNotFound(k.Client.Delete(ctx, have))
}

// label sets a Node's labels, and removes those that are nil.
func (k *kmmStandIn) label(ctx context.Context, node *corev1.Node, edits map[string]*string) error {
	maps.DeleteFunc(edits, func(label string, want *string) bool {
		value, has := node.Labels[label]
		if want == nil {
			return !has
		}
		return has && value == *want
	})
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"labels": edits}})
	if err != nil || len(edits) == 0 {
		return err
	}
	return k.Client.Patch(ctx, node.DeepCopy(), client.RawPatch(types.MergePatchType, patch))
}
