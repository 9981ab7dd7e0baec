package attach

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

// cniVersion is the one that a network's NetworkAttachmentDefinition has too.
const cniVersion = "1.0.0"

// pluginTimeout is what the kubelet gives a sandbox's plugins. The dhcp plugin's daemon tries for 208 seconds even if
// its caller has gone, and a lease that it gets then would keep the pod's namespace for good.
const pluginTimeout = 4 * time.Minute

// usualCNIDirs are those of most distributions, Debian, Fedora, OpenShift, GKE and K3s.
var usualCNIDirs = []string{
	"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni", "/var/lib/cni/bin", "/home/kubernetes/bin", "/var/lib/rancher/k3s/data/cni",
}

// isRDMAPlugin is true of rdma-cni, whose work the attacher does itself.
func isRDMAPlugin(plugin v1alpha1.CNIPlugin) bool { return plugin.Type == "rdma" }

func chainOf(spec *v1alpha1.DeviceNetworkSpec) []v1alpha1.CNIPlugin {
	return slices.DeleteFunc(slices.Clone(spec.Plugins), isRDMAPlugin)
}

// result is the part of a CNI result that an IPAM plugin gives.
type result struct {
	IPs []struct {
		Address netip.Prefix `json:"address"`
		Gateway netip.Addr   `json:"gateway,omitzero"`
		// Interface is an index among the result's interfaces, and so always 0.
		Interface int `json:"interface"`
	} `json:"ips,omitempty"`
	Routes []struct {
		Destination netip.Prefix `json:"dst"`
		Gateway     netip.Addr   `json:"gw,omitzero"`
		Priority    int          `json:"priority,omitempty"`
		Table       int          `json:"table,omitempty"`
		Scope       int          `json:"scope,omitempty"`
	} `json:"routes,omitempty"`
	DNS json.RawMessage `json:"dns,omitempty"`
}

func (r result) addresses() (all []netip.Prefix) {
	for _, ip := range r.IPs {
		all = append(all, ip.Address)
	}
	return all
}

// routes gives a route without a gateway the first one of its family, as the CNI plugins do.
func (r result) routes() (all []host.Route) {
	for _, route := range r.Routes {
		for _, ip := range r.IPs {
			if !route.Gateway.IsValid() && ip.Address.Addr().Is4() == route.Destination.Addr().Is4() {
				route.Gateway = ip.Gateway
			}
		}
		all = append(all, host.Route(route))
	}
	return all
}

func (a *Attacher) cniDirs() []string {
	return append([]string{a.CNIDir}, slices.DeleteFunc(slices.Clone(usualCNIDirs), func(dir string) bool { return dir == a.CNIDir })...)
}

func (a *Attacher) findPlugin(name string) (string, error) {
	for _, dir := range a.cniDirs() {
		if a.machine.Exists(dir + "/" + name) {
			return dir + "/" + name, nil
		}
	}
	return "", fmt.Errorf("%s has no CNI plugin %s in %s. Install it, or set the chart's cni.binDir", a.NodeName, name, strings.Join(a.cniDirs(), ", "))
}

func (a *Attacher) checkPlugins(spec *v1alpha1.DeviceNetworkSpec) error {
	plugins := chainOf(spec)
	if spec.IPAM != nil {
		plugins = append(plugins, *spec.IPAM)
	}
	for _, plugin := range plugins {
		if _, err := a.findPlugin(plugin.Type); err != nil {
			return err
		}
	}
	return nil
}

// runPlugin runs the program name with the configuration of plugin, to which it adds what Multus would.
func (w *worker) runPlugin(ctx context.Context, command, name string, plugin map[string]any, vf *claimedVF) ([]byte, error) {
	file, err := w.findPlugin(name)
	if err != nil {
		return nil, err
	}
	maps.Copy(plugin, map[string]any{"cniVersion": cniVersion, "name": vf.Network, "deviceID": vf.Address, "pciBusID": vf.Address})
	config, err := json.Marshal(plugin)
	if err != nil {
		return nil, err
	}
	r, namespace := &w.record, w.record.Sandbox.Namespace
	if command == "DEL" && w.isAbsent(namespace) {
		namespace = ""
	}
	ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
	defer cancel()
	output, err := w.machine.RunCNIPlugin(ctx, file, []string{
		"CNI_COMMAND=" + command, "CNI_CONTAINERID=" + r.Sandbox.ID, "CNI_NETNS=" + namespace, "CNI_IFNAME=" + vf.Attachment.Name,
		"CNI_PATH=" + strings.Join(w.cniDirs(), ":"),
		fmt.Sprintf("CNI_ARGS=IgnoreUnknown=true;K8S_POD_NAMESPACE=%s;K8S_POD_NAME=%s;K8S_POD_INFRA_CONTAINER_ID=%s;K8S_POD_UID=%s",
			r.Namespace, r.Pod.Name, r.Sandbox.ID, r.Pod.UID),
	}, config)
	if err != nil {
		return nil, fmt.Errorf("the CNI plugin %s failed: %w", name, err)
	}
	return output, nil
}

// runIPAM calls an IPAM plugin as sriov-cni does, with sriov-cni's own configuration.
func (w *worker) runIPAM(ctx context.Context, command string, vf *claimedVF) ([]byte, error) {
	return w.runPlugin(ctx, command, vf.Spec.IPAM.Type, map[string]any{"type": "sriov", "ipam": vf.Spec.IPAM}, vf)
}

func (w *worker) runChained(ctx context.Context, command string, plugin v1alpha1.CNIPlugin, vf *claimedVF) ([]byte, error) {
	config := map[string]any{}
	for key, value := range plugin.Settings {
		config[key] = value
	}
	config["type"], config["prevResult"] = plugin.Type, vf.Attachment.Result
	return w.runPlugin(ctx, command, plugin.Type, config, vf)
}

// lease asks the network's IPAM plugin for addresses.
func (w *worker) lease(ctx context.Context, vf *claimedVF) (lease result, err error) {
	if vf.Spec.IPAM == nil {
		return lease, nil
	}
	output, err := w.runIPAM(ctx, "ADD", vf)
	if err != nil {
		return lease, err
	}
	vf.Attachment.Leased = true
	if err := json.Unmarshal(output, &lease); err != nil || len(lease.IPs) == 0 {
		return lease, fmt.Errorf("the CNI plugin %s gave no address, but %.200q", vf.Spec.IPAM.Type, output)
	}
	return lease, w.save()
}

// addPlugins runs the network's further plugins, each with the result of the one before.
func (w *worker) addPlugins(ctx context.Context, vf *claimedVF, lease result, mac string) (err error) {
	chain, at := chainOf(&vf.Spec), &vf.Attachment
	if len(chain) == 0 {
		return nil
	}
	if at.Result, err = json.Marshal(struct {
		result
		Version    string              `json:"cniVersion"`
		Interfaces []map[string]string `json:"interfaces"`
	}{lease, cniVersion, []map[string]string{{"name": at.Name, "mac": mac, "sandbox": w.record.Sandbox.Namespace}}}); err != nil {
		return err
	}
	if err := w.save(); err != nil {
		return err
	}
	for _, plugin := range chain {
		output, err := w.runChained(ctx, "ADD", plugin, vf)
		if err != nil {
			return err
		} else if !json.Valid(output) {
			return fmt.Errorf("the CNI plugin %s gave no result, but %.200q", plugin.Type, output)
		}
		at.Result = output
	}
	return nil
}

// deletePlugins only logs a failure. Some plugins fail for good without their namespace, and what they did there has gone with it.
func (w *worker) deletePlugins(ctx context.Context, vf *claimedVF) {
	if vf.Attachment.Result == nil {
		return
	}
	for _, plugin := range slices.Backward(chainOf(&vf.Spec)) {
		if _, err := w.runChained(ctx, "DEL", plugin, vf); err != nil {
			slog.Warn("A CNI plugin has not cleaned up", "device", vf.Address, "error", err)
		}
	}
	vf.Attachment.Result = nil
}

// releaseAddresses insists only on addresses that were given. A plugin that has refused its configuration
// refuses it here too, which must not keep the pod from ending.
func (w *worker) releaseAddresses(ctx context.Context, vf *claimedVF) error {
	if vf.Spec.IPAM == nil {
		return nil
	}
	err := retry.OnError(wait.Backoff{Steps: 3, Duration: 100 * time.Millisecond}, func(error) bool { return ctx.Err() == nil }, func() error {
		_, err := w.runIPAM(ctx, "DEL", vf)
		return err
	})
	if err != nil && !vf.Attachment.Leased && ctx.Err() == nil {
		slog.Warn("A CNI plugin that gave no address does not take any back", "device", vf.Address, "error", err)
		return nil
	}
	return err
}
