//go:build kernel

package kernel

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/internal/lab/guest"
)

const (
	// waitTimeout bounds every wait. It is less than the agent's resync interval, so what happens in time
	// was driven by an event.
	waitTimeout = 4 * time.Minute
	// dumpTimeout bounds the saving of a failed test's state.
	dumpTimeout = time.Minute
)

// lab is the guest and its cluster, as one test sees them. Its methods end the test if they fail.
type lab struct {
	*testing.T
	guest  *guest.Guest
	client client.WithWatch
}

// boot starts the guest with the images of Riser and the workload. If the test fails, its logs are kept.
func boot(t *testing.T, options guest.Options) lab {
	l := lab{T: t}
	dir, err := os.MkdirTemp("", "riser-kernel-")
	l.ok(err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the logs are in", filepath.Join(dir, "logs"))
		} else {
			l.ok(os.RemoveAll(dir))
		}
	})
	options.Dir, options.Images = dir, []string{"riser.io/riser/cmd/riser", "riser.io/riser/test/kernel/workload"}
	l.guest, err = guest.Start(t.Context(), options)
	l.ok(err)
	t.Cleanup(func() {
		defer func() { l.ok(l.guest.Stop()) }()
		if t.Failed() {
			l.dump(filepath.Join(dir, "logs"))
		}
	})

	log.SetLogger(logr.Discard()) // Or controller-runtime prints a stack trace to ask for one.
	l.client, err = l.guest.ControlPlane.ObjectClient()
	l.ok(err)
	return l
}

// step runs a subtest on which the later ones build.
func (l lab) step(name string, test func(lab)) {
	if !l.Run(name, func(t *testing.T) { test(lab{t, l.guest, l.client}) }) {
		l.FailNow()
	}
}

func (l lab) ok(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

// equal lets the test go on.
func (l lab) equal(what string, got, want any) {
	l.Helper()
	if err := differ(what, got, want); err != nil {
		l.Error(err)
	}
}

func differ(what string, got, want any) error {
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return nil
}

// timeout returns how long a wait may take. The end of "go test -timeout" is a panic that
// skips every cleanup, so a wait ends early enough for the dump.
func (l lab) timeout() time.Duration {
	if end, limited := l.Deadline(); limited {
		return min(waitTimeout, time.Until(end)-dumpTimeout)
	}
	return waitTimeout
}

// eventually waits until check returns nil.
func (l lab) eventually(check func() error) {
	l.Helper()
	timeout := l.timeout()
	for deadline := time.Now().Add(timeout); ; time.Sleep(500 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			l.Fatalf("after %s: %v", timeout.Round(time.Second), err)
		}
	}
}

// sh runs a script in the guest, and returns what it printed.
func (l lab) sh(script string, args ...string) string {
	l.Helper()
	ctx, cancel := context.WithTimeout(l.Context(), l.timeout())
	defer cancel()
	output, err := l.guest.Run(ctx, script, args...)
	l.ok(err)
	return strings.TrimSpace(output)
}
