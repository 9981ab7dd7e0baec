package fakenvml

import (
	"errors"
	"slices"
	"strings"
)

// Interceptor stands between a program and the driver, for each call that changes a GPU's MIG mode or slices, and
// for FunctionSetPowerLimit, FunctionReset and FunctionLaunch. It calls apply to let the call happen. If it returns an error, the call fails.
type Interceptor func(address, function string, apply func() error) error

// The functions that reset a GPU, and that run a kernel on a GPU or on one of its slices.
const (
	FunctionReset  = "PrivateReset"
	FunctionLaunch = "cuLaunchKernel"
)

var errRefused = errors.New("the driver refused")

// Intercept passes such calls through interceptor, with no lock of the Driver's held.
func (d *Driver) Intercept(interceptor Interceptor) { d.update(func() { d.interceptor = interceptor }) }

// intercepted answers a call, by way of the interceptor for each GPU that the call acts on.
func (d *Driver) intercepted(pid uint64, c call) (a answer) {
	apply := func() error {
		c.kernel = d.kernel()
		if a = d.answer(pid, c); a.result != success {
			return errRefused
		}
		return nil
	}
	intercept := apply
	interceptor, addresses := d.interceptorFor(pid, c)
	for _, address := range slices.Backward(addresses) {
		next := intercept
		intercept = func() error { return interceptor(address, c.function, next) }
	}
	if err := intercept(); err != nil && a.result == success {
		return refuse(unknownError)
	}
	return a
}

// interceptorFor returns the interceptor, and the addresses of the GPUs for which it is to be called.
func (d *Driver) interceptorFor(pid uint64, c call) (Interceptor, []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.interceptor == nil {
		return nil, nil
	}
	switch c.function {
	case FunctionReset:
		return d.interceptor, strings.Split(c.text, ",")
	case FunctionLaunch:
		if s := d.sessions[pid]; s != nil && s.cuda != nil {
			return d.interceptor, []string{s.gpus[0].Address}
		}
	case FunctionSetPowerLimit, FunctionSetComputeMode, "DeviceSetMigMode", "DeviceCreateGpuInstanceWithPlacement", "GpuInstanceCreateComputeInstance", "ComputeInstanceDestroy", "GpuInstanceDestroy":
		for _, g := range d.gpus {
			if g.handle == c.args[0] || slices.ContainsFunc(g.instances, func(i *instance) bool { return i.owns(c.args[0]) }) {
				return d.interceptor, []string{g.Address}
			}
		}
	}
	return nil, nil
}
