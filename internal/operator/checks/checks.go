// Package checks judges whether a node is Ready. The package is pure, so that the operator and the
// command line give the same answer from the same objects.
package checks

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
)

// Check is one link in the chain that makes a node Ready.
type Check struct {
	// Name is Node, Agent, OpenShift, Change, Devices or Kubelet.
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Reason is set if the check failed.
	Reason  v1alpha1.Reason `json:"reason,omitempty"`
	Message string          `json:"message"`
}

// Chain returns the node's checks, the most fundamental first. The checks that rest on the agent's
// report are left out if it has never reported.
func (s State) Chain() []Check {
	chain := []Check{s.checkNode(), s.checkAgent()}
	if !s.Reported() {
		return chain
	}
	if missing := s.Condition(v1alpha1.ConditionMachineConfigMissing); missing != nil {
		chain = append(chain, failWith("OpenShift", *missing))
	}
	if s.onlyWaitsForHolders() {
		chain = append(append(chain, s.checkDevices()...), s.checkChange())
	} else {
		chain = append(append(chain, s.checkChange()), s.checkDevices()...)
	}
	return append(chain, s.checkKubelet())
}

// onlyWaitsForHolders reports whether the change is a restore or a rename that waits for pods to finish,
// which the agent's problem explains better than a drain.
func (s State) onlyWaitsForHolders() bool {
	change, problems := s.Change(), s.DeviceNode.Status.Problems
	if change == nil || change.Phase != v1alpha1.ChangeDraining || change.NeedsApproval() || len(problems) == 0 {
		return false
	}
	evictsNobody := change.Drain != v1alpha1.DrainEvict || !slices.ContainsFunc(change.Holders, func(h v1alpha1.Holder) bool { return !h.WaitOnly })
	return evictsNobody && slices.Contains([]v1alpha1.Reason{v1alpha1.ReasonRestoring, v1alpha1.ReasonDeviceHeld}, problems[0].Reason)
}

// Verdict returns the first check that fails or, if none does, one with the reason Ready.
func (s State) Verdict() Check {
	if s.rebooting() {
		// The Node and its agent are down because Riser asked for it.
		return s.checkChange()
	}
	if !s.Current() {
		// The rest of the chain is the costly part, and cannot change this verdict.
		if node := s.checkNode(); !node.OK {
			return node
		}
		return s.checkAgent()
	}
	chain := s.Chain()
	for _, check := range chain {
		if !check.OK {
			return check
		}
	}
	last := chain[len(chain)-1]
	last.Reason = v1alpha1.ReasonReady
	return last
}

func (s State) checkNode() Check {
	if !s.NodeReady() {
		return fail("Node", v1alpha1.ReasonNodeNotReady, "The Node is not Ready. See `kubectl describe node "+s.Node.Name+"`.")
	}
	return pass("Node", "The Node is Ready.")
}

func (s State) checkAgent() Check {
	if missing := s.agentPending(); missing != "" {
		return fail("Agent", v1alpha1.ReasonAgentPending, missing)
	}
	return pass("Agent", "The agent has reported on the current spec.")
}

func (s State) checkDevices() []Check {
	var failed []Check
	for _, problem := range s.DeviceNode.Status.Problems {
		failed = append(failed, failWith("Devices", s.withDriverCause(problem)))
	}
	failed = append(failed, s.checkRuntime()...)
	if failed == nil {
		return []Check{pass("Devices", "The agent reports no problem.")}
	}
	return failed
}

// withDriverCause completes an agent's problem with a driver. The agent knows that it waits for the
// operator's driver, but only the driver controller knows why.
func (s State) withDriverCause(problem v1alpha1.Problem) v1alpha1.Problem {
	aboutDriver := problem.Reason == v1alpha1.ReasonDriverPending || problem.Reason == v1alpha1.ReasonDriverFailed
	if cause := s.Condition(v1alpha1.ConditionDriverNotReady); aboutDriver && cause != nil && cause.Message != problem.Message {
		problem.Message = Sentence(problem.Message) + " " + cause.Message
	}
	return problem
}

func (s State) checkKubelet() Check {
	pool, behind := s.unadvertised()
	if throughDRA := pool.API == v1alpha1.APIDRA || s.published(pool.ResourceName) > 0; behind && throughDRA {
		return fail("Kubelet", v1alpha1.ReasonResourceSlicePending, fmt.Sprintf(
			"The agent offers %d of %s through %s, but the node's ResourceSlices show %d, and its status %d. If this lasts, see the agent's log.",
			pool.Count, pool.ResourceName, cmp.Or(pool.API, v1alpha1.APIDevicePlugin), s.published(pool.ResourceName), s.allocatable(pool.ResourceName)))
	} else if behind {
		return fail("Kubelet", v1alpha1.ReasonDevicePluginPending, fmt.Sprintf(
			"The agent offers %d of %s, but the Node's status shows %d. If this lasts, see the kubelet's log.",
			pool.Count, pool.ResourceName, s.allocatable(pool.ResourceName)))
	}
	var allocatable, published, sentences []string
	for _, pool := range s.DeviceNode.Status.Pools {
		if count := fmt.Sprintf("%d of %s", pool.Count, pool.ResourceName); pool.API == v1alpha1.APIDRA {
			published = append(published, count)
		} else if !IsTestResource(pool.ResourceName) {
			allocatable = append(allocatable, count)
		}
	}
	if allocatable != nil {
		sentences = append(sentences, "Allocatable: "+List(allocatable)+".")
	}
	if published != nil {
		sentences = append(sentences, "In ResourceSlices: "+List(published)+".")
	}
	return pass("Kubelet", cmp.Or(strings.Join(sentences, " "), "The node has no pools."))
}

// Unhealthy describes the node's unhealthy units, and then the faults that cost none, or returns "" if all is
// well. For a device that is in no pool, include is asked about the zero pool.
func (s State) Unhealthy(include func(v1alpha1.PoolStatus) bool) string {
	if s.DeviceNode == nil {
		return ""
	}
	var parts []string
	for _, pool := range s.DeviceNode.Status.Pools {
		if pool.Unhealthy > 0 && include(pool) {
			parts = append(parts, fmt.Sprintf("%s has %d unhealthy: %s",
				pool.ResourceName, pool.Unhealthy, cmp.Or(pool.Message, "the agent gives no cause.")))
		}
	}
	for _, fault := range s.DeviceNode.Status.Faults {
		if !fault.CostsUnits() && include(s.pool(fault.ResourceName)) {
			parts = append(parts, Fault(fault))
		}
	}
	return Clip(strings.Join(parts, " "))
}

func (s State) pool(resource string) v1alpha1.PoolStatus {
	for _, pool := range s.DeviceNode.Status.Pools {
		if pool.ResourceName == resource {
			return pool
		}
	}
	return v1alpha1.PoolStatus{}
}

func (s State) allocatable(resource string) int64 {
	quantity := s.Node.Status.Allocatable[corev1.ResourceName(resource)]
	return quantity.Value()
}

func pass(name, message string) Check {
	return Check{Name: name, OK: true, Message: Clip(message)}
}

func fail(name string, reason v1alpha1.Reason, message string) Check {
	return Check{Name: name, Reason: reason, Message: Clip(message)}
}

var conditionReason = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]{0,127}$`)

// failWith quotes an agent. The agent's reason ends up in the status of policies, where a reason that the API
// server refuses would hold up the status of every other node.
func failWith(name string, problem v1alpha1.Problem) Check {
	if !conditionReason.MatchString(string(problem.Reason)) {
		problem.Reason = v1alpha1.ReasonConfigurationFailed
	}
	return fail(name, problem.Reason, problem.Message)
}
