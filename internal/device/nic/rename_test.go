package nic_test

import (
	"path"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nic"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

const card, kernelName, udevName = "0000:01:00.0", "eth1", "enp1s0"

// beforeRead calls a hook before each read of a file.
type beforeRead struct {
	host.Reader
	hook func(file string)
}

func (r beforeRead) ReadFile(file string) ([]byte, error) {
	r.hook(file)
	return r.Reader.ReadFile(file)
}

func TestAnInterfaceIsReadWholeThoughUdevRenamesIt(t *testing.T) {
	for _, attribute := range []string{"mtu", "flags", "type", "addr_assign_type"} {
		t.Run(attribute, func(t *testing.T) {
			simulator, machine := simhost.Start(t, simhost.QEMU())
			f := &device.Function{Address: card, Kind: v1alpha1.KindNIC, Driver: "igb"}
			require.NoError(t, nic.Discover(beforeRead{machine, func(file string) {
				if dir, name := path.Split(file); name == attribute && path.Base(dir) == kernelName {
					require.NoError(t, simulator.Rename(kernelName, udevName))
				}
			}}, f))
			require.Equal(t, []string{udevName}, f.Net.Interfaces)
			require.Equal(t, 1500, f.Net.MTU)
			require.Equal(t, new(false), f.Net.LinkUp)
			require.Equal(t, v1alpha1.LinkEthernet, f.Net.LinkType)
		})
	}
}

func TestAStepFollowsAnInterfaceThatUdevRenames(t *testing.T) {
	simulator, machine := simhost.Start(t, simhost.QEMU())
	simulator.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Target == kernelName {
			if err := simulator.Rename(kernelName, udevName); err != nil {
				return err
			}
		}
		return apply()
	})
	f := &device.Function{Address: card, Kind: v1alpha1.KindNIC, Driver: "igb"}
	step := device.Step{Action: device.ActionSetMTU, Function: f, Goal: device.Goal{Setting: device.SettingMTU, Value: "4000"}}
	require.NoError(t, nic.SetInterface(machine, step))
	state, _ := simulator.Device(card)
	require.Equal(t, 4000, state.MTU)
}
