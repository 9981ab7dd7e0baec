package nvml

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"time"
)

// How long the library may take. Without nvidia-persistenced, opening it starts every GPU.
const (
	readLimit   = 30 * time.Second
	changeLimit = 2 * time.Minute
)

// Options say which library to load, and where.
type Options struct {
	// Machine is a host.Machine, and Files are its files.
	Machine interface {
		Helper(name string) (string, error)
	}
	Files interface {
		Path(path string) (string, error)
	}
	// Library is the host's path of libnvidia-ml.so.1.
	Library string
	// OnXID, unless nil, is called with each XID in turn, from a goroutine of the client's.
	OnXID func(XID)
	// OnChange, which needs OnXID, is called likewise when a survey is likely to find something new.
	OnChange func()
}

// Client is one child process. It is safe for concurrent use.
//
// A call that outlasts its own limit, or its context's deadline, kills the child. Once the child
// has ended every call fails, and it takes a new Client to go on.
type Client struct {
	*child
	options Options
}

// Start starts a child and has it load the library. ctx bounds only that.
func Start(ctx context.Context, options Options) (*Client, error) {
	program, programErr := options.Machine.Helper(Program)
	root, rootErr := options.Files.Path("/")
	library, libraryErr := options.Files.Path(options.Library)
	if err := errors.Join(programErr, rootErr, libraryErr); err != nil {
		return nil, err
	}
	started, err := startChild(program)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", Program, err)
	}
	c := &Client{started, options}
	if _, err := call[struct{}](ctx, c, changeLimit, "Open", OpenRequest{Root: root, Library: library}); err != nil {
		return nil, errors.Join(fmt.Errorf("loading %s: %w", options.Library, err), c.Close())
	}
	if options.OnXID != nil {
		go c.relayEvents()
	}
	return c, nil
}

// Survey reads the driver and every GPU. A GPU that SetMIG is changing shows as it last did.
func (c *Client) Survey(ctx context.Context) (Survey, error) {
	return call[Survey](ctx, c, readLimit, "Survey", struct{}{})
}

// Measure reads a whole GPU's use, temperature and power.
func (c *Client) Measure(ctx context.Context, uuid string) (Readings, error) {
	return call[Readings](ctx, c, readLimit, "Measure", uuid)
}

// Edits returns the CDI edits for the GPUs and slices with the given UUIDs. paths are the host's.
// A device whose nodes are missing under paths.DevRoot fails alone.
func (c *Client) Edits(ctx context.Context, paths Paths, uuids []string) (Edits, error) {
	var driverErr, devErr error
	paths.DriverRoot, driverErr = c.options.Files.Path(paths.DriverRoot)
	paths.DevRoot, devErr = c.options.Files.Path(paths.DevRoot)
	if err := errors.Join(driverErr, devErr); err != nil {
		return Edits{}, err
	}
	return call[Edits](ctx, c, readLimit, "Edits", EditsRequest{Paths: paths, UUIDs: uuids})
}

// SetMIG gives a GPU a layout. Instances that are already as asked are kept, and each becomes
// one slice unless it is split. After a failure, another call goes on from wherever this one stopped.
// pending is true if the mode changes only at the GPU's next reset, so that nothing was created.
func (c *Client) SetMIG(ctx context.Context, uuid string, layout Layout) (pending bool, err error) {
	return call[bool](ctx, c, changeLimit, "SetMIG", MIGRequest{UUID: uuid, Layout: layout})
}

// Persistent reports whether the GPU at an address is in persistence mode.
func (c *Client) Persistent(ctx context.Context, address string) (bool, error) {
	return call[bool](ctx, c, readLimit, "Persistent", address)
}

// SetPersistent sets the kernel's own persistence mode. It does not reach nvidia-persistenced.
func (c *Client) SetPersistent(ctx context.Context, address string, on bool) error {
	_, err := call[struct{}](ctx, c, readLimit, "SetPersistent", PersistenceRequest{Address: address, On: on})
	return err
}

// relayEvents ends the child if it can no longer watch, since silence would pass for health.
func (c *Client) relayEvents() {
	for {
		switch event, err := call[Event](context.Background(), c, readLimit, "AwaitEvent", struct{}{}); {
		case err != nil:
			c.kill(fmt.Errorf("watching for XIDs: %w", err))
			return
		case event.XID != nil:
			c.options.OnXID(*event.XID)
		case event.Changed && c.options.OnChange != nil:
			c.options.OnChange()
		}
	}
}

func call[Reply any](ctx context.Context, c *Client, limit time.Duration, method string, request any) (Reply, error) {
	var none Reply
	if err := errors.Join(c.Err(), ctx.Err()); err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var reply Reply
	answered := make(chan error, 1)
	// Even sending blocks if the child has stopped reading.
	go func() { answered <- c.rpc.Call(Service+"."+method, request, &reply) }()

	select {
	case err := <-answered:
		if _, refused := errors.AsType[rpc.ServerError](err); err == nil || refused {
			return reply, err
		}
		// The pipe broke. How the child ended says more than that.
		select {
		case <-c.exited:
		case <-ctx.Done():
			c.kill(fmt.Errorf("talking to %s: %w", Program, err))
		}
	case <-c.Done():
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			return none, ctx.Err()
		}
		c.kill(fmt.Errorf("%s was killed: %w", Program, ErrHung))
	}
	return none, c.Err()
}
