package fakenvml

import (
	"errors"
	"slices"
)

// Interceptor stands between the library and the driver, for each call that changes a GPU's MIG
// mode or slices. It calls apply to let the call happen. If it returns an error, the call fails.
type Interceptor func(address, function string, apply func() error) error

var errRefused = errors.New("the driver refused")

// Intercept passes such calls through interceptor, with no lock of the Driver's held.
func (d *Driver) Intercept(interceptor Interceptor) { d.update(func() { d.interceptor = interceptor }) }

// intercepted answers a call, by way of the interceptor if the call divides a GPU.
func (d *Driver) intercepted(pid uint64, c call) (a answer) {
	apply := func() error {
		c.kernel = d.kernel()
		if a = d.answer(pid, c); a.result != success {
			return errRefused
		}
		return nil
	}
	intercept := apply
	if interceptor, g := d.interceptorFor(c); interceptor != nil {
		intercept = func() error { return interceptor(g.Address, c.function, apply) }
	}
	if err := intercept(); err != nil && a.result == success {
		return refuse(unknownError)
	}
	return a
}

// interceptorFor returns the interceptor and the GPU, if the call divides one.
func (d *Driver) interceptorFor(c call) (Interceptor, *gpu) {
	if !slices.Contains([]string{
		"DeviceSetMigMode", "DeviceCreateGpuInstanceWithPlacement", "GpuInstanceCreateComputeInstance", "ComputeInstanceDestroy", "GpuInstanceDestroy",
	}, c.function) {
		return nil, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, g := range d.gpus {
		if g.handle == c.args[0] || slices.ContainsFunc(g.instances, func(i *instance) bool { return i.owns(c.args[0]) }) {
			return d.interceptor, g
		}
	}
	return nil, nil
}
