package vmpool

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// nodeObject is what Riser reads of a tenant's Node.
type nodeObject struct {
	Metadata struct {
		Name, ResourceVersion string
		CreationTimestamp     metav1.Time
		Annotations           map[string]string
	}
	Spec   struct{ Unschedulable bool }
	Status struct {
		Conditions []struct {
			Type, Status       string
			LastTransitionTime metav1.Time
		}
	}
}

// nodeState is what Riser keeps of a tenant's Node. The zero value stands for a Node that does not exist.
type nodeState struct {
	// alive is false once the kubelet has stopped reporting.
	alive, ready bool
	// cordoned is true for Riser's own cordon.
	cordoned bool
	// created and transition, which is that of the Ready condition, are in seconds since 1970.
	created, transition int64
}

// newerThan reports whether the Node was made after a VM, and so is not that of a former VM of the same name.
func (s nodeState) newerThan(vm time.Time) bool { return s.created > vm.Unix() }

func (n *nodeObject) state() nodeState {
	_, cordoned := n.Metadata.Annotations[annotationCordoned]
	s := nodeState{cordoned: cordoned, created: n.Metadata.CreationTimestamp.Unix()}
	for _, c := range n.Status.Conditions {
		if c.Type == string(corev1.NodeReady) {
			s.alive, s.ready = c.Status != string(corev1.ConditionUnknown), c.Status == string(corev1.ConditionTrue)
			s.transition = c.LastTransitionTime.Unix()
		}
	}
	return s
}

// follow keeps the tenant's view of the pool's Nodes current until ctx ends. An informer will not
// do, because an informer holds a whole list in memory and has no deadline.
func (t *tenant) follow(ctx context.Context) {
	for version := ""; ; {
		var err error
		if version == "" {
			version, err = t.listNodes(ctx)
		} else {
			// A watch can fail in silence, so each is preceded by a request that must be answered.
			_, err = t.readPage(ctx, "nodes", "", 1, "")
		}
		pause := time.Second
		if err != nil {
			version, pause = "", retryInterval
			t.publish(view{failure: causeOf(err)})
		} else if version = t.watchNodes(ctx, version); version == "" {
			pause = retryInterval / 2
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

func (t *tenant) listNodes(ctx context.Context) (version string, err error) {
	nodes := map[string]nodeState{}
	version, err = list(ctx, t, "nodes", "", func(node *nodeObject) {
		if isVMName(t.pool, node.Metadata.Name) {
			nodes[node.Metadata.Name] = node.state()
		}
	})
	if err == nil {
		t.publish(view{nodes: nodes})
	}
	return version, err
}

// watchNodes follows the Nodes for a while, and returns the version to go on from, or "" if they must be listed again.
func (t *tenant) watchNodes(ctx context.Context, from string) (version string) {
	ctx, cancel := context.WithTimeout(ctx, tenantInterval+tenantTimeout)
	defer cancel()
	body, err := t.api.CoreV1().RESTClient().Get().Resource("nodes").Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("resourceVersion", from).Param("timeoutSeconds", strconv.Itoa(int(tenantInterval.Seconds()))).Stream(ctx)
	if err != nil {
		return ""
	}
	defer body.Close()
	version = from
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   watch.EventType
			Object json.RawMessage
		}
		if err := events.Decode(&event); err != nil {
			// A busy watch reaches the size limit, and goes on in the next. A watch that got nowhere would only fail again.
			if errors.Is(err, io.EOF) || version != from {
				return version
			}
			return ""
		}
		var node nodeObject
		if event.Type == watch.Error || json.Unmarshal(event.Object, &node) != nil {
			return ""
		}
		version = node.Metadata.ResourceVersion
		if !t.note(&node, event.Type == watch.Deleted) {
			return ""
		}
	}
}

// note publishes a change to one of the pool's Nodes, and returns false if there are too many Nodes.
func (t *tenant) note(node *nodeObject, deleted bool) bool {
	name, nodes := node.Metadata.Name, t.view.Load().nodes
	unchanged := !deleted && nodes[name] == node.state()
	if unchanged || !isVMName(t.pool, name) {
		return true
	}
	if nodes = maps.Clone(nodes); deleted {
		delete(nodes, name)
	} else {
		nodes[name] = node.state()
	}
	t.publish(view{nodes: nodes})
	return len(nodes) <= maxItems
}

// readNode asks the tenant itself, and returns nil if it has no such Node.
func (t *tenant) readNode(ctx context.Context, name string) (found *nodeObject, err error) {
	_, err = list(ctx, t, "nodes", "metadata.name="+name, func(node *nodeObject) { found = node })
	return found, err
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
