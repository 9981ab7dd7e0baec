package cluster

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

// This file stands in for NVIDIA's driver images, by their script nvidia-driver, and for the probe and the hooks of their pod.

const (
	driverReadyFile   = "/run/nvidia/validations/.driver-ctr-ready"
	driverDaemonsFile = "/run/nvidia/validations/.driver-daemons-status"
	driverDigestFile  = "/run/nvidia/nvidia-driver.state"
	// driverDelay stands for each of the image's waits, and for the kubelet's before it starts a container again.
	driverDelay = 500 * time.Millisecond
)

func isNVIDIADriver(pod *corev1.Pod) bool {
	command := pod.Spec.Containers[0].Command
	return slices.Contains(command, "nvidia-driver") || slices.Contains(command, "ocp_dtk_entrypoint")
}

// KillDriver kills the container of the node's NVIDIA driver once that is up, as the kernel does when memory runs
// out. No hook runs, and the kubelet starts the container again.
func (n *Node) KillDriver(ctx context.Context) error {
	select {
	case n.driverKills <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// driverContainer is the container that loads the driver.
type driverContainer struct {
	corev1.Container
	host   *simhost.Host
	podUID string
	driver simhost.NVIDIADriver
	// compiles is true for the one kind of image that can adopt loaded modules, and that says how its daemons stand.
	compiles bool
	// stops end the daemons that run.
	stops []func() error
}

// newDriverContainer takes the driver's version from the start of the image's tag.
func newDriverContainer(h *simhost.Host, pod *corev1.Pod) *driverContainer {
	first := pod.Spec.Containers[0]
	version, _, _ := strings.Cut(first.Image[strings.LastIndex(first.Image, ":")+1:], "-")
	precompiled := !strings.Contains(version, ".")
	if precompiled {
		version += ".58.03" // Such an image is tagged with its branch.
	}
	forVMs := slices.ContainsFunc(first.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == "/dev/vfio" })
	return &driverContainer{
		Container: pod.Spec.Containers[slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.StartupProbe != nil })],
		host:      h, podUID: string(pod.UID), compiles: !precompiled && !forVMs,
		driver: simhost.NVIDIADriver{Version: version, Layout: simhost.LayoutContainer, VGPUManager: forVMs, VFsLater: true},
	}
}

func (n *Node) nvidiaDriver(pod *corev1.Pod) kubelet.Program {
	c := newDriverContainer(n.Host, pod)
	return func(ctx context.Context, setUp func(bool)) {
		defer n.startSidecars(ctx, pod)()
		_ = wait.PollUntilContextCancel(ctx, driverDelay, true, func(context.Context) (bool, error) { // It ends with the pod.
			if err := errors.Join(c.run(ctx, setUp, n.driverKills), c.stopDaemons()); err != nil {
				n.log.Info("The driver's container has ended", "pod", pod.Name, "cause", err)
			}
			setUp(false)
			return false, nil
		})
	}
}

// LoadDriverAs leaves a host as it is once the pod of NVIDIA's driver has turned Ready there.
func LoadDriverAs(ctx context.Context, h *simhost.Host, pod *corev1.Pod) error {
	return errors.Join(newDriverContainer(h, pod).start(ctx), h.Files().WriteFile(driverReadyFile, nil, 0o644))
}

// run is one life of the container.
func (c *driverContainer) run(ctx context.Context, setUp func(bool), kills <-chan struct{}) error {
	if err := c.start(ctx); err != nil {
		return errors.Join(err, c.shutDown(ctx))
	}
	if c.probePasses() {
		if err := c.host.Files().WriteFile(driverReadyFile, nil, 0o644); err != nil {
			return err
		}
		setUp(true)
	}
	var enableVFs <-chan time.Time
	if c.driver.VGPUManager {
		enableVFs = time.After(driverDelay)
	}
	for {
		select {
		case <-enableVFs:
			if err := c.host.EnableVGPUVFs(); err != nil {
				return errors.Join(err, c.shutDown(ctx))
			}
		case <-kills:
			return errors.New("it was killed")
		case <-ctx.Done():
			return errors.Join(c.preStop(), c.shutDown(ctx))
		}
	}
}

func (c *driverContainer) start(ctx context.Context) error {
	if err := c.tell(driverDaemonsFile, "NotReady"); err != nil {
		return err
	}
	digest := c.Env[slices.IndexFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == "DRIVER_CONFIG_DIGEST" })].Value
	if adopts := c.compiles && textOf(c.host, driverDigestFile) == digest; !adopts {
		if err := c.host.UnloadNVIDIA(); err != nil {
			return err
		}
	}
	if err := c.host.LoadNVIDIA(c.driver); err != nil || c.driver.VGPUManager {
		return err
	}
	// The image goes on without nvidia-persistenced, which ends if it finds no GPU.
	if daemon, err := c.host.StartPersistenced(simhost.LayoutContainer, c.podUID); err == nil {
		c.stops = append(c.stops, daemon.Stop)
	}
	if err := c.startFabricManager(ctx); err != nil {
		return err
	}
	return errors.Join(c.tell(driverDaemonsFile, "Ready"), c.tell(driverDigestFile, digest))
}

// startFabricManager does so on a machine with NVSwitches. Those of NVLink 5 are managed through a NIC, and
// the image then waits for a module that it does not load.
func (c *driverContainer) startFabricManager(ctx context.Context) error {
	files := c.host.Files()
	switches, _ := files.ReadDir("/proc/driver/nvidia-nvswitch/devices")
	nics, _ := files.ReadDir("/sys/class/infiniband")
	managesSwitches := func(nic string) bool {
		return strings.Contains(textOf(c.host, path.Join("/sys/class/infiniband", nic, "device/vpd")), "SW_MNG")
	}
	if slices.ContainsFunc(nics, managesSwitches) {
		loaded := func(context.Context) (bool, error) { return files.Exists("/sys/module/ib_umad"), nil }
		if err := wait.PollUntilContextCancel(ctx, driverDelay, true, loaded); err != nil {
			return err
		}
	} else if len(switches) == 0 {
		return nil
	}
	manager, err := c.host.StartFabricManager(c.podUID)
	if err == nil {
		c.stops = append(c.stops, manager.Exit)
	}
	return err
}

// probePasses is false without a GPU on the driver, as nvidia-smi then fails.
func (c *driverContainer) probePasses() bool {
	gpus, _ := c.host.Files().ReadDir("/proc/driver/nvidia/gpus")
	status := textOf(c.host, driverDaemonsFile)
	return len(gpus) > 0 && slices.Contains([]string{"", "Ready"}, status)
}

// tell writes a file that only the images which compile have.
func (c *driverContainer) tell(file, text string) error {
	if !c.compiles {
		return nil
	}
	return c.host.Files().WriteFile(file, []byte(text+"\n"), 0o644)
}

// preStop removes the files that the pod's hook gives to rm -f.
func (c *driverContainer) preStop() error {
	var errs []error
	for _, file := range c.Lifecycle.PreStop.Exec.Command[2:] {
		errs = append(errs, c.host.Files().Remove(file))
	}
	return errors.Join(errs...)
}

func (c *driverContainer) stopDaemons() error {
	var errs []error
	for _, stop := range c.stops {
		errs = append(errs, stop())
	}
	c.stops = nil
	return errors.Join(errs...)
}

// shutDown stops the daemons before it finds out whether the modules are in use. If they are, it leaves them and its mount.
func (c *driverContainer) shutDown(ctx context.Context) error {
	if errors.Is(context.Cause(ctx), kubelet.ErrPowerOff) {
		return nil
	}
	return errors.Join(c.stopDaemons(), c.host.UnloadNVIDIA())
}

// textOf returns a file's one line, or "" if there is no such file.
func textOf(h *simhost.Host, file string) string {
	data, _ := h.Files().ReadFile(file)
	return strings.TrimSpace(string(data))
}
