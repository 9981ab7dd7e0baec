package inventory

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// readers is how many functions are read at once, and so how many stuck ones cost one wait.
const readers = 64

const notAnswering = "reading it in sysfs does not return"

// readAll reads every function, and leaves behind a goroutine for each read that blocks.
func (s *Scanner) readAll(ctx context.Context, addresses []string) []*device.Function {
	functions := make([]*device.Function, len(addresses))
	blocked := make([]<-chan device.Function, len(addresses))
	var group errgroup.Group
	group.SetLimit(readers)
	for i, address := range addresses {
		group.Go(func() error {
			functions[i], blocked[i] = s.readOne(ctx, address)
			return nil
		})
	}
	_ = group.Wait()

	known, stuck := map[string]device.Function{}, map[string]<-chan device.Function{}
	for i, f := range functions {
		if blocked[i] != nil {
			stuck[f.Address] = blocked[i]
		}
		if last, ok := s.known[f.Address]; ok && f.ReadError != "" {
			last.ReadError = f.ReadError
			*f = last
		}
		known[f.Address] = *f
	}
	s.known, s.stuck = known, stuck

	// A function with nothing to read was removed after it was listed.
	return slices.DeleteFunc(functions, func(f *device.Function) bool { return f.ReadError == "" && f.Vendor == "" })
}

func (s *Scanner) readOne(ctx context.Context, address string) (f *device.Function, blocked <-chan device.Function) {
	silent := &device.Function{Address: address, Kind: v1alpha1.KindOther, ReadError: notAnswering}
	if earlier, ok := s.stuck[address]; ok {
		select {
		case <-earlier:
		default:
			return silent, earlier
		}
	}
	result := make(chan device.Function, 1)
	go func() { result <- Read(s.host, address) }()
	select {
	case f := <-result:
		return &f, nil
	case <-time.After(s.patience):
	case <-ctx.Done():
	}
	return silent, result
}
