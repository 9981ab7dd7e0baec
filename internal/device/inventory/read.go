package inventory

import (
	"context"
	"slices"

	"k8s.io/client-go/util/workqueue"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/timelimit"
)

// readers is how many functions are read at once, and so how many stuck functions cost one wait.
const readers = 64

// readAll reads every function, unless ctx ends first.
func (s *Scanner) readAll(ctx context.Context, addresses []string) ([]*device.Function, error) {
	functions := make([]*device.Function, len(addresses))
	workqueue.ParallelizeUntil(ctx, readers, len(addresses), func(i int) {
		f, err := timelimit.Call(s.limit, addresses[i], func() (device.Function, error) { return Read(s.host, addresses[i]), nil })
		if err != nil {
			f = device.Function{Address: addresses[i], Kind: v1alpha1.KindOther, ReadError: "reading it in sysfs does not return"}
		}
		if last, ok := s.known[f.Address]; ok && f.ReadError != "" {
			last.ReadError = f.ReadError
			f = last
		}
		functions[i] = &f
	})
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.known = map[string]device.Function{}
	for _, f := range functions {
		s.known[f.Address] = *f
	}
	// A function with nothing to read was removed after it was listed.
	return slices.DeleteFunc(functions, func(f *device.Function) bool { return f.ReadError == "" && f.Vendor == "" }), nil
}
