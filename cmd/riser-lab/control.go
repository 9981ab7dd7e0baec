package main

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"strings"

	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/cluster"
)

// controlSocket, in a lab's directory, is where `up` takes the requests of the other commands.
const controlSocket = "/control.sock"

// Control is what a running lab does for the other commands. Its exported methods are called through net/rpc.
type Control struct{ cluster *cluster.Cluster }

// serveControl takes requests until stop is called.
func serveControl(dir string, c *cluster.Cluster) (stop func() error, err error) {
	server, root := rpc.NewServer(), host.NewRoot(dir)
	if err := server.Register(&Control{c}); err != nil {
		return nil, err
	}
	listener, err := root.Listen(controlSocket)
	if err != nil {
		return nil, fmt.Errorf("listening in %s: %w", dir, err)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go server.ServeConn(conn)
		}
	}()
	return func() error { return errors.Join(listener.Close(), root.Remove(controlSocket)) }, nil
}

// callControl calls a method of the lab that runs in dir.
func callControl(ctx context.Context, dir, method string, request any) error {
	if dir == "" {
		return errors.New("--dir must name the directory of a running lab")
	}
	conn, err := host.NewRoot(dir).Dial(ctx, controlSocket)
	if err != nil {
		return fmt.Errorf("no lab is ready in %s. Start one with `riser-lab up --dir %[1]s`", dir)
	}
	client := rpc.NewClient(conn)
	defer client.Close()
	select {
	case call := <-client.Go("Control."+method, request, &struct{}{}, nil).Done:
		return call.Error
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Control) node(name string) (*cluster.Node, error) {
	var names []string
	for _, n := range c.cluster.Nodes() {
		if n.Name == name {
			return n, nil
		}
		names = append(names, n.Name)
	}
	return nil, fmt.Errorf("the lab has no node %q: choose one of %s", name, strings.Join(names, ", "))
}
