// Package healthtest runs the pod of health.test for each GPU that its agent offers for a test, and tells the
// agent how the pod has ended.
package healthtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// controller writes spec.testResults, and creates and deletes the tests' pods.
type controller struct {
	fleet.Env
	pods client.Client
	// timers has those of a node's tests, by the name of their pods.
	timers fleet.Table[map[string]timer]
}

// timer has when the operator first saw a test asked for, and running. The times in a pod's status are of no
// use for this, since the node's clock may be wrong.
type timer struct{ asked, running time.Time }

// Register adds the controller to the manager.
func Register(ctx context.Context, env fleet.Env) error {
	local, err := newCluster(ctx, env)
	if err != nil {
		return fmt.Errorf("setting up the cache of the tests' pods: %w", err)
	}
	c := &controller{Env: env, pods: local.GetClient()}
	podChanges := source.Kind[client.Object](local.GetCache(), &corev1.Pod{}, fleet.ByNode())
	return errors.Join(env.Manager.Add(local), env.NodeController("healthtest", fleet.Resources).WatchesRawSource(podChanges).Complete(fleet.Reconciler(c.reconcile)))
}

// reconcile takes one node's tests a step further. A result is stored before its pod goes, so a restart loses none.
func (c *controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	s, err := c.View.State(ctx, key.Name)
	if err != nil {
		return 0, err
	}
	var pods corev1.PodList
	if err := c.pods.List(ctx, &pods, client.MatchingFields{fleet.NodeNameField: key.Name}); err != nil {
		return 0, fmt.Errorf("listing the tests' pods of node %s: %w", key.Name, err)
	}
	var tests []test
	if s.Node != nil && s.HasSpec() {
		tests = testsOf(s)
	}

	results, unfinished, again, runErr := c.runAll(ctx, key.Name, s, tests, pods.Items)
	if err := c.store(ctx, s, results); err != nil {
		return 0, errors.Join(runErr, err)
	}
	return again, errors.Join(runErr, c.deletePods(ctx, slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return slices.Contains(unfinished, pod.Name) })))
}

// runAll returns the results of a node's tests, the pods of those that have none, and when the first of those is overdue.
func (c *controller) runAll(ctx context.Context, node string, s checks.State, tests []test, pods []corev1.Pod) (results []v1alpha1.TestResult, unfinished []string, again time.Duration, err error) {
	known, timers := c.timers.Get(node), map[string]timer{}
	for _, t := range tests {
		if stored, ok := fleet.First(s.Spec().TestResults, func(r v1alpha1.TestResult) bool { return r.Attempt == t.attempt }); ok {
			results = append(results, stored)
			continue
		}
		now, pod := c.Clock.Now(), named(pods, t.podName)
		timers[t.podName] = known[t.podName].updated(pod, now)
		deadline, overdue := t.deadline(pod, timers[t.podName])
		result, failure := c.run(ctx, s, t, pod, pods)
		err = errors.Join(err, failure)
		switch left := deadline.Sub(now); {
		case result != nil:
			results = append(results, *result)
		case left <= 0 && !s.NodeReady():
			results = append(results, *t.result(v1alpha1.TestNotStarted, "The node stopped reporting before the test had ended."))
		case left <= 0:
			results = append(results, *overdue)
		default:
			if unfinished = append(unfinished, t.podName); again == 0 || left < again {
				again = left
			}
		}
	}
	if len(timers) > 0 {
		c.timers.Set(node, timers)
	} else {
		c.timers.Delete(node)
	}
	return results, unfinished, again, err
}

func named(pods []corev1.Pod, name string) *corev1.Pod {
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == name }); i >= 0 {
		return &pods[i]
	}
	return nil
}

// updated returns the timer of a test whose pod, which may be nil, is as it is now.
func (t timer) updated(pod *corev1.Pod, now time.Time) timer {
	if t.asked.IsZero() {
		t.asked = now
	}
	if running := pod != nil && containerState(pod).Running != nil; !running {
		t.running = time.Time{}
	} else if t.running.IsZero() {
		t.running = now
	}
	return t
}

// deadline returns when a test is overdue, and its result then. The pod's age bounds what a restart can add.
func (t test) deadline(pod *corev1.Pod, seen timer) (time.Time, *v1alpha1.TestResult) {
	if pod == nil {
		return seen.asked.Add(startTimeout), t.result(v1alpha1.TestNotStarted,
			"The kubelet did not have %s free for the test within %s. See the kubelet's log.", t.resource, startTimeout)
	}
	latestStart := pod.CreationTimestamp.Add(startTimeout)
	if seen.running.IsZero() {
		return latestStart, t.result(v1alpha1.TestNotStarted, "The test's pod was not running after %s. See the kubelet's log.", startTimeout)
	}
	return slices.MinFunc([]time.Time{seen.running, latestStart}, time.Time.Compare).Add(t.timeout), t.timedOut()
}

// run returns a test's result, if it has one. It creates the pod once the kubelet would admit it.
func (c *controller) run(ctx context.Context, s checks.State, t test, pod *corev1.Pod, all []corev1.Pod) (*v1alpha1.TestResult, error) {
	if pod != nil {
		return t.verdict(pod), nil
	}
	if allocatable := s.Node.Status.Allocatable[t.resource]; t.units == 0 || allocatable.Value() != t.units || slices.ContainsFunc(all, t.holdsDevice) {
		return nil, nil
	}
	switch err := c.pods.Create(ctx, t.pod(c.Namespace, s.DeviceNode)); {
	case err == nil:
		log.FromContext(ctx).Info("Created a test's pod", "node", s.Node.Name, "pod", t.podName, "resource", t.resource)
	case fleet.Refused(err):
		return t.result(v1alpha1.TestNotStarted, "The API server refused the test's pod: %v", err), nil
	case client.IgnoreAlreadyExists(err) != nil:
		return nil, fmt.Errorf("creating pod %s to test %s: %w", t.podName, t.resource, err)
	}
	return nil, nil
}

// store writes spec.testResults.
func (c *controller) store(ctx context.Context, s checks.State, results []v1alpha1.TestResult) error {
	if slices.Equal(results, s.Spec().TestResults) {
		return nil
	}
	_, err := fleet.Patch(ctx, c.Client, s.DeviceNode, "storing the tests' results", func(node *v1alpha1.DeviceNode) { node.Spec.TestResults = results })
	if err == nil && results != nil {
		log.FromContext(ctx).Info("Stored the results of tests", "node", s.DeviceNode.Name, "results", results)
	}
	return err
}

func (c *controller) deletePods(ctx context.Context, pods []corev1.Pod) error {
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		if err := client.IgnoreNotFound(c.pods.Delete(ctx, &pod)); err != nil {
			return fmt.Errorf("deleting pod %s: %w", pod.Name, err)
		}
	}
	return nil
}
