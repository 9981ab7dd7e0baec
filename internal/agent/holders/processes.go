package holders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/device/vfio"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/timelimit"
)

// vfioDevice is the link target of a device's descriptor from a VFIO group, which outlives the group's own descriptor.
const vfioDevice = "anon_inode:[vfio-device]"

// procTimeout bounds a search through all processes, of which a busy node has tens of thousands.
const procTimeout = 20 * time.Second

// ProcessFinder finds the processes that hold functions. What it cannot read in time has an
// unknown holder. A ProcessFinder is safe for concurrent use.
type ProcessFinder struct {
	host                 host.Reader
	vendors              device.Vendors
	readLimit, procLimit *timelimit.Limit
}

// NewProcessFinder returns a finder for one machine.
func NewProcessFinder(r host.Reader, vendors device.Vendors) *ProcessFinder {
	return &ProcessFinder{host: r, vendors: vendors, readLimit: timelimit.New(readTimeout), procLimit: timelimit.New(procTimeout)}
}

// Find returns, by address, the processes that have a device file of one of the functions open. Find
// reads every process's descriptors, so it is for functions that are about to change.
func (p *ProcessFinder) Find(functions []*device.Function) map[string][]plan.Holder {
	// All are read at once, so that the functions of a stuck driver cost one wait.
	listed, errs := make([]listing, len(functions)), make([]error, len(functions))
	workqueue.ParallelizeUntil(context.Background(), 64, len(functions), func(i int) {
		f := functions[i]
		listed[i], errs[i] = timelimit.Call(p.readLimit, f.Address, func() (listing, error) {
			files, err := deviceFiles(p.host, f, p.vendors.TraitsOf(f).Software)
			return listing{f.Address, files, f.ReadError == "" && f.OnVFIO() && enabled(p.host, f)}, err
		})
	})

	found := map[string][]plan.Holder{}
	for i, f := range functions {
		if errs[i] != nil {
			found[f.Address] = []plan.Holder{unknown("its device files cannot be listed", errs[i])}
		}
	}
	if !slices.ContainsFunc(listed, func(l listing) bool { return len(l.files) > 0 }) {
		return found
	}
	holding, err := timelimit.Call(p.procLimit, "/proc", func() (map[string][]plan.Holder, error) { return p.holdersOf(listed) })
	for _, l := range listed {
		holders := holding[l.address]
		if err != nil && len(l.files) > 0 {
			holders = append(holders, unknown("open files cannot be read", err))
		}
		if len(holders) > 0 {
			found[l.address] = append(found[l.address], holders...)
		}
	}
	return found
}

// listing is how a process can have a function.
type listing struct {
	address string
	files   []string
	// enabled is true if VFIO has woken the function for a user.
	enabled bool
}

// holdersOf returns the holders that it has found even with an error.
func (p *ProcessFinder) holdersOf(listed []listing) (map[string][]plan.Holder, error) {
	openers, err := openFiles(p.host)
	found := map[string][]plan.Holder{}
	for _, l := range listed {
		var pids []string
		for _, file := range l.files {
			pids = append(pids, openers[file]...)
		}
		if len(pids) == 0 && l.enabled {
			pids = withoutGroup(openers)
		}
		var holders []plan.Holder
		for _, pid := range slices.Compact(slices.Sorted(slices.Values(pids))) {
			command, _ := host.Attribute(p.host, "/proc/"+pid+"/comm")
			if holder, helper := p.recognize(command); !helper {
				if host.InSandbox(p.host, pid) { // A session stops its own daemons for a step, but not someone else's of the same name.
					holder.Service, holder.Yields, holder.BearsReset = true, true, true
				}
				holder.Holder = describe(p.host, pid, command)
				holders = append(holders, holder)
			}
		}
		found[l.address] = holders
	}
	return found, err
}

// recognize says what kind of holder a command is, and whether it is a session's own helper.
func (p *ProcessFinder) recognize(command string) (kind plan.Holder, helper bool) {
	const longest = 15 // The kernel cuts a command's name to this length.
	is := func(name string) bool {
		return name != "" && slices.Contains([]string{name, name[:min(len(name), longest)]}, command)
	}
	for _, vendor := range p.vendors {
		software := vendor.Traits().Software
		helper, kind.Service = helper || is(software.Helper), kind.Service || slices.ContainsFunc(software.Daemons, is)
		kind.Yields = kind.Yields || slices.ContainsFunc(software.Yielding, is)
		kind.BearsReset = kind.BearsReset || slices.ContainsFunc(software.BearingResets, is)
	}
	return kind, helper
}

func unknown(why string, err error) plan.Holder {
	return plan.Holder{Holder: v1alpha1.Holder{Description: fmt.Sprintf("an unknown holder (%s: %v)", why, host.Cause(err))}}
}

// enabled reports whether VFIO has woken the function for a user. Unreadable counts as yes.
func enabled(r host.Reader, f *device.Function) bool {
	count, err := host.Attribute(r, pci.Path(f.Address, "enable"))
	return err != nil || count != "0"
}

// withoutGroup returns the processes that have some VFIO device open but no group, so that there
// is no telling which device it is.
func withoutGroup(openers map[string][]string) []string {
	pids := slices.Clone(openers[vfioDevice])
	for file, withGroup := range openers {
		if _, err := strconv.Atoi(strings.TrimPrefix(strings.TrimPrefix(file, "/dev/vfio/"), vfio.NoIOMMUPrefix)); err == nil {
			pids = slices.DeleteFunc(pids, func(pid string) bool { return slices.Contains(withGroup, pid) })
		}
	}
	return pids
}

// deviceFiles returns the files under /dev through which a process can use a function.
func deviceFiles(r host.Reader, f *device.Function, software device.Software) ([]string, error) {
	if f.ReadError != "" {
		return nil, nil // No step is taken on such a function, and reading it may block.
	}
	if f.IsSlice() {
		return f.GPU.Files, nil
	}
	files, err := inventory.DiskFiles(r, f)
	if f.GPU != nil {
		files = append(files, f.GPU.Files...)
	}
	errs := []error{err}
	list := func(dir, devDir string) []string {
		names, err := host.List(r, pci.Path(f.Address, dir))
		errs = append(errs, err)
		for _, name := range names {
			files = append(files, devDir+name)
		}
		return names
	}
	list("vfio-dev", "/dev/vfio/devices/")
	list("drm", "/dev/dri/")
	list("accel", "/dev/accel/")
	list("uio", "/dev/")
	list("infiniband_verbs", "/dev/infiniband/")
	for _, card := range list("sound", "/dev/snd/") {
		list("sound/"+card, "/dev/snd/")
	}
	if f.OnVFIO() && f.IOMMUGroup != nil {
		files = append(files, vfio.GroupNode(f))
	}
	observed := f.GPU != nil && len(f.GPU.Files) > 0
	if !observed && f.OnHostDriver() && software.Aliases != nil {
		files = append(files, slices.DeleteFunc(software.Aliases(r, f.Address), func(alias string) bool { return !strings.HasPrefix(alias, "/dev/") })...)
	}
	return files, errors.Join(errs...)
}

// openFiles returns the processes that have each device file open.
func openFiles(r host.Reader) (map[string][]string, error) {
	pids, firstErr := r.ReadDir("/proc")
	note := func(err error) {
		if !errors.Is(err, syscall.ESRCH) { // The process has just ended.
			firstErr = cmp.Or(firstErr, host.IgnoreAbsent(err))
		}
	}
	openers := map[string][]string{}
	for _, pid := range pids {
		if _, err := strconv.Atoi(pid); err != nil {
			continue
		}
		descriptors, err := r.ReadDir("/proc/" + pid + "/fd")
		note(err)
		for _, fd := range descriptors {
			target, err := r.Readlink("/proc/" + pid + "/fd/" + fd)
			note(err)
			if strings.HasPrefix(target, "/dev/") || target == vfioDevice {
				openers[target] = append(openers[target], pid)
			}
		}
	}
	return openers, firstErr
}

// podCgroup matches a pod's UID in a cgroup's path, where the systemd driver writes _ for -.
var podCgroup = regexp.MustCompile(`pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})`)

// describe names a process by its pod, if it has one.
func describe(r host.Reader, pid, command string) v1alpha1.Holder {
	m := podCgroup.FindStringSubmatch(host.Text(r, "/proc/"+pid+"/cgroup"))
	if m == nil {
		return v1alpha1.Holder{Description: fmt.Sprintf("process %s (%s)", pid, command)}
	}
	uid := types.UID(strings.ReplaceAll(m[1], "_", "-"))
	name := podNames(r)[uid]
	return v1alpha1.Holder{Namespace: name.Namespace, Pod: name.Name, PodUID: uid}
}
