package upgrade_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// recording is one directory of testdata, on its way back into a cluster.
type recording struct {
	t    *testing.T
	s    *clustertest.Scenario
	dir  string
	etcd *clientv3.Client
	// objects are those that are still to be put back, by their keys in etcd.
	objects map[string]string
}

// restore makes the cluster what it was when it was recorded, with the operator and the agents down.
// Objects go straight into etcd, since the API server would give them new UIDs and generations.
func restore(t *testing.T, s *clustertest.Scenario, dir string) []*clustertest.Node {
	r := &recording{t: t, s: s, dir: dir, etcd: openEtcd(t), objects: map[string]string{}}
	text, err := os.ReadFile(filepath.Join(dir, objectsFile))
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		key, object, _ := strings.Cut(line, " ")
		r.objects[key] = object
	}
	r.addStatusInSpec(fmt.Sprintf("/registry/riser.io/devicenodes/%s-node-%d", s.ID, nvidia))

	lab.Operators[0].Stop()
	// The driver's pod comes before its Node, or the DaemonSet would make another.
	r.put("/devicepolicies/", "/deviceclasses/", "/"+cluster.Namespace+"/")
	r.awaitPods(cluster.Namespace, 1)
	var nodes []*clustertest.Node
	var hosts []recordedHost
	for i, hardware := range machines() {
		hosts = append(hosts, r.readHost(fmt.Sprintf("%s-node-%d", s.ID, i)))
		nodes = append(nodes, r.startNode(hardware, hosts[i]))
	}
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		version, _ := nodes[amd].Host.AMDGPUVersion()
		return version == amdVersion && nodes[nvidia].Host.Files().Exists("/run/nvidia/validations/.driver-ctr-ready"), nil
	})

	for i, n := range nodes {
		n.Kubelet.Stop()
		// Device files lie in the driver's root, which is there only now.
		s.Check(replay(n.Host, hosts[i].Writes, true))
		for path, content := range hosts[i].Files {
			content = strings.NewReplacer(hosts[i].BootID, n.Host.BootID(), "$ROOT", n.Host.Dir()).Replace(content)
			s.Check(n.Host.Files().WriteFile(path, []byte(content), 0o644))
		}
	}
	r.put("/default/")
	require.Empty(t, r.objects)
	pods := r.awaitPods(metav1.NamespaceDefault, 5)
	for i, n := range nodes {
		for _, pod := range pods {
			if pod.Spec.NodeName == n.Name {
				s.Await(func() error { return n.Kubelet.Inherit(t.Context(), &pod, hosts[i].Prepared) })
			}
		}
		s.Check(n.Kubelet.Start())
	}
	for _, pod := range pods {
		n := nodes[slices.IndexFunc(nodes, func(n *clustertest.Node) bool { return n.Name == pod.Spec.NodeName })]
		clustertest.AwaitEqual(s, 1, func() (int, error) { return len(n.Kubelet.Containers(pod.UID)), nil })
	}
	return nodes
}

// addStatusInSpec gives a stored DeviceNode the two fields of its spec that have since become conditions.
// The recorded release wrote them only while a driver or a MachineConfig was pending, and the recording has neither.
func (r *recording) addStatusInSpec(key string) {
	const (
		drivers    = `"spec":{"drivers":[{`
		withStatus = `"spec":{"openShift":{"pending":{"reason":"MachineConfigPending","message":"Wait."}},"drivers":[{"message":"Wait.",`
	)
	require.Contains(r.t, r.objects[key], drivers)
	r.objects[key] = strings.Replace(r.objects[key], drivers, withStatus, 1)
}

func (r *recording) readHost(name string) (host recordedHost) {
	text, err := os.ReadFile(filepath.Join(r.dir, name+".json"))
	r.s.Check(err, json.Unmarshal(text, &host))
	return host
}

// startNode boots a machine with the recorded settings, and puts back its Node and what belongs to that.
func (r *recording) startNode(hardware simhost.Hardware, host recordedHost) *clustertest.Node {
	var found simhost.Snapshot
	node := r.s.StartNode(cluster.NodeOptions{Hardware: hardware, Prepare: func(n *cluster.Node) (err error) {
		n.Agent.Hold()
		for key, object := range r.objects {
			r.objects[key] = strings.ReplaceAll(object, host.BootID, n.Host.BootID())
		}
		found, err = n.Host.Snapshot()
		err = errors.Join(err, readdress(n.Host, host.Writes), replay(n.Host, host.Writes, false))
		r.put(n.Name)
		return err
	}})
	node.Found = found
	return node
}

// readdress gives recorded writes the VF addresses that the recorded release would have derived from this machine's ports.
// No two simulated machines have the same ports' addresses, and Riser knows its own VFs by that derivation.
func readdress(h *simhost.Host, writes []recordedWrite) error {
	machine, err := simhost.Open(h.Dir())
	if err != nil {
		return err
	}
	links, err := machine.Links()
	var address string
	for i, w := range writes {
		switch w.Op {
		case simhost.OpVFAddress:
			index, _, _ := strings.Cut(w.Value, " ")
			sum := sha256.Sum256([]byte(links[w.Target].PermanentAddress.String() + "/" + index))
			sum[0] = sum[0]&^1 | 2 // The address is a local one, and of no group.
			address = net.HardwareAddr(sum[:6]).String()
			writes[i].Value = index + " " + address
		case simhost.OpAddress: // It follows the write to the VF's card.
			writes[i].Value = address
		default:
		}
	}
	return err
}

// replay carries out either the writes that make device files, or the others.
func replay(h *simhost.Host, writes []recordedWrite, deviceFiles bool) error {
	for _, w := range writes {
		if (w.Op == simhost.OpMakeDevice) != deviceFiles {
			continue
		}
		if err := h.Replay(simhost.Write{Op: w.Op, Device: w.Device, Target: w.Target, Value: w.Value}); err != nil {
			return fmt.Errorf("replaying %v: %w", w, err)
		}
	}
	return nil
}

// put stores the objects whose keys hold one of the parts. It does so in one transaction, so that
// the garbage collector finds none without its owner.
func (r *recording) put(parts ...string) {
	var puts []clientv3.Op
	for key, object := range r.objects {
		if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(key, part) }) {
			puts = append(puts, clientv3.OpPut(key, object))
			delete(r.objects, key)
		}
	}
	_, err := r.etcd.Txn(r.t.Context()).Then(puts...).Commit()
	r.s.Check(err)
}

// awaitPods waits until the API server's cache, from which kubelets list, has that many pods.
func (r *recording) awaitPods(namespace string, count int) []corev1.Pod {
	var pods corev1.PodList
	clustertest.AwaitEqual(r.s, count, func() (int, error) {
		err := lab.Client.List(r.t.Context(), &pods, &client.ListOptions{Namespace: namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}})
		pods.Items = slices.DeleteFunc(pods.Items, ofChart)
		return len(pods.Items), err
	})
	return pods.Items
}

// ofChart reports whether a pod is an agent's or the operator's, which an upgrade replaces.
func ofChart(pod corev1.Pod) bool {
	return slices.Contains([]string{"agent", "operator"}, pod.Labels["app.kubernetes.io/component"])
}
