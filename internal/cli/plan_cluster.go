package cli

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/clientcmd"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/deviceclass"
)

func planCluster(ctx context.Context, kubeconfig clientcmd.ClientConfig, edit preview.Edit, m *meter) (preview.Report, error) {
	c, err := connect(kubeconfig)
	if err != nil {
		return preview.Report{}, errors.Join(err, errors.New("to plan for one machine with no cluster, pass --root DIR"))
	}
	c.meter = m
	defer m.erase()
	snapshot, err := c.readSnapshot(ctx, edit)
	if err != nil {
		return preview.Report{}, err
	}
	if err := edit.Check(snapshot.Policies); err != nil {
		return preview.Report{}, err
	}
	if err := c.askForPartitionableDevices(ctx, &snapshot, edit); err != nil {
		return preview.Report{}, err
	}
	m.show("Planning for %s", checks.Count(len(snapshot.Nodes), "node"))
	report := preview.Cluster(snapshot, edit)
	report.MachineConfigs, err = c.planMachineConfigs(ctx, snapshot, edit)
	if report.MachineConfigsUnknown = apierrors.IsForbidden(err); err != nil && !report.MachineConfigsUnknown {
		return preview.Report{}, err
	}
	if report.MovesToDRA() {
		// A user who may not ask the cluster is told that the answer is unknown.
		served, err := deviceclass.ServesPlainRequests(ctx, c.client, snapshot.Classes)
		if err != nil && !apierrors.IsForbidden(err) {
			return preview.Report{}, err
		}
		if !served {
			report.FindStrandedRequests(err == nil)
		}
	}
	if !report.AffectsPods() {
		return report, nil
	}
	return report, c.judgePods(ctx, report)
}

func (c *cluster) readSnapshot(ctx context.Context, edit preview.Edit) (snapshot preview.Snapshot, err error) {
	deviceNodes := map[string]*v1alpha1.DeviceNode{}
	keep := func(object client.Object) {
		object.SetManagedFields(nil)
		switch object := object.(type) {
		case *v1alpha1.DevicePolicy:
			snapshot.Policies = append(snapshot.Policies, *object)
		case *v1alpha1.DeviceNode:
			deviceNodes[object.Name] = object
		case *corev1.Node:
			object.Status.Images = nil // They are most of a Node.
			snapshot.Nodes = append(snapshot.Nodes, checks.State{Node: object, DeviceNode: deviceNodes[object.Name]})
		case *resourcev1.DeviceClass:
			snapshot.Classes = append(snapshot.Classes, *object)
		}
	}
	for _, q := range []query{queryPolicies(), queryDeviceNodes(), queryNodes()} {
		if _, err := c.list(ctx, q, keep); err != nil {
			return snapshot, err
		}
	}
	if slices.ContainsFunc(slices.Concat(snapshot.Policies, edit.Apply), usesDRA) {
		_, err = c.list(ctx, query{"DeviceClasses", &resourcev1.DeviceClassList{}, nil}, keep)
	}
	return snapshot, err
}

func usesDRA(policy v1alpha1.DevicePolicy) bool {
	return slices.ContainsFunc(policy.Spec.Pools, func(pool v1alpha1.Pool) bool { return pool.API == v1alpha1.APIDRA })
}

func (c *cluster) judgePods(ctx context.Context, report preview.Report) error {
	var hasVMs bool
	if _, err := c.list(ctx, queryPods(client.MatchingFieldsSelector{Selector: fields.ParseSelectorOrDie(notEnded)}), func(object client.Object) {
		if pod := object.(*corev1.Pod); report.AddPod(pod) && checks.VirtualMachine(pod) != "" {
			hasVMs = true
		}
	}); err != nil {
		return err
	}
	instances := preview.Instances{}
	if hasVMs {
		if _, err := c.list(ctx, query{"VirtualMachineInstances", &virtv1.VirtualMachineInstanceList{}, nil}, func(object client.Object) {
			instances[client.ObjectKeyFromObject(object)] = object.(*virtv1.VirtualMachineInstance)
		}); err != nil {
			instances = nil // The plan then assumes the worst of each VM.
		}
	}
	c.meter.show("Finding the pods that are in the way")
	report.JudgePods(instances)
	return nil
}
