# All but riser-nvml is pure Go, so the binaries are static and run on any node.
export CGO_ENABLED := 0
# The lab builds riser-nvml, for the image and for simulated hosts, with these same settings.
CGO := CGO_ENABLED=1 CGO_CFLAGS='-O2 -Wno-deprecated-declarations'

# The image's name, by default the one that the chart asks for. PUSH=true also pushes it there.
IMAGE ?= riser.io/riser:$(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' charts/riser/Chart.yaml)
ARCH ?= amd64
PUSH ?= false
NODES ?= 1000
VULNDB ?= https://vuln.go.dev

# "make lint" vets every package, so the tests need not. A failure prints the seed of its order, for -shuffle=SEED.
TEST := go test -vet=off -shuffle=on -timeout 30m
CLUSTER_TIER := ./test/... ./cmd/riser-lab

LAB := go run ./cmd/riser-lab
# Not through the lab, which does not compile while the generated code is stale.
CONTROLLER_GEN := go tool -modfile=internal/lab/programs/modules/controller-gen.mod controller-gen
# The API server drops a null before it validates, and a selector or a match would then be wider than was
# meant. This keeps those nulls in the policy's CRD in directory $(1), for its rules to refuse. No marker
# can do that inside a LabelSelector.
keep-nulls = crd=$(1)/riser.io_devicepolicies.yaml && sed \
	-e '/^ *match:$$/,/^ *required:$$/{/^ *minItems: 1$$/{p;s/minItems: 1/nullable: true/;};}' \
	-e '/^ *matchExpressions:$$/{p;s/matchExpressions:/  nullable: true/;}' \
	-e '/^ *matchLabels:$$/{p;s/matchLabels:/  nullable: true/;n;p;s/additionalProperties:/  nullable: true/;}' \
	"$$crd" >"$$crd.new" && mv "$$crd.new" "$$crd"

.PHONY: help build image dist demo test test-unit build-race test-cluster test-manual test-kernel test-kernel-hosts test-nvidia soak test-guards bench bench-node programs lint vulncheck generate check-generated

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/riser and bin/riser-lab
	go build -o bin/ ./cmd/riser ./cmd/riser-lab

image: ## Build dist/riser.tar without Docker (IMAGE=reference, ARCH=arm64, PUSH=true)
	GOOS=linux GOARCH=$(ARCH) go build -trimpath -tags grpcnotrace -ldflags='-s -w' -o dist/ ./cmd/riser ./cmd/riser-agent ./cmd/riser-operator
	$(LAB) image dist/riser '$(IMAGE)' --output=dist/riser.tar --push=$(PUSH)

dist: image ## Also build the command line for Linux and macOS, the chart, install.yaml and checksums
	$(LAB) dist dist/riser.tar '$(IMAGE)'

demo: ## Show a policy taking a simulated node from bare to a running pod, and a GPU failing and returning
	$(LAB) demo

test: test-unit test-cluster ## Run the unit and cluster tiers

# The race detector slows a test tenfold, so it leaves out the planner and the command line, which compute much and share little.
SEQUENTIAL := ./internal/plan/... ./internal/convert/... ./internal/manifest/... ./internal/cli/...
# The race detector needs cgo. The packages are listed without cgo, which leaves out riser-nvml: the tests build their own.
CONCURRENT = $$(go list ./... | grep -vxF "$$(go list $(CLUSTER_TIER) $(SEQUENTIAL))")

test-unit: programs ## Run the unit tier, most of it under the race detector
	$(TEST) $(SEQUENTIAL)
	packages=$(CONCURRENT) && $(CGO) $(TEST) -race $$packages

# Compiles what the race detector needs, and links and runs nothing.
build-race:
	packages=$(CONCURRENT) && $(CGO) go list -race -test -export $$packages >/dev/null

test-cluster: programs ## Run the cluster tier
	$(TEST) $(CLUSTER_TIER)

test-manual: programs ## Run the commands of the manual's pages against the lab (RISER_MANUAL=record renews their output)
	RISER_MANUAL=$${RISER_MANUAL:-compare} go test -vet=off ./cmd/riser-lab -run 'Show.*Print' -count 1 -timeout 30m

test-kernel: ## Run the kernel tier in QEMU (Debian 12 on amd64)
	go test -vet=off -tags kernel -count 1 -timeout 60m -v ./test/kernel -run '^TestKernel$$'

test-kernel-hosts: ## Run the kernel tier's other hosts: a bond, NRI, MPS's sandbox, failing links, reboots, no IOMMU, CDI off, containerd 2
	go test -vet=off -tags kernel -count 1 -timeout 90m -v ./test/kernel -skip '^TestKernel$$'

test-nvidia: ## Test with NVIDIA's own files, from Debian's non-free archive (Debian on amd64)
	RISER_NVIDIA=1 go test ./internal/device/nvidia -run Debian -count 1 -v

soak: programs ## Run the long fault test
	RISER_SOAK=1 go test ./test/fault -run TestRandom -count 1 -v -timeout 0

test-guards: programs ## Show that the fault test notices each guard's removal
	RISER_GUARDS=1 go test ./test/fault -run Guard -count 1 -v -timeout 0

bench: programs ## Measure the operator and its API traffic (NODES=5000)
	$(LAB) bench --nodes $(NODES) --window 1m

bench-node: programs ## Time one node's agent
	go test ./test/performance -run '^$$' -bench 'Kubelet|Slow|Repair' -benchtime 9x -timeout 0
	go test ./test/performance -run '^$$' -bench 'Discover|Allocate|Idle' -benchtime 3s -timeout 0

# Ahead of the tests, which would hide the progress and count the time against their timeout.
programs: ## Get Kubernetes for the lab (RISER_KUBERNETES=1.34 or 1.37)
	@$(LAB) program etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm >/dev/null

# The linter's cached findings name files by their full paths. Those of another checkout would be
# reported for this one, past every exclusion, so each checkout has a cache of its own.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint: ## Run go vet and the linters, which hold the import rules
	go vet -tags kernel ./...
	$(CGO) go vet ./cmd/riser-nvml
	linter=$$($(LAB) program golangci-lint) && "$$linter" run --allow-serial-runners && \
	$(CGO) "$$linter" run --allow-serial-runners ./cmd/riser-nvml

vulncheck: ## Look for known vulnerabilities in what the product calls (VULNDB=URL of a mirror)
	@curl --fail --silent --show-error --location --max-time 30 --output /dev/null '$(VULNDB)/index/db.json' || \
	{ echo 'Nothing was checked: the vulnerability database at $(VULNDB) cannot be reached. Set VULNDB to a mirror of it.' >&2; exit 1; }
	checker=$$($(LAB) program govulncheck) && $(CGO) "$$checker" -db '$(VULNDB)' ./cmd/riser ./cmd/riser-agent ./cmd/riser-operator ./cmd/riser-nvml

generate: ## Regenerate the CRDs, the deep-copy code and the manual's pages on the API and the commands
	$(CONTROLLER_GEN) object crd paths=./api/... output:crd:dir=charts/riser/crds
	@$(call keep-nulls,charts/riser/crds)
	$(LAB) reference >docs/reference/api.md
	$(LAB) reference --commands >docs/reference/cli.md

check-generated: ## Fail if generated files or go.mod are out of date
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	$(CONTROLLER_GEN) object crd paths=./api/... output:crd:dir="$$fresh/crds" output:object:dir="$$fresh" && \
	$(call keep-nulls,"$$fresh/crds") && \
	$(LAB) reference >"$$fresh/api.md" && $(LAB) reference --commands >"$$fresh/cli.md" || exit; \
	diff -ru charts/riser/crds "$$fresh/crds" && \
	diff -u api/v1alpha1/zz_generated.deepcopy.go "$$fresh/zz_generated.deepcopy.go" && \
	diff -u docs/reference/api.md "$$fresh/api.md" && \
	diff -u docs/reference/cli.md "$$fresh/cli.md" || \
	{ echo 'The generated files are out of date: run "make generate".' >&2; exit 1; }
	go mod tidy -diff
