package agent

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/host"
)

const library = "/usr/lib/libnvidia-ml.so.1"

func TestAnAwaitedFileIsFollowedDownItsDirectories(t *testing.T) {
	dir, changed := t.TempDir(), make(chan struct{}, 100)
	a := newFileWatcher(host.NewRoot(dir), func() { changed <- struct{}{} })
	noticed := func(what string) {
		select {
		case <-changed:
		case <-time.After(time.Minute):
			t.Fatalf("%s went unnoticed", what)
		}
	}
	go a.run(t.Context())
	a.await([]string{library})
	noticed("the list")

	for _, next := range []string{"/usr", "/usr/lib", library} {
		require.Equal(t, map[string]bool{filepath.Join(dir, next): true}, a.nextEntries([]string{library}))
		require.NoError(t, os.Mkdir(filepath.Join(dir, next), 0o755))
		noticed(next)
	}
}

func TestAFileWatcherThatHangsDoesNotHoldUpTheLoop(t *testing.T) {
	a := newFileWatcher(host.NewRoot(t.TempDir()), func() {})
	a.await(nil)
	a.await([]string{library})
	require.Equal(t, []string{library}, <-a.latest)
}
