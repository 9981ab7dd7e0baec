package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/operator/foreign"
)

// Project is another project, of which the lab has the CRDs and a stand-in.
type Project string

// The projects.
const (
	KMM       Project = "kmm"
	KubeVirt  Project = "kubevirt"
	Multus    Project = "multus"
	OpenShift Project = "openshift"
)

// Projects returns them all, in the order in which they are installed.
func Projects() []Project { return []Project{OpenShift, KMM, KubeVirt, Multus} }

// standIn is a project's controller. It is called again and again.
type standIn func(context.Context) error

// Install adds a project, unless it is there. OpenShift must be in Options.With instead, since the chart looks for it.
func (c *Cluster) Install(ctx context.Context, project Project) error {
	c.projectsMu.Lock()
	defer c.projectsMu.Unlock()
	if c.projects[project] != nil {
		return nil
	}
	pass, err := map[Project]func(context.Context) (standIn, error){
		KMM: c.installKMM, KubeVirt: c.installKubeVirt, Multus: c.installMultus, OpenShift: c.installOpenShift,
	}[project](ctx)
	if err != nil {
		return fmt.Errorf("installing %s: %w", project, err)
	}
	logFile, err := os.Create(c.path("logs", string(project)+".log"))
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(logFile, nil))
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var task sync.WaitGroup
	if pass != nil {
		task.Go(func() {
			wait.UntilWithContext(running, func(ctx context.Context) {
				if err := pass(ctx); err != nil {
					log.Error("Cannot finish a pass", "error", err)
				}
			}, 300*time.Millisecond)
		})
	}
	c.projects[project] = func() error {
		cancel()
		task.Wait()
		return logFile.Close()
	}
	return nil
}

func (c *Cluster) installProjects(ctx context.Context) error {
	for _, project := range Projects() {
		if slices.Contains(c.options.With, project) {
			if err := c.Install(ctx, project); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Cluster) stopProjects() error {
	c.projectsMu.Lock()
	defer c.projectsMu.Unlock()
	var errs []error
	for _, stop := range c.projects {
		errs = append(errs, stop())
	}
	clear(c.projects)
	if c.virtAPI != nil {
		c.virtAPI.Close()
	}
	return errors.Join(errs...)
}

// installMultus needs no stand-in, as the kubelet's moves a pod's interfaces.
func (c *Cluster) installMultus(ctx context.Context) (standIn, error) {
	return nil, c.define(ctx, kind{foreign.AttachmentKind, "network-attachment-definitions", namespaced, "networkattachmentdefinitions.yaml"})
}

// kind is one of a project's kinds.
type kind struct {
	schema.GroupVersionKind
	plural, scope string
	// corpus names the file that has its real CRD, if any does.
	corpus string
}

const namespaced, clusterScoped = "Namespaced", "Cluster"

// define installs CRDs, the real ones where $RISER_CORPUS has them, and waits until they are served.
func (c *Cluster) define(ctx context.Context, kinds ...kind) error {
	for _, k := range kinds {
		text := controlplane.AnyFields(k.GroupVersionKind, k.plural, k.scope)
		if corpus := os.Getenv("RISER_CORPUS"); corpus != "" && k.corpus != "" {
			var err error
			if text, err = os.ReadFile(filepath.Join(corpus, "crds", k.corpus)); err != nil {
				return err
			}
		}
		if err := c.create(ctx, string(text)); err != nil {
			return err
		}
	}
	return Await(ctx, func() error {
		for _, k := range kinds {
			if _, err := c.List(ctx, k.GroupVersionKind); err != nil {
				return err
			}
		}
		return nil
	})
}

// create makes objects from their YAML, unless they exist.
func (c *Cluster) create(ctx context.Context, texts ...string) error {
	for _, text := range texts {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), object); err != nil {
			return err
		}
		if err := client.IgnoreAlreadyExists(c.Client.Create(ctx, object)); err != nil {
			return fmt.Errorf("creating %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// List returns the objects of a kind that has no Go type here.
func (c *Cluster) List(ctx context.Context, kind schema.GroupVersionKind, options ...client.ListOption) ([]unstructured.Unstructured, error) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kind)
	err := c.Client.List(ctx, &list, options...)
	return list.Items, err
}

// listAs is List for a struct that has some of the kind's fields.
func listAs[T any](ctx context.Context, c *Cluster, kind schema.GroupVersionKind, options ...client.ListOption) ([]T, error) {
	objects, err := c.List(ctx, kind, options...)
	decoded := make([]T, len(objects))
	for i := 0; err == nil && i < len(objects); i++ {
		decoded[i], err = foreign.Decode[T](&objects[i])
	}
	return decoded, err
}
