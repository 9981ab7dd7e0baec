package nvidia

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/lab/simhost"
)

func TestLinksGetTimeToTrainWhenFabricManagerRestarts(t *testing.T) {
	hardware := simhost.H100(1)
	for _, d := range hardware.Devices {
		if d.NVIDIAGPU != nil {
			d.NVIDIAGPU.ListsSwitch = true
		}
	}
	h, machine := simhost.Start(t, hardware)
	synctest.Test(t, func(t *testing.T) {
		s := &session{conn: &connection{started: time.Now()}}
		beforeHopper, registered := nvml.GPU{}, nvml.GPU{Fabric: nvml.Fabric{State: nvml.FabricReady}}
		for range 2 {
			manager, err := h.Spawn("nv-fabricmanage", "")
			require.NoError(t, err)
			require.False(t, s.conn.manager.missing(machine))
			require.True(t, s.linksMayBeTraining(beforeHopper))
			require.False(t, s.linksMayBeTraining(registered))

			time.Sleep(trainingTime)
			require.False(t, s.conn.manager.missing(machine))
			require.False(t, s.linksMayBeTraining(beforeHopper))
			require.NoError(t, manager.Exit())
		}
	})
}
