package nvidia_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/simhost"
)

func TestScansDoNotWaitForTheLibraryToStartAroundAReset(t *testing.T) {
	for name, slowDown := range map[string]func(*rig){
		"before": func(r *rig) { r.NVIDIA().SetHung(true) },
		"after": func(r *rig) {
			r.Intercept(func(w simhost.Write, apply func() error) error {
				if w.Op == simhost.OpNVIDIAReset {
					defer r.NVIDIA().SetHung(true)
				}
				return apply()
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, simhost.LayoutUbuntu)
			r.ready()
			slowDown(r)
			result := make(chan error, 1)
			go func() { result <- r.reset(1) }()
			require.Eventually(t, func() bool { return r.NVIDIA().Starting() > 0 }, time.Minute, 10*time.Millisecond)
			require.Contains(t, r.ready().GPUs, gpu1)
			require.Equal(t, 1, r.NVIDIA().Starting(), "the scan has started no child of its own")
			require.Empty(t, result)
			r.NVIDIA().SetHung(false)
			require.NoError(t, <-result)
			require.Equal(t, 1, r.NVIDIA().Sessions())
		})
	}
}
