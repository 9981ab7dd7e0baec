package link

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
)

const (
	// settleTime is how long a report on work under way is held back, as a better report usually follows.
	settleTime = time.Second
	// The wait after a failed write doubles from minRetry to maxRetry.
	minRetry, maxRetry = 200 * time.Millisecond, 15 * time.Second
	writeTimeout       = 30 * time.Second
)

// Report is what the agent has to say about one DeviceNode.
type Report struct {
	// UID is that of the DeviceNode whose spec was acted on. A generation means nothing on another DeviceNode.
	UID    types.UID
	Status v1alpha1.DeviceNodeStatus
	// Interim is true while steps are running.
	Interim bool
}

// Report sets what the DeviceNode's status should be, and does not wait for the write.
func (l *Link) Report(report Report) {
	l.mu.Lock()
	l.report = &report
	l.mu.Unlock()
	l.writes.Add(l.name)
}

// write writes the latest report, or queues a later try.
func (l *Link) write(ctx context.Context) {
	l.mu.Lock()
	node, report := l.node, l.report
	l.mu.Unlock()
	if node == nil || report == nil || report.UID != node.UID {
		return
	}
	// A pod gets its devices one container and one resource at a time, and all of those are to share a write.
	if !report.Interim && !onlyHoldersDiffer(node.Status, report.Status) {
		l.interimSince = time.Time{}
	} else if l.interimSince.IsZero() {
		l.interimSince = time.Now()
	}
	if left := settleTime - time.Since(l.interimSince); left > 0 {
		l.writes.AddAfter(l.name, left)
	} else if err := l.patch(ctx, node, report.Status); err != nil && ctx.Err() == nil {
		slog.Warn("Cannot write the DeviceNode's status", "error", err)
		l.writes.AddRateLimited(l.name)
	} else {
		l.writes.Forget(l.name)
	}
}

func onlyHoldersDiffer(have, want v1alpha1.DeviceNodeStatus) bool {
	if slices.Equal(have.Holders, want.Holders) {
		return false
	}
	want.Holders, want.Misaligned, want.Conditions = have.Holders, have.Misaligned, have.Conditions
	haveJSON, _ := json.Marshal(have) // Plain data always encodes.
	wantJSON, _ := json.Marshal(want)
	return bytes.Equal(haveJSON, wantJSON)
}

// patch writes what differs, if anything does. The conditions are the operator's.
func (l *Link) patch(ctx context.Context, node *v1alpha1.DeviceNode, status v1alpha1.DeviceNodeStatus) error {
	status.Conditions = node.Status.Conditions
	have, _ := json.Marshal(node.Status) // Plain data always encodes.
	want, _ := json.Marshal(status)
	difference, err := jsonpatch.CreateMergePatch(have, want)
	if err != nil || string(difference) == "{}" {
		return err
	}
	// The UID makes the write fail on a DeviceNode that has been made anew.
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":%s}`, node.UID, difference)

	written := &v1alpha1.DeviceNode{}
	err = l.client.Patch(types.MergePatchType).Resource(resource).Name(l.name).SubResource("status").
		Timeout(writeTimeout).Body(patch).Do(ctx).Into(written)
	if err != nil {
		return err
	}
	if current := l.Node(); current != nil && current.UID == written.UID && written.ResourceVersion != node.ResourceVersion {
		l.observe(written)
	}
	return nil
}
