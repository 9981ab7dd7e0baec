package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// registryDir is where DRA drivers put the sockets through which they register.
const registryDir = Dir + "/plugins_registry"

// claim is a ResourceClaim that a pod uses.
type claim struct {
	*resourcev1.ResourceClaim
	// podName is the pod's own name for it. It is empty for the claim that the scheduler has made of extended resources.
	podName string
	// recorded is true once its drivers were there to be asked. Whatever they answered, they must then release it.
	recorded bool
	// devices are those that the drivers have prepared in this boot.
	devices []preparedDevice
}

type preparedDevice struct {
	*drapb.Device
	driver string
}

// runRegistry registers each DRA driver whose socket is new. The real kubelet has inotify for that.
func (k *Kubelet) runRegistry(ctx context.Context, run *instance) {
	seen := map[string]time.Time{}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		names, _ := k.host.Files().ReadDir(registryDir) // The first driver makes it.
		for _, name := range names {
			socket, err := k.host.Files().Stat(registryDir + "/" + name)
			if err == nil && !socket.ModTime().Equal(seen[name]) && k.registerDriver(ctx, run, registryDir+"/"+name) == nil {
				seen[name] = socket.ModTime()
				k.podsChanged.send()
			}
		}
	}, 100*time.Millisecond)
}

func (k *Kubelet) registerDriver(ctx context.Context, run *instance, socket string) error {
	return k.call(ctx, socket, func(callCtx context.Context, conn *grpc.ClientConn) error {
		registration := registerapi.NewRegistrationClient(conn)
		info, err := registration.GetInfo(callCtx, &registerapi.InfoRequest{})
		if err != nil || info.GetType() != registerapi.DRAPlugin {
			return err
		}
		k.edit(func() { run.drivers[info.GetName()] = info.GetEndpoint() })
		k.watchHealth(ctx, run, info.GetName(), info.GetEndpoint())
		_, err = registration.NotifyRegistrationStatus(callCtx, &registerapi.RegistrationStatus{PluginRegistered: true})
		return err
	})
}

func (k *Kubelet) call(ctx context.Context, socket string, use func(context.Context, *grpc.ClientConn) error) error {
	conn, err := k.host.Files().Connect(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return use(ctx, conn)
}

func (c *claim) drivers() sets.Set[string] {
	drivers := sets.New[string]()
	for _, result := range c.Status.Allocation.Devices.Results {
		drivers.Insert(result.Driver)
	}
	return drivers
}

// eachDriver calls each driver that has a device in a claim.
func (k *Kubelet) eachDriver(ctx context.Context, run *instance, c *claim, use func(context.Context, string, drapb.DRAPluginClient, []*drapb.Claim) error) error {
	for driver := range c.drivers() {
		var socket string
		if k.edit(func() { socket = run.drivers[driver] }); socket == "" || !k.host.Files().Exists(socket) {
			return fmt.Errorf("the DRA driver %s is not registered", driver)
		}
		if err := k.call(ctx, socket, func(ctx context.Context, conn *grpc.ClientConn) error {
			return use(ctx, driver, drapb.NewDRAPluginClient(conn), []*drapb.Claim{{Namespace: c.Namespace, Name: c.Name, Uid: string(c.UID)}})
		}); err != nil {
			return err
		}
	}
	return nil
}

// prepareClaims has the drivers prepare a pod's claims, once in each boot. It needs the lock work.
func (k *Kubelet) prepareClaims(ctx context.Context, run *instance, p *podState) error {
	if err := k.readClaims(ctx, p); err != nil {
		return err
	}
	for _, c := range p.claims {
		if c.devices != nil {
			continue
		}
		devices := k.preparedForAnother(c)
		shared := devices != nil
		if err := k.eachDriver(ctx, run, c, func(ctx context.Context, name string, driver drapb.DRAPluginClient, claims []*drapb.Claim) error {
			if !c.recorded {
				c.recorded = true
				k.writeClaimsCheckpoint()
			}
			if shared {
				return nil
			}
			response, err := driver.NodePrepareResources(ctx, &drapb.NodePrepareResourcesRequest{Claims: claims})
			result := response.GetClaims()[string(c.UID)]
			if result.GetError() != "" {
				return errors.New(result.GetError())
			}
			for _, device := range result.GetDevices() {
				devices = append(devices, preparedDevice{device, name})
			}
			return err
		}); err != nil {
			return fmt.Errorf("preparing the claim %s: %w", c.Name, err)
		}
		k.edit(func() { c.devices = devices })
		for _, device := range devices {
			if resource, id, ok := device.unit(); ok {
				k.noteHoldings(p.pod, resource, true, []string{id})
			}
		}
	}
	return nil
}

// preparedForAnother returns the devices of a claim that another pod has had prepared, as that is done only once.
func (k *Kubelet) preparedForAnother(c *claim) []preparedDevice {
	for _, p := range k.pods {
		for _, theirs := range p.claims {
			if theirs.UID == c.UID && theirs.devices != nil {
				return theirs.devices
			}
		}
	}
	return nil
}

// unit reads one of Riser's pools and units off a device's first CDI name, for the account of who holds what.
func (d preparedDevice) unit() (resource, id string, ok bool) {
	match := unitName.FindStringSubmatch(cmp.Or(d.GetCdiDeviceIds()...))
	if match == nil {
		return "", "", false
	}
	return match[1] + "/" + match[2], dashedAddress.ReplaceAllString(match[3], "$1:$2:$3"), true
}

var (
	unitName      = regexp.MustCompile(`^riser\.io/device=([^_]+)_(.+?)_(amdgpu_xcp.*|[^_]+)$`)
	dashedAddress = regexp.MustCompile(`^([0-9a-f]{4})-([0-9a-f]{2})-([0-9a-f]{2}\.[0-7])$`)
)

func (k *Kubelet) readClaims(ctx context.Context, p *podState) error {
	names := map[string]string{}
	for _, own := range p.pod.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(p.pod, &own)
		if err != nil {
			return err
		}
		names[own.Name] = *name
	}
	if extended := p.pod.Status.ExtendedResourceClaimStatus; extended != nil {
		names[""] = extended.ResourceClaimName
	}
	for _, own := range slices.Sorted(maps.Keys(names))[len(p.claims):] {
		read, err := k.options.Node.Client.ResourceV1().ResourceClaims(p.pod.Namespace).Get(ctx, names[own], metav1.GetOptions{})
		if err != nil {
			return err
		}
		if read.Status.Allocation == nil || !resourceclaim.IsReservedForPod(p.pod, read, false) {
			return fmt.Errorf("the claim %s is not reserved for the pod", read.Name)
		}
		k.edit(func() { p.claims = append(p.claims, &claim{ResourceClaim: read, podName: own}) })
	}
	return nil
}

// releaseClaims has the drivers unprepare those of an ended pod's claims that no other pod uses. It needs the lock work.
func (k *Kubelet) releaseClaims(ctx context.Context, p *podState) error {
	for len(p.claims) > 0 {
		c, run, shared := p.claims[0], k.current(), false
		if run == nil {
			return errors.New("the kubelet is stopped")
		}
		for _, other := range k.pods {
			shared = shared || other != p && slices.ContainsFunc(other.claims, func(theirs *claim) bool { return theirs.UID == c.UID && theirs.recorded })
		}
		if c.recorded && !shared {
			if err := k.eachDriver(ctx, run, c, func(ctx context.Context, _ string, driver drapb.DRAPluginClient, claims []*drapb.Claim) error {
				response, err := driver.NodeUnprepareResources(ctx, &drapb.NodeUnprepareResourcesRequest{Claims: claims})
				if text := response.GetClaims()[string(c.UID)].GetError(); text != "" {
					return errors.New(text)
				}
				return err
			}); err != nil {
				return fmt.Errorf("releasing the claim %s: %w", c.Name, err)
			}
		}
		k.edit(func() { p.claims = p.claims[1:] })
		k.writeClaimsCheckpoint()
	}
	return nil
}

// claimed returns a container's devices, by claim.
func (p *podState) claimed(container corev1.Container) map[*claim][]preparedDevice {
	found := map[*claim][]preparedDevice{}
	for _, c := range p.claims {
		for _, device := range c.devices {
			uses := slices.ContainsFunc(container.Resources.Claims, func(own corev1.ResourceClaim) bool {
				return own.Name == c.podName && (own.Request == "" || slices.Contains(device.GetRequestNames(), own.Request))
			})
			if uses || c.podName == "" && slices.ContainsFunc(p.pod.Status.ExtendedResourceClaimStatus.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool {
				return m.ContainerName == container.Name && slices.Contains(device.GetRequestNames(), m.RequestName)
			}) {
				found[c] = append(found[c], device)
			}
		}
	}
	return found
}
