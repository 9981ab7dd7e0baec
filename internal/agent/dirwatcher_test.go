package agent

import (
	"testing"

	"github.com/fsnotify/fsnotify"
	"github.com/stretchr/testify/require"
)

func TestTheAgentsOwnFailuresDoNotWakeIt(t *testing.T) {
	for file, wakes := range map[string]bool{
		"/var/run/cdi/riser_example.com_vf.json":       true,
		"/var/lib/kubelet/device-plugins/kubelet.sock": true,
		"/var/run/cdi/riser_example.com_vf.json.tmp":   false,
		"/var/lib/kubelet/device-plugins/riser-1.sock": false,
	} {
		for _, op := range []fsnotify.Op{fsnotify.Create, fsnotify.Remove} {
			require.Equal(t, wakes, shouldWake(fsnotify.Event{Name: file, Op: op}), file)
		}
	}
}
