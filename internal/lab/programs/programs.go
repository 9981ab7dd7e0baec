// Package programs gets the programs that the lab runs, at pinned versions, and caches them.
//
// Each comes from conda-forge if it is packaged there and micromamba is installed. Otherwise it is
// built from the Go module files in modules/.
package programs

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Program is the name of an executable.
type Program string

// The programs that Path can get.
const (
	Etcd              Program = "etcd"
	APIServer         Program = "kube-apiserver"
	ControllerManager Program = "kube-controller-manager"
	Scheduler         Program = "kube-scheduler"
	Kubectl           Program = "kubectl"
	Kubelet           Program = "kubelet"
	Helm              Program = "helm"
	Containerd        Program = "containerd"
	ContainerdShim    Program = "containerd-shim-runc-v2"
	Ctr               Program = "ctr"
	ControllerGen     Program = "controller-gen"
	GolangciLint      Program = "golangci-lint"
	Govulncheck       Program = "govulncheck"
	Prometheus        Program = "prometheus"
	Promtool          Program = "promtool"
)

// All lists the programs that Path can get on any machine.
func All() []Program {
	return []Program{
		Etcd, APIServer, ControllerManager, Scheduler, Kubectl, Kubelet, Helm,
		Containerd, ContainerdShim, Ctr, ControllerGen, GolangciLint, Govulncheck,
	}
}

// KubernetesVariable is the environment variable that picks Kubernetes 1.34 or 1.37.
const KubernetesVariable = "RISER_KUBERNETES"

// Path returns where a program is. The first call on a machine downloads or builds it, which can
// take minutes, and shows its progress on standard error.
func Path(ctx context.Context, program Program) (string, error) {
	if program == Prometheus || program == Promtool {
		return fromDebian(ctx, program)
	}
	_, noMicromamba := exec.LookPath("micromamba")
	from, err := sourceOf(program, os.Getenv(KubernetesVariable), noMicromamba == nil)
	if err != nil {
		return "", err
	}
	dir, err := from.get(ctx, program)
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "bin", string(program)), nil
}

type source interface {
	// get returns a directory that holds bin/program.
	get(ctx context.Context, program Program) (string, error)
}

func sourceOf(program Program, kubernetes string, conda bool) (source, error) {
	switch program {
	case APIServer, ControllerManager, Scheduler, Kubectl, Kubelet:
		return kubernetesSource(program, kubernetes, conda)
	case Etcd:
		return goPackage{module: "etcd", path: "go.etcd.io/etcd/server/v3"}, nil
	case Containerd, ContainerdShim, Ctr:
		return goPackage{
			module: "containerd",
			path:   "github.com/containerd/containerd/v2/cmd/" + string(program),
			tags:   "no_btrfs,no_devmapper,no_zfs,no_aufs",
		}, nil
	case ControllerGen:
		return goPackage{module: "controller-gen", path: "sigs.k8s.io/controller-tools/cmd/controller-gen"}, nil
	case Govulncheck:
		return goPackage{module: "govulncheck", path: "golang.org/x/vuln/cmd/govulncheck"}, nil
	case Helm:
		if conda {
			return condaPackage{"kubernetes-helm", "4.2.0"}, nil
		}
		return goPackage{module: "helm", path: "helm.sh/helm/v4/cmd/helm"}, nil
	case GolangciLint:
		if conda {
			return condaPackage{"golangci-lint", "2.12.2"}, nil
		}
		return goPackage{module: "golangci-lint", path: "github.com/golangci/golangci-lint/v2/cmd/golangci-lint"}, nil
	default:
		return nil, fmt.Errorf("the lab has no program %q: name one of %v", program, All())
	}
}

func kubernetesSource(program Program, version string, conda bool) (source, error) {
	switch {
	case version == "1.34", version == "" && conda:
		part := cmp.Or(map[Program]string{Kubectl: "client", Kubelet: "node"}[program], "server")
		return condaPackage{"kubernetes-" + part, "1.34.3"}, nil
	case version == "1.37", version == "":
		// Left unset, the version reads v0.0.0, which Helm and the API server refuse.
		const set = " -X k8s.io/component-base/version."
		return goPackage{
			module:  "kubernetes",
			path:    "k8s.io/kubernetes/cmd/" + string(program),
			ldflags: set + "gitVersion=v1.37.2" + set + "gitMajor=1" + set + "gitMinor=37",
		}, nil
	default:
		return nil, fmt.Errorf("%s is %q: set it to 1.34 or 1.37, or unset it", KubernetesVariable, version)
	}
}
