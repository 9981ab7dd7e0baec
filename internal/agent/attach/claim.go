package attach

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Unit is a unit with its pool's name.
type Unit struct {
	device.Unit
	Resource string
}

// interfaceName leaves out the % of a pattern, and what some tools cannot parse.
var interfaceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,14}$`)

// decode refuses whatever it does not know, since a typo would otherwise start a pod without its interface.
func decode(parameters []byte) (config v1alpha1.NetworkConfig, err error) {
	decoder := json.NewDecoder(bytes.NewReader(parameters))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&config); {
	case err != nil:
		return config, err
	case config.GroupVersionKind() != v1alpha1.GroupVersion.WithKind(v1alpha1.NetworkConfigKind):
		return config, fmt.Errorf("it must have apiVersion: %s and kind: %s", v1alpha1.GroupVersion, v1alpha1.NetworkConfigKind)
	case len(validation.IsDNS1123Subdomain(config.Network)) > 0:
		return config, fmt.Errorf("network must be the name of a DeviceNetwork in the claim's own namespace, and is %q", config.Network)
	case config.InterfaceName != "" && !interfaceName.MatchString(config.InterfaceName):
		return config, fmt.Errorf("interfaceName must be at most 15 letters, digits, dots, hyphens and underscores, and is %q", config.InterfaceName)
	default:
		return config, nil
	}
}

// configFor returns the last configuration that applies to a request, as a claim's own come after its classes'.
// named is true if that configuration lists the request.
func configFor(claim *resourcev1.ResourceClaim, request string) (config *v1alpha1.NetworkConfig, named bool, err error) {
	parent, _, _ := strings.Cut(request, "/")
	for _, entry := range claim.Status.Allocation.Devices.Config {
		if entry.Opaque == nil || entry.Opaque.Driver != v1alpha1.DRADriver {
			continue
		}
		decoded, err := decode(entry.Opaque.Parameters.Raw)
		if err != nil {
			return nil, false, fmt.Errorf("the claim's configuration for %s is not valid: %w", v1alpha1.DRADriver, err)
		}
		if listed := slices.Contains(entry.Requests, request) || slices.Contains(entry.Requests, parent); listed || len(entry.Requests) == 0 {
			config, named = &decoded, listed
		}
	}
	return config, named, nil
}

// interfacesOf returns the devices of a claim that are to join a network, without the networks' specs.
func interfacesOf(claim *resourcev1.ResourceClaim, unitNamed func(string) (Unit, bool)) (all []claimedVF, err error) {
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver != v1alpha1.DRADriver {
			continue
		}
		config, named, err := configFor(claim, result.Request)
		if err != nil {
			return nil, err
		} else if config == nil {
			continue
		}
		u, offered := unitNamed(result.Device)
		var why string
		switch isNIC := u.Hardware.Kind == v1alpha1.KindNIC; {
		case !offered:
			why = "its device is not offered now"
		case !isNIC && !named:
			continue
		case !isNIC:
			why = "its device is no NIC. Take the request out of that configuration"
		case ptr.Deref(result.AdminAccess, false):
			why = "it has adminAccess, and the interface may be another pod's"
		case u.Access.Passthrough:
			why = fmt.Sprintf("the pool %s is on VFIO, where a VF has no interface. Use mode: Container, or attach through Multus", u.Resource)
		case u.ID != u.Device:
			why = fmt.Sprintf("the pool %s is shared, and an interface can be in only one pod", u.Resource)
		case config.InterfaceName != "" && slices.ContainsFunc(all, func(vf claimedVF) bool { return vf.WantedName == config.InterfaceName }):
			why = fmt.Sprintf("several devices would be named %s. Leave interfaceName out, or give each device its own", config.InterfaceName)
		}
		if why != "" {
			return nil, fmt.Errorf("the request %s cannot join the network %s: %s", result.Request, config.Network, why)
		}
		all = append(all, claimedVF{
			Device: result.Device, Address: u.Device, Resource: u.Resource, RDMA: u.Access.Info["rdma"] != nil,
			Network: config.Network, WantedName: config.InterfaceName,
		})
	}
	return all, nil
}

func onlyPod(claim *resourcev1.ResourceClaim) (pod, error) {
	users := claim.Status.ReservedFor
	if len(users) != 1 || users[0].APIGroup != "" || users[0].Resource != "pods" {
		return pod{}, errors.New("a claim that names a network serves exactly one pod. Give each pod its own, through a ResourceClaimTemplate")
	}
	return pod{Name: users[0].Name, UID: users[0].UID}, nil
}

// readNetwork gives a VF the spec of its network, if the VF can join that as it would through Multus.
func (a *Attacher) readNetwork(ctx context.Context, namespace string, vf *claimedVF) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	var network v1alpha1.DeviceNetwork
	data, err := client.RESTClient().Get().AbsPath("/apis", v1alpha1.GroupVersion.String()).
		Namespace(namespace).Resource("devicenetworks").Name(vf.Network).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(data, &network)
	}
	switch spec, name := network.Spec, namespace+"/"+vf.Network; {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("there is no DeviceNetwork %s. Create it, or correct the claim", name)
	case err != nil:
		return fmt.Errorf("reading the DeviceNetwork %s: %w", name, err)
	case spec.ResourceName != vf.Resource:
		return fmt.Errorf("the DeviceNetwork %s is on the pool %s, but the claim's device is of %s. Ask for the class %s",
			name, spec.ResourceName, vf.Resource, v1alpha1.DeviceClassName(spec.ResourceName))
	case spec.NeedsMultus() != "":
		return fmt.Errorf("the DeviceNetwork %s works only through Multus: %s", name, spec.NeedsMultus())
	default:
		vf.Spec = spec
		return nil
	}
}
