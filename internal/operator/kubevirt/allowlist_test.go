package kubevirt

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestAHyperConvergedsOneNameForATypeGoesToThePoolForVMs(t *testing.T) {
	object := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(`{apiVersion: hco.kubevirt.io/v1, kind: HyperConverged, metadata: {name: h}, spec: {virtualization:
	  {permittedHostDevices: {mediatedDevices: [{mdevNameSelector: B, resourceName: theirs, externalResourceProvider: true}]}}}}`), object))
	names := func(wanted ...entry) (listed []string) {
		l := newAllowList(object)
		require.Empty(t, l.merge(nil, l.withoutSpared(scope{forVMs: []string{"vms"}}, nil, wanted)))
		object = l.object
		for _, i := range newAllowList(object).items() {
			listed = append(listed, i.ResourceName)
		}
		return listed
	}
	claims, vfio, vms := entry{"claims", "A", true}, entry{"vfio", "A", true}, entry{"vms", "A", true}
	require.Equal(t, []string{"theirs", "claims"}, names(claims, vfio, entry{"claims", "B", true}))
	require.Equal(t, []string{"theirs", "vms"}, names(claims, vms))
	require.Equal(t, []string{"theirs", "claims"}, names(claims))
}
