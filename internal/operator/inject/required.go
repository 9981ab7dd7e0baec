package inject

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

const (
	// chartWebhook is the chart's entry in the configuration. That webhook is called for every pod with networks, and may fail.
	chartWebhook = "networks.riser.io"
	// annotationFailurePolicy on the configuration is the chart's webhook.failurePolicy.
	annotationFailurePolicy = "riser.io/failure-policy"
	// networksPerWebhook keeps an expression within the API server's limit of 100,000 characters.
	networksPerWebhook = 250
)

// CEL cannot parse JSON, so these patterns take the annotation's JSON form apart.
const (
	// jsonContent is what stands within an object, with other objects up to three deep, as under cni-args.
	jsonContent = `(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})*`
	jsonObject  = `\{` + jsonContent + `\}`
	// These two match an object up to the end of one of its own fields, short of the closing quote.
	jsonToName      = `(?i)^\{` + jsonContent + `"name"\s*:\s*"[^"]*`
	jsonToNamespace = `(?i)^\{` + jsonContent + `"namespace"\s*:\s*"[^"]*`
)

// attachesTo is true of a pod whose annotations name one of a set of networks, each as "namespace/name". A source
// is an annotation, and the namespace of the networks that it names without one. The API server refuses any pod
// for which the expression fails or costs too much, so nothing in it can fail, and its cost is linear.
const attachesTo = `[["` + annotationNetworks + `", string(request.namespace)], ["` + annotationDefaultNetwork + `", %q]].exists(source,
  [object.metadata.?annotations[?source[0]].orValue("").trim()].exists(text,
  (text.startsWith("[")
    ? text.findAll(r'` + jsonObject + `').map(item,
        item.find(r'` + jsonToNamespace + `').find('[^"]*$').trim() + "/" +
        item.find(r'` + jsonToName + `').find('[^"]*$').trim()).map(key, key.startsWith("/") ? source[1] + key : key)
    : text.split(",").map(item, item.split("@")[0].replace(" ", "").trim()).map(name, name.contains("/") ? name : source[1] + "/" + name)
  ).exists(key, key in %s)))`

// requiredWebhooks adds entries to the configuration that must not fail, for the pods on Riser's networks alone.
// So an outage refuses those, which would lack their devices, and no others.
type requiredWebhooks struct {
	fleet.Env
	kinds   *foreign.Kinds
	offered *fleet.Offers
	changes fleet.Trigger

	multusNamespace string
}

func registerRequiredWebhooks(env fleet.Env, kinds *foreign.Kinds, multusNamespace string) error {
	r := &requiredWebhooks{Env: env, kinds: kinds, offered: env.View.OfferedPools(), multusNamespace: multusNamespace}
	wake := func() { r.changes.Wake(name, fleet.Coalesce) }
	kinds.Watch(foreign.Watch{Kind: foreign.AttachmentKind.GroupKind(), Defined: wake, Changed: func(metav1.Object) { wake() }})
	return env.Controller("webhook-networks").For(&admissionv1.MutatingWebhookConfiguration{}).
		WatchesRawSource(&r.changes).WatchesRawSource(env.OnPolicyChange(wake)).WatchesRawSource(r.offered.OnChange(env, wake)).
		WatchesRawSource(source.Kind[client.Object](env.Manager.GetCache(), &v1alpha1.DeviceNetwork{}, fleet.Call(wake), predicate.GenerationChangedPredicate{})).
		Complete(fleet.Reconciler(r.reconcile))
}

// reconcile makes those entries copies of the chart's.
func (r *requiredWebhooks) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	offered := r.offered.List() // Until they have been read, every report of a node would count as a change.
	var configuration admissionv1.MutatingWebhookConfiguration
	err := r.kinds.Client.Get(ctx, key, &configuration)
	original := findChartWebhook(&configuration)
	if err != nil || original == nil {
		return 0, client.IgnoreNotFound(err)
	}
	var networks []string
	if configuration.Annotations[annotationFailurePolicy] != string(admissionv1.Ignore) {
		if networks, err = r.networks(ctx, offered); err != nil {
			return 0, err
		}
	}
	want := []admissionv1.MutatingWebhook{*original}
	for some := range slices.Chunk(networks, networksPerWebhook) {
		required := *original
		required.Name, required.FailurePolicy = fmt.Sprintf("required-%d.%s", len(want), chartWebhook), new(admissionv1.Fail)
		required.MatchConditions = []admissionv1.MatchCondition{{Name: "on-a-network-of-riser", Expression: fmt.Sprintf(attachesTo, r.multusNamespace, setOf(some))}}
		want = append(want, required)
	}
	if equality.Semantic.DeepEqual(configuration.Webhooks, want) {
		return 0, nil
	}
	configuration.Webhooks = want
	if err := r.kinds.Client.Update(ctx, &configuration); err != nil {
		return 0, fmt.Errorf("writing the MutatingWebhookConfiguration %s: %w", name, err)
	}
	return 0, nil
}

// networks returns, sorted, every DeviceNetwork and every definition that is on one of Riser's pools,
// which includes those that have left their policy and that some node still offers.
func (r *requiredWebhooks) networks(ctx context.Context, offered []fleet.Offer) ([]string, error) {
	policies, err := r.View.Policies(ctx)
	if err != nil {
		return nil, err
	}
	var own v1alpha1.DeviceNetworkList
	if err := r.Client.List(ctx, &own); err != nil {
		return nil, fmt.Errorf("listing DeviceNetworks: %w", err)
	}
	found := sets.New[string]()
	for _, network := range own.Items {
		found.Insert(network.Namespace + "/" + network.Name)
	}

	var definitions metav1.PartialObjectMetadataList
	definitions.SetGroupVersionKind(foreign.AttachmentKind)
	served, err := r.kinds.Served(ctx, foreign.AttachmentKind.GroupKind())
	if served {
		err = r.kinds.Client.List(ctx, &definitions)
	}
	if err != nil && !meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("listing NetworkAttachmentDefinitions: %w", err)
	}
	pools := sets.New[string]()
	for _, pool := range policies.Pools() {
		pools.Insert(pool.ResourceName)
	}
	for _, offer := range offered {
		pools.Insert(offer.ResourceName)
	}
	for _, definition := range definitions.Items {
		if pools.Has(definition.Annotations[foreign.AnnotationResourceName]) {
			found.Insert(definition.Namespace + "/" + definition.Name)
		}
	}
	return sets.List(found), nil
}

// setOf writes a map, since CEL charges for a look in a list by the list's length.
func setOf(keys []string) []byte {
	set := map[string]bool{}
	for _, key := range keys {
		set[key] = true
	}
	text, _ := json.Marshal(set) // Plain data always encodes.
	return text
}

func findChartWebhook(configuration *admissionv1.MutatingWebhookConfiguration) *admissionv1.MutatingWebhook {
	if i := slices.IndexFunc(configuration.Webhooks, func(w admissionv1.MutatingWebhook) bool { return w.Name == chartWebhook }); i >= 0 {
		return &configuration.Webhooks[i]
	}
	return nil
}
