package attach

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"syscall"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/device/nic"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// errAway is for an interface that is not on the host.
var errAway = errors.New("its interface is not on the host")

// errLost is for an interface that its driver has made anew, and so on the host, under a pod that had it.
var errLost = errors.New("has left the pod, as happens when a VF or its card is reset. Delete the pod")

// checkStillInPod looks on the host, since a pod may have moved an interface into a namespace of its own making.
func (w *worker) checkStillInPod() error {
	for _, vf := range w.record.Interfaces {
		if len(inventory.Read(w.machine, vf.Address).Net.Interfaces) > 0 {
			return fmt.Errorf("the interface %s of %s %w", vf.Attachment.Name, vf.Address, errLost)
		}
	}
	return nil
}

// onHost calls use with the name of a VF's interface on the host. It tries for a moment, because the kernel hands
// an interface back in the background, and udev may name it just then.
func (w *worker) onHost(address string, use func(name string) error) error {
	inFlux := func(err error) bool {
		return errors.Is(err, errAway) || errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.EEXIST)
	}
	return retry.OnError(wait.Backoff{Steps: 40, Duration: 50 * time.Millisecond}, inFlux, func() error {
		names := inventory.Read(w.machine, address).Net.Interfaces
		if len(names) == 0 {
			return errAway
		}
		return use(names[0])
	})
}

// placeOf returns the interface of a VF's card, and the VF's index there.
func (w *worker) placeOf(address string) (card string, index int, err error) {
	if vf := inventory.Read(w.machine, address); vf.Parent != nil {
		parent := inventory.Read(w.machine, vf.Parent.Address)
		i := slices.IndexFunc(parent.VFs, func(f *device.Function) bool { return f.Address == address })
		if i >= 0 && len(parent.Net.Interfaces) > 0 {
			return parent.Net.Interfaces[0], parent.VFs[i].Index, nil
		}
	}
	return "", 0, errors.New("it is no VF of a card with an interface on this node. Give the pool sriov")
}

// survey returns what it will take to undo a VF's attachment, and changes nothing.
func (w *worker) survey(vf *claimedVF, name string) (attachment, error) {
	at := attachment{Name: name}
	card, index, err := w.placeOf(vf.Address)
	if err != nil {
		return at, err
	}
	if at.FoundOnCard, err = nic.AwaitVFSettings(w.machine, card, index); err != nil {
		return at, fmt.Errorf("reading its settings from %s: %w", card, err)
	}
	if err := w.onHost(vf.Address, func(name string) error {
		found, err := w.machine.Interface(host.OwnNamespace, name)
		at.HostName, at.Found = name, found.InterfaceSettings
		return err
	}); err != nil {
		return at, err
	}
	net := inventory.Read(w.machine, vf.Address).Net
	if net.LinkType != vf.Spec.Type {
		return at, fmt.Errorf("its link is %s, and the network's type is %s", net.LinkType, vf.Spec.Type)
	}
	if wantsRDMA := vf.RDMA || slices.ContainsFunc(vf.Spec.Plugins, isRDMAPlugin); wantsRDMA && nic.RDMAMode(w.machine) == v1alpha1.RDMAExclusive {
		if net.RDMA == nil || net.RDMA.Name == "" {
			return at, errors.New("its RDMA device is not on the host")
		}
		at.RDMADevice = net.RDMA.Name
	}
	return at, w.checkPlugins(&vf.Spec)
}

// settingsFor returns a VF's settings on a network, with the defaults that the network's definition gives sriov-cni and ib-sriov-cni.
func settingsFor(spec *v1alpha1.DeviceNetworkSpec, found host.VFSettings) host.VFSettings {
	settings := found
	if spec.Type == v1alpha1.LinkInfiniBand {
		settings.LinkState = host.VFLinkAuto
	} else {
		settings.VLAN, settings.QoS = int(ptr.Deref(spec.VLAN, 0)), int(ptr.Deref(spec.VLANQoS, 0))
		settings.QinQ = spec.VLANProto == v1alpha1.VLANProto8021AD
		settings.SpoofCheck, settings.Trust = ptr.Deref(spec.SpoofCheck, true), ptr.Deref(spec.Trust, false)
		settings.MinRate, settings.MaxRate = int(ptr.Deref(spec.MinTxRate, int32(found.MinRate))), int(ptr.Deref(spec.MaxTxRate, int32(found.MaxRate)))
	}
	states := map[v1alpha1.VFLinkState]uint32{
		v1alpha1.VFLinkAuto: host.VFLinkAuto, v1alpha1.VFLinkEnable: host.VFLinkEnable, v1alpha1.VFLinkDisable: host.VFLinkDisable,
	}
	if state, set := states[spec.LinkState]; set {
		settings.LinkState = state
	}
	return settings
}

// setOnCard writes the settings that a card keeps for a VF, and reads them back.
func (w *worker) setOnCard(address string, settings host.VFSettings) error {
	card, index, err := w.placeOf(address)
	if err != nil {
		return err
	}
	now, err := nic.AwaitVFSettings(w.machine, card, index)
	if err != nil || sameButForAddresses(now, settings) && now.MAC == settings.MAC {
		return err
	}
	if err := nic.SetVFSettings(w.machine, card, map[int]host.VFSettings{index: settings}); err != nil {
		return fmt.Errorf("the driver of %s refused: %w. %s", card, err, pci.SeeKernelLog)
	}
	if now, err = nic.AwaitVFSettings(w.machine, card, index); err == nil && !sameButForAddresses(now, settings) {
		return fmt.Errorf("the driver of %s accepted %+v, but it reads %+v. %s", card, settings, now, pci.SeeKernelLog)
	}
	return err
}

// sameButForAddresses allows for drivers that list whichever address the VF has picked for itself.
func sameButForAddresses(a, b host.VFSettings) bool {
	a.MAC, a.NodeGUID, a.PortGUID = b.MAC, b.NodeGUID, b.PortGUID
	return a == b
}

func (w *worker) rdmaOnHost(address string) bool {
	rdma := inventory.Read(w.machine, address).Net.RDMA
	return rdma == nil || rdma.Name != ""
}

// inPod returns a VF's interface in the sandbox. It goes by the device, since a pod may rename its interfaces.
func (w *worker) inPod(address string) (host.Interface, error) {
	all, err := w.machine.Interfaces(w.record.Sandbox.Namespace)
	if i := slices.IndexFunc(all, func(i host.Interface) bool { return i.Device == address }); i >= 0 {
		return all[i], nil
	} else if err == nil {
		err = errors.New("its interface is not in the pod")
	}
	return host.Interface{}, err
}

// plugIn sets a VF up on its card, moves it into the sandbox, and gives it its addresses.
func (w *worker) plugIn(ctx context.Context, vf *claimedVF) error {
	at, namespace := &vf.Attachment, w.record.Sandbox.Namespace
	if err := w.setOnCard(vf.Address, settingsFor(&vf.Spec, at.FoundOnCard)); err != nil {
		return err
	}
	// The RDMA device goes first, because IPoIB makes its interface anew on the host whenever that moves.
	if at.RDMADevice != "" {
		if err := w.machine.MoveRDMADevice(host.OwnNamespace, at.RDMADevice, namespace); err != nil {
			return fmt.Errorf("moving %s into the pod: %w", at.RDMADevice, err)
		} else if w.rdmaOnHost(vf.Address) {
			return fmt.Errorf("the kernel accepted the move of %s, but that is still on the host", at.RDMADevice)
		}
	}
	if err := w.onHost(vf.Address, func(name string) error { return w.machine.MoveInterface(host.OwnNamespace, name, namespace, at.Name) }); err != nil {
		return fmt.Errorf("moving its interface into the pod: %w", err)
	}
	if err := w.restoreInPod(vf); err != nil {
		return err
	}
	lease, err := w.lease(ctx, vf)
	if err != nil {
		return err
	}
	if err := w.machine.StartInterface(namespace, at.Name, lease.addresses(), lease.routes()); err != nil {
		return fmt.Errorf("starting %s in the pod: %w", at.Name, err)
	}
	got, err := w.inPod(vf.Address)
	if err != nil {
		return err
	}
	lacksAddress := slices.ContainsFunc(lease.addresses(), func(p netip.Prefix) bool { return p.Addr().IsGlobalUnicast() && !slices.Contains(got.Addresses, p) })
	if got.Name != at.Name || !got.Up || got.MTU != at.Found.MTU || lacksAddress {
		return fmt.Errorf("the kernel accepted its settings, but the pod has %+v", got)
	}
	if err := w.addPlugins(ctx, vf, lease, got.MAC); err != nil {
		return err
	}
	got, err = w.inPod(vf.Address)
	at.MAC, at.IPs = got.MAC, nil
	for _, address := range got.Addresses[:min(len(got.Addresses), resourcev1.NetworkDeviceDataMaxIPs)] {
		at.IPs = append(at.IPs, address.String())
	}
	return err
}

// restoreInPod gives a VF's interface in the sandbox the settings that it had on the host, in case it was made anew on the way.
func (w *worker) restoreInPod(vf *claimedVF) error {
	want := vf.Attachment.Found
	want.Up = false
	got, err := w.inPod(vf.Address)
	if err != nil || got.InterfaceSettings == want {
		return err
	}
	return w.machine.SetInterface(w.record.Sandbox.Namespace, got.Name, want)
}

// unplug undoes however much of plugIn was done to the VF itself.
func (w *worker) unplug(vf *claimedVF, sameBoot bool) error {
	// A VF that has been removed, or taken from its driver, has no interface to wait for.
	if sameBoot && !w.isAbsent(pci.Path(vf.Address, "net")) {
		if err := w.bringBack(vf); err != nil {
			return err
		}
		if err := w.onHost(vf.Address, func(name string) error { return w.restoreOnHost(vf, name) }); err != nil {
			return err
		}
	}
	// The card comes after the interface, as only a VF that is still trusted may take its old address back.
	if sameBoot && !w.isAbsent(pci.Path(vf.Address, "physfn")) {
		return w.setOnCard(vf.Address, vf.Attachment.FoundOnCard)
	}
	return nil
}

// bringBack takes a VF out of a sandbox that still has its namespace. From any other, the kernel hands it back.
func (w *worker) bringBack(vf *claimedVF) error {
	at, namespace := &vf.Attachment, w.record.Sandbox.Namespace
	if got, err := w.inPod(vf.Address); err == nil {
		// The name changes while it is still in the pod, for the reason that awaitUdev gives.
		if w.machine.MoveInterface(namespace, got.Name, namespace, at.HostName) == nil {
			got.Name = at.HostName
		}
		if err := w.machine.MoveInterface(namespace, got.Name, host.OwnNamespace, got.Name); err != nil {
			slog.Warn("An interface does not leave its pod in order", "device", vf.Address, "error", err)
		}
	}
	if at.RDMADevice == "" || w.rdmaOnHost(vf.Address) {
		return nil
	}
	err := w.machine.MoveRDMADevice(namespace, at.RDMADevice, host.OwnNamespace)
	if !w.rdmaOnHost(vf.Address) {
		return errors.Join(fmt.Errorf("%s is not back on the host yet", at.RDMADevice), err)
	}
	return nil
}

// awaitUdev gives udev time to see an interface that has just arrived on the host. The rule that keeps
// NetworkManager off a VF looks for the name that it arrived with, and so misses one that is renamed at once.
func (w *worker) awaitUdev(name string) {
	const database, interval = "/run/udev/data", 50 * time.Millisecond
	entry := database + "/n" + host.Text(w.machine, "/sys/class/net/"+name+"/ifindex")
	_ = wait.PollUntilContextTimeout(w.lifetime, interval, callTimeout, true, func(context.Context) (bool, error) {
		return !w.machine.Exists(database) || w.machine.Exists(entry), nil
	})
}

func (w *worker) restoreOnHost(vf *claimedVF, name string) error {
	at := &vf.Attachment
	other, err := w.machine.Interface(host.OwnNamespace, at.HostName)
	if takenByAnother := err == nil && other.Device != vf.Address; name != at.HostName && !takenByAnother {
		w.awaitUdev(name)
		if err := w.machine.MoveInterface(host.OwnNamespace, name, host.OwnNamespace, at.HostName); err != nil {
			return fmt.Errorf("renaming %s: %w", name, err)
		}
		name = at.HostName
	}
	got, err := w.machine.Interface(host.OwnNamespace, name)
	if err != nil || got.InterfaceSettings == at.Found {
		return err
	}
	if err := w.machine.SetInterface(host.OwnNamespace, name, at.Found); err != nil {
		return fmt.Errorf("giving %s its old settings: %w", name, err)
	}
	if got, err = w.machine.Interface(host.OwnNamespace, name); err == nil && got.InterfaceSettings != at.Found {
		return fmt.Errorf("the kernel accepted %+v for %s, but it reads %+v", at.Found, name, got.InterfaceSettings)
	}
	return err
}
