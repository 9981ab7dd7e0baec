package inject

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

func TestBothFormsOfTheAnnotationAreCounted(t *testing.T) {
	want := map[client.ObjectKey]int64{{Namespace: "here", Name: "a"}: 2, {Namespace: "there", Name: "b"}: 1}
	for _, annotation := range []string{"a, there/b@net7 ,here/a", ` [{"name": "a", "ips": ["192.0.2.1/24"]}, {"name": "b", "namespace": "there"}, {"name": "a"}]`} {
		got, err := parseNetworks(annotation, "here")
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for annotation, why := range map[string]string{"a/b/c": "not the name", "../x": "not the name", "a,,b": "not the name", "[1]": "JSON", strings.Repeat("a,", 300): "limit"} {
		_, err := parseNetworks(annotation, "here")
		require.ErrorContains(t, err, why, annotation)
	}
}

func TestOnlyWhatAPodLacksIsAdded(t *testing.T) {
	var pod corev1.Pod
	require.NoError(t, yaml.Unmarshal([]byte(`spec: {containers: [
	  {resources: {limits: {cpu: 1, a.example/vf: 1}, claims: [{name: kept}]}}, {resources: {limits: {a.example/vf: 1, b.example/vf: 5}}}]}`), &pod))
	needed := map[corev1.ResourceName]int64{"a.example/vf": 3, "b.example/vf": 1}
	added := patches(&pod, needed)
	text, err := json.Marshal(added)
	require.NoError(t, err)
	require.JSONEq(t, `[{"op": "add", "path": "/spec/containers/0/resources", "value": {
		"limits": {"cpu": "1", "a.example/vf": "2"}, "requests": {"a.example/vf": "2"}, "claims": [{"name": "kept"}]}}]`, string(text))

	pod.Spec.Containers[0].Resources = *added[0].Value.(*corev1.ResourceRequirements)
	require.Empty(t, patches(&pod, needed), "a second call adds nothing")
}

func TestAPodsOwnNetworkFilesAreLeftAlone(t *testing.T) {
	var pod corev1.Pod
	require.NoError(t, yaml.Unmarshal([]byte(`spec: {volumes: [{name: podnetinfo}, {name: own}], containers: [
	  {volumeMounts: [{name: podnetinfo, mountPath: /info}]}, {volumeMounts: [{name: own, mountPath: /etc/podnetinfo/}]}]}`), &pod))
	require.Empty(t, netInfoPatches(&pod))
}

func TestANetworksNodeSelectorIsOneLabel(t *testing.T) {
	for _, label := range []string{"a=b,c=d", "=b", "a b"} {
		require.ErrorContains(t, addNodeLabel(map[string]string{}, label), "not one label", label)
	}
}
