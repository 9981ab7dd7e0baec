package fault_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

const (
	hasInterface invariant = "a running container has its interface"
	freeIsClean  invariant = "a free VF is on the host and clean"
)

// The two networks. A pod on the plain one shows whatever the other has left on its VF.
const (
	plainNetwork, tunedNetwork = "plain", "tuned"
	networkAnnotation          = "lab.riser.io/network"

	tunedMAC, tunedMTU, tunedVLAN = "02:00:00:00:00:01", 1400, 100
)

// attaches reports whether a write is one of those that give a pod its interface, or take that back.
func attaches(w simhost.Write) bool {
	return slices.Contains([]simhost.Op{simhost.OpMoveInterface, simhost.OpSetInterface, simhost.OpStartInterface, simhost.OpVFSettings, simhost.OpCNI}, w.Op)
}

func createNetworks() event {
	specs := map[string]string{
		plainNetwork: "ipam: {type: host-local, subnet: 198.51.100.0/24}",
		tunedNetwork: fmt.Sprintf("ipam: {type: host-local, subnet: 203.0.113.0/24}, vlan: %d, trust: true, plugins: [{type: tuning, mtu: %d, mac: %q, promisc: true}]",
			tunedVLAN, tunedMTU, tunedMAC),
	}
	return request("create the networks", func(ctx context.Context, r *run) error {
		var errs []error
		for name, spec := range specs {
			var network v1alpha1.DeviceNetwork
			text := fmt.Appendf(nil, "{metadata: {namespace: default, name: %s-%s}, spec: {resourceName: %s, %s}}", r.ID, name, networkResource, spec)
			errs = append(errs, yaml.Unmarshal(text, &network), client.IgnoreAlreadyExists(lab.Client.Create(ctx, &network)))
		}
		return errors.Join(errs...)
	})
}

// watchInterfaces checks the invariants as each container starts, and after each write to a host.
func watchInterfaces() event {
	return event{text: "watch the interfaces", do: func(_ context.Context, r *run) error {
		r.observer.attaching.Store(true)
		for _, n := range r.nodes {
			if err := n.Host.InstallCNIPlugins(); err != nil {
				return err
			}
			for _, file := range simhost.CNIPlugins {
				n.Found[file] = ""
			}
			n.offered = n.attachments()
			n.Kubelet.OnStart(func(pod *corev1.Pod) {
				for _, h := range n.Kubelet.Holdings() {
					if h.UID != pod.UID {
						continue
					}
					r.activity.add("containers started with an interface")
					if err := r.checkAttached(n, h.ID, string(pod.UID), pod.Annotations[networkAnnotation]); err != nil {
						r.fail(hasInterface.violated("%s starts: %v", pod.Name, err))
					}
				}
			})
			n.Host.Intercept(func(w simhost.Write, apply func() error) error {
				err := apply()
				if violation := r.checkInterfaces(n); violation != nil {
					r.fail(fmt.Errorf("after %s: %w", w, violation))
				}
				return err
			})
		}
		return nil
	}}
}

func (n *node) attachments() map[string]simhost.Attachment {
	all := map[string]simhost.Attachment{}
	for _, vf := range vfsOf(port0)[:networkVFs] {
		all[vf] = n.Host.Attachment(vf)
	}
	return all
}

// container returns the container that has a VF's RDMA files open, or nil.
func (n *node) container(vf string) *simhost.Process {
	state, _ := n.Host.Device(vf)
	if i := slices.IndexFunc(state.Holders, func(p *simhost.Process) bool { return p.Name == "app" }); i >= 0 {
		return state.Holders[i]
	}
	return nil
}

// checkAttached returns nil if a pod has a VF exactly as a network says, with an address that is leased to it.
func (r *run) checkAttached(n *node, vf, pod, network string) error {
	got, want := n.Host.Attachment(vf), n.offered[vf]
	if want.Up, want.VF.SpoofCheck = true, true; network == tunedNetwork {
		want.MAC, want.MTU, want.Promiscuous, want.VF.VLAN, want.VF.Trust = tunedMAC, tunedMTU, true, tunedVLAN, true
	}
	switch leases := n.Host.Leases(r.ID + "-" + network); {
	case got.Pod != pod || !strings.HasPrefix(got.Name, "net") || got.InterfaceSettings != want.InterfaceSettings || got.VF != want.VF:
		return fmt.Errorf("%s of %s is %+v; want it in %s, on the network %s", vf, n.Name, got, pod, network)
	case len(got.Addresses) != 1 || !strings.HasPrefix(leases[got.Addresses[0].Addr().String()], pod):
		return fmt.Errorf("%s of %s has the addresses %v, and the leases are %v", vf, n.Name, got.Addresses, leases)
	default:
		return nil
	}
}

func checkInterfaces() event {
	return event{text: "check the interfaces", do: func(_ context.Context, r *run) error {
		var errs []error
		for _, n := range r.nodes {
			errs = append(errs, r.checkInterfaces(n))
		}
		return errors.Join(errs...)
	}}
}

// checkInterfaces looks at a VF's holder before and after the VF, so that a pod which comes or goes meanwhile does not count.
func (r *run) checkInterfaces(n *node) error {
	claims := func() []byte {
		stored, _ := n.Host.Files().ReadFile(journal.ClaimsPath) // Without the file, every VF is free.
		return stored
	}
	for vf := range n.offered {
		if container := n.container(vf); container != nil {
			plain, tuned := r.checkAttached(n, vf, container.PodUID, plainNetwork), r.checkAttached(n, vf, container.PodUID, tunedNetwork)
			if plain != nil && tuned != nil && n.container(vf) == container {
				return hasInterface.violated("%v", errors.Join(plain, tuned))
			}
		}
		before, got := claims(), n.Host.Attachment(vf)
		// After a reboot, a free VF is also seen before it has its pool's settings.
		dirty := got.Pod != "" || got.MAC == tunedMAC || got.MTU == tunedMTU || got.Promiscuous ||
			got.VF != host.VFSettings{MAC: got.VF.MAC}
		if free := !bytes.Contains(before, []byte(vf)); free && dirty && bytes.Equal(before, claims()) {
			return freeIsClean.violated("%s of %s is %+v", vf, n.Name, got)
		}
	}
	return nil
}

func awaitAttached() event {
	return eventually("wait until each pod that has its VFs runs", converges, func(_ context.Context, r *run, index int) error {
		n := r.nodes[index]
		for _, h := range n.Kubelet.Holdings() {
			if n.container(h.ID) == nil {
				return fmt.Errorf("%s does not run with %s", h.Pod, h.ID)
			}
		}
		return nil
	})
}

func awaitClean() event {
	return eventually("wait until the pods have gone", freeIsClean, func(ctx context.Context, r *run, index int) error {
		n := r.nodes[index]
		var pods corev1.PodList
		if err := lab.Client.List(ctx, &pods, client.MatchingLabels{clustertest.Label: r.ID}); err != nil || len(pods.Items) > 0 {
			return errors.Join(fmt.Errorf("%d pods are left", len(pods.Items)), err)
		}
		plain, tuned := n.Host.Leases(r.ID+"-"+plainNetwork), n.Host.Leases(r.ID+"-"+tunedNetwork)
		switch now := n.attachments(); {
		case !reflect.DeepEqual(now, n.offered):
			return fmt.Errorf("the VFs are %+v; they were %+v", now, n.offered)
		case len(plain)+len(tuned) > 0:
			return fmt.Errorf("addresses are still leased: %v %v", plain, tuned)
		case n.Kubelet.NRIPlugins() > 0:
			return errors.New("the agent is still a plugin of the runtime's")
		default:
			return nil
		}
	})
}
