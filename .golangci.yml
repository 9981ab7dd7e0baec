version: "2"

run:
  build-tags: [kernel]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # Imports point one way.
    depguard:
      rules:
        pure-planner:
          files: ["**/internal/plan/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: os, desc: the planner does no I/O}
            - {pkg: net, desc: the planner does no I/O}
            - {pkg: syscall, desc: the planner does no I/O}
            - {pkg: io/fs, desc: the planner does no I/O}
            - {pkg: golang.org/x/sys, desc: the planner does no I/O}
            - {pkg: riser.io/riser/internal/host, desc: the planner sees a machine only as an inventory}
            - {pkg: k8s.io/client-go, desc: the planner does not talk to a cluster}
            - {pkg: sigs.k8s.io/controller-runtime, desc: the planner does not talk to a cluster}
        independent-stages:
          files: ["**/internal/plan/*/**", "!$test"]
          list-mode: lax
          allow: [riser.io/riser/internal/plan/model]
          deny:
            - {pkg: riser.io/riser/internal/plan, desc: a stage imports no other stage and gets their results as values of plan/model}
        no-vendor-in-the-planner:
          files: ["**/internal/plan/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: riser.io/riser/internal/device/, desc: the planner knows families and vendors only through the inventory}
        operator-off-the-node:
          files: ["**/internal/operator/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: riser.io/riser/internal/host, desc: the operator knows a node only through its DeviceNode}
            - {pkg: riser.io/riser/internal/device, desc: the operator knows a node only through its DeviceNode}
            - {pkg: riser.io/riser/internal/agent, desc: the operator knows a node only through its DeviceNode}
        no-lab-in-the-product:
          files: ["$all", "!$test", "!**/internal/lab/**", "!**/cmd/riser-lab/**", "!${config-path}/test/**"]
          list-mode: lax
          deny:
            - {pkg: riser.io/riser/internal/lab, desc: only tests and riser-lab may use the lab}
        real-kubernetes:
          list-mode: lax
          deny:
            - {pkg: k8s.io/client-go/kubernetes/fake, desc: tests use a real API server from internal/lab/controlplane}
            - {pkg: sigs.k8s.io/controller-runtime/pkg/client/fake, desc: tests use a real API server from internal/lab/controlplane}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(\)'

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [riser.io/riser]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
