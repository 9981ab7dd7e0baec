package simhost

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
)

// OpRecoverGPU is a read of the file in debugfs that resets an AMD GPU's XGMI hive. An interceptor's
// EPERM or ENOENT fails the read. Any other error of its is the result of the reset, which the file holds.
const OpRecoverGPU Op = "amdgpu_gpu_recover"

func (f *function) recoverFile() string {
	return fmt.Sprint("sys/kernel/debug/dri/", f.minors["drm"], "/", OpRecoverGPU)
}

func (m *machine) recoverGPU(file string) ([]byte, error) {
	reply, err := m.call(context.Background(), "RecoverGPU", Request{Name: file})
	switch {
	case err == nil:
		return []byte("0\n"), nil
	case reply.Errno == 0:
		return nil, err
	case errors.Is(err, syscall.EPERM), errors.Is(err, syscall.ENOENT):
		return nil, &fs.PathError{Op: "open", Path: file, Err: reply.Errno}
	default:
		return fmt.Appendln(nil, -int(reply.Errno)), nil
	}
}

func (s systemCalls) RecoverGPU(request Request, reply *Reply) error {
	s.host.mu.Lock()
	w := Write{Op: OpRecoverGPU}
	for _, f := range s.host.kernel.functions {
		if f.onAMDGPU() && "/"+f.recoverFile() == request.Name {
			w.Device = f.Address
		}
	}
	s.host.mu.Unlock()
	if w.Device == "" {
		reply.fail(syscall.ENOENT)
		return nil
	}
	reply.fail(s.host.write(w, request.BootID))
	return nil
}

// recoverHive resets a GPU and its hive, whoever uses them. Counts stay. Compute modes go back to the
// first, as under a driver that does not restore them. The reset fails if a member stays lost.
func (k *kernel) recoverHive(f *function) (err error) {
	if !f.onAMDGPU() {
		return syscall.ENOENT
	}
	for _, member := range k.hive(f) {
		wasPending, cured := member.hasAMDFault(FaultRemapPending), *member.AMDGPU
		cured.faults = slices.DeleteFunc(slices.Clone(cured.faults), func(fault Fault) bool { return fault.Until == UntilReset })
		member.AMDGPU = &cured
		member.resetLink()
		if wasPending && !member.hasAMDFault(FaultRemapPending) {
			member.amd.reservedPages++
		}
		member.countErrors(cured.faults...)
		member.amd.compute = member.computeModes()[0]
		if member.hasAMDFault(FaultLost) {
			err = syscall.ETIME
		}
	}
	k.amd.generation++
	return err
}

// disturbedByRecovery returns the hive's holders, and every user of KFD: a reset stops their queues on all GPUs for good.
func (k *kernel) disturbedByRecovery(f *function) []*Process {
	if !f.onAMDGPU() {
		return nil
	}
	users := k.kfdUsers()
	for _, member := range k.hive(f) {
		users = append(users, k.holders(member)...)
	}
	return slices.DeleteFunc(slices.Clone(k.processes), func(p *Process) bool { return !slices.Contains(users, p) })
}
