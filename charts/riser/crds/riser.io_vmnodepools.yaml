---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: vmnodepools.riser.io
spec:
  group: riser.io
  names:
    categories:
    - riser
    kind: VMNodePool
    listKind: VMNodePoolList
    plural: vmnodepools
    singular: vmnodepool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready-VMs
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Up-To-Date
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          VMNodePool is a set of identical KubeVirt VMs with GPUs or other devices, which serve as the worker nodes of another
          cluster.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec says how many VMs there are, and what each is made from.
            properties:
              autoRepair:
                description: |-
                  AutoRepair replaces a VM whose Node takes too long to join, or is not Ready for too long. The VM's disk is deleted
                  with it. It needs tenant.
                properties:
                  joinTimeout:
                    default: 20m
                    description: JoinTimeout is how long a running VM may be without
                      a Node.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a time above zero in hours, minutes and seconds,
                        such as 20m
                      rule: self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$')
                        && self.matches('[1-9]')
                  maxUnhealthy:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 2
                    description: |-
                      MaxUnhealthy is how many VMs may be unhealthy at once. While more are, the cause is probably shared, so none is
                      replaced. The value is a count, or a percentage that is rounded down but gives at least 1.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count of VMs, or a percentage from 0% to
                        100%
                      rule: 'type(self) == int ? self >= 0 && self <= 1000 : self.matches(''^(100|[1-9]?[0-9])%$'')'
                  notReadyTimeout:
                    default: 8m
                    description: NotReadyTimeout is how long a VM's Node may be not
                      Ready.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a time above zero in hours, minutes and seconds,
                        such as 8m
                      rule: self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$')
                        && self.matches('[1-9]')
                type: object
              bootstrap:
                description: Bootstrap is the cloud-init or Ignition data with which
                  a VM joins its cluster. The VM finds it on a config drive.
                properties:
                  secretName:
                    description: SecretName names a Secret in the pool's namespace,
                      with the key userdata or, as OpenShift and Cluster API write
                      it, value.
                    maxLength: 253
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                required:
                - secretName
                type: object
              compute:
                default: {}
                description: Compute is each VM's processor and memory.
                properties:
                  cores:
                    description: |-
                      Cores is the number of virtual processors. If it is omitted or zero, a Guaranteed VM gets 2, and any other gets
                      KubeVirt's default.
                    format: int32
                    maximum: 1024
                    minimum: 0
                    type: integer
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 8Gi
                    description: Memory is how much memory the guest has.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be at least 64Mi; give it a unit, as in 128Gi
                      rule: 'type(self) == int ? self >= 67108864 : isQuantity(self)
                        && !quantity(self).isLessThan(quantity(''64Mi''))'
                  model:
                    description: |-
                      Model is the processor that the guest sees. HostPassthrough shows it the host's own, with the host's address width,
                      which GPUs with much memory need. If it is omitted, KubeVirt chooses.
                    enum:
                    - HostPassthrough
                    type: string
                  qosClass:
                    default: Burstable
                    description: QOSClass is the quality of service of the VM's pod.
                      Guaranteed gives it equal requests and limits.
                    enum:
                    - Burstable
                    - Guaranteed
                    type: string
                type: object
              firmware:
                description: |-
                  Firmware is what each VM boots with. UEFI leaves Secure Boot off. If it is omitted, KubeVirt chooses, and on x86 it
                  chooses BIOS.
                enum:
                - BIOS
                - UEFI
                type: string
              hostDevices:
                description: HostDevices are the devices, such as GPUs, that are passed
                  through to each VM.
                items:
                  description: VMHostDevice asks for some units of one resource.
                  properties:
                    count:
                      default: 1
                      description: Count is how many of these devices each VM gets.
                      format: int32
                      maximum: 64
                      minimum: 1
                      type: integer
                    deviceName:
                      description: 'DeviceName is the resource name of a pool with
                        mode: VirtualMachine, or another resource name that KubeVirt
                        permits.'
                      maxLength: 200
                      type: string
                      x-kubernetes-validations:
                      - message: must be a resource name, such as amd.com/gpu_vf
                        rule: '!format.qualifiedName().validate(self).hasValue()'
                  required:
                  - deviceName
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - deviceName
                x-kubernetes-list-type: map
              labels:
                additionalProperties:
                  type: string
                description: Labels go on each VM, its instance and its pod, beside
                  Riser's own.
                maxProperties: 32
                type: object
              liveMigration:
                description: |-
                  LiveMigration lets KubeVirt move running VMs to another host. Set it only if the pod network's
                  CNI moves a VM's address with it, as OVN-Kubernetes does.
                type: boolean
              networks:
                description: Networks are attached after the pod network, in this
                  order.
                items:
                  description: VMNetwork is a Multus network. A network on a VFIO
                    pool gives an SR-IOV interface, and any other a bridged one.
                  properties:
                    name:
                      description: |-
                        Name is the name of a NetworkAttachmentDefinition. Write NAMESPACE/NAME for one in another namespace. A network on a
                        pool with mode: VFIO gives the VM an SR-IOV interface, and any other gives it a bridged one.
                      maxLength: 317
                      pattern: ^([a-z0-9]([a-z0-9-]*[a-z0-9])?/)?[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 20
                type: array
                x-kubernetes-list-type: atomic
              nodeSelector:
                additionalProperties:
                  type: string
                description: NodeSelector chooses the nodes on which the VMs may run.
                maxProperties: 32
                type: object
              replicas:
                default: 1
                description: Replicas is the number of VMs.
                format: int32
                maximum: 1000
                minimum: 0
                type: integer
              rollout:
                default: {}
                description: Rollout sets the pace at which VMs are replaced after
                  an edit. An old VM always goes before its successor is made.
                properties:
                  alsoEvict:
                    description: |-
                      AlsoEvict lets the drain of a VM's Node take pods that lose something when they are evicted, as in a DevicePolicy's
                      rollout. If it is omitted, Riser waits for all such pods.
                    items:
                      description: FragilePods is a kind of pod that loses something
                        when it is evicted.
                      enum:
                      - BarePods
                      - LocalData
                      - VirtualMachines
                      type: string
                    maxItems: 3
                    type: array
                    x-kubernetes-list-type: set
                  drainTimeout:
                    description: |-
                      DrainTimeout is how long the drain of a VM's Node may take before the VM is stopped anyway. If it is omitted or 0s,
                      a drain takes as long as it needs.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$
                    type: string
                  maxUnavailable:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 1
                    description: |-
                      MaxUnavailable is how many VMs may be out of service at once while they are replaced. It is a count, or a percentage
                      that is rounded down but gives at least 1. Zero pauses the rollout.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number from 0, or a percentage such as 5%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[1-9]?[0-9])%$'')'
                type: object
              rootVolume:
                description: RootVolume is the disk that each VM boots from. The disk
                  is deleted with its VM.
                properties:
                  image:
                    description: Image is the name of a container disk in a registry.
                      The Containerized Data Importer fills the disk from it.
                    maxLength: 512
                    pattern: ^[A-Za-z0-9][A-Za-z0-9._/:@-]*$
                    type: string
                  size:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 32Gi
                    description: Size is the size of the disk.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be at least 64Mi; give it a unit, as in 64Gi
                      rule: 'type(self) == int ? self >= 67108864 : isQuantity(self)
                        && !quantity(self).isLessThan(quantity(''64Mi''))'
                  storageClass:
                    description: StorageClass is the disk's storage class. If it is
                      omitted, the cluster's default is used.
                    maxLength: 253
                    type: string
                required:
                - image
                type: object
              tenant:
                description: |-
                  Tenant describes the cluster that the VMs join. With it, Riser drains a VM's Node before it stops the VM, and counts
                  a VM as ready only when its Node is Ready. Each Node must have its VM's name.
                properties:
                  approveCertificates:
                    description: |-
                      ApproveCertificates has Riser approve the certificate requests of the kubelets in the pool's running VMs.
                      OpenShift and HyperShift approve only those of their own Machines.
                    type: boolean
                  kubeconfigSecretName:
                    description: KubeconfigSecretName names a Secret in the pool's
                      namespace, with the key kubeconfig or value.
                    maxLength: 253
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                required:
                - kubeconfigSecretName
                type: object
            required:
            - rootVolume
            type: object
            x-kubernetes-validations:
            - fieldPath: .autoRepair
              message: needs tenant, through which Riser watches the VMs' Nodes
              rule: '!has(self.autoRepair) || has(self.tenant)'
          status:
            default:
              observedGeneration: -1
            description: Status counts the pool's VMs.
            properties:
              conditions:
                description: Conditions are Ready, LiveMigratable and, while they
                  are true, Reconciling, Stalled and MMIOWindowTooSmall.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: ObservedGeneration is the generation that this status
                  describes.
                format: int64
                type: integer
              readyReplicas:
                default: 0
                description: ReadyReplicas is how many VMs are running and, if tenant
                  is set, have a Node that is Ready.
                format: int32
                type: integer
              replicas:
                default: 0
                description: Replicas is how many VMs exist.
                format: int32
                type: integer
              selector:
                description: Selector selects the VMs and their pods.
                type: string
              updatedReplicas:
                default: 0
                description: UpdatedReplicas is how many VMs match the spec as it
                  is now.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must have at most 52 characters and no dot, since it starts
            each VM's host name
          rule: size(self.metadata.name) <= 52 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
