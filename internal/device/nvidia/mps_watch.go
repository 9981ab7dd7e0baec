package nvidia

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/device/nvidia/nvml"
)

const (
	// mpsProbeInterval is how often a daemon is asked a question, and mpsAnswerTime how long it may take to answer.
	mpsProbeInterval = 30 * time.Second
	mpsAnswerTime    = 10 * time.Second
	// mpsLogSize is how large a daemon's log may grow. It is in memory, and each question adds to it.
	mpsLogSize = 1 << 20
)

var (
	errSilent       = errors.New("it does not answer")
	errNotListening = errors.New("its socket has been removed")
)

// mpsWatch watches a daemon that is serving, and that daemon's keeper. It ends no process but its own probe.
type mpsWatch struct {
	// daemon is as it was when the watch began.
	daemon  *mpsDaemon
	driver  *installation
	gpu     nvml.GPU
	changed func()

	task *mpsTask
	// trouble says why the GPU is to get no new pod although its daemon runs, or is nil.
	trouble atomic.Pointer[error]
}

// run keeps one probe waiting for as long as the daemon is silent. Further ones would fill the socket's queue.
func (w *mpsWatch) run(ctx context.Context) {
	var probes sync.WaitGroup
	defer probes.Wait()
	d, ticker, answers := *w.daemon, time.NewTicker(mpsPollInterval), make(chan error, 1)
	defer ticker.Stop()
	users, user := findUsers(d.machine, d.address), ""
	// A pod that empties its /tmp removes the socket. Only the probe tells that of a daemon whose socket has another name.
	socket := d.hostPipes() + "/control"
	hadSocket := d.machine.Exists(socket)
	var asked, due time.Time
	var answer error
	for ctx.Err() == nil {
		if asked.IsZero() && time.Now().After(due) {
			asked = time.Now()
			probes.Go(func() { answers <- w.probe(ctx) })
		}
		select {
		case <-ctx.Done():
			return
		case answer = <-answers:
			asked, due = time.Time{}, time.Now().Add(mpsProbeInterval)
		case <-ticker.C:
		}
		if !d.alive() {
			w.changed()
			continue
		}
		if hadSocket && !d.machine.Exists(socket) {
			answer = errNotListening
		}
		trouble := w.restoreKeeper(ctx, &d)
		if !asked.IsZero() && time.Since(asked) > mpsAnswerTime {
			trouble = errSilent
		}
		var err error
		if trouble != nil && !users.has(user) {
			user, err = users.first()
		}
		switch {
		case ctx.Err() != nil:
		case answer != nil: // CUDA now runs without MPS, so the recovery must forbid that at once.
			w.giveUp(&d, answer)
		case trouble == nil:
			w.report(nil)
		case user == "" && err == nil:
			w.giveUp(&d, trouble)
		default:
			w.report(fmt.Errorf("%w, and process %s (%s) still has the GPU open. Let the GPU's pods finish, or delete them", trouble, user, users.command(user)))
		}
	}
}

// probe returns once the daemon has answered, or cannot be found. Any other failure counts as silence.
func (w *mpsWatch) probe(ctx context.Context) error {
	d := w.daemon
	defer w.trimLog()
	return wait.PollUntilContextCancel(ctx, mpsAnswerTime/3, true, func(ctx context.Context) (bool, error) {
		var output string
		command, err := d.command(w.driver, w.gpu)
		if command.Input = "get_default_active_thread_percentage\n"; err == nil {
			output, err = d.run(ctx, command)
		}
		if strings.Contains(output, "Cannot find MPS control daemon") {
			return false, errNotListening
		}
		return err == nil && output != "", nil
	})
}

func (w *mpsWatch) trimLog() {
	m, file := w.daemon.machine, w.daemon.hostPipes()+"-log/control.log"
	if info, err := m.Stat(file); err == nil && info.Size() > mpsLogSize {
		if local, err := m.Files().Path(file); err == nil {
			_ = os.Truncate(local, 0) // The next probe tries again.
		}
	}
}

// restoreKeeper replaces a keeper that has died, which no client notices.
func (w *mpsWatch) restoreKeeper(ctx context.Context, d *mpsDaemon) error {
	if d.has(d.Keeper) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, mpsRunTime)
	defer cancel()
	next := *d
	var err error
	if next.Keeper, err = d.keep(ctx, w.driver, w.gpu, d.PID); err == nil {
		err = next.save()
	}
	if err != nil {
		return fmt.Errorf("its second instance cannot start (%w)", err)
	}
	*d = next
	slog.Info("Replaced the second instance of an MPS daemon", "device", d.address, "pid", d.Keeper)
	return nil
}

// giveUp has the next scan treat the daemon as dead, be it a new agent's.
func (w *mpsWatch) giveUp(d *mpsDaemon, cause error) {
	failed := *d
	if failed.Failed = true; failed.save() == nil { // Otherwise the next round tries again.
		*d = failed
	}
	w.trouble.Store(&cause)
	w.changed()
}

func (w *mpsWatch) report(trouble error) {
	var now *error
	if trouble != nil {
		now = &trouble
	}
	was := w.trouble.Swap(now)
	if same := was == now || was != nil && now != nil && (*was).Error() == trouble.Error(); !same {
		w.changed()
	}
}
