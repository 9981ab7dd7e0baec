package kmm

import (
	"fmt"

	"riser.io/riser/internal/operator/driver/variant"
)

// imageProgress puts the state of a Module's image into words. KMM loads nothing until it has seen the image
// itself, so no other state than Exists will do, even for an image that a node has pulled.
func imageProgress(v variant.Variant, module *Module, state string) variant.Progress {
	mapping, namespace := module.Mapping(), module.Namespace
	what := fmt.Sprintf("version %s of the amd driver for %s %s and the kernel %s", v.Config.AMD.Version, v.OS.ID, v.OS.Version, v.Kernel)
	see := "`kubectl logs -n %s -l %s=%s`"
	switch {
	case v.CoreOS(): // The pod of a Build has none of KMM's labels.
		see = "`oc describe builds -n %s -l %s=%s`"
	case state != ImageDoesNotExist: // A pod that has not started has no log.
		see = "`kubectl describe pods -n %s -l %s=%s`"
	}
	see = fmt.Sprintf(see, namespace, LabelModule, module.Name)
	builds, signs := mapping.Build != nil, mapping.Sign != nil

	switch {
	case state == ImageExists:
		return variant.Done()
	case state == "", !builds && !signs:
		looking := variant.Waiting("KMM is looking for the image %s, with a pod that may need a node without taints. "+
			"If this lasts, see `kubectl describe pods -n %s -l %s=%s`, and whether KMM runs.", mapping.ContainerImage, namespace, labelImageOwner, module.Name)
		// KMM never gives up on an image that it cannot make.
		looking.Pullable = !builds && !signs
		return looking
	case builds && v.CoreOS() && v.Build.Toolkit == "":
		return variant.Failure("The ImageStream openshift/driver-toolkit has no tag %q, which KMM needs to build %s. Finish the cluster's upgrade, or use a precompiled driver.",
			v.OS.Build, what)
	case builds && state == ImageDoesNotExist:
		return variant.Failure("KMM could not build %s. See %s. Choose a version that supports them, correct drivers.amd.build, or delete the Module %s/%s to try again.",
			what, see, namespace, module.Name)
	case builds:
		return variant.Waiting("KMM is building %s. If this lasts, see %s, and whether KMM runs.", what, see)
	case state == ImageDoesNotExist:
		return variant.Failure("KMM could not sign %s. See %s. Signing needs KMM 2.6, the image %s and the Secrets of drivers.amd.sign. Delete the Module %s/%s to try again.",
			what, see, mapping.Sign.UnsignedImage, namespace, module.Name)
	default:
		return variant.Waiting(`KMM is signing %s. If this lasts, check that the namespace %s has the Secrets %s, with "key", and %s, with "cert", and see %s.`,
			what, namespace, mapping.Sign.KeySecret.Name, mapping.Sign.CertSecret.Name, see)
	}
}
