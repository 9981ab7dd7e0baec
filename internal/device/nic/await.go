package nic

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// lateDriver makes its interface only after its bind has returned, once the VF's card has answered it.
const lateDriver = "iavf"

// AwaitInterfaces gives functions that were just bound some seconds to get their interfaces. A plan that
// saw none would take the MTU and the address that are to be restored for gone.
func AwaitInterfaces(ctx context.Context, r host.Reader, functions ...*device.Function) {
	const interval, timeout = 20 * time.Millisecond, 10 * time.Second
	starting := func(f *device.Function) bool {
		fresh := &device.Function{Address: f.Address}
		if fresh.Driver, _ = host.LinkName(r, pci.Path(f.Address, "driver")); fresh.Driver != lateDriver {
			return false
		}
		// The directory comes before the interface in it.
		return readInterfaces(r, fresh) != nil || fresh.Net.MTU == 0
	}
	_ = wait.PollUntilContextTimeout(ctx, interval, timeout, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(functions, starting), nil
	})
}
