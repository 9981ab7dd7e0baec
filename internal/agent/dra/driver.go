// Package dra offers pools through Dynamic Resource Allocation: it publishes their units in
// ResourceSlices, and prepares the claims that the scheduler has given them to.
package dra

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	metadatav1alpha1 "k8s.io/dynamic-resource-allocation/api/metadata/v1alpha1"
	metadatav1beta1 "k8s.io/dynamic-resource-allocation/api/metadata/v1beta1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/attach"
	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/timelimit"
)

// Options configure a Driver.
type Options struct {
	Config   *rest.Config
	NodeName string
	// KubeletDir is the kubelet's root directory on the host.
	KubeletDir string
	// Changed is called, from any goroutine, when a claim has been released or is in the way, or the slices need another look.
	Changed func()
	// Preparing runs, on any goroutine, before units go to a claim that did not have them, and can refuse.
	Preparing func(ids []string) error
	// Slice is a device.Slicer's, for whichever GPU has that ID. It runs on any goroutine.
	Slice func(ctx context.Context, gpuID string, keep, create []device.Place) error
	// Networks gives pods the interfaces that their claims ask for.
	Networks *attach.Attacher
}

// Driver is a node's DRA driver. It runs only while it has a pool, a claim or a slice, or the kubelet
// expects it. Its exported methods are for one goroutine, apart from Claims and those that the kubelet calls.
type Driver struct {
	Options
	root host.Files

	client kubernetes.Interface
	helper *kubeletplugin.Helper
	// owner is the Node that the helper gives its slices to.
	owner  types.UID
	slices publication
	// taintDropped is set when the API server has stored a device without its taint, until the next publication.
	taintDropped atomic.Bool
	answer       layoutAnswer
	// limit is for the helper, which ignores a context.
	limit *timelimit.Limit

	// mu makes a preparation and a withdrawal exclude each other.
	mu sync.Mutex
	// offered has the units that a claim can be given, and retired those that only their holders keep. Both are by device name.
	offered, retired map[string]unit
	// health is what the kubelet is told, by device name. healthChanged is closed, and replaced, when that changes.
	health        map[string]kubeletplugin.DeviceHealth
	healthChanged chan struct{}
	// claims is nil until it has been read.
	claims map[types.UID]Claim
	// started is true if there is a record of claims, which a driver that has ever run leaves until it has cleaned up.
	started bool
	slicing slicing
}

// unit is a unit with its pool's name.
type unit struct {
	device.Unit
	resource string
	// gpu is set on a GPU that is sliced on demand, and on each of its placements. rank counts those from 1.
	gpu       *device.Unit
	placement device.Placement
	rank      int
}

// name differs from one pool to the next, so that an allocation from one pool never yields a unit that has moved to another.
func (u unit) name() string {
	if u.isSlice() { // The GPU's ID would make the name too long.
		sum := sha256.Sum256([]byte(u.resource + " " + u.ID))
		return fmt.Sprintf("%x-%s-%d", sum[:6], v1alpha1.DNSLabel(u.placement.Profile), u.placement.Start)
	}
	sum := sha256.Sum256([]byte(u.resource))
	return fmt.Sprintf("%x-%s", sum[:3], v1alpha1.DNSLabel(u.ID))
}

// New returns a driver, not yet running, for the machine at root.
func New(root host.Files, options Options) *Driver {
	return &Driver{
		Options: options, root: root, limit: timelimit.New(requestTimeout),
		health: map[string]kubeletplugin.DeviceHealth{}, healthChanged: make(chan struct{}), slicing: newSlicing(),
	}
}

func unitsOf(pools []plan.Pool, list func(plan.Pool) []device.Unit) map[string]unit {
	units := map[string]unit{}
	for _, pool := range pools {
		for _, u := range list(pool) {
			if u.API != v1alpha1.APIDRA {
				continue
			}
			for _, named := range devicesOf(u, pool.ResourceName) {
				units[named.name()] = named
			}
		}
	}
	return units
}

func onOffer(pool plan.Pool) []device.Unit { return pool.Units }

// Withdraw stops preparing every unit that pools do not have. If one of those was prepared for a
// claim that is not among the known ones, then pools were planned on an outdated view: it changes
// nothing and returns false.
func (d *Driver) Withdraw(pools []plan.Pool, known map[types.UID]Claim) bool {
	staying := unitsOf(pools, onOffer)
	leaves := func(name string, _ unit) bool {
		_, stays := staying[name]
		return !stays
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for uid, claim := range d.claims {
		if _, seen := known[uid]; !seen && slices.ContainsFunc(claim.Devices, func(held Device) bool { return leaves(held.Name, unit{}) }) {
			return false
		}
	}
	maps.DeleteFunc(d.offered, leaves)
	return true
}

// MarkUnhealthy stops preparing each unit for which why gives a reason. Only Serve makes a unit healthy again.
func (d *Driver) MarkUnhealthy(why func(resource, id string) string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	health := maps.Clone(d.health)
	for name, u := range d.offered {
		u.Unhealthy = cmp.Or(why(u.resource, u.wholeID()), u.Unhealthy)
		d.offered[name], health[name] = u, d.healthOf(u)
	}
	d.setHealth(health)
}

// Republish brings the slices in line with what Withdraw and MarkUnhealthy have left.
func (d *Driver) Republish(ctx context.Context) error {
	if d.helper == nil {
		return nil
	}
	return d.publish(ctx, d.offered)
}

// Serve publishes the pools' units, whose CDI specs must be written. node is the Node's UID, or empty while that is unknown.
func (d *Driver) Serve(ctx context.Context, node types.UID, pools []plan.Pool) error {
	offered := unitsOf(pools, onOffer)
	d.mu.Lock()
	unreadable := d.claims == nil
	if unreadable {
		clear(offered) // Any of them may be held.
	}
	d.offered, d.retired = maps.Clone(offered), unitsOf(pools, func(pool plan.Pool) []device.Unit { return pool.Retired })
	d.setHealth(d.healthIn(pools))
	d.slicing.noteServed()
	wanted, started := len(offered)+len(d.claims) > 0, d.started
	d.mu.Unlock()
	wanted = wanted || unreadable || d.expected()
	if node != "" && node != d.owner {
		d.Close() // The Node has been made anew.
	}
	switch {
	case !wanted && !started:
		return nil
	case d.helper == nil && node == "":
		return errors.New("the agent has not reached the API server")
	case d.helper == nil:
		if err := d.start(ctx, node); err != nil {
			return err
		}
	}
	if err := d.publish(ctx, offered); err != nil {
		return err
	}
	if !wanted && !slices.ContainsFunc(pools, func(pool plan.Pool) bool { return pool.API == v1alpha1.APIDRA && len(pool.Policies) > 0 }) {
		return d.remove()
	}
	if status := d.helper.RegistrationStatus(); !status.GetPluginRegistered() {
		return errors.New(cmp.Or(status.GetError(), "the kubelet has not registered the driver"))
	}
	return nil
}

func (d *Driver) pluginDir() string { return d.KubeletDir + "/plugins/" + v1alpha1.DRADriver }

func (d *Driver) registryDir() string { return d.KubeletDir + "/plugins_registry" }

// The driver's sockets, in pluginDir and in registryDir.
const pluginSocket, registrationSocket = "dra.sock", v1alpha1.DRADriver + "-reg.sock"

func (d *Driver) connect() error {
	if d.client != nil {
		return nil
	}
	client, err := kubernetes.NewForConfig(d.Config)
	if err == nil {
		d.client = client
	}
	return err
}

func (d *Driver) start(ctx context.Context, node types.UID) (err error) {
	// The record comes first, so that an agent which is killed from here on knows to remove its slices.
	d.mu.Lock()
	if !d.started {
		err = d.save(d.claims)
	}
	d.mu.Unlock()
	if err != nil {
		return err
	}
	if err := d.connect(); err != nil {
		return err
	}
	listen := func(_ context.Context, path string) (net.Listener, error) { return d.root.Listen(path) }
	d.owner, d.slices = node, publication{}
	d.helper, err = kubeletplugin.Start(ctx, withNetworks{d},
		kubeletplugin.DriverName(v1alpha1.DRADriver), kubeletplugin.KubeClient(d.client), kubeletplugin.NodeName(d.NodeName), kubeletplugin.NodeUID(node),
		kubeletplugin.RegistrarDirectoryPath(d.registryDir()), kubeletplugin.RegistrarSocketFilename(registrationSocket), kubeletplugin.RegistrarListener(listen),
		kubeletplugin.PluginDataDirectoryPath(d.pluginDir()), kubeletplugin.PluginSocket(pluginSocket), kubeletplugin.PluginListener(listen),
		// A GPU that is slow to make a slice must not hold up the claims on other devices.
		kubeletplugin.Serialize(false),
		// KubeVirt finds a claim's device in these files, in the older version.
		kubeletplugin.EnableDeviceMetadata(true, []schema.GroupVersion{metadatav1alpha1.SchemeGroupVersion, metadatav1beta1.SchemeGroupVersion}),
		kubeletplugin.CDIDirectory(cdi.Dir), kubeletplugin.MetadataFileOps(filesOf(d.root)),
	)
	if err != nil {
		return fmt.Errorf("starting the DRA driver: %w", err)
	}
	return nil
}

// remove ends a driver that has nothing left, and removes its files.
func (d *Driver) remove() error {
	d.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := errors.Join(d.root.Remove(d.registryDir()+"/"+registrationSocket), d.root.RemoveAll(d.pluginDir())); err != nil {
		return err
	}
	err := d.root.Remove(journal.ClaimsPath)
	d.started = err != nil
	return err
}

// Close stops the driver. Its slices and its claims stay.
func (d *Driver) Close() {
	d.helper.Stop()
	d.helper = nil
}

// HandleError implements kubeletplugin.DRAPlugin. The helper tries again what can be.
func (d *Driver) HandleError(_ context.Context, err error, doing string) {
	logError(err, doing)
	if apierrors.IsInvalid(err) && !d.answer.doubted.Swap(true) {
		d.Changed()
	}
	// Taints and counters are the optional fields in Riser's slices. API servers can differ on them during an upgrade.
	if _, dropped := errors.AsType[*resourceslice.DroppedFieldsError](err); dropped {
		d.taintDropped.Store(true)
		d.answer.doubted.Store(true)
		d.Changed()
	}
}

func logError(err error, doing string) {
	slog.Warn("The DRA driver has met an error", "while", doing, "error", err)
}

// filesOf lets the helper, which knows only the host's paths, reach the host's files.
func filesOf(root host.Files) kubeletplugin.MetadataFileOperations {
	return kubeletplugin.MetadataFileOperations{
		WriteFile: root.WriteFile, ReadFile: root.ReadFile, Remove: root.Remove,
		MkdirAll: func(dir string, _ fs.FileMode) error {
			_, err := root.MkdirAll(dir)
			return err
		},
		RemoveAll: root.RemoveAll,
		Glob:      func(pattern string) ([]string, error) { return host.Glob(root.ReadDir, pattern) },
	}
}

// kubeletRecord is where the kubelet lists a claim, with its drivers, from before it first asks
// them to prepare it until it has heard that they have released it.
func (d *Driver) kubeletRecord() string { return d.KubeletDir + "/dra_manager_state" }

// expected reports whether the kubelet will call the driver again. It does so also for a claim that
// was refused, or whose release it missed, and that claim's pod cannot end without an answer.
func (d *Driver) expected() bool {
	record, err := d.root.ReadFile(d.kubeletRecord())
	if host.IgnoreAbsent(err) != nil {
		return d.helper != nil
	}
	// The format is the kubelet's own, so nothing but the name is relied on.
	return bytes.Contains(record, []byte(v1alpha1.DRADriver))
}

// Awaited returns the files whose change may let a driver without units end, or call it back.
func (d *Driver) Awaited() []string {
	if d.owner == "" || len(d.offered) > 0 {
		return nil
	}
	return []string{d.kubeletRecord()}
}
