package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/driver/variant"
)

const (
	actionLoad             = "Load"
	annotationWorkerConfig = "kmm.node.kubernetes.io/worker-config"

	// workerStarting is the reason with which the kubelet holds a worker whose image it has, until runWorker has done its work.
	workerStarting = "PodInitializing"
	// annotationWorkerFailed has the kubelet show a worker in a crash loop.
	annotationWorkerFailed = "lab.riser.io/worker-failed"
)

// workerConfig is what KMM tells a worker.
type workerConfig struct {
	KernelVersion         string       `json:"kernelVersion"`
	ContainerImage        string       `json:"containerImage"`
	InTreeModulesToRemove []string     `json:"inTreeModulesToRemove"`
	Modprobe              kmm.Modprobe `json:"modprobe"`
}

func workerName(key placementKey) string { return "kmm-worker-" + key.node.Name + "-" + key.module }

func newWorker(key placementKey, module *kmm.Module, action string) *corev1.Pod {
	loader, mapping := module.Spec.ModuleLoader, module.Mapping()
	config, _ := json.Marshal(workerConfig{mapping.Literal, mapping.ContainerImage, loader.Container.InTreeModulesToRemove, loader.Container.Modprobe}) // Plain data always encodes.
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: Namespace, Name: workerName(key), Annotations: map[string]string{annotationWorkerConfig: string(config)},
			Labels: map[string]string{variant.LabelComponent: kmm.WorkerComponent, kmm.LabelModule: key.module, kmm.LabelAction: action},
		},
		Spec: corev1.PodSpec{
			NodeName: key.node.Name, Tolerations: module.Spec.Tolerations, ServiceAccountName: loader.ServiceAccountName,
			InitContainers: []corev1.Container{{Name: "image-extractor", Image: mapping.ContainerImage}},
			Containers:     []corev1.Container{{Name: "worker", Image: mapping.ContainerImage}},
		},
	}
	if secret := module.Spec.ImageRepoSecret; secret != nil {
		pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{*secret}
	}
	return pod
}

// runWorker does on the host what a worker of KMM's would, once the kubelet would have started it.
func (c *Cluster) runWorker(ctx context.Context, n *Node, pod *corev1.Pod) (done bool, err error) {
	failed := pod.Annotations[annotationWorkerFailed] != ""
	started := slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.State.Waiting != nil && status.State.Waiting.Reason == workerStarting
	})
	if !started && !failed {
		return false, nil
	}
	var config workerConfig
	if err := yaml.Unmarshal([]byte(pod.Annotations[annotationWorkerConfig]), &config); err != nil {
		return false, err
	}
	if pod.Labels[kmm.LabelAction] == actionLoad {
		err = config.load(n.Host, c.firmwareDir())
	} else {
		err = config.unload(n.Host, c.firmwareDir())
	}
	if err == nil || failed {
		return err == nil, err
	}
	crashed := pod.DeepCopy()
	crashed.Annotations[annotationWorkerFailed] = err.Error()
	return false, errors.Join(err, c.Client.Patch(ctx, crashed, client.MergeFrom(pod)))
}

// firmwareDir is the default of KMM's worker.firmwareHostPath, which OpenShift's KMM has changed.
func (c *Cluster) firmwareDir() string {
	if c.isOpenShift() {
		return "/var/lib/firmware"
	}
	return "/lib/firmware"
}

// load takes for the module's version what follows the kernel in the image's tag.
func (w workerConfig) load(h *simhost.Host, firmwareDir string) error {
	if slices.Contains(w.InTreeModulesToRemove, "amdgpu") {
		if err := h.UnloadAMDGPU(); err != nil {
			return err
		}
	}
	_, version, _ := strings.Cut(w.ContainerImage, w.KernelVersion+"-")
	version, _, _ = strings.Cut(strings.TrimPrefix(version, "vf-passthrough-"), "-")
	if w.Modprobe.FirmwarePath != "" {
		if err := h.CopyAMDFirmware(firmwareDir, version); err != nil {
			return err
		}
	}
	if w.KernelVersion != h.KernelRelease() {
		return fmt.Errorf("%s has no module for the kernel %s", w.ContainerImage, h.KernelRelease())
	}
	if w.Modprobe.ModuleName != "gim" {
		return h.LoadAMDGPU(version)
	}
	var vfs int
	for _, parameter := range w.Modprobe.Parameters {
		_, _ = fmt.Sscanf(parameter, "vf_num=%d", &vfs) // Other parameters leave it as it is.
	}
	return h.LoadGIM(version, vfs)
}

// unload removes the module of that name, whoever has loaded it.
func (w workerConfig) unload(h *simhost.Host, firmwareDir string) error {
	if w.Modprobe.ModuleName == "gim" {
		return h.UnloadGIM()
	}
	if err := h.UnloadAMDGPU(); err != nil || w.Modprobe.FirmwarePath == "" {
		return err
	}
	return h.DeleteAMDFirmware(firmwareDir)
}
