package journal_test

import (
	"encoding/json"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

func TestEachKindOfFaultInVersion1Migrates(t *testing.T) {
	const address = "0000:18:00.0"
	const none, reset, reboot = v1alpha1.RecoveryNone, v1alpha1.RecoveryReset, v1alpha1.RecoveryReboot
	at := time.Date(2026, 9, 1, 12, 0, 0, 5, time.UTC)
	for _, test := range []struct {
		key, message, vanishedFrom string
		want                       device.Fault
	}{
		{
			key: `xid 79 "580.65.06" 1788264000000000005 true`, message: "it reported XID 79. Reset it, or reboot the node",
			want: device.Fault{Code: device.FaultXID, Number: 79, DriverVersion: "580.65.06", Since: at, Acknowledged: true, Recovery: reset},
		},
		{
			key: "ecc 12", message: "its count of uncorrectable ECC errors is 12. Reset it, or reboot the node",
			want: device.Fault{Code: device.FaultECC, Count: 12, Recovery: reset},
		},
		{
			key: "recovery DrainP2P", message: "its driver asks for the recovery action DrainP2P. Reset it, or reboot the node",
			want: device.Fault{Code: device.FaultRecoveryAction, Action: "DrainP2P", Recovery: reset},
		},
		{
			key: "fabric", message: "it could not register with Fabric Manager (Timeout (10)). See that service's log",
			want: device.Fault{Code: device.FaultFabric, Detail: "Timeout (10)", Recovery: none},
		},
		{
			key: "cdi", message: "its files for containers cannot be listed (the device file /dev/nvidia0 is missing). Check the driver's installation",
			want: device.Fault{Code: device.FaultDriverFiles, Detail: "the device file /dev/nvidia0 is missing", Recovery: none},
		},
		{
			key: "ras mp0=2, umc=1", message: "it counted uncorrectable errors (mp0=2, umc=1). Reboot the node, and if they come back, replace the GPU",
			want: device.Fault{Code: device.FaultRAS, Detail: "mp0=2, umc=1", Count: 3, Recovery: reboot},
		},
		{
			key: "lost", message: "it is lost: the driver cannot reach it. See the kernel's log, and reboot the node",
			want: device.Fault{Code: device.FaultLost, Detail: "it is lost: the driver cannot reach it", Recovery: reboot},
		},
		{
			key: "lost 2026-09-01T12:00:00.000000005Z", message: "KFD no longer lists it. Reboot the node, and if that does not help, check the hardware",
			want: device.Fault{Code: device.FaultLost, Detail: "KFD no longer lists it", Since: at, Recovery: reboot},
		},
		{vanishedFrom: "amd.com/gpu", want: device.Fault{Code: device.FaultOffBus, Recovery: reboot}},
	} {
		t.Run(string(test.want.Code), func(t *testing.T) {
			stored, err := json.Marshal(map[string]any{"key": test.key, "message": test.message, "bootID": "b", "cleared": true, "vanishedFrom": test.vanishedFrom})
			require.NoError(t, err)
			j, err := journal.Load(withJournal(t, []byte(`{"version": 1, "memory": {"faults": {"`+address+`": `+string(stored)+`}}}`)))
			require.NoError(t, err)
			require.Equal(t, []plan.Fault{{Fault: test.want, BootID: "b", Cleared: true, VanishedFrom: test.vanishedFrom}}, j.State.Faults[address])
			if test.message != "" { // The advice now comes from the repair.
				require.Regexp(t, "^"+regexp.QuoteMeta(test.want.String()), test.message)
			}
		})
	}
}

func TestADriverAndItsChangeInVersion1Migrate(t *testing.T) {
	for stored, want := range map[string]plan.Operation{
		`{"hash": "h", "targets": {"amd": "t"}, "policies": ["p"], "begun": true, "working": ["0000:0c:00.0"]}`: {
			Reason: v1alpha1.ChangeForDriver, Phase: v1alpha1.ChangeDraining, Hash: "h",
			Targets: map[string]string{"amd": "t"}, Policies: []string{"p"}, Working: []string{"0000:0c:00.0"},
		},
		`{"hash": "h", "targets": {"amd": "t", "reboot": "iommu=on"}, "policies": ["p"]}`: {
			Reason: v1alpha1.ChangeForIOMMU, Hash: "h", Targets: map[string]string{"amd": "t", "reboot": "iommu=on"}, Policies: []string{"p"},
		},
	} {
		j, err := journal.Load(withJournal(t, []byte(`{"version": 1, "memory": {"change": `+stored+`,
			"originals": {"amd": {"vendor": "1002", "deviceID": "", "settings": {"driverConfig": {"value": "", "policy": "p"}}}}}}`)))
		require.NoError(t, err)
		require.Equal(t, []plan.Operation{want}, j.State.Operations)
		require.Equal(t, map[v1alpha1.Vendor]string{v1alpha1.VendorAMD: "p"}, j.State.Drivers)
		require.Empty(t, j.State.Originals)
	}
}
