package nvidia

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
)

// The volumes that hold what a policy names, and the keys of a licence.
const (
	repoVolume, certVolume, licenceVolume, secretEnvVolume = "repo-config", "cert-config", "licensing-config", "secret-env"

	licenceConfig, licenceToken = "gridd.conf", "client_configuration_token.tok"
)

// configDirs returns, by volume, where a distribution keeps its package sources and its authorities. The map is nil
// for a distribution that Riser does not know.
func configDirs(os v1alpha1.OSRelease) map[string]string {
	switch os.ID {
	case "ubuntu", "debian":
		return map[string]string{repoVolume: "/etc/apt/sources.list.d", certVolume: "/usr/local/share/ca-certificates"}
	case "rhel", "rhcos", "rocky", "ol", "centos":
		return map[string]string{repoVolume: "/etc/yum.repos.d", certVolume: "/etc/pki/ca-trust/extracted/pem"}
	case "sles", "sl-micro":
		return map[string]string{repoVolume: "/etc/zypp/repos.d", certVolume: "/etc/pki/trust/anchors"}
	default:
		return nil
	}
}

// inputs returns a volume for each ConfigMap and Secret that a configuration names. The error is a phrase for an admin.
func inputs(config *v1alpha1.NVIDIADriver, os v1alpha1.OSRelease) (volumes []corev1.Volume, err error) {
	addConfigMap := func(volume string, named *v1alpha1.ConfigMapReference) {
		if named != nil {
			source := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: string(named.Name)}}
			volumes = append(volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{ConfigMap: source}})
		}
	}
	addSecret := func(volume string, name v1alpha1.ObjectName, items ...corev1.KeyToPath) {
		source := &corev1.SecretVolumeSource{SecretName: string(name), Items: items}
		volumes = append(volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{Secret: source}})
	}
	addConfigMap(repoVolume, config.RepoConfig)
	addConfigMap(certVolume, config.CertConfig)
	if volumes != nil && configDirs(os) == nil {
		return nil, fmt.Errorf("repoConfig and certConfig have no known place on the distribution %s, so put those files in an image of your own", os.ID)
	}
	if licence := config.LicensingConfig; licence != nil {
		addSecret(licenceVolume, licence.SecretName, corev1.KeyToPath{Key: licenceConfig, Path: licenceConfig}, corev1.KeyToPath{Key: licenceToken, Path: licenceToken})
	}
	if config.SecretEnv != "" {
		addSecret(secretEnvVolume, config.SecretEnv)
	}
	return volumes, nil
}

// addUsersFiles gives the pod the files that its policy names, and mounts them in the driver's container.
func addUsersFiles(pod *corev1.PodSpec, v variant.Variant) {
	for _, volume := range v.Inputs {
		if volume.Name != secretEnvVolume {
			pod.Volumes = append(pod.Volumes, volume)
		}
	}
	mountUsersFiles(&pod.Containers[0], v)
}

// mountUsersFiles gives those files to a container that compiles modules. A ConfigMap's files are copied in
// before the image starts, because a mount would hide the image's own files in that directory.
func mountUsersFiles(driver *corev1.Container, v variant.Variant) {
	mount := func(volume, key, at string) {
		driver.VolumeMounts = append(slices.Clip(driver.VolumeMounts), corev1.VolumeMount{Name: volume, SubPath: key, MountPath: at, ReadOnly: true})
	}
	var copying []string
	for _, volume := range v.Inputs {
		switch volume.Name {
		case secretEnvVolume:
		case licenceVolume:
			mount(volume.Name, licenceConfig, "/drivers/"+licenceConfig)
			mount(volume.Name, licenceToken, "/drivers/ClientConfigToken/"+licenceToken)
		default:
			from, to := "/mnt/"+volume.Name, configDirs(v.OS)[volume.Name]
			mount(volume.Name, "", from)
			copying = append(copying, fmt.Sprintf(`mkdir -p %[2]s; for file in %[1]s/*; do test ! -e "$file" || cp -fL "$file" %[2]s/; done`, from, to))
		}
	}
	// Precompiled images and the vGPU Manager's do not look for new authorities by themselves.
	if v.Config.NVIDIA.CertConfig != nil {
		copying = append(copying, "test ! -x /usr/sbin/update-ca-certificates || /usr/sbin/update-ca-certificates")
	}
	if len(copying) > 0 {
		driver.Command = append([]string{"sh", "-c", "set -e; " + strings.Join(copying, "; ") + `; exec "$@"`, "sh"}, driver.Command...)
	}
}

// usersEnv returns the variables of the cluster's proxy and of the policy. Of two with one name, the later wins.
func usersEnv(v variant.Variant) []corev1.EnvVar {
	env := slices.Clone(v.Build.Proxy)
	for _, variable := range v.Config.NVIDIA.Env {
		env = slices.DeleteFunc(env, func(earlier corev1.EnvVar) bool { return earlier.Name == variable.Name })
		env = append(env, corev1.EnvVar{Name: variable.Name, Value: variable.Value})
	}
	return env
}

func usersSecretEnv(v variant.Variant) []corev1.EnvFromSource {
	name := string(v.Config.NVIDIA.SecretEnv)
	if name == "" {
		return nil
	}
	return []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}}
}
