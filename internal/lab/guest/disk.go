package guest

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/dist"
	"riser.io/riser/internal/lab/image"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/programs"
)

//go:embed all:files/root
var configuration embed.FS

// Image returns the name that the guest's containerd knows one of Options.Images by.
func Image(program string) string { return "lab.invalid/" + program + ":latest" }

// build puts the tests and the images among the files of the root disk.
func (g *Guest) build(ctx context.Context, options Options) error {
	// One build at a time would leave a processor idle while it links, or compresses a layer.
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		_, err := programs.Path(ctx, programs.Kubelet)
		return err
	})
	for name, pkg := range options.Tests {
		group.Go(func() error {
			return goTool(ctx, "test", "-vet=off", "-c", "-o", g.path(rootDir, "usr/bin", name), pkg)
		})
	}
	for _, pkg := range append([]string{"riser.io/riser/internal/lab/guest/pause"}, options.Images...) {
		group.Go(func() error { return addImage(ctx, g.path(rootDir, "images"), pkg) })
	}
	return group.Wait()
}

// makeDisks writes the root disk, and a blank one for the NVMe controller.
func (g *Guest) makeDisks(ctx context.Context, options Options) (err error) {
	root := g.path(rootDir)
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()

	if err := g.addSystem(root); err != nil {
		return err
	}
	kubelet, err := programs.Path(ctx, programs.Kubelet)
	if err != nil {
		return err
	}
	if err := copyFile(kubelet, filepath.Join(root, "usr/bin/kubelet")); err != nil {
		return err
	}
	for to, from := range options.Programs {
		if err := copyFile(from, filepath.Join(root, to)); err != nil {
			return err
		}
	}
	format := g.kit.command(ctx, "usr/sbin/mke2fs", "mke2fs", "-q", "-F", "-t", "ext4", "-d", root, g.path(rootDisk), "2G")
	format.Env = append(format.Environ(), "MKE2FS_CONFIG="+g.kit.path("tools/etc/mke2fs.conf"))
	if _, err := process.Output(format); err != nil {
		return err
	}
	return os.WriteFile(g.path(nvmeDisk), make([]byte, 8<<20), 0o644)
}

// addSystem writes Debian's files, the configuration and the kubelet's credentials.
func (g *Guest) addSystem(root string) error {
	files, err := fs.Sub(configuration, "files/root")
	if err != nil {
		return err
	}
	kubelet, err := g.ControlPlane.NodeConfig(NodeName)
	if err != nil {
		return err
	}
	kubelet.Host = "https://" + g.serviceAddress().String()
	return errors.Join(
		os.CopyFS(root, os.DirFS(g.kit.path("root"))),
		os.CopyFS(root, files),
		// NetworkManager ignores a profile that others can read.
		os.Chmod(filepath.Join(root, "etc/NetworkManager/system-connections/uplink.nmconnection"), 0o600),
		controlplane.WriteKubeconfig(kubelet, filepath.Join(root, "etc/kubernetes/kubeconfig")),
	)
}

// serviceAddress is where the guest finds the API server. It exists only inside QEMU.
func (g *Guest) serviceAddress() netip.AddrPort {
	return netip.AddrPortFrom(g.ControlPlane.ServiceAddress(), 443)
}

// addImage saves an image of a main package in dir.
func addImage(ctx context.Context, dir, pkg string) error {
	name := filepath.Base(pkg)
	binaries, err := os.MkdirTemp("", "riser-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(binaries) //nolint:errcheck // It is only a temporary directory.
	build, assemble := []string{"build", "-tags=" + dist.Tags, "-ldflags=-s -w", "-o", binaries, pkg}, image.New
	if name == "riser" {
		for _, daemon := range image.Daemons() {
			build = append(build, path.Join(path.Dir(pkg), daemon))
		}
		assemble = func(reference, binary string) (*image.Image, error) { return image.NewRiser(ctx, reference, binary) }
	}
	if err := goTool(ctx, build...); err != nil {
		return err
	}
	built, err := assemble(Image(name), filepath.Join(binaries, name))
	if err != nil {
		return err
	}
	return built.Save(filepath.Join(dir, name+".tar"))
}

func goTool(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	_, err := process.Output(cmd)
	return err
}

// copyFile makes an executable copy, and its directory.
func copyFile(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o755)
}
