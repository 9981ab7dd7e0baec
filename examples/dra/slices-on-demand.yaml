# Each GPU is cut as claims ask for it, and is whole again when they have gone.
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata: {name: inference}
spec:
  pools:
  - resourceName: nvidia.com/gpu
    match: {kind: GPU, vendors: [nvidia]}
    mig: {profile: "*", onDemand: true}
    api: DRA
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: default, name: small-slice}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          selectors:
          - cel: {expression: 'device.attributes["devices.riser.io"].profile == "1g.10gb"'}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: default, name: small-model}
spec:
  replicas: 3
  selector: {matchLabels: {app: small-model}}
  template:
    metadata: {labels: {app: small-model}}
    spec:
      resourceClaims:
      - {name: gpu, resourceClaimTemplateName: small-slice}
      containers:
      - name: app
        image: registry.example/model-server
        resources: {claims: [{name: gpu}]}
