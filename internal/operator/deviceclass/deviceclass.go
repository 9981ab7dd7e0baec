// Package deviceclass keeps a DeviceClass for each pool with api: DRA, until no policy has the pool
// and no node offers it.
package deviceclass

import (
	"context"
	"errors"
	"fmt"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

type controller struct {
	client client.Client
	offers *fleet.Offers
	// known has each resource name that has had a class since the operator started, oldest first. A
	// DeviceNode that is made anew reports nothing for a moment, so a class may have to come back. An
	// agent's word alone never makes a class.
	known []string
	// claimsOnly is true while the API server drops extendedResourceName.
	claimsOnly bool
}

// Register adds the controller to the manager.
func Register(env fleet.Env) (*fleet.Provider, error) {
	c := &controller{client: env.Client, offers: env.View.Offers()}
	provider := &fleet.Provider{Condition: v1alpha1.ConditionDeviceClassesReady, Needs: needs, Provide: c.provide, Warning: c.warning}
	b := provider.Controller(env, "deviceclass")
	env.View.AddRefusals(c.refuseClashes)
	return provider, b.Watches(&resourcev1.DeviceClass{}, fleet.Call(provider.Wake)).WatchesRawSource(c.offers.OnChange(env, provider.Wake)).Complete(fleet.Reconciler(provider.Run))
}

// refuseClashes keeps a policy from its nodes while one of its pools can have no class. The pool's units would
// otherwise leave their device plugin for an API through which nobody can ask for them.
func (c *controller) refuseClashes(ctx context.Context, policies fleet.Policies) error {
	if !slices.ContainsFunc(policies, func(p fleet.Policy) bool { return len(draResources(p)) > 0 }) {
		return nil
	}
	var classes resourcev1.DeviceClassList
	if err := c.client.List(ctx, &classes); err != nil {
		return fmt.Errorf("listing DeviceClasses: %w", err)
	}
	for i := range policies {
		policies[i].Refusal = Clash(policies[i], policies, classes.Items)
	}
	return nil
}

func needs(p fleet.Policy) *v1alpha1.Problem {
	if len(draResources(p)) == 0 {
		return nil
	}
	return fleet.Problemf(v1alpha1.ReasonDeviceClassPending, "The pools' DeviceClasses are being written. If this lasts, see the log of riser-operator.")
}

func (c *controller) warning(p fleet.Policy) (condition string, problem *v1alpha1.Problem) {
	if resources := draResources(p); len(resources) > 0 && c.claimsOnly {
		problem = fleet.Problemf(v1alpha1.ReasonFeatureGateMissing, "%s", ClaimsOnly(resources...))
	}
	return v1alpha1.ConditionClaimsOnly, problem
}

func (c *controller) provide(ctx context.Context, policies fleet.Policies) (map[string]*v1alpha1.Problem, error) {
	var classes resourcev1.DeviceClassList
	if err := c.client.List(ctx, &classes); err != nil {
		return nil, fmt.Errorf("listing DeviceClasses: %w", err)
	}
	have := map[string]*resourcev1.DeviceClass{}
	for i := range classes.Items {
		have[classes.Items[i].Name] = &classes.Items[i]
	}
	var errs []error
	for name, resources := range c.wanted(policies, classes.Items) {
		if have[name] != nil && !isOurs(have[name]) {
			continue
		}
		var err error
		for _, want := range classesOf(resources, needsWholeClass(name, policies, classes.Items)) {
			if err == nil {
				err = c.write(ctx, have[want.Name], want)
			}
			delete(have, want.Name)
		}
		errs = append(errs, err)
	}
	for _, class := range have {
		if isOurs(class) {
			errs = append(errs, client.IgnoreNotFound(c.client.Delete(ctx, class.DeepCopy())))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("writing DeviceClasses: %w", err)
	}

	problems := map[string]*v1alpha1.Problem{}
	for _, policy := range policies {
		if problem := Clash(policy, policies, classes.Items); problem != nil && !policy.Released {
			problems[policy.Name] = problem
		}
	}
	return problems, nil
}

// wanted returns the resource names that each class is to select, by the class's name.
func (c *controller) wanted(policies fleet.Policies, classes []resourcev1.DeviceClass) map[string][]string {
	owners, offers := ownersOf(policies, classes), c.offers.List()
	for i := range classes {
		if isOurs(&classes[i]) {
			c.remember(resourcesOf(&classes[i])...)
		}
	}
	for _, owner := range owners {
		c.remember(owner)
	}
	wanted := map[string][]string{}
	for _, resource := range c.known {
		name := v1alpha1.DeviceClassName(resource)
		offered := slices.ContainsFunc(offers, func(o fleet.Offer) bool { return o.ResourceName == resource && o.API == v1alpha1.APIDRA })
		if owners[name] == resource || offered {
			wanted[name] = append(wanted[name], resource)
		}
	}
	return wanted
}

func (c *controller) remember(resources ...string) {
	for _, resource := range resources {
		if resource != "" && !slices.Contains(c.known, resource) {
			c.known = append(c.known, resource)
		}
	}
}

// write also tries again the extended resource's name, which a server drops until it supports that.
func (c *controller) write(ctx context.Context, have, want *resourcev1.DeviceClass) (err error) {
	servesPlainRequests := want.Spec.ExtendedResourceName != nil
	switch {
	case have == nil:
		err = c.client.Create(ctx, want)
	case !isOurs(have):
		return fmt.Errorf("the DeviceClass %s is another driver's", have.Name)
	case !equality.Semantic.DeepEqual(have.Spec, want.Spec):
		want.ObjectMeta = *have.ObjectMeta.DeepCopy()
		err = c.client.Update(ctx, want)
	}
	if err == nil && servesPlainRequests {
		c.claimsOnly = want.Spec.ExtendedResourceName == nil
	}
	return err
}
