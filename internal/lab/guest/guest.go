// Package guest runs the lab's kernel tier: Debian 13 with an IOMMU and SR-IOV under QEMU, as the only
// Node of a real control plane. It has GRUB, systemd, udev, NetworkManager, containerd 1.7 and the kubelet.
//
// The processor is emulated and everything is unpacked into the user's cache, so it needs neither
// KVM nor root. It does need apt.Manager, dpkg-deb and Debian's archive keyring, on linux/amd64.
package guest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/process"
)

// NodeName is the name of the guest's Node.
const NodeName = "guest"

// Options describes a guest.
type Options struct {
	// Dir is an empty directory for the disks, the kubeconfig and logs/.
	Dir string
	// Images are main packages, each of which becomes an image in the guest. See Image.
	Images []string
	// Tests maps a command in the guest to the package whose test binary it is.
	Tests map[string]string
	// Programs maps a path in the guest to the program on this machine that is copied there.
	Programs map[string]string
}

// Guest is a running virtual machine.
type Guest struct {
	// ControlPlane is the cluster that the guest joins.
	ControlPlane *controlplane.ControlPlane

	dir  string
	kit  kit
	qemu *process.Process
}

// Start returns once the guest has booted and has its images. Its Node turns Ready a little later.
// It must be called from within Riser's Go module.
func Start(ctx context.Context, options Options) (*Guest, error) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return nil, fmt.Errorf("the guest runs only on linux/amd64, and this is %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	dir, err := filepath.Abs(options.Dir)
	if err != nil {
		return nil, err
	}
	g := &Guest{dir: dir}
	// Downloading, unpacking and linking each leave a processor idle.
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		g.kit, err = getKit(groupCtx)
		return err
	})
	group.Go(func() error { return g.build(groupCtx, options) })
	if err := group.Wait(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(g.path(rootDir)))
	}
	if g.ControlPlane, err = controlplane.Start(ctx, controlplane.Options{
		Dir:               dir,
		ControllerManager: true,
		Scheduler:         true,
		// A part of QEMU's user network, so that the kubernetes Service needs no kube-proxy.
		ServiceRange: netip.MustParsePrefix("10.0.2.96/28"),
		// Outside QEMU, the Node's address is somebody else's. It has none of this type, so
		// the API server never dials it.
		APIServerArgs: []string{"--kubelet-preferred-address-types=ExternalIP"},
		// An emulated reboot can outlast the default.
		ControllerManagerArgs: []string{"--node-monitor-grace-period=3m"},
	}); err != nil {
		return nil, errors.Join(err, os.RemoveAll(g.path(rootDir)))
	}
	if err := g.boot(ctx, options); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the guest: %w", err), g.Stop())
	}
	return g, nil
}

func (g *Guest) boot(ctx context.Context, options Options) error {
	if err := g.makeDisks(ctx, options); err != nil {
		return err
	}
	if err := g.startQEMU(ctx); err != nil {
		return err
	}
	err := g.WaitForBoot(ctx, "")
	if err != nil && g.lostTimer() && g.ask(ctx, "system_reset", nil, nil) == nil {
		err = g.WaitForBoot(ctx, "")
	}
	if err != nil {
		return err
	}
	_, err = g.Run(ctx, `
		for image in /images/*.tar; do ctr --namespace k8s.io images import --local "$image"; done`)
	return err
}

// lostTimer reports whether an emulated processor has stopped getting its timer's interrupts. That happens
// in rare boots on a busy machine, before anything of Riser's runs, and such a boot never ends.
func (g *Guest) lostTimer() bool {
	console, err := os.ReadFile(g.path("logs", consoleLog))
	return err == nil && strings.Contains(string(console), "Possible timer handling issue")
}

// SaveLogs copies the journal and the logs of containerd, the kubelet and the pods to logs/guest.log.
// The API server cannot reach the kubelet, so "kubectl logs" does not work.
func (g *Guest) SaveLogs(ctx context.Context) error {
	logs, err := g.Run(ctx, `journalctl >/var/log/journal.log; find /var/log -type f -name '*.log' -exec tail -v -n 2000 {} +`)
	return errors.Join(err, os.WriteFile(g.path("logs", "guest.log"), []byte(logs), 0o644))
}

// Stop turns the guest off, removes its root disk and stops the control plane. The logs stay.
func (g *Guest) Stop() error {
	g.qemu.Kill()
	g.ControlPlane.Stop()
	return os.RemoveAll(g.path(rootDisk))
}

func (g *Guest) path(elements ...string) string {
	return filepath.Join(g.dir, filepath.Join(elements...))
}
