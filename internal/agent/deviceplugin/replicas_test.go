package deviceplugin

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

func TestTheLongestListFitsTheKubeletsMessage(t *testing.T) {
	const gpu, kubeletsLimit = "GPU-5e1f7a00-93c4-4d2b-8a61-c07b3e9d42f8", 4 << 20
	p := &plugin{server: &Server{}}
	for i := range v1alpha1.MaxReplicasPerNode {
		p.units = append(p.units, device.Unit{ID: gpu + "::" + strconv.Itoa(i), Unhealthy: "it is lost", NUMANode: new(int32(255))})
	}
	list, _ := p.list()
	require.LessOrEqual(t, proto.Size(list), kubeletsLimit)
}
