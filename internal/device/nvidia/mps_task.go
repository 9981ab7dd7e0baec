package nvidia

import "context"

// mpsTask is work on one GPU's daemon that runs beside the scans, and never takes the session's mu.
type mpsTask struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// startTask has run take over from the GPU's last task. The new task waits for that one to end, so that no scan has to.
// A scan is asked for when run has ended by itself.
func (s *session) startTask(address string, run func(context.Context)) *mpsTask {
	ctx, cancel := context.WithCancel(s.life)
	last, t := s.mps.tasks[address], &mpsTask{cancel, make(chan struct{})}
	s.mps.tasks = orEmpty(s.mps.tasks)
	s.mps.tasks[address] = t
	go func() {
		defer cancel()
		if last != nil {
			endTasks([]*mpsTask{last})
		}
		if ctx.Err() == nil {
			run(ctx)
		}
		if close(t.done); ctx.Err() == nil {
			s.site.Changed()
		}
	}()
	return t
}

func (t *mpsTask) ended() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// endTasks waits for some tasks to end, each of which gives up a program that cannot be killed after exitTime.
func endTasks(tasks []*mpsTask) {
	for _, t := range tasks {
		t.cancel()
	}
	for _, t := range tasks {
		<-t.done
	}
}
