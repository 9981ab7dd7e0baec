package agent

import (
	"context"
	"path"
	"slices"

	"github.com/fsnotify/fsnotify"

	"riser.io/riser/internal/host"
)

// fileWatcher notices the files that a GPU or DRA driver waits for. They may be on a file system that hangs, so
// the watcher shares nothing with the loop. A missed event only lengthens a wait, until a poll or the resync.
type fileWatcher struct {
	root    *host.Root
	changed func()
	// latest holds a list of files that run has not taken yet.
	latest chan []string
}

func newFileWatcher(root *host.Root, changed func()) *fileWatcher {
	return &fileWatcher{root: root, changed: changed, latest: make(chan []string, 1)}
}

// await replaces the files, and never blocks as long as only one goroutine calls it.
func (w *fileWatcher) await(files []string) {
	select {
	case <-w.latest:
	default:
	}
	w.latest <- files
}

// run may outlast ctx, and is not to be waited for.
func (w *fileWatcher) run(ctx context.Context) {
	for files := []string(nil); ctx.Err() == nil; {
		files = w.follow(ctx, files)
	}
}

// follow watches until the files or their list change, and returns the list to go on with. Each
// call has a new watcher, since a watcher that keeps a path through a mount can panic.
func (w *fileWatcher) follow(ctx context.Context, files []string) []string {
	watcher, next := &fsnotify.Watcher{}, w.nextEntries(files)
	if len(next) > 0 {
		if opened, err := fsnotify.NewWatcher(); err == nil {
			defer opened.Close()
			watcher = opened
			for entry := range next {
				_ = watcher.Add(path.Dir(entry))
			}
			w.changed() // For what has come since the last look.
		}
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case latest := <-w.latest:
			if !slices.Equal(latest, files) {
				return latest
			}
		case event := <-watcher.Events:
			if next[event.Name] && !event.Has(fsnotify.Chmod) {
				return files
			}
		case <-watcher.Errors: // Events were lost.
			return files
		}
	}
}

// nextEntries returns where this process finds each file, or the first missing directory on the way to it.
func (w *fileWatcher) nextEntries(files []string) map[string]bool {
	entries := map[string]bool{}
	for _, file := range files {
		for path.Dir(file) != file && !w.root.Exists(path.Dir(file)) {
			file = path.Dir(file)
		}
		if dir, err := w.root.Path(path.Dir(file)); err == nil {
			entries[path.Join(dir, path.Base(file))] = true
		}
	}
	return entries
}
