package fault_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
)

// TestRandomNetworks plays histories in which claims give pods their interfaces.
func TestRandomNetworks(t *testing.T) {
	if !soaking() && os.Getenv("RISER_SEED") == "" {
		t.Skip("it is part of make soak; set RISER_SEED to play one history")
	}
	playSeeds(t, sideBySide, func(uint64) machine { return nics }, networkHistory, func(w *world, _ uint64, _ int) bool { return w.faults.total() < soakFaults })
}

// The pool that the networks are on.
const networkVFs, networkMTU = 4, 4000

var networkResource = resourceName("p", "net")

// networkHistory returns a history in which pods come and go with their interfaces. The policy stays, so any eviction is a bystander's.
func networkHistory(seed uint64) []event {
	const length = 80
	a := &author{Rand: rand.New(rand.NewPCG(seed, 2)), machine: nics, policies: policies{}}
	p := policy{
		name: "p", family: "p", nodes: []int{0, 1, 2}, budget: 1, drain: v1alpha1.DrainEvict,
		pools: []pool{{name: "net", device: port0, numVFs: networkVFs, dra: true, mtu: networkMTU}},
	}
	history := []event{apply(p), converge(), createNetworks(), watchInterfaces()}
	for node := range nodeCount {
		history = append(history, a.startAttachedPod(node))
	}
	var agentDown, runtimeDown [nodeCount]sync.Mutex
	for range length {
		node := a.IntN(nodeCount)
		e := a.choose(append(a.faults(), []choice{
			{6, func() event { return holdAgent(node, a.upTo(3*time.Second), &agentDown[node]) }},
			{5, func() event { return stopNRI(node, a.upTo(2*time.Second), &runtimeDown[node]) }},
			{10, func() event { return killSandbox(node, a.IntN(100)) }},
			{20, func() event { return a.startAttachedPod(node) }},
			{8, func() event { return deletePod(a.recentPod()) }},
			{12, func() event { return finishHolder(node, a.IntN(100)) }},
		}...))
		e.rest = a.upTo(500 * time.Millisecond)
		history = append(history, e, checkInterfaces())
	}
	return append(history, awaitAttached(), deletePods(), converge(), awaitClean())
}

func holdAgent(index int, length time.Duration, busy *sync.Mutex) event {
	return lasting(fmt.Sprintf("keep the agent of node %d down for %s", index, length), func(*run) *sync.Mutex { return busy },
		func(ctx context.Context, r *run) error {
			n := r.nodes[index]
			r.fired("agent kept down", n.Name)
			n.Agent.Hold()
			sleep(ctx, length)
			n.Agent.Release()
			return nil
		})
}

func stopNRI(index int, length time.Duration, busy *sync.Mutex) event {
	return lasting(fmt.Sprintf("turn NRI off on node %d for %s", index, length), func(*run) *sync.Mutex { return busy },
		func(ctx context.Context, r *run) error {
			n := r.nodes[index]
			if n.Kubelet.NRIPlugins() > 0 {
				r.fired("runtime restarted without NRI", n.Name)
			}
			if err := n.Kubelet.SetNRI(false); err != nil {
				return err
			}
			sleep(ctx, length)
			return n.Kubelet.SetNRI(true)
		})
}

func killSandbox(index, choice int) event {
	return event{text: fmt.Sprint("kill a pod's sandbox on node ", index), do: func(_ context.Context, r *run) error {
		n := r.nodes[index]
		if holdings := n.Kubelet.Holdings(); len(holdings) > 0 {
			// The only error is that the pod has just gone.
			if h := holdings[choice%len(holdings)]; n.container(h.ID) != nil && n.Kubelet.KillSandbox(h.UID) == nil {
				r.fired("sandbox killed", h.Pod)
			}
		}
		return nil
	}}
}

func (a *author) startAttachedPod(node int) event {
	a.pods++
	number, count, network := a.pods, pick[int64](a, 1, 1, 2), pick(a, plainNetwork, tunedNetwork)
	return request(fmt.Sprintf("start pod %d on node %d, with %d VFs on the network %s", number, node, count, network), func(ctx context.Context, r *run) error {
		object, container := r.podObject(number), clustertest.Limits{}.Container("app")
		object.Annotations[networkAnnotation], container.Resources.Claims = network, []corev1.ResourceClaim{{Name: "vfs"}}
		object.Spec = corev1.PodSpec{
			NodeSelector: map[string]string{corev1.LabelHostname: r.nodes[node].Name}, Containers: []corev1.Container{container},
			ResourceClaims: []corev1.PodResourceClaim{{Name: "vfs", ResourceClaimName: &object.Name}},
		}
		config := fmt.Appendf(nil, `{"apiVersion": "riser.io/v1alpha1", "kind": "NetworkConfig", "network": "%s-%s"}`, r.ID, network)
		claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: object.Namespace, Name: object.Name}}
		claim.Spec.Devices = resourcev1.DeviceClaim{
			Requests: []resourcev1.DeviceRequest{{
				Name: "vfs", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: v1alpha1.DeviceClassName(networkResource), Count: count},
			}},
			Config: []resourcev1.DeviceClaimConfiguration{{DeviceConfiguration: resourcev1.DeviceConfiguration{
				Opaque: &resourcev1.OpaqueDeviceConfiguration{Driver: v1alpha1.DRADriver, Parameters: runtime.RawExtension{Raw: config}},
			}}},
		}
		if err := client.IgnoreAlreadyExists(lab.Client.Create(ctx, claim)); err != nil {
			return err
		}
		if err := cluster.GiveController(ctx, lab.Client, object); err != nil {
			return err
		}
		return client.IgnoreAlreadyExists(lab.Client.Create(ctx, object))
	})
}
