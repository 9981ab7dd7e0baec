// Package clustertest writes tests on the cluster tier.
//
// The tests of a package share one cluster. Each makes a Scenario, whose nodes, policies and pods
// are invisible to the others, so they can run in parallel. A test that stops the operator or the
// API server must not call t.Parallel.
package clustertest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/internal/lab/cluster"
)

// Main is the body of a TestMain. It starts a cluster in a temporary directory, stores it in
// shared and runs the tests. If one fails, the directory is kept. Each of prepare sees the
// options once they have that directory.
//
// The cluster runs the test binary as its operator and agents, and Main does that job too.
func Main(m *testing.M, shared **cluster.Cluster, options cluster.Options, prepare ...func(*cluster.Options) error) int {
	run := func() error { return runTests(m, shared, options, prepare) }
	root := &cobra.Command{SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(cluster.Commands(options.MoreVendors...)...)
	// go test passes only flags. A command that is unknown must fail, and not run all the tests again.
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		run = func() error {
			ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
			defer stop()
			return root.ExecuteContext(ctx)
		}
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func runTests(m *testing.M, shared **cluster.Cluster, options cluster.Options, prepare []func(*cluster.Options) error) error {
	// These tests mostly wait, so more of them can run at once than there are processors. -parallel still wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		return err
	}
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())
	var err error
	if options.Dir, err = os.MkdirTemp("", "riser-lab-"); err != nil {
		return err
	}
	for _, step := range prepare {
		if err := step(&options); err != nil {
			return err
		}
	}
	if *shared, err = cluster.Start(context.Background(), options); err != nil {
		return err
	}
	if m.Run() != 0 {
		return errors.Join(fmt.Errorf("the cluster's logs and hosts are in %s", options.Dir), (*shared).Stop())
	}
	return errors.Join((*shared).Stop(), os.RemoveAll(options.Dir))
}
