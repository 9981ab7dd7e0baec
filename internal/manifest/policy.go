package manifest

import (
	"context"
	"io"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

const (
	policyKind = "DevicePolicy"
	nodeKind   = "DeviceNode"
)

func apiVersion() string { return v1alpha1.GroupVersion.String() }

// Policies is what some files hold.
type Policies struct {
	// Items are valid, have their defaults, and differ in name.
	Items []v1alpha1.DevicePolicy
	// Skipped are the objects of other kinds. Riser's own kinds among them have been checked too.
	Skipped []Document
}

// LoadPolicies reads the DevicePolicies at paths, as Read does, and wants at least one. If the
// files are at fault the error is FileErrors, and Skipped is still set.
func LoadPolicies(ctx context.Context, paths []string, stdin io.Reader) (Policies, error) {
	documents, mistakes := Read(paths, stdin)
	var found Policies
	names := map[string]Position{}
	for _, doc := range documents {
		if !meansPolicy(doc) {
			if object := otherKind(doc); object != nil {
				admit(ctx, doc, object, &mistakes)
			}
			found.Skipped = append(found.Skipped, doc)
			continue
		}
		if !checkType(doc, &mistakes) {
			continue
		}
		at := doc.Position("metadata", "name")
		if first, taken := names[doc.Name]; taken && doc.Name != "" {
			mistakes.add(at, "metadata.name", "the policy at %s is also named %q; rename or remove one", first, excerpt(doc.Name))
		} else {
			names[doc.Name] = at
		}
		var policy v1alpha1.DevicePolicy
		doc.Kind = policyKind
		admit(ctx, doc, &policy, &mistakes)
		found.Items = append(found.Items, policy)
	}
	if len(mistakes) == 0 && len(found.Items) == 0 {
		files := strings.Join(paths, ", ")
		if files == Stdin {
			files = stdinName
		}
		mistakes.add(Position{File: files}, "", "no policy found; Riser reads objects with apiVersion: %s and kind: %s", apiVersion(), policyKind)
	}
	if len(mistakes) > 0 {
		return Policies{Skipped: found.Skipped}, mistakes
	}
	return found, nil
}

// meansPolicy reports whether doc is a DevicePolicy or a misspelt one, which must not be skipped.
func meansPolicy(doc Document) bool {
	group, _, _ := strings.Cut(doc.APIVersion, "/")
	if strings.EqualFold(group, v1alpha1.GroupVersion.Group) {
		return doc.Kind != nodeKind && otherKind(doc) == nil
	}
	misspelt := Closest(doc.Kind, policyKind) != "" && Closest(doc.APIVersion, apiVersion()) != ""
	return strings.EqualFold(doc.Kind, policyKind) || misspelt
}

// checkType reports a wrong apiVersion or kind, and whether the rest is worth checking as a policy.
func checkType(doc Document, mistakes *FileErrors) bool {
	if doc.APIVersion != apiVersion() {
		mistakes.add(doc.Position("apiVersion"), "apiVersion", "%q is not Riser's API; did you mean %s?", excerpt(doc.APIVersion), apiVersion())
	}
	if doc.Kind != policyKind {
		mistakes.add(doc.Position("kind"), "kind", "Riser has no kind %q; did you mean %s?", excerpt(doc.Kind), policyKind)
	}
	return Closest(doc.Kind, policyKind) != ""
}
