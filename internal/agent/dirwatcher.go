package agent

import (
	"context"
	"fmt"
	"strings"

	"github.com/fsnotify/fsnotify"

	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/timelimit"
)

// dirWatcher notices a kubelet's restart, other plugins' sockets, and edits to Riser's own files.
type dirWatcher struct {
	root    *host.Root
	dirs    []string
	watcher *fsnotify.Watcher
	limit   *timelimit.Limit
}

func newDirWatcher(root *host.Root, dirs []string) (*dirWatcher, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watching the kubelet's directories: %w. Raise fs.inotify.max_user_instances on the node", err)
	}
	return &dirWatcher{root: root, dirs: dirs, watcher: watcher, limit: timelimit.New(diskTimeout)}, nil
}

// renew watches the directories that exist by now. A missing directory is made by the code that needs it, and a pass follows.
func (w *dirWatcher) renew() {
	// The resync finds what a missing watch lets pass.
	_ = w.limit.Do("renew", func() error {
		for _, dir := range w.dirs {
			if local, err := w.root.Path(dir); err == nil {
				_ = w.watcher.Add(local)
			}
		}
		return nil
	})
}

func (w *dirWatcher) run(ctx context.Context, changed func()) error {
	for {
		select {
		case <-ctx.Done():
			return w.watcher.Close()
		case event := <-w.watcher.Events:
			if shouldWake(event) {
				changed()
			}
		case <-w.watcher.Errors: // Events were lost.
			changed()
		}
	}
}

// shouldWake leaves out the agent's sockets and temporary files. A registration or a write that fails
// would otherwise be woken by its own files, without pause.
func shouldWake(event fsnotify.Event) bool {
	return !event.Has(fsnotify.Chmod) && !deviceplugin.IsOwnSocket(event.Name) && !strings.HasSuffix(event.Name, host.TempSuffix)
}
