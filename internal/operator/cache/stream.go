package cache

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"riser.io/riser/api/v1alpha1"
)

// watchDeviceNodes starts a watch with a decoder of its own. The general one scans each event's JSON
// many times over, and builds the inventory, which no controller reads.
func (c *Cache) watchDeviceNodes(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch, options.AllowWatchBookmarks = true, true
	body, err := c.api.Get().Resource("devicenodes").SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcher(eventDecoder{json.NewDecoder(body), body}, reporter), nil
}

type eventDecoder struct {
	events *json.Decoder
	body   io.Closer
}

// skipped takes the place of a field that is not decoded.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// Decode implements watch.Decoder.
func (d eventDecoder) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType
		Object struct {
			Metadata struct {
				metav1.ObjectMeta

				ManagedFields skipped `json:"managedFields"`
			}
			Spec   *v1alpha1.DeviceNodeSpec
			Status struct {
				v1alpha1.DeviceNodeStatus

				Devices skipped `json:"devices"`
				Holders skipped `json:"holders"`
			}
			// These are an error's, whose status is a word and so fails to decode.
			Code    int32
			Reason  metav1.StatusReason
			Message string
			Details *metav1.StatusDetails
		}
	}
	err, o := d.events.Decode(&event), &event.Object
	if event.Type == watch.Error {
		return event.Type, &metav1.Status{Status: metav1.StatusFailure, Code: o.Code, Reason: o.Reason, Message: o.Message, Details: o.Details}, nil
	}
	return event.Type, &v1alpha1.DeviceNode{ObjectMeta: o.Metadata.ObjectMeta, Spec: o.Spec, Status: o.Status.DeviceNodeStatus}, err
}

// Close implements watch.Decoder.
func (d eventDecoder) Close() { _ = d.body.Close() }
