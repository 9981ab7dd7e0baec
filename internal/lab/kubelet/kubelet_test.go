package kubelet_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

const (
	name     = "example.com/vf"
	pf       = "0000:04:00.0"
	vf0, vf1 = "0000:04:00.2", "0000:04:00.3"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// start returns a kubelet whose host has two VFs on VFIO, which a plugin offers.
func start(t *testing.T) (*simhost.Host, *kubelet.Kubelet) {
	t.Helper()
	h, _ := simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	k, err := kubelet.New(h, kubelet.Options{})
	check(t, err)
	t.Cleanup(func() { check(t, k.Close()) })
	offer(t, h, k)
	return h, k
}

func offer(t *testing.T, h *simhost.Host, k *kubelet.Kubelet) {
	t.Helper()
	check(t, h.SetNumVFs(pf, 2), h.Rebind(vf0, "vfio-pci"), h.Rebind(vf1, "vfio-pci"))
	spec := []byte("cdiVersion: 0.5.0\nkind: " + name + "\ndevices:\n")
	for _, id := range []string{vf0, vf1} {
		spec = fmt.Appendf(spec, "- {name: '%s', containerEdits: {deviceNodes: [{path: %s}]}}\n", id, group(h, id))
	}
	check(t, h.Files().WriteFile("/var/run/cdi/test.yaml", spec, 0o644))
	plugin, err := kubelet.StartPlugin(t.Context(), h, name, []string{vf0, vf1}, func(ids []string) *pluginapi.ContainerAllocateResponse {
		response := &pluginapi.ContainerAllocateResponse{Envs: map[string]string{"IDS": strings.Join(ids, ",")}}
		for _, id := range ids {
			response.CdiDevices = append(response.CdiDevices, &pluginapi.CDIDevice{Name: name + "=" + id})
		}
		return response
	})
	check(t, err)
	t.Cleanup(func() { check(t, plugin.Stop()) })
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		if healthy, _ := k.Devices(name); len(healthy) == 2 {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("the kubelet lists %v", healthy)
		}
	}
}

func group(h *simhost.Host, address string) string {
	device, _ := h.Device(address)
	return fmt.Sprint("/dev/vfio/", device.Group)
}

func pod(uid types.UID, init, app int64) *corev1.Pod {
	container := func(called string, count int64) []corev1.Container {
		return []corev1.Container{{Name: called, Resources: corev1.ResourceRequirements{
			Limits: corev1.ResourceList{name: *resource.NewQuantity(count, resource.DecimalSI)},
		}}}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: string(uid), UID: uid},
		Spec:       corev1.PodSpec{InitContainers: container("init", init), Containers: container("app", app)},
	}
}

// listed returns the devices that PodResources shows in containers, and those that it calls allocatable.
func listed(t *testing.T, h *simhost.Host) (held, allocatable []string) {
	t.Helper()
	connection, err := h.Files().Connect(kubelet.Dir + "/pod-resources/kubelet.sock")
	check(t, err)
	defer connection.Close()
	client := podresourcesapi.NewPodResourcesListerClient(connection)
	list, err := client.List(t.Context(), &podresourcesapi.ListPodResourcesRequest{})
	check(t, err)
	for _, pod := range list.GetPodResources() {
		for _, container := range pod.GetContainers() {
			for _, device := range container.GetDevices() {
				held = append(held, device.GetDeviceIds()...)
			}
		}
	}
	all, err := client.GetAllocatableResources(t.Context(), &podresourcesapi.AllocatableResourcesRequest{})
	check(t, err)
	for _, device := range all.GetDevices() {
		allocatable = append(allocatable, device.GetDeviceIds()...)
	}
	return held, allocatable
}

func TestAPodHoldsItsDevicesUntilItFinishes(t *testing.T) {
	h, k := start(t)
	check(t, k.Run(t.Context(), pod("a", 0, 2)))
	got := k.Containers("a")["app"]
	if len(got.DeviceNodes) != 2 || !slices.Contains(got.DeviceNodes, group(h, vf1)) || got.Env["IDS"] != vf0+","+vf1 {
		t.Errorf("the container received %+v", got)
	}
	if device, _ := h.Device(vf0); len(device.Holders) != 1 || device.Holders[0].PodUID != "a" {
		t.Errorf("the VF's holders are %v", device.Holders)
	}
	if err := k.Run(t.Context(), pod("b", 0, 1)); err == nil || !strings.Contains(err.Error(), "unavailable") {
		t.Errorf("a pod for which nothing is left gave %v", err)
	}
	check(t, k.Finish("a"), k.Run(t.Context(), pod("c", 0, 2)))
}

func TestAnInitContainersDevicesShowOnlyInTheCheckpoint(t *testing.T) {
	h, k := start(t)
	check(t, k.Run(t.Context(), pod("a", 2, 1)))
	if held, _ := listed(t, h); len(held) != 1 {
		t.Errorf("PodResources shows %v; want only the device that the app reuses", held)
	}
	check(t, k.Remove("a"))
	checkpoint, err := h.Files().ReadFile(kubelet.Dir + "/device-plugins/kubelet_internal_checkpoint")
	want := `{"PodUID":"a","ContainerName":"init","ResourceName":"example.com/vf","DeviceIDs":{"-1":["0000:04:00.2","0000:04:00.3"]},"AllocResp":"`
	if check(t, err); !strings.Contains(string(checkpoint), want) {
		t.Errorf("the checkpoint, which is cleaned only lazily, holds %s", checkpoint)
	}
}

func TestARestartWipesSocketsAndKeepsPods(t *testing.T) {
	h, k := start(t)
	check(t, k.Run(t.Context(), pod("a", 0, 1)), k.Restart())
	names, err := h.Files().ReadDir(kubelet.Dir + "/device-plugins")
	if check(t, err); !slices.Equal(names, []string{"kubelet.sock", "kubelet_internal_checkpoint"}) {
		t.Errorf("the directory holds %v", names)
	}
	if held, allocatable := listed(t, h); !slices.Equal(held, []string{vf0}) || len(allocatable) != 0 {
		t.Errorf("PodResources shows %v held and %v allocatable", held, allocatable)
	}
}

func TestADroppedStreamLeavesTheDevicesUnhealthy(t *testing.T) {
	_, k := start(t)
	k.DropStream(name)
	if healthy, unhealthy := k.Devices(name); len(healthy) != 0 || len(unhealthy) != 2 {
		t.Errorf("healthy: %v; unhealthy: %v", healthy, unhealthy)
	}
	if err := k.Run(t.Context(), pod("a", 0, 1)); err == nil {
		t.Error("a pod was admitted")
	}
}

func TestAfterARebootAPodThatComesBeforeItsPluginFails(t *testing.T) {
	h, k := start(t)
	check(t, k.Run(t.Context(), pod("a", 0, 1)), k.Reboot())
	if err := k.Run(t.Context(), pod("a", 0, 1)); err == nil {
		t.Error("the pod started before its device was on offer")
	}
	offer(t, h, k)
	if err := k.Run(t.Context(), pod("a", 0, 1)); err == nil || !strings.Contains(err.Error(), "Pod was rejected") {
		t.Errorf("once its device was back, the pod gave %v", err)
	}
}

func TestAfterARebootTheSavedResponseIsReplayed(t *testing.T) {
	h, k := start(t)
	k.AwaitDevicesAfterReboot()
	h.RenumberGroups()
	check(t, k.Run(t.Context(), pod("a", 0, 1)), k.Reboot())
	if err := k.Run(t.Context(), pod("a", 0, 1)); err == nil {
		t.Error("the pod started before its device was on offer")
	}
	offer(t, h, k)
	check(t, k.Run(t.Context(), pod("a", 0, 1)))
	if got := k.Containers("a")["app"].DeviceNodes; !slices.Equal(got, []string{group(h, vf0)}) || k.Counts(name).Allocations != 1 {
		t.Errorf("the container received %v after %+v", got, k.Counts(name))
	}
}

func TestHoldingsLastThroughARebootUntilThePodEnds(t *testing.T) {
	_, k := start(t)
	var seen []string
	k.OnAllocate(func(h kubelet.Holding) { seen = append(seen, h.ID) })
	expect := func(want ...kubelet.Holding) {
		t.Helper()
		if got := k.Holdings(); !slices.Equal(got, want) {
			t.Errorf("the holdings are %+v; want %+v", got, want)
		}
	}
	held := kubelet.Holding{Pod: "a", UID: "a", Resource: name, ID: vf0, Admitted: true}
	check(t, k.Run(t.Context(), pod("a", 1, 0)))
	expect(held)
	check(t, k.Reboot())
	held.Admitted = false
	expect(held)
	check(t, k.Finish("a"))
	expect()
	if !slices.Equal(seen, []string{vf0}) {
		t.Errorf("the observer saw %v", seen)
	}
}
