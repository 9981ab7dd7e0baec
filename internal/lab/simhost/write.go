package simhost

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Op is a kind of write. For a write to sysfs it is the attribute's name.
type Op string

// The writes that the machine accepts.
const (
	OpBind       Op = "bind"
	OpUnbind     Op = "unbind"
	OpProbe      Op = "drivers_probe"
	OpOverride   Op = "driver_override"
	OpNumVFs     Op = "sriov_numvfs"
	OpAutoprobe  Op = "sriov_drivers_autoprobe"
	OpReset      Op = "reset"
	OpMTU        Op = "mtu"
	OpLink       Op = "link"
	OpAddress    Op = "address"
	OpVFAddress  Op = "vf-address"
	OpVFSettings Op = "vf-settings"
	OpModule     Op = "modprobe"
	OpReboot     Op = "reboot"
)

// Write is one attempt by a program to change the machine.
type Write struct {
	Op Op
	// Device is the address of the PCI function concerned, if any.
	Device string
	// Target is the driver, interface or module concerned, if any.
	Target string
	// Value is what was written; for OpLink, "up" or "down".
	Value string

	// Disturbed are the processes that were using a function when this write set out to unbind,
	// reset or destroy it. Like Done and Err, it is set only in what Writes returns.
	Disturbed []*Process
	// Done is false while the write is blocked.
	Done bool
	Err  error
}

// String describes the write on one line.
func (w Write) String() string {
	text := strings.Join(strings.Fields(fmt.Sprintf("%s %s %s %q", w.Op, w.Target, w.Device, w.Value)), " ")
	if w.Err != nil {
		text += ": " + w.Err.Error()
	}
	return text
}

// Interceptor stands between a program and the kernel, and its result is the program's. It calls
// apply to let the write happen, and may block or act before and after that.
type Interceptor func(w Write, apply func() error) error

// Intercept passes every write through interceptor, until remove is called. The latest comes first.
func (h *Host) Intercept(interceptor Interceptor) (remove func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.interceptors = append(h.interceptors, &interceptor)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.interceptors = slices.DeleteFunc(h.interceptors, func(other *Interceptor) bool { return other == &interceptor })
	}
}

// Writes returns the writes of programs in all boots, in the order in which they began.
func (h *Host) Writes() []Write {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.writes)
}

// attributeWrite works out what writing to a file in sysfs means.
func (h *Host) attributeWrite(file, value string) (Write, error) {
	resolved, err := filepath.EvalSymlinks(filepath.Join(h.dir, file))
	if err != nil {
		return Write{}, syscall.ENOENT
	}
	w, owner := Write{Op: Op(path.Base(resolved)), Value: value}, path.Base(path.Dir(resolved))
	switch w.Op {
	case OpBind, OpUnbind:
		w.Device, w.Target = strings.TrimSuffix(value, "\n"), owner
	case OpProbe:
		w.Device = strings.TrimSuffix(value, "\n")
	case OpOverride, OpNumVFs, OpAutoprobe, OpReset, OpComputePartition, OpMemoryPartition:
		w.Device = owner
	case OpUnbindLock:
		w.Device = owner
	case OpPowerLimit:
		w.Device = path.Base(path.Dir(path.Dir(path.Dir(resolved)))) // The file is in hwmon/hwmonN.
	case OpCreateVGPU, OpRemoveVGPU, OpVGPUType:
		w.Device, w.Target = vgpuTarget(w.Op, resolved)
	case OpMTU:
		w.Target, w.Value = owner, strings.TrimSpace(value)
	default:
		return Write{}, syscall.EACCES
	}
	return w, nil
}

// write records a program's write, and passes it through the interceptors to the kernel.
func (h *Host) write(w Write, bootID string) error {
	h.mu.Lock()
	if bootID != h.kernel.bootID {
		h.mu.Unlock()
		return syscall.EIO
	}
	began, index := h.kernel, len(h.writes)
	if f := began.byInterface(w.Target); f != nil && slices.Contains([]Op{OpMTU, OpLink, OpAddress, OpVFAddress, OpVFSettings}, w.Op) {
		w.Device = f.Address
	}
	h.writes = append(h.writes, w)
	h.mu.Unlock()

	err := h.intercepted(w, func() error {
		return h.update(func(*kernel) error {
			if began.halted {
				return syscall.EIO
			}
			h.writes[index].Disturbed = began.disturbedBy(w)
			return h.apply(w)
		})
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.writes[index].Done, h.writes[index].Err = true, err
	return err
}

// intercepted passes a write through the interceptors to next.
func (h *Host) intercepted(w Write, next func() error) error {
	h.mu.Lock()
	for _, interceptor := range h.interceptors {
		apply := next
		next = func() error { return (*interceptor)(w, apply) }
	}
	h.mu.Unlock()
	return next()
}

// apply carries out a write, with the lock held.
func (h *Host) apply(w Write) error {
	k := h.kernel
	switch w.Op {
	case OpReboot:
		if h.onReboot == nil {
			return h.boot()
		}
		go h.onReboot()
		return nil
	case OpUnbindLock:
		return k.withDevice(w.Device, func(f *function) error { return h.setUnbindLock(f, w.Value) })
	case OpMoveInterface, OpSetInterface, OpStartInterface, OpMoveRDMA:
		return k.writeInterface(w)
	case OpCNI:
		return h.runCNIPlugin(w)
	case OpMakeDevice:
		return h.makeDevice(w.Target, w.Value)
	case OpUnload:
		return h.unloadModule(w.Target)
	case OpUnmount:
		return h.unmount(w.Target)
	case OpModule:
		if w.Target == nvidiaDriver && h.hardware.NVIDIA != nil {
			return h.loadNVIDIA(h.hardware.NVIDIA.Version)
		}
		if slices.Contains([]string{"nvidia_uvm", "nvidia_modeset"}, w.Target) && k.nvidia.version != "" && k.hardware.installed(w.Target) {
			k.modules[w.Target], k.announce = true, true
			return nil
		}
		if slices.Contains(gpuDirectModules, w.Target) && h.hardware.NVIDIA != nil && slices.Contains(h.hardware.NVIDIA.Modules, w.Target) {
			return h.loadGPUDirect(w.Target)
		}
		return k.loadModule(w.Target)
	case OpMTU:
		return k.withLink(w.Target, func(f *function) error { return f.setMTU(w.Value) })
	case OpVFAddress:
		return k.withLink(w.Target, func(f *function) error { return f.setVFAddress(w.Value) })
	case OpVFSettings:
		return k.withLink(w.Target, func(f *function) error { return f.setVFSettings(w.Value) })
	case OpAddress:
		return k.withLink(w.Target, func(f *function) error { return f.setAddress(w.Value) })
	case OpLink:
		return k.withLink(w.Target, func(f *function) error {
			f.link.up = w.Value == "up"
			return nil
		})
	default:
		return k.withDevice(w.Device, func(f *function) error {
			if w.Op == OpUnbind && w.Target == nvidiaDriver && f.bound == nvidiaDriver && f.NVIDIAGPU != nil {
				if err := h.awaitNVIDIAUsers(f); err != nil {
					return err
				}
			}
			return k.writeDevice(f, w)
		})
	}
}

func (k *kernel) writeDevice(f *function, w Write) error {
	switch w.Op {
	case OpBind:
		return k.bind(f, w.Target)
	case OpUnbind:
		return k.unbind(f, w.Target)
	case OpProbe:
		return k.probe(f)
	case OpNumVFs:
		return k.setNumVFs(f, w.Value)
	case OpComputePartition, OpMemoryPartition:
		return k.setPartition(f, w.Op, w.Value)
	case OpPowerLimit:
		return f.setPowerCap(w.Value)
	case OpRecoverGPU:
		return k.recoverHive(f)
	case OpCreateVGPU, OpRemoveVGPU, OpVGPUType:
		return k.writeVGPU(f, w)
	case OpAutoprobe:
		return f.setAutoprobe(w.Value)
	case OpOverride:
		f.setOverride(w.Value)
		return nil
	case OpReset:
		f.resetLink()
		return nil
	default:
		return errors.ErrUnsupported
	}
}

func (k *kernel) disturbedBy(w Write) []*Process {
	var affected []*function
	switch f := k.functions[w.Device]; {
	case f == nil:
	case w.Op == OpReset, w.Op == OpUnbind && f.bound == w.Target:
		affected = append(slices.Clip(f.vfs), f)
	case w.Op == OpRecoverGPU:
		return k.disturbedByRecovery(f)
	case w.Op == OpComputePartition && strings.TrimSpace(w.Value) != f.amd.compute:
		affected = []*function{f}
	case w.Op == OpNumVFs && strings.TrimSpace(w.Value) == "0":
		affected = f.vfs
	}
	var disturbed []*Process
	for _, f := range affected {
		disturbed = append(disturbed, k.holders(f)...)
	}
	if w.Op == OpUnbind && slices.ContainsFunc(affected, (*function).onAMDGPU) {
		disturbed = append(disturbed, slices.DeleteFunc(k.kfdUsers(), func(p *Process) bool { return slices.Contains(disturbed, p) })...)
	}
	return disturbed
}
