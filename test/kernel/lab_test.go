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

// patience bounds every wait. It is less than the agent's resync interval, so what happens in time
// was driven by an event.
const patience = 4 * time.Minute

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
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			l.ok(l.guest.SaveLogs(ctx))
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

// eventually waits until check returns nil.
func (l lab) eventually(check func() error) {
	l.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(500 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			l.Fatalf("after %s: %v", patience, err)
		}
	}
}

// sh runs a script in the guest, and returns what it printed.
func (l lab) sh(script string, args ...string) string {
	l.Helper()
	ctx, cancel := context.WithTimeout(l.Context(), patience)
	defer cancel()
	output, err := l.guest.Run(ctx, script, args...)
	l.ok(err)
	return strings.TrimSpace(output)
}
