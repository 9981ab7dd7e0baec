package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/openshift"
)

const (
	// pageSize is how many objects one request lists.
	pageSize = 500
	// notEnded selects the pods that may still hold a device.
	notEnded = "status.phase!=Succeeded,status.phase!=Failed"
)

// addKubeconfigFlags adds kubectl's flags for choosing a cluster and a user.
func addKubeconfigFlags(flags *pflag.FlagSet) clientcmd.ClientConfig {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	rules.MigrationRules = nil // A migration would write to the user's home.
	flags.StringVar(&rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "Path to the kubeconfig file to use")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.ContextOverrideFlags.Namespace = clientcmd.FlagInfo{} // No command works on one namespace.
	clientcmd.BindOverrideFlags(overrides, flags, names)
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

// cluster reads from an API server, and words its errors for the user.
type cluster struct {
	client client.WithWatch
	server string
	config *rest.Config
	// meter follows the lists.
	meter *meter
}

func connect(kubeconfig clientcmd.ClientConfig) (*cluster, error) {
	config, err := kubeconfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: set KUBECONFIG or pass --kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.QPS, config.WarningHandlerWithContext = -1, rest.NoWarnings{}

	mapper := fleet.Mapper(meta.RESTScopeRoot, openshift.MachineConfigKind, openshift.PoolKind)
	c, err := client.NewWithWatch(config, client.Options{Scheme: fleet.Scheme(), Mapper: mapper, Log: klog.Background()})
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", config.Host, err)
	}
	return &cluster{client: c, server: config.Host, config: config}, nil
}

// query is some objects of one kind.
type query struct {
	// plural names the kind in messages.
	plural string
	// empty is a list of the kind, which stays empty.
	empty   client.ObjectList
	options []client.ListOption
}

func queryPolicies() query { return query{"DevicePolicies", &v1alpha1.DevicePolicyList{}, nil} }

func queryDeviceNodes(options ...client.ListOption) query {
	return query{"DeviceNodes", &v1alpha1.DeviceNodeList{}, options}
}

func queryNodes(options ...client.ListOption) query {
	return query{"Nodes", &corev1.NodeList{}, options}
}

func queryPods(options ...client.ListOption) query { return query{"pods", &corev1.PodList{}, options} }

func querySlices(node string) query {
	ours := client.MatchingFields{resourcev1.ResourceSliceSelectorNodeName: node, resourcev1.ResourceSliceSelectorDriver: v1alpha1.DRADriver}
	return query{"ResourceSlices", &resourcev1.ResourceSliceList{}, []client.ListOption{ours}}
}

func (q query) newList() client.ObjectList { return q.empty.DeepCopyObject().(client.ObjectList) }

// list visits each object, a page at a time, and returns the version from which to watch.
func (c *cluster) list(ctx context.Context, q query, visit func(client.Object)) (resourceVersion string, err error) {
	defer c.meter.erase()
	c.meter.show("Reading %s", q.plural)
	for next, read := "", 0; ; {
		list := q.newList()
		if err := c.client.List(ctx, list, append([]client.ListOption{client.Limit(pageSize), client.Continue(next)}, q.options...)...); err != nil {
			return "", c.explain(q, err)
		}
		if err := meta.EachListItem(list, func(object runtime.Object) error {
			visit(object.(client.Object))
			return nil
		}); err != nil {
			return "", err
		}
		if next = list.GetContinue(); next == "" {
			return list.GetResourceVersion(), nil
		}
		read += meta.LenList(list)
		c.meter.showRead(q.plural, read, list.GetRemainingItemCount())
	}
}

func (c *cluster) explain(q query, err error) error {
	transport, unreachable := errors.AsType[*url.Error](err)
	switch {
	case unreachable:
		return fmt.Errorf("cannot reach the API server at %s (%w): check the kubeconfig and its context", c.server, transport.Err)
	case apierrors.IsNotFound(err):
		return fmt.Errorf("the cluster at %s has no %s: install Riser's Helm chart, or choose another cluster with --context", c.server, q.plural)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the API server at %s does not accept your credentials: log in again", c.server)
	default:
		return fmt.Errorf("reading %s from %s: %w", q.plural, c.server, err)
	}
}
