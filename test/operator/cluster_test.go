package operator_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator"
)

// instance is one run of the operator.
type instance struct {
	// stop returns once the operator has.
	stop func()
	// ahead is how far its clock is ahead of the real one.
	ahead atomic.Int64
	// cutOff makes its requests fail, as if its process had died.
	cutOff atomic.Bool
	// delay, if set, is called before each request is sent.
	delay atomic.Pointer[func(*http.Request)]
	// forbidden is the last request that RBAC refused, which no test expects.
	forbidden atomic.Value
	// sawOutage excuses that: an API server that is starting forbids everything.
	sawOutage bool

	mu       sync.Mutex
	requests []string
	log      []string
}

func (o *instance) Now() time.Time                  { return time.Now().Add(time.Duration(o.ahead.Load())) }
func (o *instance) Since(t time.Time) time.Duration { return o.Now().Sub(t) }

// sent returns its requests so far, as "METHOD path", but for watches and those about the Lease.
func (o *instance) sent() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.requests)
}

func (o *instance) writes() []string {
	return slices.DeleteFunc(o.sent(), func(r string) bool { return strings.HasPrefix(r, "GET ") })
}

// logged expects one line of the log to have all of the words.
func (o *instance) logged(words ...string) expectation {
	return func() error {
		o.mu.Lock()
		defer o.mu.Unlock()
		for _, line := range o.log {
			if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
				return nil
			}
		}
		return fmt.Errorf("no line of the log has %q", words)
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// begin starts a test with an operator, and empties the cluster after it.
func begin(t *testing.T, options ...func(*operator.Options)) *instance {
	t.Cleanup(func() { empty(t) })
	return startOperator(t, options...)
}

func startOperator(t *testing.T, options ...func(*operator.Options)) *instance {
	t.Helper()
	o := &instance{}
	config, err := plane.ServiceAccountConfig(t.Context(), namespace, "riser-operator", nil)
	must(t, err)
	progress := newProgress()
	operators.Store(progress, nil)
	config.Wrap(progress.follow)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if o.cutOff.Load() {
				return nil, errors.New("cut off by the test")
			}
			if !strings.Contains(r.URL.Path, "/leases") && !r.URL.Query().Has("watch") {
				o.mu.Lock()
				o.requests = append(o.requests, r.Method+" "+r.URL.Path)
				o.mu.Unlock()
			}
			if delay := o.delay.Load(); delay != nil {
				(*delay)(r)
			}
			response, err := next.RoundTrip(r)
			if err == nil && response.StatusCode == http.StatusForbidden {
				o.forbidden.Store(r.Method + " " + r.URL.String())
			}
			return response, err
		})
	})

	opts := operator.Options{Namespace: namespace, HealthAddress: "0", LeaseDuration: 15 * time.Second, Clock: o}
	opts.Log = funcr.New(func(_, line string) {
		progress.logged(line)
		o.mu.Lock()
		defer o.mu.Unlock()
		o.log = append(o.log, line)
	}, funcr.Options{})
	for _, option := range options {
		option(&opts)
	}

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- operator.Run(ctx, config, opts) }()
	o.stop = sync.OnceFunc(func() {
		cancel()
		operators.Delete(progress)
		if err := <-done; err != nil && !o.cutOff.Load() {
			t.Errorf("the operator ended with: %v", err)
		}
	})
	t.Cleanup(func() {
		o.stop()
		if request := o.forbidden.Load(); request != nil && !o.sawOutage {
			t.Errorf("the chart's RBAC forbids %s", request)
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		if t.Failed() {
			failures := slices.DeleteFunc(o.log, func(line string) bool { return !strings.Contains(line, `"error"=`) })
			t.Logf("the operator's first errors:\n%s", strings.Join(failures[:min(len(failures), 5)], "\n"))
		}
	})
	return o
}

func empty(t *testing.T) {
	ctx := context.WithoutCancel(t.Context())
	var policies v1alpha1.DevicePolicyList
	must(t, admin.List(ctx, &policies))
	for i := range policies.Items {
		must(t, admin.Patch(ctx, &policies.Items[i], mergePatch(`{"metadata":{"finalizers":null}}`)))
	}
	for _, kind := range []client.Object{&v1alpha1.DevicePolicy{}, &v1alpha1.DeviceNode{}, &corev1.Node{}} {
		must(t, admin.DeleteAllOf(ctx, kind))
	}
	for _, in := range []string{namespace, workloads} {
		must(t, admin.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(in), client.GracePeriodSeconds(0)))
	}
	must(t, admin.DeleteAllOf(ctx, &policyv1.PodDisruptionBudget{}, client.InNamespace(workloads)))
	// The tests use the same names, so an old Event would pass for a new one.
	for _, in := range []string{corev1.NamespaceDefault, workloads} {
		must(t, admin.DeleteAllOf(ctx, &eventsv1.Event{}, client.InNamespace(in)))
	}
}

func mergePatch(body string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(body)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expectation returns nil if it is met, and otherwise says what was found.
type expectation func() error

func all(expectations []expectation) error {
	var errs []error
	for _, expect := range expectations {
		errs = append(errs, expect())
	}
	return errors.Join(errs...)
}

// eventually waits until all expectations are met at once.
func eventually(t *testing.T, expectations ...expectation) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		err := all(expectations)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

type object[T any] interface {
	*T
	client.Object
}

// matches reads a cluster-scoped object, and expects describe to say want of it.
func matches[T any, P object[T]](t *testing.T, name, what, want string, describe func(P) string) expectation {
	return func() error {
		o := P(new(T))
		if err := admin.Get(t.Context(), client.ObjectKey{Name: name}, o); err != nil {
			return err
		}
		if got := describe(o); got != want {
			return fmt.Errorf("%s of %s: got %q, want %q", what, name, got, want)
		}
		return nil
	}
}

func gone[T any, P object[T]](t *testing.T, name string) expectation {
	return func() error {
		o := P(new(T))
		if err := admin.Get(t.Context(), client.ObjectKey{Name: name}, o); err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("%s still exists: %+v", name, o)
	}
}

// edit changes a cluster-scoped object as an admin would.
func edit[T any, P object[T]](t *testing.T, name string, change func(P)) {
	t.Helper()
	must(t, retry.RetryOnConflict(patiently, func() error {
		o := P(new(T))
		if err := admin.Get(t.Context(), client.ObjectKey{Name: name}, o); err != nil {
			return err
		}
		change(o)
		return admin.Update(t.Context(), o)
	}))
}

var patiently = wait.Backoff{Steps: 100, Duration: 10 * time.Millisecond}

func remove[T any, P object[T]](t *testing.T, name string) {
	t.Helper()
	o := P(new(T))
	o.SetName(name)
	must(t, admin.Delete(t.Context(), o))
}

func hasEvent(t *testing.T, regarding, reason string) expectation {
	return func() error {
		var events eventsv1.EventList
		if err := admin.List(t.Context(), &events, client.MatchingFields{"regarding.name": regarding, "reason": reason}); err != nil {
			return err
		}
		if len(events.Items) == 0 {
			return fmt.Errorf("no Event %s regards %s", reason, regarding)
		}
		return nil
	}
}
