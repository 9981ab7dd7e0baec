---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: devicenetworks.riser.io
spec:
  group: riser.io
  names:
    categories:
    - riser
    kind: DeviceNetwork
    listKind: DeviceNetworkList
    plural: devicenetworks
    singular: devicenetwork
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.resourceName
      name: Resource
      type: string
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .spec.vlan
      name: VLAN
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
          DeviceNetwork is a network on a pool of NICs. A ResourceClaim of its namespace can name it, and with Multus
          it becomes the NetworkAttachmentDefinition of the same name and namespace.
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
            description: Spec says how a VF is set up when a pod attaches to the network.
            properties:
              capabilities:
                additionalProperties:
                  type: boolean
                description: 'Capabilities are what a pod may choose in its annotation:
                  mac, ips or infinibandGUID, for example.'
                maxProperties: 16
                type: object
              ipam:
                description: IPAM configures the CNI plugin that gives the interface
                  its addresses. If it is omitted, the interface gets none.
                properties:
                  type:
                    description: Type is the name of the plugin's file in the nodes'
                      CNI directory, such as whereabouts or tuning.
                    maxLength: 63
                    pattern: ^[A-Za-z0-9][A-Za-z0-9._-]*$
                    type: string
                required:
                - type
                type: object
                x-kubernetes-preserve-unknown-fields: true
              linkState:
                description: |-
                  LinkState says whether the VF's link follows its port's link (Auto), is always up (Enable) or is always down
                  (Disable). If it is omitted, it is Auto on InfiniBand, and is left alone on Ethernet.
                enum:
                - Auto
                - Enable
                - Disable
                type: string
              maxTxRate:
                description: MaxTxRate limits the rate at which the VF sends, in Mbit/s.
                  Zero is no limit.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              minTxRate:
                description: MinTxRate is the rate at which the VF can always send,
                  in Mbit/s. Zero reserves none.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              pkey:
                description: |-
                  PKey is an InfiniBand partition key of up to "0x7fff", without the membership bit. A pod
                  starts only once ib-kubernetes has made its VF a member of that partition.
                maxLength: 6
                pattern: ^0[xX][0-9a-fA-F]{1,4}$
                type: string
                x-kubernetes-validations:
                - message: must be at most 0x7fff; leave out the membership bit 0x8000,
                    which ib-kubernetes refuses
                  rule: '!self.matches(''^0[xX][89a-fA-F]...$'')'
              plugins:
                description: Plugins are further CNI plugins, such as tuning, which
                  run in this order once the interface is in the pod.
                items:
                  description: 'CNIPlugin is the configuration of a CNI plugin: its
                    type, beside whichever fields that plugin reads.'
                  properties:
                    type:
                      description: Type is the name of the plugin's file in the nodes'
                        CNI directory, such as whereabouts or tuning.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._-]*$
                      type: string
                  required:
                  - type
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              resourceName:
                description: ResourceName is the name of a pool of NICs in some DevicePolicy,
                  such as example.com/rdma.
                maxLength: 200
                type: string
                x-kubernetes-validations:
                - message: must be a lower-case domain, a slash and a name of at most
                    63 characters, such as example.com/rdma
                  rule: self.contains('/') && !format.qualifiedName().validate(self).hasValue()
                - message: Kubernetes reserves names in kubernetes.io and names that
                    start with 'requests.'; name a pool of a DevicePolicy
                  rule: '!self.contains(''kubernetes.io/'') && !self.startsWith(''requests.'')'
              spoofCheck:
                description: |-
                  SpoofCheck makes the card drop any frame that the VF sends from a MAC address other than its own. The default is
                  true.
                type: boolean
              trust:
                description: Trust lets the VF change its MAC address and turn on
                  promiscuous mode. The default is false.
                type: boolean
              type:
                default: Ethernet
                description: 'Type chooses the CNI plugin: sriov-cni for Ethernet,
                  and ib-sriov-cni for InfiniBand.'
                enum:
                - Ethernet
                - InfiniBand
                type: string
              vlan:
                description: VLAN is the tag that the card puts on the VF's frames.
                  If it is omitted or zero, the frames are not tagged.
                format: int32
                maximum: 4094
                minimum: 0
                type: integer
              vlanProto:
                description: VLANProto is the kind of VLAN tag. The default is 802.1q.
                enum:
                - 802.1q
                - 802.1ad
                type: string
              vlanQoS:
                description: VLANQoS is the priority in the VLAN tag.
                format: int32
                maximum: 7
                minimum: 0
                type: integer
            required:
            - resourceName
            type: object
            x-kubernetes-validations:
            - fieldPath: .type
              message: 'vlan, vlanQoS, vlanProto, spoofCheck, trust, minTxRate and
                maxTxRate need type: Ethernet'
              rule: self.type == 'Ethernet' || !(has(self.vlan) || has(self.vlanQoS)
                || has(self.vlanProto) || has(self.spoofCheck) || has(self.trust)
                || has(self.minTxRate) || has(self.maxTxRate))
            - fieldPath: .pkey
              message: 'pkey needs type: InfiniBand; on Ethernet, set vlan'
              rule: self.type == 'InfiniBand' || !has(self.pkey)
            - fieldPath: .vlanQoS
              message: vlanQoS needs a vlan from 1 to 4094
              rule: '!has(self.vlanQoS) || has(self.vlan) && self.vlan > 0'
            - fieldPath: .vlanProto
              message: vlanProto needs a vlan from 1 to 4094
              rule: '!has(self.vlanProto) || has(self.vlan) && self.vlan > 0'
            - fieldPath: .minTxRate
              message: must not be above maxTxRate
              rule: '!has(self.minTxRate) || !has(self.maxTxRate) || self.maxTxRate
                == 0 || self.minTxRate <= self.maxTxRate'
            - fieldPath: .ipam.type
              message: ib-sriov-cni does not support dhcp; use whereabouts, host-local
                or static
              rule: self.type == 'Ethernet' || !has(self.ipam) || self.ipam.type !=
                'dhcp'
          status:
            default:
              observedGeneration: -1
            description: Status says whether pods can attach to the network.
            properties:
              conditions:
                description: Conditions are Ready and, while it is true, Stalled.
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
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
