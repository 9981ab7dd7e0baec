package nvidia_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

func TestADeviceFileThatCannotBeMadeCostsOnlyItsGPU(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutContainer)
	r.write("/run/nvidia/validations/.driver-ctr-ready", "")
	divided, whole := simhost.H100Address(0), simhost.H100Address(1)
	require.NoError(t, r.NVIDIA().Divide(divided, fakenvml.Instance{Profile: "3g.40gb", Start: 4}))
	mend := r.Intercept(func(w simhost.Write, apply func() error) error {
		if strings.Contains(w.String(), "nvidia-caps") {
			return syscall.ENOSPC
		}
		return apply()
	})

	survey := r.ready()
	require.Contains(t, survey.GPUs, whole)
	require.NotContains(t, survey.GPUs, divided)
	require.Contains(t, survey.Driver.Message, divided)

	mend()
	require.Len(t, r.ready().GPUs[divided].Slices, 1)
}
