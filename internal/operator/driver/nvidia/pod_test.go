package nvidia

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/controlplane"
)

// shell runs a container's commands with their paths moved into a directory. Its sleep fails, which ends a wait.
type shell struct {
	t    *testing.T
	root string
}

func newShell(t *testing.T) shell { return shell{t, t.TempDir()} }

func (s shell) write(path, text string) {
	require.NoError(s.t, os.MkdirAll(filepath.Dir(s.root+path), 0o755))
	require.NoError(s.t, os.WriteFile(s.root+path, []byte(text), 0o755))
}

func (s shell) run(command ...string) (output string, passed bool) {
	moved := strings.NewReplacer(" /", " "+s.root+"/", "sleep 5", "exit 1")
	var args []string
	for _, arg := range command[1:] {
		args = append(args, moved.Replace(arg))
	}
	out, err := exec.CommandContext(s.t.Context(), command[0], args...).CombinedOutput()
	return string(out), err == nil
}

func (s shell) passes(command ...string) bool {
	_, passed := s.run(command...)
	return passed
}

func TestTheDriverWaitsForMOFEDWhereThereIsAMellanoxDevice(t *testing.T) {
	require.Empty(t, podFor(t, ubuntu, "").Spec.InitContainers)
	for fields, sign := range map[string]string{
		"rdma: true": "/run/mellanox/drivers/.driver-ready", "rdma: true, useHostMOFED: true": "/sys/module/mlx5_core/refcnt",
	} {
		waiting, sh := podFor(t, ubuntu, fields).Spec.InitContainers, newShell(t)
		require.Len(t, waiting, 1)
		require.Equal(t, corev1.MountPropagationHostToContainer, *waiting[0].VolumeMounts[0].MountPropagation)
		command := slices.Concat(waiting[0].Command, waiting[0].Args)
		sh.write("/sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n")
		require.True(t, sh.passes(command...))
		sh.write("/sys/bus/pci/devices/0000:02:00.0/vendor", "0x15b3\n")
		require.False(t, sh.passes(command...))
		sh.write(sign, "")
		require.True(t, sh.passes(command...))
	}
}

func TestPeermemIsDemandedOnlyBesideMellanoxsDriver(t *testing.T) {
	peermem := podFor(t, ubuntu, "rdma: true").Spec.Containers[1]
	for _, probe := range []*corev1.Probe{peermem.StartupProbe, peermem.LivenessProbe} {
		sh := newShell(t)
		require.True(t, sh.passes(probe.Exec.Command...))
		sh.write("/sys/module/mlx5_core/refcnt", "1\n")
		require.False(t, sh.passes(probe.Exec.Command...))
		sh.write("/sys/module/nvidia_peermem/refcnt", "0\n")
		require.True(t, sh.passes(probe.Exec.Command...))
	}
}

func TestTheProbeRunsWhereTheDriverIsLoadedOnRHCOS(t *testing.T) {
	for fields, loader := range map[string]string{"": "driver", "module: VGPUManager": "toolkit"} {
		containers := podFor(t, v1alpha1.OSRelease{ID: "rhcos", Version: "4.18"}, fields).Spec.Containers
		require.Len(t, containers, 2)
		for _, c := range containers {
			require.Equal(t, c.Name == loader, c.StartupProbe != nil, "%s: %s", fields, c.Name)
			require.Equal(t, c.Name == loader, c.Lifecycle != nil, "%s: %s", fields, c.Name)
		}
	}
}

func TestTheVGPUManagerHasTimeToStopAndNoPeermem(t *testing.T) {
	pod := podFor(t, ubuntu, "module: VGPUManager, rdma: true").Spec
	require.Equal(t, new(int64(120)), pod.TerminationGracePeriodSeconds)
	require.Len(t, pod.Containers, 1, "a stored policy may have rdma, whose command this image exits on")
}

func TestAnEarlierReleasesTemplateIsRenewedOnceAndReplacesNoPod(t *testing.T) {
	plane, err := controlplane.Start(t.Context(), controlplane.Options{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(plane.Stop)
	objects, err := plane.ObjectClient()
	require.NoError(t, err)
	i := &Installer{Client: objects, Namespace: corev1.NamespaceDefault}
	config := &v1alpha1.NVIDIADriver{Source: v1alpha1.SourceContainer, Version: "595.91.07", RDMA: true}
	v, err := i.Variant(&v1alpha1.Drivers{NVIDIA: config}, v1alpha1.HostStatus{OS: ubuntu})
	require.NoError(t, err)
	set := daemonSet(i.Namespace, v)
	set.ObjectMeta, set.Spec.Template.Spec.InitContainers = v.Meta(i.Namespace), nil
	require.NoError(t, i.Client.Create(t.Context(), set))
	ensure := func() string {
		_, err := i.Ensure(t.Context(), v)
		require.NoError(t, err)
		require.NoError(t, i.Client.Get(t.Context(), client.ObjectKeyFromObject(set), set))
		return set.ResourceVersion
	}
	renewed := ensure()
	require.Len(t, set.Spec.Template.Spec.InitContainers, 1)
	require.Equal(t, appsv1.OnDeleteDaemonSetStrategyType, set.Spec.UpdateStrategy.Type)
	require.Equal(t, renewed, ensure())
}

func TestAProxyAMirrorACAAndALicenceReachTheImage(t *testing.T) {
	const fields = `env: [{name: HTTPS_PROXY, value: first}, {name: HTTPS_PROXY, value: "http://proxy.example"}], secretEnv: tokens,
		repoConfig: {name: mirror}, certConfig: {name: authority}, licensingConfig: {secretName: licence}`
	for system, dirs := range map[v1alpha1.OSRelease][2]string{
		ubuntu:                       {"/etc/apt/sources.list.d", "/usr/local/share/ca-certificates"},
		{ID: "rhel", Version: "9.4"}: {"/etc/yum.repos.d", "/etc/pki/ca-trust/extracted/pem"},
	} {
		pod, sh := podFor(t, system, fields).Spec, newShell(t)
		driver := pod.Containers[0]
		require.Contains(t, driver.Env, corev1.EnvVar{Name: "HTTPS_PROXY", Value: "http://proxy.example"})
		require.NotContains(t, driver.Env, corev1.EnvVar{Name: "HTTPS_PROXY", Value: "first"})
		require.Equal(t, "tokens", driver.EnvFrom[0].SecretRef.Name)

		sources := map[string]string{}
		for _, volume := range pod.Volumes {
			require.NotEqual(t, "entitlement", volume.Name, "a node with a mirror needs no subscription")
			if volume.ConfigMap != nil {
				sources[volume.Name] = volume.ConfigMap.Name
			} else if volume.Secret != nil {
				sources[volume.Name] = volume.Secret.SecretName
			}
		}
		mounted := map[string]string{}
		for _, mount := range driver.VolumeMounts {
			if mounted[mount.MountPath] = sources[mount.Name] + "/" + mount.SubPath; mount.SubPath == "" && sources[mount.Name] != "" {
				sh.write(mount.MountPath+"/"+sources[mount.Name]+" file", "")
			}
		}
		require.Equal(t, "licence/gridd.conf", mounted["/drivers/gridd.conf"])
		require.Equal(t, "licence/client_configuration_token.tok", mounted["/drivers/ClientConfigToken/client_configuration_token.tok"])

		sh.write(dirs[0]+"/own", "")
		sh.write("/usr/sbin/update-ca-certificates", "#!/bin/sh\nls "+sh.root+dirs[1]+" >"+sh.root+"/trusted\n")
		wrapper := len(driver.Command) - 1
		output, passed := sh.run(append(append(driver.Command[:wrapper:wrapper], "echo", driver.Command[wrapper]), driver.Args...)...)
		require.True(t, passed, output)
		require.Equal(t, "nvidia-driver init\n", output)
		for _, file := range []string{dirs[0] + "/own", dirs[0] + "/mirror file", dirs[1] + "/authority file"} {
			require.FileExists(t, sh.root+file)
		}
		trusted, err := os.ReadFile(sh.root + "/trusted")
		require.NoError(t, err, "precompiled images and the vGPU Manager's do not read their authorities anew")
		require.Equal(t, "authority file\n", string(trusted))
	}
}

func TestEachVariableThatRiserSetsIsReserved(t *testing.T) {
	for _, c := range podFor(t, v1alpha1.OSRelease{ID: "rhcos", Version: "4.18"}, "rdma: true").Spec.Containers {
		for _, variable := range c.Env {
			require.Contains(t, v1alpha1.NVIDIAReservedEnv(), variable.Name)
		}
	}
}
