package cli

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

const (
	// bundleNodes is how many of the nodes that are not ready a bundle describes, unless some are named.
	bundleNodes = 20
	// bundleLogLines is how much of each container's log a bundle holds.
	bundleLogLines = 5000
)

func bundleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "bundle [NODE...]",
		Short:   "Collect what a bug report needs into an archive",
		Long:    fmt.Sprintf(bundleHelp, bundleNodes),
		Example: bundleExample,
	}
	file := cmd.Flags().String("file", "riser-bundle.tar.gz", "write the archive to this `file`, which must not exist yet")
	kubeconfig := addKubeconfigFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, nodes []string) error {
		c, err := connect(kubeconfig)
		if err != nil {
			return err
		}
		b := &bundle{cluster: c, files: map[string][]byte{}, stderr: cmd.ErrOrStderr()}
		if err := b.collect(cmd.Context(), nodes); err != nil {
			return err
		}
		if err := b.write(*file); err != nil {
			return fmt.Errorf("writing the bundle: %w", err)
		}
		printLine(cmd.OutOrStdout(), "Wrote %s to %s. They name your nodes, pods and addresses, so look before you share them.", checks.Count(len(b.files), "file"), *file)
		return nil
	}
	return cmd
}

type bundle struct {
	*cluster
	files  map[string][]byte
	stderr io.Writer
}

func (b *bundle) add(name string, data []byte) { b.files[name] = append(b.files[name], data...) }

// fail tells only the user why something is missing, since an error can quote a proxy's address.
func (b *bundle) fail(what string, err error) {
	printLine(b.stderr, "The bundle lacks %s: %v", what, err)
	b.add("errors.txt", fmt.Appendf(nil, "Could not read %s.\n", what))
}

// save lists objects into a file, and returns them.
func (b *bundle) save(ctx context.Context, name string, q query) (objects []client.Object, err error) {
	_, err = b.list(ctx, q, func(object client.Object) {
		objects = append(objects, object)
		fields, err := redact(object)
		var text []byte
		if err == nil {
			text, err = yaml.Marshal(fields)
		}
		if err != nil {
			b.fail(object.GetName()+" in "+name, err)
		}
		b.add(name, append([]byte("---\n"), text...))
	})
	return objects, err
}

func (b *bundle) collect(ctx context.Context, nodes []string) error {
	deviceNodes, err := b.save(ctx, "devicenodes.yaml", queryDeviceNodes())
	if err != nil {
		return err
	}
	known := sets.New[string]()
	automatic := len(nodes) == 0
	for _, node := range ofType[*v1alpha1.DeviceNode](deviceNodes) {
		if known.Insert(node.Name); automatic && len(nodes) < bundleNodes && !meta.IsStatusConditionTrue(node.Status.Conditions, v1alpha1.ConditionReady) {
			nodes = append(nodes, node.Name)
		}
	}
	if i := slices.IndexFunc(nodes, func(name string) bool { return !known.Has(name) }); i >= 0 {
		return fmt.Errorf("the cluster has no DeviceNode %q: `kubectl get devicenodes` lists them", nodes[i])
	}

	b.add("version.txt", fmt.Appendf(nil, "%+v\n", currentVersion()))
	files := map[string]query{
		"devicepolicies.yaml": queryPolicies(),
		"devicenetworks.yaml": {"DeviceNetworks", &v1alpha1.DeviceNetworkList{}, nil},
		"vmnodepools.yaml":    {"VMNodePools", &v1alpha1.VMNodePoolList{}, nil},
		"events.yaml":         {"Events", &corev1.EventList{}, []client.ListOption{client.MatchingFields{"reportingComponent": "riser-operator"}}},
		"operator/pods.yaml":  queryPods(client.MatchingLabels{"app.kubernetes.io/name": "riser", "app.kubernetes.io/component": "operator"}),
	}
	for _, node := range nodes {
		files["nodes/"+node+"/node.yaml"] = queryNodes(client.MatchingFields{metav1.ObjectNameField: node})
		files["nodes/"+node+"/resourceslices.yaml"] = querySlices(node)
		files["nodes/"+node+"/pods.yaml"] = queryPods(client.MatchingLabels{"app.kubernetes.io/name": "riser"}, client.MatchingFields{"spec.nodeName": node})
	}
	api, err := kubernetes.NewForConfig(b.config)
	if err != nil {
		return err
	}
	for name, q := range files {
		objects, err := b.save(ctx, name, q)
		if err != nil {
			b.fail(name, err) // A bundle is of use without some of its parts.
		}
		for _, pod := range ofType[*corev1.Pod](objects) {
			// The other pods run other people's programs, such as a driver's script that prints its proxy.
			if component := pod.Labels["app.kubernetes.io/component"]; component == "agent" || component == "operator" {
				b.saveLogs(ctx, api, path.Dir(name), pod)
			}
		}
	}
	return ctx.Err()
}

func (b *bundle) saveLogs(ctx context.Context, api kubernetes.Interface, dir string, pod *corev1.Pod) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second) // The node may be down.
	defer cancel()
	for _, container := range pod.Status.ContainerStatuses {
		for suffix, previous := range map[string]bool{".log": false, ".previous.log": true} {
			if previous && container.RestartCount == 0 {
				continue
			}
			options := &corev1.PodLogOptions{Container: container.Name, Previous: previous, TailLines: new(int64(bundleLogLines))}
			if text, err := api.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx); err != nil {
				b.fail("the log of pod "+pod.Name, err)
			} else {
				b.add(path.Join(dir, pod.Name+"."+container.Name+suffix), redactLog(string(text)))
			}
		}
	}
}

func (b *bundle) write(name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	compressed := gzip.NewWriter(file)
	archive := tar.NewWriter(compressed)
	for _, name := range slices.Sorted(maps.Keys(b.files)) {
		// The archive keeps its first error, for Close.
		_ = archive.WriteHeader(&tar.Header{Name: "riser-bundle/" + name, Mode: 0o644, Size: int64(len(b.files[name])), ModTime: time.Now()})
		_, _ = archive.Write(b.files[name])
	}
	return errors.Join(archive.Close(), compressed.Close(), file.Close())
}
