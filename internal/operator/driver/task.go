package driver

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/fleet"
)

// task is one pass over one vendor's driver on one node.
type task struct {
	*controller
	installer
	checks.State
	pods []corev1.Pod

	// labels collects those of the installer's labels that the Node is to have.
	labels map[string]string
	// pullers names the pods that are to hold an image on the node.
	pullers sets.Set[string]
}

func (t *task) previous() v1alpha1.DriverInstallation {
	return t.DeviceNode.Spec.Installation(t.Vendor())
}

// result is how one vendor's driver stands on a node after a task.
type result struct {
	v1alpha1.DriverInstallation
	// message says what the driver waits for, or what failed and how to mend it.
	message string
	edits   fleet.LabelEdits
	// unknown is true if the task failed on a node that has an entry in spec.drivers.
	unknown bool
}

// listed reports whether the driver needs an entry in spec.drivers. A policy's finalizer waits for that
// entry to go, so it stays while anything is left to do, even if it has no more to say than the vendor.
func (r result) listed() bool {
	return r.DriverInstallation != v1alpha1.DriverInstallation{Vendor: r.Vendor} || r.message != "" || len(r.edits) > 0 || r.unknown
}

func (t *task) run(ctx context.Context) (result, error) {
	present, want := t.Present(t.Node.Labels, t.pods), wanted(t.DeviceNode, t.Vendor())
	report, reported := reportOn(t.DeviceNode, t.Vendor())
	// An agent's silence never unloads a driver, unless a sound report shows that the GPUs are gone.
	gpusGone := want == "" && t.Current() && len(t.DeviceNode.Status.Problems) == 0
	if !reported && !gpusGone {
		if len(present) == 0 {
			return t.result("", "", variant.Progress{}), nil
		}
		return t.result(t.previous().Prepared, present[0].Digest, present[0].Progress), nil
	}

	t.labels = map[string]string{}
	prepared, preparation, err := t.prepare(ctx, want, report)
	if err != nil {
		return result{}, err
	}
	installed, installation, err := t.installUnlessIdle(ctx, report, present)
	if err != nil {
		return result{}, err
	}
	r := t.result(prepared, installed, installation)
	r.edits = fleet.DiffLabels(t.Node.Labels, t.labels, t.Owns)
	if !preparation.Done {
		r.Failed, r.message = preparation.Failed, preparation.Message
	}
	return r, t.deletePullers(ctx)
}

func (t *task) result(prepared, installed string, progress variant.Progress) result {
	entry := v1alpha1.DriverInstallation{Vendor: t.Vendor(), Prepared: prepared, Installed: installed, Ready: progress.Done, Failed: progress.Failed}
	return result{DriverInstallation: entry, message: progress.Message}
}

// afterFailure leaves the node as it is, and tells an admin of a refusal.
func (t *task) afterFailure(err error) result {
	r := result{DriverInstallation: t.previous(), unknown: slices.Contains(t.DeviceNode.Spec.Drivers, t.previous())}
	if fleet.Refused(err) {
		r.Failed, r.message = true, checks.Sentence("The API server refuses a part of the driver: "+err.Error())
	}
	return r
}

// prepare has the wanted driver's image made and pulled, and returns its digest once that is done.
func (t *task) prepare(ctx context.Context, digest string, report v1alpha1.DriverStatus) (string, variant.Progress, error) {
	if digest == "" || digest == report.Allowed {
		return digest, variant.Done(), nil
	}
	// A node that is being drained for this driver goes through with it.
	committed := t.previous().Prepared == digest && t.DeviceNode.Spec.Slot != nil
	if report.Obstacle != "" && !committed {
		return "", variant.Failure("%s", report.Obstacle), nil
	}
	v, progress, err := t.ensure(ctx, digest)
	if err != nil {
		return "", progress, err
	}
	// A build that tolerates every taint would go to a dead node that has these labels, and stay there.
	if v.Name != "" && t.NodeReady() {
		maps.Copy(t.labels, t.Labels(v.Name, digest, false))
	}
	progress, err = t.fetch(ctx, v, progress)
	// Pods and VMs would take the GPUs of a node that is about to be drained.
	if spec := t.DeviceNode.Spec; progress.Done && report.Allowed == "" && spec.AwaitsReboot(spec.DriverPolicy(t.Vendor()).Name) {
		progress = variant.Waiting("The %s driver's image is ready, and waits until the node has rebooted for its MachineConfig.", t.Vendor())
	}
	if progress.Done || committed {
		return digest, variant.Done(), err
	}
	return "", progress, err
}

// installUnlessIdle is install, but keeps a driver off a node that has no GPU for it, where it would keep failing.
// Such a node counts as having the driver, so that nothing waits for it. A driver that is up already stays.
func (t *task) installUnlessIdle(ctx context.Context, report v1alpha1.DriverStatus, present []variant.Presence) (string, variant.Progress, error) {
	up := slices.ContainsFunc(present, func(p variant.Presence) bool { return p.Done && p.Placed })
	if !report.Idle || report.Allowed == "" || up {
		return t.install(ctx, report.Allowed, present)
	}
	if len(present) > 0 {
		return t.install(ctx, "", present)
	}
	return report.Allowed, variant.Done(), nil
}

// install keeps on the node the driver that its agent allows and no other, and returns the digest of what is there.
func (t *task) install(ctx context.Context, allowed string, present []variant.Presence) (string, variant.Progress, error) {
	var (
		target variant.Variant
		image  variant.Progress
		err    error
	)
	if allowed != "" {
		if target, image, err = t.ensure(ctx, allowed); err != nil {
			return "", image, err
		}
	}
	for _, p := range present {
		// A driver that is up stays, even if the distribution has been upgraded beneath it.
		if preferred := p.Done || target.Name == ""; preferred && p.Placed && p.Digest == allowed {
			target.Name = p.Name
		}
	}

	var leaving []variant.Presence
	progress := t.Starting(target.Name)
	for _, p := range present {
		if p.Name == target.Name {
			progress = p.Progress
			continue
		}
		leaving = append(leaving, p)
		maps.Copy(t.labels, t.Labels(p.Name, p.Digest, false))
	}
	if target.Name != "" {
		placed := slices.ContainsFunc(present, func(p variant.Presence) bool { return p.Name == target.Name && p.Placed })
		maps.Copy(t.labels, t.Labels(target.Name, allowed, placed || leaving == nil))
	}

	switch {
	case leaving != nil && leaving[0].Failed:
		return leaving[0].Digest, leaving[0].Progress, nil
	case leaving != nil:
		return leaving[0].Digest, t.Leaving(leaving[0].Name), nil
	case target.Name == "":
		return "", image, nil
	case !progress.Done && !image.Done:
		image, err = t.fetch(ctx, target, image)
		return allowed, image, err
	default:
		return allowed, progress, nil
	}
}

// ensure writes the object for a configuration on this node. If there can be none, the variant is zero.
func (t *task) ensure(ctx context.Context, digest string) (variant.Variant, variant.Progress, error) {
	config, err := t.config(ctx, digest)
	if err != nil || config == nil {
		return variant.Variant{}, variant.Failure("No policy describes the %s driver that the node runs any more. Set drivers.%[1]s in a policy.", t.Vendor()), err
	}
	v, err := t.Variant(config, t.DeviceNode.Status.Host)
	if err != nil {
		return variant.Variant{}, variant.Failure("The %s driver cannot be installed: %v.", t.Vendor(), err), nil
	}
	if v.CoreOS() {
		if v.Build, err = t.builds.For(ctx, v.OS); err != nil {
			return v, variant.Progress{}, err
		}
	}
	progress, err := t.Ensure(ctx, v)
	return v, progress, err
}

// config returns the configuration with that digest, or nil. Policies that share a digest share its
// objects, so every node takes the secrets of the same one: the first.
func (t *task) config(ctx context.Context, digest string) (*v1alpha1.Drivers, error) {
	policies, err := t.View.Policies(ctx)
	if err != nil {
		return nil, err
	}
	has := func(config *v1alpha1.Drivers) bool {
		other, _ := config.Config(t.Vendor())
		return other == digest
	}
	if i := slices.IndexFunc(policies, func(p fleet.Policy) bool { return has(p.Assignment().Drivers) }); i >= 0 {
		return policies[i].Assignment().Drivers, nil
	}
	objects, err := t.Objects(ctx)
	slices.SortFunc(objects, func(a, b client.Object) int { return cmp.Compare(a.GetName(), b.GetName()) })
	for _, object := range objects {
		if config := variant.StoredConfig(object); has(config) {
			return config, nil
		}
	}
	return nil, err
}
