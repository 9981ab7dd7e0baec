package simhost

import "context"

// podUpper is an upper device in a process's own namespace. Sysfs does not show it.
type podUpper struct {
	owner *Process
	kind  string
}

// StackInterface gives the process's namespace an interface of a kind such as macvlan, on top of
// one in the host's namespace. It lasts until the process exits, or the lower interface goes.
func (p *Process) StackInterface(lower, kind string) error {
	return p.update(func(k *kernel) error {
		return k.withLink(lower, func(f *function) error {
			f.link.podUppers = append(f.link.podUppers, podUpper{p, kind})
			return nil
		})
	})
}

func (m *machine) UppersElsewhere() (map[string]string, error) {
	reply, err := m.call(context.Background(), "UppersElsewhere", Request{})
	return reply.Uppers, err
}

func (s systemCalls) UppersElsewhere(_ Request, reply *Reply) error {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	reply.Uppers = map[string]string{}
	for _, f := range s.host.kernel.functions {
		if f.visible() && len(f.link.podUppers) > 0 {
			reply.Uppers[f.Interface.Name] = f.link.podUppers[0].kind
		}
	}
	return nil
}
