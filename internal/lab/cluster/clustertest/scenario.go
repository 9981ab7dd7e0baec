package clustertest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
)

// Label is on a scenario's nodes, with its ID as the value. Its policies select by it.
const Label = "lab.riser.io/scenario"

// Scenario is one test's share of a cluster. Its methods end the test if they fail.
type Scenario struct {
	Cluster *cluster.Cluster
	// ID starts the names of its nodes, policies and pods.
	ID string

	t        testing.TB
	nodes    []*Node
	policies []*Policy
	pods     int
}

// New starts a scenario, which is removed when the test ends. It fails the test if an agent has
// crashed. After a failure it prints the policies, and each node's DeviceNode, writes and logs.
func New(t testing.TB, c *cluster.Cluster) *Scenario {
	s := &Scenario{Cluster: c, ID: "t" + strings.ToLower(rand.Text()[:5]), t: t}
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		for _, n := range s.nodes {
			for _, crash := range n.Agent.Crashes() {
				t.Errorf("the agent of %s crashed: %v", n.Name, crash)
			}
		}
		if t.Failed() {
			s.describe(ctx)
		}
		var errs []error
		for _, n := range s.nodes {
			errs = append(errs, c.RemoveNode(ctx, n.Node))
		}
		for _, p := range s.policies {
			errs = append(errs, client.IgnoreNotFound(c.Client.Delete(ctx, p.object())))
		}
		s.Check(errs...)
	})
	return s
}

// Alone starts a scenario on a cluster of its own, for a test that the shared cluster does not suit.
func Alone(t testing.TB) *Scenario {
	t.Helper()
	c, err := cluster.Start(t.Context(), cluster.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Stop(); err != nil {
			t.Error(err)
		}
	})
	return New(t, c)
}

// Check ends the test if any of errs is not nil.
func (s *Scenario) Check(errs ...error) {
	s.t.Helper()
	if err := errors.Join(errs...); err != nil {
		s.t.Fatal(err)
	}
}

// Await waits until check returns nil.
func (s *Scenario) Await(check func() error) {
	s.t.Helper()
	s.Check(cluster.Await(s.t.Context(), check))
}

func (s *Scenario) describe(ctx context.Context) {
	show := func(object client.Object) {
		if err := s.Cluster.Client.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			s.t.Log(err)
			return
		}
		object.SetManagedFields(nil)
		text, err := yaml.Marshal(object)
		if err != nil {
			text = []byte(err.Error())
		}
		s.t.Logf("%T %s:\n%s", object, object.GetName(), text)
	}
	for _, p := range s.policies {
		show(p.object())
	}
	for _, n := range s.nodes {
		show(&v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: n.Name}})
		var writes strings.Builder
		for _, w := range n.Host.Writes() {
			fmt.Fprintln(&writes, w)
		}
		s.t.Logf("writes to %s:\n%s", n.Name, lastLines(writes.String()))
		for _, log := range []string{n.Agent.Log, n.KubeletLog} {
			text, _ := os.ReadFile(log) // An agent that never started has none.
			s.t.Logf("%s:\n%s", log, lastLines(string(text)))
		}
	}
}

func lastLines(text string) string {
	const keep = 60
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-keep):], "")
}

// checkCondition returns nil if a condition has this reason, and a message that holds all the phrases.
func checkCondition(name string, condition metav1.Condition, reason v1alpha1.Reason, phrases []string) error {
	matches := condition.Status == metav1.ConditionFalse && condition.Reason == string(reason)
	for _, phrase := range phrases {
		matches = matches && strings.Contains(condition.Message, phrase)
	}
	if !matches {
		return fmt.Errorf("%s has Ready=%s, %s: %q; want False, %s, naming %q", name, condition.Status, condition.Reason, condition.Message, reason, phrases)
	}
	return nil
}
