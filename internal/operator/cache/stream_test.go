package cache

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"riser.io/riser/api/v1alpha1"
)

func TestTheDecoderLosesOnlyWhatIsTrimmed(t *testing.T) {
	const node = `{"metadata": {"name": "a", "generation": 2, "annotations": {"k": "v"}, "managedFields": [{"manager": "m"}]},
		"spec": {"slot": {"change": "abc"}}, "status": {"observedGeneration": 2, "devices": [{"address": "0000:04:00.0"}], "labels": {"l": "1"}}}`
	stream := io.NopCloser(strings.NewReader(`{"type": "MODIFIED", "object": ` + node + `}
		{"type": "ERROR", "object": {"kind": "Status", "metadata": {}, "status": "Failure", "reason": "Expired", "code": 410}}`))
	decoder := eventDecoder{json.NewDecoder(stream), stream}

	want := &v1alpha1.DeviceNode{}
	require.NoError(t, json.Unmarshal([]byte(node), want))
	want.ManagedFields, want.Status.Devices = nil, nil
	kind, got, err := decoder.Decode()
	require.NoError(t, err)
	require.Equal(t, watch.Event{Type: watch.Modified, Object: want}, watch.Event{Type: kind, Object: got})

	_, got, err = decoder.Decode()
	require.NoError(t, err)
	require.True(t, apierrors.IsResourceExpired(apierrors.FromObject(got)))
	_, _, err = decoder.Decode()
	require.ErrorIs(t, err, io.EOF)
}

func TestOnlyEqualValuesAreShared(t *testing.T) {
	var kept internPool[[]string]
	first := kept.intern([]string{"a"})
	require.Same(t, &first[0], &kept.intern([]string{"a"})[0])
	for i := range 3 * poolSize {
		require.Equal(t, []string{fmt.Sprint(i)}, kept.intern([]string{fmt.Sprint(i)}))
	}
	require.Len(t, kept.recent, poolSize)
}
