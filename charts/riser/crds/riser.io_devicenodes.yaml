---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: devicenodes.riser.io
spec:
  group: riser.io
  names:
    categories:
    - riser
    kind: DeviceNode
    listKind: DeviceNodeList
    plural: devicenodes
    singular: devicenode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.summary
      name: Pools
      type: string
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
          DeviceNode shows the devices of one Node, and has that Node's name. Admins read it and do not edit it: Riser's
          operator writes the spec and the conditions, and the agent on the node writes the rest of the status.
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
            description: |-
              Spec is what the operator wants of the node. While it is absent, the agent keeps to the last spec that it saw. An
              empty spec releases every device.
            properties:
              allowedRepairs:
                description: |-
                  AllowedRepairs names the attempts in status.repairs that the agent may start. The operator adds none while more
                  nodes are faulty than repair.maxFaulty allows.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              cleared:
                description: Cleared are the devices whose present fault an admin
                  has cleared with riser.io/clear-fault.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              drivers:
                description: Drivers says how far the operator has come with each
                  driver that it installs on the node.
                items:
                  description: |-
                    DriverInstallation is what the agent must know of a driver that the operator installs. Each
                    configuration is named by its digest.
                  properties:
                    failed:
                      description: Failed is true if preparing or installing needs
                        an admin. The condition DriverNotReady says why.
                      type: boolean
                    installed:
                      description: |-
                        Installed is the digest of the driver configuration whose pod or module is on the node, or is still being removed
                        from it.
                      type: string
                    prepared:
                      description: |-
                        Prepared is the digest of the wanted driver configuration. It is set once that driver's image has been pulled or
                        built for this node.
                      type: string
                    ready:
                      description: Ready is true once that pod or module is up.
                      type: boolean
                    vendor:
                      description: Vendor is the maker of the driver.
                      pattern: ^[a-z][a-z0-9]{0,31}$
                      type: string
                  required:
                  - vendor
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-type: atomic
              openShift:
                description: |-
                  OpenShift is set where the Machine Config Operator owns the host's configuration. The agent
                  then writes nothing under /etc.
                properties:
                  rebootFor:
                    description: |-
                      RebootFor names the policies whose MachineConfigs the node has not yet booted with. Until it has, Riser offers none
                      of their new pools, and does not load their drivers for the first time.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              policies:
                description: Policies are the policies that select the node. The one
                  that takes precedence is first.
                items:
                  description: AssignedPolicy is the part of a DevicePolicy that an
                    agent needs.
                  properties:
                    default:
                      description: Default is true for the chart's default policy,
                        which does not offer a device that any other policy excludes.
                      type: boolean
                    deletionPolicy:
                      description: DeletionPolicy is the policy's deletionPolicy.
                      enum:
                      - Restore
                      - Retain
                      type: string
                    drain:
                      description: Drain is the policy's rollout.drain.
                      enum:
                      - Evict
                      - Wait
                      - Manual
                      type: string
                    drivers:
                      description: Drivers are the policy's drivers.
                      properties:
                        amd:
                          description: AMD configures AMD's driver.
                          properties:
                            build:
                              description: |-
                                Build says where a build gets its inputs. Changing it does not reload the driver, and an image that exists is not
                                built again.
                              properties:
                                baseImage:
                                  description: |-
                                    BaseImage is the repository of the image that a build starts from. On Ubuntu the default is
                                    docker.io/library/ubuntu, with the node's release as the tag. On RHCOS it is
                                    registry.access.redhat.com/ubi9/ubi-minimal, with the tag latest.
                                  maxLength: 255
                                  pattern: ^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?/)?[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$
                                  type: string
                                mirror:
                                  description: Mirror is the address of a mirror of
                                    https://repo.radeon.com or, for GIM, of its releases.
                                  maxLength: 255
                                  pattern: ^https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/[A-Za-z0-9._~-]+)*/?$
                                  type: string
                                packageURL:
                                  description: |-
                                    PackageURL is the address of GIM's .deb or .rpm file. If it is omitted, Riser works out the address from the
                                    version.
                                  maxLength: 1024
                                  pattern: ^https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/[A-Za-z0-9._~%+-]+)+$
                                  type: string
                              type: object
                            image:
                              description: |-
                                Image is the repository of the driver's images, without a tag. KMM builds any image that is missing, and pushes it
                                there.
                              maxLength: 255
                              pattern: ^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?/)?[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$
                              type: string
                            imagePullSecrets:
                              description: |-
                                ImagePullSecrets names at most one Secret, with which KMM pulls and pushes images. Changing it does not reload the
                                driver.
                              items:
                                description: SecretReference names a Secret in Riser's
                                  namespace.
                                properties:
                                  name:
                                    description: Name is the name of a Secret in Riser's
                                      namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              maxItems: 1
                              type: array
                              x-kubernetes-list-type: atomic
                            module:
                              description: |-
                                Module chooses between the driver for containers (AMDGPU) and the driver that divides a GPU into VFs for VMs (GIM).
                                The default is AMDGPU.
                              enum:
                              - AMDGPU
                              - GIM
                              type: string
                            moduleParameters:
                              description: ModuleParameters are the parameters of
                                the module amdgpu or gim, each written as name=value.
                              items:
                                maxLength: 512
                                pattern: ^[A-Za-z][A-Za-z0-9_]*=[A-Za-z0-9_.,:;=+/-]+$
                                type: string
                              maxItems: 64
                              type: array
                              x-kubernetes-list-type: atomic
                            precompiled:
                              description: Precompiled says that the images exist
                                already, so that KMM builds none.
                              type: boolean
                            sign:
                              description: Sign has KMM sign the modules for Secure
                                Boot, with a key that the nodes' firmware trusts.
                              properties:
                                certSecret:
                                  description: CertSecret names a Secret that has
                                    the certificate, in DER format, in its entry "cert".
                                  properties:
                                    name:
                                      description: Name is the name of a Secret in
                                        Riser's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                                keySecret:
                                  description: KeySecret names a Secret that has the
                                    private key in its entry "key".
                                  properties:
                                    name:
                                      description: Name is the name of a Secret in
                                        Riser's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - certSecret
                              - keySecret
                              type: object
                            source:
                              default: Existing
                              description: |-
                                Source says where the driver comes from. Existing uses the driver that the node has, and the other fields then have
                                no effect. KMM has the Kernel Module Management operator build and load the driver.
                              enum:
                              - Existing
                              - KMM
                              type: string
                            version:
                              description: |-
                                Version is a directory in AMD's package repository, such as 7.0 or 30.20.1, or a release of
                                GIM, such as 8.7.0.K. The version has no default.
                              maxLength: 32
                              pattern: ^[0-9][A-Za-z0-9._-]*$
                              type: string
                          type: object
                        nvidia:
                          description: NVIDIA configures NVIDIA's driver.
                          properties:
                            certConfig:
                              description: CertConfig names a ConfigMap with the certificates
                                of authorities that the image should trust.
                              properties:
                                name:
                                  description: Name is the name of a ConfigMap in
                                    Riser's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            env:
                              description: Env are further variables of the driver's
                                container, such as HTTPS_PROXY.
                              items:
                                description: EnvVar is a variable of a container.
                                properties:
                                  name:
                                    description: Name is the variable's name.
                                    maxLength: 128
                                    pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                                    type: string
                                  value:
                                    description: Value is the variable's value.
                                    maxLength: 4096
                                    type: string
                                required:
                                - name
                                type: object
                              maxItems: 32
                              type: array
                              x-kubernetes-list-type: atomic
                            gdrcopy:
                              description: GDRCopy loads gdrdrv, with which a CPU
                                copies to and from GPU memory directly, and gives
                                GPU pods its device file.
                              type: boolean
                            gdrcopyImage:
                              description: GDRCopyImage replaces nvcr.io/nvidia/cloud-native/gdrdrv,
                                or its version v2.6.
                              properties:
                                image:
                                  description: Image is the image's name, without
                                    a tag.
                                  maxLength: 255
                                  pattern: ^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?/)?[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$
                                  type: string
                                version:
                                  description: Version starts the image's tag, which
                                    ends with the node's distribution. An image's
                                    digest, sha256:…, names one image for every node.
                                  maxLength: 71
                                  pattern: ^([A-Za-z0-9][A-Za-z0-9._-]{0,31}|sha256:[0-9a-f]{64})$
                                  type: string
                              type: object
                            gds:
                              description: GDS loads nvidia_fs, for GPUDirect Storage,
                                and gives GPU pods its device files.
                              type: boolean
                            gdsImage:
                              description: GDSImage replaces nvcr.io/nvidia/cloud-native/nvidia-fs,
                                or its version 2.29.4.
                              properties:
                                image:
                                  description: Image is the image's name, without
                                    a tag.
                                  maxLength: 255
                                  pattern: ^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?/)?[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$
                                  type: string
                                version:
                                  description: Version starts the image's tag, which
                                    ends with the node's distribution. An image's
                                    digest, sha256:…, names one image for every node.
                                  maxLength: 71
                                  pattern: ^([A-Za-z0-9][A-Za-z0-9._-]{0,31}|sha256:[0-9a-f]{64})$
                                  type: string
                              type: object
                            image:
                              description: Image is the repository of the driver's
                                images, without a tag. The default is nvcr.io/nvidia/driver.
                              maxLength: 255
                              pattern: ^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?/)?[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$
                              type: string
                            imagePullSecrets:
                              description: ImagePullSecrets are the Secrets with which
                                the image is pulled. Changing them does not reload
                                the driver.
                              items:
                                description: SecretReference names a Secret in Riser's
                                  namespace.
                                properties:
                                  name:
                                    description: Name is the name of a Secret in Riser's
                                      namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              maxItems: 8
                              type: array
                              x-kubernetes-list-type: atomic
                            kernelModuleType:
                              description: KernelModuleType chooses NVIDIA's open
                                or proprietary kernel modules. If it is omitted, the
                                image chooses.
                              enum:
                              - Open
                              - Proprietary
                              type: string
                            licensingConfig:
                              description: LicensingConfig licenses the driver of
                                a node that is itself a VM with a vGPU.
                              properties:
                                secretName:
                                  description: SecretName names a Secret with the
                                    keys gridd.conf and client_configuration_token.tok.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - secretName
                              type: object
                            module:
                              description: |-
                                Module chooses between the driver for containers (Datacenter) and the driver that makes vGPUs for VMs (VGPUManager).
                                The default is Datacenter.
                              enum:
                              - Datacenter
                              - VGPUManager
                              type: string
                            moduleParameters:
                              description: ModuleParameters are the parameters of
                                the driver's kernel modules, each written as name=value.
                              properties:
                                modeset:
                                  description: Modeset has the parameters of the module
                                    nvidia-modeset.
                                  items:
                                    maxLength: 512
                                    pattern: ^[A-Za-z][A-Za-z0-9_]*=[A-Za-z0-9_.,:;=+/-]+$
                                    type: string
                                  maxItems: 64
                                  type: array
                                  x-kubernetes-list-type: atomic
                                nvidia:
                                  description: NVIDIA has the parameters of the module
                                    nvidia.
                                  items:
                                    maxLength: 512
                                    pattern: ^[A-Za-z][A-Za-z0-9_]*=[A-Za-z0-9_.,:;=+/-]+$
                                    type: string
                                  maxItems: 64
                                  type: array
                                  x-kubernetes-list-type: atomic
                                peermem:
                                  description: Peermem has the parameters of the module
                                    nvidia-peermem.
                                  items:
                                    maxLength: 512
                                    pattern: ^[A-Za-z][A-Za-z0-9_]*=[A-Za-z0-9_.,:;=+/-]+$
                                    type: string
                                  maxItems: 64
                                  type: array
                                  x-kubernetes-list-type: atomic
                                uvm:
                                  description: UVM has the parameters of the module
                                    nvidia-uvm.
                                  items:
                                    maxLength: 512
                                    pattern: ^[A-Za-z][A-Za-z0-9_]*=[A-Za-z0-9_.,:;=+/-]+$
                                    type: string
                                  maxItems: 64
                                  type: array
                                  x-kubernetes-list-type: atomic
                              type: object
                            precompiled:
                              description: |-
                                Precompiled chooses an image that was built for each node's kernel, instead of one that compiles the driver on the
                                node.
                              type: boolean
                            rdma:
                              description: RDMA loads nvidia-peermem, for GPUDirect
                                RDMA. The module needs MOFED or DOCA-OFED.
                              type: boolean
                            repoConfig:
                              description: RepoConfig names a ConfigMap with files
                                for the image's package manager, such as the address
                                of a mirror.
                              properties:
                                name:
                                  description: Name is the name of a ConfigMap in
                                    Riser's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            secretEnv:
                              description: SecretEnv names a Secret whose keys become
                                variables too. Use it for a password or a token.
                              maxLength: 253
                              pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                              type: string
                            source:
                              default: Existing
                              description: |-
                                Source says where the driver comes from. Existing uses the driver that the node has, or that something else
                                installs. Container has Riser run NVIDIA's driver image.
                              enum:
                              - Existing
                              - Container
                              type: string
                            useHostMOFED:
                              description: UseHostMOFED says that MOFED is installed
                                on the host, and not by a driver container.
                              type: boolean
                            version:
                              description: |-
                                Version is the start of the image's tag, such as 595.91.07. For a precompiled image it is a branch, such as 595. It
                                can also be a digest (sha256:…), which names one image for every node. There is no default.
                              maxLength: 71
                              pattern: ^([0-9][A-Za-z0-9._-]{0,31}|sha256:[0-9a-f]{64})$
                              type: string
                          type: object
                      type: object
                    health:
                      description: Health has the policy's health settings.
                      properties:
                        ignoredXIDs:
                          description: |-
                            IgnoredXIDs are the error codes of NVIDIA's driver that leave a GPU healthy. If they are omitted, Riser ignores the
                            codes for which NVIDIA's catalogue asks for no action, or only for a restart of the application.
                          items:
                            format: int32
                            maximum: 65535
                            minimum: 0
                            type: integer
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        test:
                          description: |-
                            Test is a pod of your own that a GPU must pass after a repair, after a change of driver, and when you ask for a
                            check. The pod runs in Riser's namespace with that GPU alone, and passes by exiting with status 0.
                          properties:
                            command:
                              description: Command replaces the image's entry point.
                              items:
                                maxLength: 4096
                                type: string
                              maxItems: 64
                              type: array
                              x-kubernetes-list-type: atomic
                            image:
                              description: Image is the container's image.
                              maxLength: 512
                              minLength: 1
                              pattern: ^\S+$
                              type: string
                            timeout:
                              default: 10m
                              description: Timeout is how long the container may run.
                                A test that takes longer has failed.
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - message: must be a time above zero in hours, minutes
                                  and seconds, such as 10m or 1h30m
                                rule: self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$')
                                  && self.matches('[1-9]')
                          required:
                          - image
                          type: object
                      type: object
                    heldSelector:
                      description: |-
                        HeldSelector is set after an edit gave the policy a selector that matches no node, and shows that selector. The node
                        keeps the earlier version of the policy until the edit is corrected or approved.
                      type: string
                    hostPaths:
                      description: HostPaths is the policy's hostPaths.
                      properties:
                        driverInstallDir:
                          default: /run/nvidia/driver
                          description: DriverInstallDir is where a driver container,
                            or someone else's installer, puts the driver.
                          maxLength: 256
                          pattern: ^/[A-Za-z0-9._+@/-]*$
                          type: string
                        rootFS:
                          default: /
                          description: RootFS is the directory under which Riser looks
                            for a driver that is installed on the host.
                          maxLength: 256
                          pattern: ^/[A-Za-z0-9._+@/-]*$
                          type: string
                      type: object
                    name:
                      description: Name is the policy's name.
                      type: string
                    pools:
                      description: Pools are the policy's pools.
                      items:
                        description: Pool is a set of units under one resource name.
                          Entries that share a name form one pool.
                        properties:
                          api:
                            default: DevicePlugin
                            description: |-
                              API says how pods ask for a unit. With DevicePlugin they name the resource in their limits. With DRA they use a
                              ResourceClaim.
                            enum:
                            - DevicePlugin
                            - DRA
                            type: string
                          excludeTopology:
                            description: ExcludeTopology hides the units' NUMA nodes
                              from the kubelet.
                            type: boolean
                          imexChannel:
                            description: IMEXChannel gives the pool's pods IMEX channel
                              0, through which NVIDIA GPUs in different nodes of one
                              NVLink domain share memory.
                            type: boolean
                          linkHealth:
                            description: LinkHealth makes a NIC's units unhealthy
                              while its port has no carrier. The default is true.
                            type: boolean
                          match:
                            description: |-
                              Match chooses the devices. A device must match every field that is set, by any one of that field's values. Devices
                              are matched as they were before Riser changed them.
                            properties:
                              addresses:
                                description: 'Addresses are PCI addresses, such as
                                  "0000:3b:00.0". The domain 0000: may be left out.'
                                items:
                                  maxLength: 16
                                  pattern: ^(?i:([0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f][.][0-7])$
                                  type: string
                                maxItems: 256
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              deviceIDs:
                                description: DeviceIDs are PCI device IDs as four
                                  hex digits, such as "1017".
                                items:
                                  maxLength: 16
                                  pattern: ^(?i:(0x)?[0-9a-f]{4})$
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              drivers:
                                description: Drivers are names of kernel drivers.
                                  A VF is matched by its own driver, and not by its
                                  card's.
                                items:
                                  maxLength: 64
                                  minLength: 1
                                  type: string
                                maxItems: 32
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              exclude:
                                description: Exclude lists PCI addresses or interfaces
                                  to skip. Excluding a card excludes its VFs.
                                items:
                                  maxLength: 127
                                  pattern: ^((?i:([0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f][.][0-7])|[^#/:\s]+)$
                                  type: string
                                maxItems: 256
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              indexes:
                                description: Indexes choose cards by their position.
                                  The node's cards of one kind and one vendor are
                                  counted from 0, in the order of their PCI addresses.
                                items:
                                  format: int32
                                  maximum: 255
                                  minimum: 0
                                  type: integer
                                maxItems: 64
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              interfaces:
                                description: |-
                                  Interfaces are names of network interfaces. In a name, * and ? are wildcards, and [0-3] stands for one of those
                                  characters. To pick a range of VFs, use sriov.vfs.
                                items:
                                  maxLength: 127
                                  minLength: 1
                                  pattern: ^[^#/:\s]*$
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              kind:
                                description: Kind is the sort of device, as riser
                                  inspect shows it.
                                enum:
                                - GPU
                                - NIC
                                - Accelerator
                                - Other
                                type: string
                              linkTypes:
                                description: LinkTypes limit the pool to Ethernet
                                  or to InfiniBand ports.
                                items:
                                  description: LinkType is a kind of network link.
                                  enum:
                                  - Ethernet
                                  - InfiniBand
                                  type: string
                                maxItems: 2
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              products:
                                description: |-
                                  Products are product names as riser inspect prints them, in upper or lower case. In a name, * and ? are wildcards,
                                  and brackets stand for themselves.
                                items:
                                  maxLength: 200
                                  minLength: 1
                                  type: string
                                maxItems: 32
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              vendors:
                                description: Vendors are PCI vendor IDs as four hex
                                  digits, or nvidia, amd, intel, mellanox or broadcom.
                                items:
                                  maxLength: 16
                                  pattern: ^(?i:(0x)?[0-9a-f]{4}|nvidia|amd|intel|mellanox|broadcom)$
                                  type: string
                                maxItems: 32
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - kind
                            type: object
                          mig:
                            description: |-
                              MIG divides each matching NVIDIA GPU into slices that have their own memory and processors. The pool then offers the
                              slices.
                            properties:
                              count:
                                description: Count is how many slices of this profile
                                  each GPU gets. If it is omitted, each GPU gets as
                                  many as fit.
                                format: int32
                                maximum: 16
                                minimum: 1
                                type: integer
                              onDemand:
                                description: |-
                                  OnDemand makes a slice when a ResourceClaim asks for it, and removes the slice when that claim is released.
                                  The profile "*" then offers every profile that the GPU has. It needs api: DRA.
                                type: boolean
                              profile:
                                description: |-
                                  Profile is a name such as 1g.10gb. "*" picks whichever slices exist, and divides nothing.
                                  A name such as 1c.3g.40gb is a compute instance: one third of the processors of a 3g.40gb, whose memory it shares with the other two.
                                maxLength: 32
                                pattern: ^(\*|([0-9]c\.)?[0-9]+g\.[0-9]+gb([+-][a-z.]+)?)$
                                type: string
                            required:
                            - profile
                            type: object
                          minPerNode:
                            description: |-
                              MinPerNode is how many healthy units a node needs in order to be Ready. If it is omitted, a node may have none, but
                              at least one selected node must have one. Zero lets the pool be empty on every node.
                            format: int32
                            maximum: 60000
                            minimum: 0
                            type: integer
                          mode:
                            default: Container
                            description: |-
                              Mode says how a pod receives a unit. Container leaves the device on its usual kernel driver. VFIO binds it to a VFIO
                              driver, as DPDK needs. VirtualMachine does the same, and also permits the resource in KubeVirt.
                            enum:
                            - Container
                            - VFIO
                            - VirtualMachine
                            type: string
                          partition:
                            description: Partition divides each matching AMD GPU.
                              The pool then offers the partitions.
                            minProperties: 1
                            properties:
                              compute:
                                description: |-
                                  Compute is the compute partition mode. SPX leaves the GPU whole, DPX, TPX and QPX divide it in two, three and four,
                                  and CPX makes a partition of each compute die. If it is omitted, the mode stays as Riser found it.
                                enum:
                                - SPX
                                - DPX
                                - TPX
                                - QPX
                                - CPX
                                type: string
                              memory:
                                description: |-
                                  Memory is the memory partition mode. It is the same for all GPUs that XGMI links together, and a change reloads
                                  their driver. If it is omitted, the mode stays as Riser found it.
                                enum:
                                - NPS1
                                - NPS2
                                - NPS3
                                - NPS4
                                - NPS6
                                - NPS8
                                type: string
                            type: object
                          powerLimitWatts:
                            description: |-
                              PowerLimitWatts caps the power that each of the pool's GPUs may draw. It must lie in the range that the card allows.
                              For slices it caps the whole card. A change takes a rollout slot, and stops no pod. If it is omitted, the cards have the limit that Riser found.
                            format: int32
                            maximum: 10000
                            minimum: 1
                            type: integer
                          rdma:
                            description: RDMA gives a pod the files under /dev/infiniband
                              that belong to its units.
                            type: boolean
                          rdmaMode:
                            description: |-
                              RDMAMode is the mode that the node's RDMA subsystem must be in. Riser checks the mode, and does not set it. If it is
                              omitted, either mode will do.
                            enum:
                            - Shared
                            - Exclusive
                            type: string
                          resourceName:
                            description: ResourceName is the name that pods request,
                              such as nvidia.com/gpu. Entries with the same name form
                              one pool.
                            maxLength: 200
                            type: string
                          sharing:
                            description: Sharing lets several pods use each GPU or
                              slice at once.
                            properties:
                              replicas:
                                description: Replicas is how many units each GPU or
                                  slice counts as. All the shared pools of a node
                                  can have 60,000 together.
                                format: int32
                                maximum: 60000
                                minimum: 2
                                type: integer
                              strategy:
                                default: TimeSlicing
                                description: |-
                                  Strategy says how the pods share a GPU. With TimeSlicing they take turns, and nothing limits a pod's memory.
                                  With MPS they run side by side, and each gets an equal part of an NVIDIA GPU's memory and threads.
                                enum:
                                - TimeSlicing
                                - MPS
                                type: string
                            required:
                            - replicas
                            type: object
                          sriov:
                            description: SRIOV divides each matching card into virtual
                              functions (VFs). The pool then offers the VFs instead
                              of the card.
                            properties:
                              breakHardwareBond:
                                description: |-
                                  BreakHardwareBond allows VFs on a Mellanox card whose ports are bonded in hardware. The VFs end that
                                  bond, and the host loses its RDMA device, such as mlx5_bond_0.
                                type: boolean
                              mtu:
                                description: |-
                                  MTU is set on each VF that is on its usual kernel driver. If the card's own MTU is lower, Riser raises it to this
                                  value.
                                format: int32
                                maximum: 65535
                                minimum: 68
                                type: integer
                              numVFs:
                                description: NumVFs is how many VFs each matching
                                  card gets. If it is omitted, the pool uses the VFs
                                  that exist already.
                                format: int32
                                maximum: 2048
                                minimum: 1
                                type: integer
                              vfs:
                                description: |-
                                  VFs picks some of a card's VFs by their numbers, which start at 0. Write "3", "0-3" or "0,2,4-7", with at most eight
                                  parts. If it is omitted, the pool takes all of them.
                                maxLength: 79
                                pattern: ^[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?){0,7}$
                                type: string
                            type: object
                          unsafeNoIOMMU:
                            description: |-
                              UnsafeNoIOMMU lets mode: VFIO serve devices that have no IOMMU, as in a cloud VM, through VFIO's no-IOMMU mode.
                              A pod that has such a device can read and write all of the node's memory.
                            type: boolean
                          vgpu:
                            description: VGPU divides each matching NVIDIA GPU into
                              virtual GPUs for VMs. The pool then offers the virtual
                              GPUs.
                            properties:
                              count:
                                description: Count is how many vGPUs of this type
                                  each GPU gets. If it is omitted, each GPU gets as
                                  many as fit.
                                format: int32
                                maximum: 64
                                minimum: 1
                                type: integer
                              type:
                                description: |-
                                  Type is the name of a vGPU type, such as A100-4C, with or without NVIDIA or GRID before it. With "*" Riser makes no
                                  vGPUs, and the pool takes those that exist already.
                                maxLength: 64
                                pattern: ^(\*|[A-Za-z0-9]([A-Za-z0-9 ._-]*[A-Za-z0-9])?)$
                                type: string
                            required:
                            - type
                            type: object
                          vhostNet:
                            description: VhostNet gives pods /dev/vhost-net and /dev/net/tun.
                            type: boolean
                        required:
                        - match
                        - resourceName
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-type: atomic
                    priority:
                      description: Priority is the policy's priority. The agent needs
                        it to tell a conflict from an override.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    reboot:
                      description: Reboot is the policy's rollout.reboot.
                      enum:
                      - Never
                      - IfNeeded
                      type: string
                    repair:
                      description: Repair has the policy's repair settings.
                      properties:
                        drain:
                          default: Wait
                          description: Drain says whether a repair waits for the pods
                            that use the GPU (Wait) or evicts them (Evict).
                          enum:
                          - Evict
                          - Wait
                          - Manual
                          type: string
                          x-kubernetes-validations:
                          - message: 'must be Wait or Evict; to start each repair
                              by hand, set upTo: None'
                            rule: self != 'Manual'
                        maxFaulty:
                          anyOf:
                          - type: integer
                          - type: string
                          description: |-
                            MaxFaulty is how many of the policy's nodes may have a new fault within ten minutes. If more have one, the cause is
                            probably shared, so no repair starts until an admin approves. The value is a count, or a percentage that is rounded
                            down, and never counts as less than 3. The default is 20%.
                          x-kubernetes-int-or-string: true
                        upTo:
                          default: Reset
                          description: |-
                            UpTo is the strongest remedy that Riser may use by itself: None, Reset or Reboot. Before a reboot, Riser drains the
                            whole node.
                          enum:
                          - None
                          - Reset
                          - Reboot
                          - Replace
                          type: string
                          x-kubernetes-validations:
                          - message: must be None, Reset or Reboot
                            rule: self != 'Replace'
                      type: object
                    selector:
                      description: |-
                        Selector is the policy's nodeSelector as text. The operator needs it to tell an edit of the selector from a change
                        of the Node's labels.
                      type: string
                  required:
                  - deletionPolicy
                  - drain
                  - name
                  - reboot
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              quarantined:
                description: |-
                  Quarantined are the addresses or IDs of the devices that an admin has taken out of service, and has not yet
                  released.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              released:
                description: |-
                  Released are the policies that were deleted or no longer select the node. An entry stays until the agent has cleaned
                  up after that policy.
                items:
                  description: ReleasedPolicy is a policy that was deleted or no longer
                    selects the node.
                  properties:
                    deletionPolicy:
                      description: DeletionPolicy is the deletionPolicy that the policy
                        had when it left.
                      enum:
                      - Restore
                      - Retain
                      type: string
                    held:
                      description: |-
                        Held is true if the node may have lost the policy through an edit that is held or refused. This happens when the
                        DeviceNode is made anew during such an edit. The node then gives nothing up without approval.
                      type: boolean
                    manual:
                      description: 'Manual is true if the policy has drain: Manual,
                        so that it gives nothing up without approval.'
                      type: boolean
                    name:
                      description: Name is the policy's name.
                      type: string
                  required:
                  - deletionPolicy
                  - name
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              requests:
                description: Requests are the repairs and checks that an admin has
                  asked for. An entry stays until the agent has seen it.
                items:
                  description: DeviceRequest is an admin's request for work on one
                    GPU.
                  properties:
                    action:
                      description: Action is what the admin asks for.
                      enum:
                      - Repair
                      - Check
                      type: string
                    device:
                      description: Device is the address or ID that the admin gave.
                      type: string
                    id:
                      description: ID tells the request from an earlier one for the
                        same device, so that the agent acts on each only once.
                      type: string
                  required:
                  - action
                  - device
                  - id
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              slot:
                description: |-
                  Slot is the node's permission to make one disruptive change. It uses one place of each affected policy's
                  rollout.maxUnavailable.
                properties:
                  approved:
                    description: Approved is true once an admin has approved this
                      change with the riser.io/approve annotation.
                    type: boolean
                  change:
                    description: Change is the hash of the only change that the agent
                      may make.
                    type: string
                  drained:
                    description: Drained is true once the pods that a reboot would
                      stop have left the node.
                    type: boolean
                  policies:
                    description: Policies are the policies whose maxUnavailable this
                      slot counts against.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  soak:
                    description: Soak is set once the change is made, if one of its
                      policies has rollout.soak. The node keeps its slot for that
                      time.
                    properties:
                      since:
                        description: Since is when the change was made, or when the
                          last new fault went away.
                        format: date-time
                        type: string
                      until:
                        description: Until is when the slot is given back, unless
                          there is a fault.
                        format: date-time
                        type: string
                    required:
                    - since
                    - until
                    type: object
                required:
                - change
                - policies
                type: object
              testResults:
                description: TestResults say how the pods of health.test have ended.
                  An entry stays until the agent has seen it.
                items:
                  description: TestResult is how a pod of health.test has ended.
                  properties:
                    attempt:
                      description: Attempt names the attempt in status.repairs that
                        asked for the test.
                      type: string
                    message:
                      description: Message says why the test has failed or could not
                        start.
                      type: string
                    outcome:
                      description: Outcome is the test's verdict. A test that did
                        not start says nothing about the device.
                      enum:
                      - Passed
                      - Failed
                      - NotStarted
                      type: string
                  required:
                  - attempt
                  - outcome
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              unquarantined:
                description: |-
                  Unquarantined are the devices that an admin has released from quarantine. An entry stays until the agent has put the
                  device back.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
            type: object
          status:
            description: Status is what the agent has found and done, and whether
              the node is Ready.
            properties:
              agent:
                description: Agent identifies the agent that wrote this status.
                properties:
                  bootID:
                    description: BootID is the kernel's boot ID.
                    type: string
                  podUID:
                    description: PodUID is the UID of the agent's pod.
                    type: string
                type: object
              change:
                description: Change is the disruptive change that the node is making,
                  or for which it waits for a slot.
                properties:
                  drain:
                    description: Drain is the most cautious drain mode among those
                      policies.
                    enum:
                    - Evict
                    - Wait
                    - Manual
                    type: string
                  hash:
                    description: Hash identifies the change. The hash stays the same
                      while the change makes progress.
                    type: string
                  held:
                    description: Held says why the change looks like a mistake. The
                      change then needs approval, whatever its drain mode.
                    type: string
                  holders:
                    description: Holders are the pods and processes that use an affected
                      unit now.
                    items:
                      description: |-
                        Holder is something that uses a unit. A pod is known by namespace and name, by UID, or by
                        both; anything else has only a description.
                      properties:
                        description:
                          description: Description names a holder that is not known
                            to be a pod, such as "process 4242 (qemu)".
                          type: string
                        device:
                          description: Device is the ID of the unit. If the holder
                            has several units, it is the first.
                          type: string
                        namespace:
                          description: Namespace is the pod's namespace.
                          type: string
                        pod:
                          description: Pod is the pod's name.
                          type: string
                        podUID:
                          description: PodUID is the pod's UID.
                          type: string
                        waitOnly:
                          description: WaitOnly is true if the holder's unit only
                            moves to another pool, or gets another power limit. Such
                            a holder is never evicted.
                          type: boolean
                      required:
                      - device
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  intact:
                    description: |-
                      Intact is true until the change has begun. While it is true, the node offers all that it did before, and does not
                      need a slot that it still has from an earlier change.
                    type: boolean
                  phase:
                    description: Phase is how far the change has come.
                    enum:
                    - Waiting
                    - Draining
                    - Applying
                    - Rebooting
                    - Failed
                    type: string
                  policies:
                    description: |-
                      Policies are the policies that have an affected unit, before or after the change. Each must have room in its
                      rollout.maxUnavailable before the change can begin.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  reason:
                    description: Reason is what the change is for. If that is several
                      things, it is the one that reaches furthest.
                    enum:
                    - Pools
                    - Driver
                    - IOMMU
                    - Repair
                    type: string
                  reboot:
                    description: Reboot is true while the change has a reboot ahead
                      of it, for which the whole node is drained.
                    type: boolean
                  replaces:
                    description: |-
                      Replaces is the hash of the change under way, if this queued change is to take over as soon as it
                      is granted. Until then the node goes on with the change under way, and evicts no pod for that change.
                    type: string
                  summary:
                    description: Summary says in words what is to be done.
                    type: string
                required:
                - drain
                - hash
                - phase
                - policies
                type: object
              conditions:
                description: |-
                  Conditions always include Ready. Reconciling, Stalled, Degraded, Unlabelled, DriverNotReady, MachineConfigMissing
                  and RolloutWaiting appear only while they are true.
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
              devices:
                description: Devices are the node's PCI devices, without bridges and
                  idle chipset functions.
                items:
                  description: Device is a PCI function that is not the VF of a visible
                    card. What is unknown is left out.
                  properties:
                    address:
                      description: Address is the PCI address.
                      type: string
                    altNames:
                      description: AltNames are those interfaces' alternative names,
                        which a policy can match too.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    class:
                      description: Class is the PCI class and subclass, as four hex
                        digits.
                      type: string
                    deviceID:
                      description: DeviceID is the PCI device ID, as four hex digits.
                      type: string
                    division:
                      description: Division says how a pool has had the card divided,
                        if one has.
                      properties:
                        named:
                          description: Named is true if the pool names the card by
                            address or exact interface.
                          type: boolean
                        numVFs:
                          description: NumVFs is how many VFs the pool asks for.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        policy:
                          description: Policy is the policy that has that pool.
                          type: string
                        pool:
                          description: Pool is the resource name of the pool that
                            divides the card.
                          type: string
                        settings:
                          additionalProperties:
                            type: string
                          description: Settings are what the pool asks of a GPU, such
                            as mig, vgpu, computePartition and memoryPartition.
                          type: object
                      required:
                      - policy
                      - pool
                      type: object
                    driver:
                      description: Driver is the kernel driver that is bound now.
                      type: string
                    driverOverride:
                      description: DriverOverride is the only driver that the kernel
                        will bind, if one is set.
                      type: string
                    fault:
                      description: Fault says why the device cannot be read.
                      type: string
                    formerDriver:
                      description: FormerDriver is the driver that the device had
                        before Riser bound it to another, or before that driver was
                        unloaded.
                      type: string
                    gpu:
                      description: GPU is what the vendor's driver says of a GPU or
                        a slice.
                      properties:
                        amd:
                          description: AMD has the facts that only AMD's GPUs have.
                          properties:
                            absentPeers:
                              description: |-
                                AbsentPeers are the node's GPUs of the same model that are not bound to amdgpu. XGMI may link them to this GPU, so
                                its memory mode cannot change until they are back.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            computeModes:
                              description: ComputeModes are the modes that the driver
                                offers now, which depends on the memory mode.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            computeUnits:
                              description: ComputeUnits is how many compute units
                                the GPU or partition has.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            gfxVersion:
                              description: 'GFXVersion is its instruction set as KFD
                                numbers it: 90402 is gfx942.'
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            memoryModes:
                              description: MemoryModes are the modes that the driver
                                can switch to.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            reloadObstacle:
                              description: ReloadObstacle says why the driver cannot
                                be reloaded for the linked GPUs, as a new memory mode
                                needs.
                              type: string
                            simds:
                              description: SIMDs is how many SIMD units the GPU or
                                partition has.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            xccs:
                              description: XCCs is how many compute dies the GPU has.
                                The mode CPX makes a partition of each.
                              format: int32
                              maximum: 64
                              minimum: 0
                              type: integer
                          type: object
                        divided:
                          description: Divided is true if only the GPU's slices can
                            be used, even while it has none.
                          type: boolean
                        fabric:
                          description: Fabric is the same for GPUs that NVLink or
                            XGMI joins.
                          type: string
                        id:
                          description: ID is the name by which the kubelet knows the
                            GPU or slice, such as a UUID.
                          type: string
                        memoryMiB:
                          description: MemoryMiB is the size of its memory.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        name:
                          description: Name is the driver's name for the product.
                          type: string
                        nvidia:
                          description: NVIDIA has the facts that only NVIDIA's GPUs
                            have.
                          properties:
                            architecture:
                              description: Architecture is a name such as hopper.
                              type: string
                            clique:
                              description: Clique is the same for GPUs that NVLink
                                joins across nodes.
                              type: string
                            computeCapability:
                              description: ComputeCapability is CUDA's compute capability,
                                such as 9.0.
                              type: string
                            mediated:
                              description: Mediated is true if its vGPUs are mediated
                                devices, and not VFs.
                              type: boolean
                            migProfiles:
                              description: MIGProfiles are the kinds of slice that
                                the GPU can have. Some drivers name them only while
                                MIG is on.
                              items:
                                description: MIGProfile is a kind of MIG slice, and
                                  where such a slice can lie in a GPU's row of memory
                                  blocks.
                                properties:
                                  limit:
                                    description: Limit is how many such slices one
                                      GPU can have.
                                    format: int32
                                    maximum: 64
                                    minimum: 0
                                    type: integer
                                  name:
                                    description: Name is the profile's name, such
                                      as 1g.10gb.
                                    type: string
                                  size:
                                    description: Size is how many of the GPU's memory
                                      blocks one slice takes.
                                    format: int32
                                    maximum: 64
                                    minimum: 0
                                    type: integer
                                  starts:
                                    description: Starts are the memory blocks at which
                                      a slice can begin.
                                    items:
                                      format: int32
                                      maximum: 63
                                      minimum: 0
                                      type: integer
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - limit
                                - name
                                - size
                                - starts
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            multiprocessors:
                              description: Multiprocessors is how many streaming multiprocessors
                                the GPU or slice has.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            vgpuTypes:
                              description: VGPUTypes are the kinds of vGPU that it
                                is known to offer.
                              items:
                                description: VGPUType is a kind of vGPU.
                                properties:
                                  limit:
                                    description: Limit is how many one GPU can have,
                                      if that is known.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  name:
                                    description: Name is the driver's name for the
                                      type.
                                    type: string
                                required:
                                - name
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                          type: object
                        power:
                          description: Power is a whole GPU's power limit. It is left
                            out while the driver does not tell it, and is empty if
                            the GPU takes no limit.
                          properties:
                            limitMilliwatts:
                              description: LimitMilliwatts is the limit that the GPU
                                has now.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            maxMilliwatts:
                              description: MaxMilliwatts is the highest limit that
                                the GPU allows.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            minMilliwatts:
                              description: MinMilliwatts is the lowest limit that
                                the GPU allows.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                          type: object
                        profile:
                          description: Profile is a slice's MIG profile, partition
                            mode or vGPU type.
                          type: string
                        resetGroup:
                          description: ResetGroup is the same for GPUs that can only
                            be reset together. It is left out for a GPU that can be
                            reset alone.
                          type: string
                        serial:
                          description: Serial is the number that is printed on the
                            board. The GPUs of one board may share it.
                          type: string
                        settings:
                          additionalProperties:
                            type: string
                          description: Settings say how the GPU is set up now, such
                            as mig, vgpu, computePartition and memoryPartition.
                          type: object
                      required:
                      - id
                      type: object
                    inUse:
                      description: InUse says how the host itself uses the device.
                        Riser never rebinds such a device or gives it to a pod.
                      type: string
                    index:
                      description: Index is the number that match.indexes goes by.
                        It is left out for the kind Other, and for a card whose place
                        is unknown.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    interfaces:
                      description: Interfaces are the device's network interfaces.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    iommuGroup:
                      description: IOMMUGroup is the device's IOMMU group. The devices
                        of one group can be passed through only together.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    kind:
                      description: Kind is the sort of device.
                      enum:
                      - GPU
                      - NIC
                      - Accelerator
                      - Other
                      type: string
                    linkType:
                      description: LinkType says whether a network port is Ethernet
                        or InfiniBand.
                      enum:
                      - Ethernet
                      - InfiniBand
                      type: string
                    linkUp:
                      description: LinkUp says whether the interface is administratively
                        up.
                      type: boolean
                    maxMTU:
                      description: MaxMTU is the largest MTU that the interface's
                        driver accepts.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    missingParts:
                      description: MissingParts are the VFs or slices that are in
                        a pool, but do not exist now.
                      items:
                        description: MissingPart is a VF or slice that is in a pool
                          but does not exist now, as after a reboot.
                        properties:
                          index:
                            description: Index is the number of the VF or slice on
                              its card.
                            format: int32
                            maximum: 2147483647
                            minimum: 0
                            type: integer
                          policy:
                            description: Policy is the policy that put it in that
                              pool.
                            type: string
                          pool:
                            description: Pool is the resource name that it belongs
                              to.
                            type: string
                          terms:
                            description: Terms are the pool's settings that are in
                              force for it.
                            properties:
                              api:
                                description: API is the pool's api. It is left out
                                  for DevicePlugin.
                                enum:
                                - DevicePlugin
                                - DRA
                                type: string
                              excludeTopology:
                                description: ExcludeTopology is the pool's excludeTopology.
                                type: boolean
                              features:
                                description: Features are the optional parts of the
                                  driver whose files the unit's pods get.
                                items:
                                  description: |-
                                    DriverFeature is an optional part of a GPU's driver, which pods use through device files of its own. It is named as
                                    the field of a policy that asks for it.
                                  enum:
                                  - gds
                                  - gdrcopy
                                  - imexChannel
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                              ignoreLink:
                                description: 'IgnoreLink is true if the pool has linkHealth:
                                  false.'
                                type: boolean
                              mode:
                                description: Mode is the pool's mode. It is left out
                                  for Container.
                                enum:
                                - Container
                                - VFIO
                                - VirtualMachine
                                type: string
                              mtu:
                                description: MTU is the MTU that the pool asks for.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              named:
                                description: Named is true if the pool names the unit's
                                  card by address or exact interface.
                                type: boolean
                              onDemand:
                                description: OnDemand is the MIG profile, or "*",
                                  of which claims can have slices made on the GPU.
                                type: string
                              powerLimitWatts:
                                description: |-
                                  RDMA is the pool's rdma.
                                  PowerLimitWatts is the limit that the pool asks of the unit's card.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              rdma:
                                description: RDMA is the pool's rdma.
                                type: boolean
                              replicas:
                                description: Replicas is how many pods can share the
                                  unit, if more than one.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              state:
                                description: |-
                                  State says why the unit is not on offer. A Withdrawn unit has left its pool, but a pod still uses it. A Suspended
                                  unit will come back once it has been remade or its driver is up.
                                enum:
                                - Withdrawn
                                - Suspended
                                type: string
                              strategy:
                                description: Strategy says how those pods share the
                                  unit, and is left out for TimeSlicing.
                                enum:
                                - TimeSlicing
                                - MPS
                                type: string
                              unsafeNoIOMMU:
                                description: UnsafeNoIOMMU is the pool's unsafeNoIOMMU.
                                type: boolean
                              vhostNet:
                                description: VhostNet is the pool's vhostNet.
                                type: boolean
                            type: object
                        required:
                        - index
                        - policy
                        - pool
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    mtu:
                      description: MTU is the interface's MTU.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    noCarrier:
                      description: NoCarrier is true if the interface is up, and its
                        port has no link.
                      type: boolean
                    numVFs:
                      description: NumVFs is how many VFs the card has now.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    numaNode:
                      description: NUMANode is the NUMA node that the device is attached
                        to.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    original:
                      description: 'Original lists the settings that Riser found before
                        it changed the device, which deletionPolicy: Restore puts
                        back.'
                      items:
                        description: OriginalSetting is a value that Restore puts
                          back.
                        properties:
                          partsReplaced:
                            description: |-
                              PartsReplaced is true if the VFs or MIG slices differ from those that Riser found, in their own
                              settings or their places. Restore then makes them anew, even if the value is as it was.
                            type: boolean
                          policy:
                            description: Policy is the policy for which Riser changed
                              the setting.
                            type: string
                          setting:
                            description: Setting is driver, driverOverride, numVFs,
                              autoprobe, mtu, link, mac, or one of a GPU's settings.
                            type: string
                          value:
                            description: Value is the value that Riser found.
                            type: string
                        required:
                        - policy
                        - setting
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    pcieRoot:
                      description: PCIeRoot is the root complex, such as pci0000:00.
                      type: string
                    policy:
                      description: Policy is the policy that put the device in that
                        pool.
                      type: string
                    pool:
                      description: Pool is the resource name under which the device
                        is offered.
                      type: string
                    product:
                      description: Product is the name in the PCI ID table.
                      type: string
                    rdma:
                      description: RDMA is true if the device supports RDMA.
                      type: boolean
                    rdmaDevice:
                      description: |-
                        RDMADevice is the name of its RDMA device. Ports that are bonded in hardware share one,
                        such as mlx5_bond_0, which the card's first port shows.
                      type: string
                    slices:
                      description: Slices are a GPU's MIG slices or partitions.
                      items:
                        description: DeviceState is what a Device, a VFRange and a
                          slice have in common.
                        properties:
                          deviceID:
                            description: DeviceID is the PCI device ID, as four hex
                              digits.
                            type: string
                          driver:
                            description: Driver is the kernel driver that is bound
                              now.
                            type: string
                          driverOverride:
                            description: DriverOverride is the only driver that the
                              kernel will bind, if one is set.
                            type: string
                          fault:
                            description: Fault says why the device cannot be read.
                            type: string
                          formerDriver:
                            description: FormerDriver is the driver that the device
                              had before Riser bound it to another, or before that
                              driver was unloaded.
                            type: string
                          gpu:
                            description: GPU is what the vendor's driver says of a
                              GPU or a slice.
                            properties:
                              amd:
                                description: AMD has the facts that only AMD's GPUs
                                  have.
                                properties:
                                  absentPeers:
                                    description: |-
                                      AbsentPeers are the node's GPUs of the same model that are not bound to amdgpu. XGMI may link them to this GPU, so
                                      its memory mode cannot change until they are back.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                  computeModes:
                                    description: ComputeModes are the modes that the
                                      driver offers now, which depends on the memory
                                      mode.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                  computeUnits:
                                    description: ComputeUnits is how many compute
                                      units the GPU or partition has.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  gfxVersion:
                                    description: 'GFXVersion is its instruction set
                                      as KFD numbers it: 90402 is gfx942.'
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  memoryModes:
                                    description: MemoryModes are the modes that the
                                      driver can switch to.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                  reloadObstacle:
                                    description: ReloadObstacle says why the driver
                                      cannot be reloaded for the linked GPUs, as a
                                      new memory mode needs.
                                    type: string
                                  simds:
                                    description: SIMDs is how many SIMD units the
                                      GPU or partition has.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  xccs:
                                    description: XCCs is how many compute dies the
                                      GPU has. The mode CPX makes a partition of each.
                                    format: int32
                                    maximum: 64
                                    minimum: 0
                                    type: integer
                                type: object
                              divided:
                                description: Divided is true if only the GPU's slices
                                  can be used, even while it has none.
                                type: boolean
                              fabric:
                                description: Fabric is the same for GPUs that NVLink
                                  or XGMI joins.
                                type: string
                              id:
                                description: ID is the name by which the kubelet knows
                                  the GPU or slice, such as a UUID.
                                type: string
                              memoryMiB:
                                description: MemoryMiB is the size of its memory.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              name:
                                description: Name is the driver's name for the product.
                                type: string
                              nvidia:
                                description: NVIDIA has the facts that only NVIDIA's
                                  GPUs have.
                                properties:
                                  architecture:
                                    description: Architecture is a name such as hopper.
                                    type: string
                                  clique:
                                    description: Clique is the same for GPUs that
                                      NVLink joins across nodes.
                                    type: string
                                  computeCapability:
                                    description: ComputeCapability is CUDA's compute
                                      capability, such as 9.0.
                                    type: string
                                  mediated:
                                    description: Mediated is true if its vGPUs are
                                      mediated devices, and not VFs.
                                    type: boolean
                                  migProfiles:
                                    description: MIGProfiles are the kinds of slice
                                      that the GPU can have. Some drivers name them
                                      only while MIG is on.
                                    items:
                                      description: MIGProfile is a kind of MIG slice,
                                        and where such a slice can lie in a GPU's
                                        row of memory blocks.
                                      properties:
                                        limit:
                                          description: Limit is how many such slices
                                            one GPU can have.
                                          format: int32
                                          maximum: 64
                                          minimum: 0
                                          type: integer
                                        name:
                                          description: Name is the profile's name,
                                            such as 1g.10gb.
                                          type: string
                                        size:
                                          description: Size is how many of the GPU's
                                            memory blocks one slice takes.
                                          format: int32
                                          maximum: 64
                                          minimum: 0
                                          type: integer
                                        starts:
                                          description: Starts are the memory blocks
                                            at which a slice can begin.
                                          items:
                                            format: int32
                                            maximum: 63
                                            minimum: 0
                                            type: integer
                                          type: array
                                          x-kubernetes-list-type: atomic
                                      required:
                                      - limit
                                      - name
                                      - size
                                      - starts
                                      type: object
                                    type: array
                                    x-kubernetes-list-type: atomic
                                  multiprocessors:
                                    description: Multiprocessors is how many streaming
                                      multiprocessors the GPU or slice has.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  vgpuTypes:
                                    description: VGPUTypes are the kinds of vGPU that
                                      it is known to offer.
                                    items:
                                      description: VGPUType is a kind of vGPU.
                                      properties:
                                        limit:
                                          description: Limit is how many one GPU can
                                            have, if that is known.
                                          format: int32
                                          maximum: 2147483647
                                          minimum: 0
                                          type: integer
                                        name:
                                          description: Name is the driver's name for
                                            the type.
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    type: array
                                    x-kubernetes-list-type: atomic
                                type: object
                              power:
                                description: Power is a whole GPU's power limit. It
                                  is left out while the driver does not tell it, and
                                  is empty if the GPU takes no limit.
                                properties:
                                  limitMilliwatts:
                                    description: LimitMilliwatts is the limit that
                                      the GPU has now.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  maxMilliwatts:
                                    description: MaxMilliwatts is the highest limit
                                      that the GPU allows.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  minMilliwatts:
                                    description: MinMilliwatts is the lowest limit
                                      that the GPU allows.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                type: object
                              profile:
                                description: Profile is a slice's MIG profile, partition
                                  mode or vGPU type.
                                type: string
                              resetGroup:
                                description: ResetGroup is the same for GPUs that
                                  can only be reset together. It is left out for a
                                  GPU that can be reset alone.
                                type: string
                              serial:
                                description: Serial is the number that is printed
                                  on the board. The GPUs of one board may share it.
                                type: string
                              settings:
                                additionalProperties:
                                  type: string
                                description: Settings say how the GPU is set up now,
                                  such as mig, vgpu, computePartition and memoryPartition.
                                type: object
                            required:
                            - id
                            type: object
                          inUse:
                            description: InUse says how the host itself uses the device.
                              Riser never rebinds such a device or gives it to a pod.
                            type: string
                          linkType:
                            description: LinkType says whether a network port is Ethernet
                              or InfiniBand.
                            enum:
                            - Ethernet
                            - InfiniBand
                            type: string
                          maxMTU:
                            description: MaxMTU is the largest MTU that the interface's
                              driver accepts.
                            format: int32
                            maximum: 2147483647
                            minimum: 0
                            type: integer
                          mtu:
                            description: MTU is the interface's MTU.
                            format: int32
                            maximum: 2147483647
                            minimum: 0
                            type: integer
                          original:
                            description: 'Original lists the settings that Riser found
                              before it changed the device, which deletionPolicy:
                              Restore puts back.'
                            items:
                              description: OriginalSetting is a value that Restore
                                puts back.
                              properties:
                                partsReplaced:
                                  description: |-
                                    PartsReplaced is true if the VFs or MIG slices differ from those that Riser found, in their own
                                    settings or their places. Restore then makes them anew, even if the value is as it was.
                                  type: boolean
                                policy:
                                  description: Policy is the policy for which Riser
                                    changed the setting.
                                  type: string
                                setting:
                                  description: Setting is driver, driverOverride,
                                    numVFs, autoprobe, mtu, link, mac, or one of a
                                    GPU's settings.
                                  type: string
                                value:
                                  description: Value is the value that Riser found.
                                  type: string
                              required:
                              - policy
                              - setting
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                          policy:
                            description: Policy is the policy that put the device
                              in that pool.
                            type: string
                          pool:
                            description: Pool is the resource name under which the
                              device is offered.
                            type: string
                          product:
                            description: Product is the name in the PCI ID table.
                            type: string
                          rdma:
                            description: RDMA is true if the device supports RDMA.
                            type: boolean
                          terms:
                            description: |-
                              Terms are the pool's settings that are in force for this device. They follow an edit of the policy only once the
                              node has made that change.
                            properties:
                              api:
                                description: API is the pool's api. It is left out
                                  for DevicePlugin.
                                enum:
                                - DevicePlugin
                                - DRA
                                type: string
                              excludeTopology:
                                description: ExcludeTopology is the pool's excludeTopology.
                                type: boolean
                              features:
                                description: Features are the optional parts of the
                                  driver whose files the unit's pods get.
                                items:
                                  description: |-
                                    DriverFeature is an optional part of a GPU's driver, which pods use through device files of its own. It is named as
                                    the field of a policy that asks for it.
                                  enum:
                                  - gds
                                  - gdrcopy
                                  - imexChannel
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                              ignoreLink:
                                description: 'IgnoreLink is true if the pool has linkHealth:
                                  false.'
                                type: boolean
                              mode:
                                description: Mode is the pool's mode. It is left out
                                  for Container.
                                enum:
                                - Container
                                - VFIO
                                - VirtualMachine
                                type: string
                              mtu:
                                description: MTU is the MTU that the pool asks for.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              named:
                                description: Named is true if the pool names the unit's
                                  card by address or exact interface.
                                type: boolean
                              onDemand:
                                description: OnDemand is the MIG profile, or "*",
                                  of which claims can have slices made on the GPU.
                                type: string
                              powerLimitWatts:
                                description: |-
                                  RDMA is the pool's rdma.
                                  PowerLimitWatts is the limit that the pool asks of the unit's card.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              rdma:
                                description: RDMA is the pool's rdma.
                                type: boolean
                              replicas:
                                description: Replicas is how many pods can share the
                                  unit, if more than one.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              state:
                                description: |-
                                  State says why the unit is not on offer. A Withdrawn unit has left its pool, but a pod still uses it. A Suspended
                                  unit will come back once it has been remade or its driver is up.
                                enum:
                                - Withdrawn
                                - Suspended
                                type: string
                              strategy:
                                description: Strategy says how those pods share the
                                  unit, and is left out for TimeSlicing.
                                enum:
                                - TimeSlicing
                                - MPS
                                type: string
                              unsafeNoIOMMU:
                                description: UnsafeNoIOMMU is the pool's unsafeNoIOMMU.
                                type: boolean
                              vhostNet:
                                description: VhostNet is the pool's vhostNet.
                                type: boolean
                            type: object
                          unhealthy:
                            description: Unhealthy says why the device must not be
                              given to a pod.
                            type: string
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    terms:
                      description: |-
                        Terms are the pool's settings that are in force for this device. They follow an edit of the policy only once the
                        node has made that change.
                      properties:
                        api:
                          description: API is the pool's api. It is left out for DevicePlugin.
                          enum:
                          - DevicePlugin
                          - DRA
                          type: string
                        excludeTopology:
                          description: ExcludeTopology is the pool's excludeTopology.
                          type: boolean
                        features:
                          description: Features are the optional parts of the driver
                            whose files the unit's pods get.
                          items:
                            description: |-
                              DriverFeature is an optional part of a GPU's driver, which pods use through device files of its own. It is named as
                              the field of a policy that asks for it.
                            enum:
                            - gds
                            - gdrcopy
                            - imexChannel
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        ignoreLink:
                          description: 'IgnoreLink is true if the pool has linkHealth:
                            false.'
                          type: boolean
                        mode:
                          description: Mode is the pool's mode. It is left out for
                            Container.
                          enum:
                          - Container
                          - VFIO
                          - VirtualMachine
                          type: string
                        mtu:
                          description: MTU is the MTU that the pool asks for.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        named:
                          description: Named is true if the pool names the unit's
                            card by address or exact interface.
                          type: boolean
                        onDemand:
                          description: OnDemand is the MIG profile, or "*", of which
                            claims can have slices made on the GPU.
                          type: string
                        powerLimitWatts:
                          description: |-
                            RDMA is the pool's rdma.
                            PowerLimitWatts is the limit that the pool asks of the unit's card.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        rdma:
                          description: RDMA is the pool's rdma.
                          type: boolean
                        replicas:
                          description: Replicas is how many pods can share the unit,
                            if more than one.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        state:
                          description: |-
                            State says why the unit is not on offer. A Withdrawn unit has left its pool, but a pod still uses it. A Suspended
                            unit will come back once it has been remade or its driver is up.
                          enum:
                          - Withdrawn
                          - Suspended
                          type: string
                        strategy:
                          description: Strategy says how those pods share the unit,
                            and is left out for TimeSlicing.
                          enum:
                          - TimeSlicing
                          - MPS
                          type: string
                        unsafeNoIOMMU:
                          description: UnsafeNoIOMMU is the pool's unsafeNoIOMMU.
                          type: boolean
                        vhostNet:
                          description: VhostNet is the pool's vhostNet.
                          type: boolean
                      type: object
                    totalVFs:
                      description: TotalVFs is how many VFs the card can have.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    unhealthy:
                      description: Unhealthy says why the device must not be given
                        to a pod.
                      type: string
                    vendor:
                      description: Vendor is the PCI vendor ID, as four hex digits.
                      type: string
                    vfDeviceID:
                      description: VFDeviceID is the PCI device ID of the card's VFs.
                      type: string
                    vfs:
                      description: VFs describes the card's VFs. Neighbouring VFs
                        that are set up alike share one entry.
                      items:
                        description: VFRange is a run of VFs that differ only in address,
                          IOMMU group and interface name.
                        properties:
                          addresses:
                            description: Addresses has one PCI address for each VF.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                          deviceID:
                            description: DeviceID is the PCI device ID, as four hex
                              digits.
                            type: string
                          driver:
                            description: Driver is the kernel driver that is bound
                              now.
                            type: string
                          driverOverride:
                            description: DriverOverride is the only driver that the
                              kernel will bind, if one is set.
                            type: string
                          fault:
                            description: Fault says why the device cannot be read.
                            type: string
                          formerDriver:
                            description: FormerDriver is the driver that the device
                              had before Riser bound it to another, or before that
                              driver was unloaded.
                            type: string
                          gpu:
                            description: GPU is what the vendor's driver says of a
                              GPU or a slice.
                            properties:
                              amd:
                                description: AMD has the facts that only AMD's GPUs
                                  have.
                                properties:
                                  absentPeers:
                                    description: |-
                                      AbsentPeers are the node's GPUs of the same model that are not bound to amdgpu. XGMI may link them to this GPU, so
                                      its memory mode cannot change until they are back.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                  computeModes:
                                    description: ComputeModes are the modes that the
                                      driver offers now, which depends on the memory
                                      mode.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                  computeUnits:
                                    description: ComputeUnits is how many compute
                                      units the GPU or partition has.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  gfxVersion:
                                    description: 'GFXVersion is its instruction set
                                      as KFD numbers it: 90402 is gfx942.'
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  memoryModes:
                                    description: MemoryModes are the modes that the
                                      driver can switch to.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                  reloadObstacle:
                                    description: ReloadObstacle says why the driver
                                      cannot be reloaded for the linked GPUs, as a
                                      new memory mode needs.
                                    type: string
                                  simds:
                                    description: SIMDs is how many SIMD units the
                                      GPU or partition has.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  xccs:
                                    description: XCCs is how many compute dies the
                                      GPU has. The mode CPX makes a partition of each.
                                    format: int32
                                    maximum: 64
                                    minimum: 0
                                    type: integer
                                type: object
                              divided:
                                description: Divided is true if only the GPU's slices
                                  can be used, even while it has none.
                                type: boolean
                              fabric:
                                description: Fabric is the same for GPUs that NVLink
                                  or XGMI joins.
                                type: string
                              id:
                                description: ID is the name by which the kubelet knows
                                  the GPU or slice, such as a UUID.
                                type: string
                              memoryMiB:
                                description: MemoryMiB is the size of its memory.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              name:
                                description: Name is the driver's name for the product.
                                type: string
                              nvidia:
                                description: NVIDIA has the facts that only NVIDIA's
                                  GPUs have.
                                properties:
                                  architecture:
                                    description: Architecture is a name such as hopper.
                                    type: string
                                  clique:
                                    description: Clique is the same for GPUs that
                                      NVLink joins across nodes.
                                    type: string
                                  computeCapability:
                                    description: ComputeCapability is CUDA's compute
                                      capability, such as 9.0.
                                    type: string
                                  mediated:
                                    description: Mediated is true if its vGPUs are
                                      mediated devices, and not VFs.
                                    type: boolean
                                  migProfiles:
                                    description: MIGProfiles are the kinds of slice
                                      that the GPU can have. Some drivers name them
                                      only while MIG is on.
                                    items:
                                      description: MIGProfile is a kind of MIG slice,
                                        and where such a slice can lie in a GPU's
                                        row of memory blocks.
                                      properties:
                                        limit:
                                          description: Limit is how many such slices
                                            one GPU can have.
                                          format: int32
                                          maximum: 64
                                          minimum: 0
                                          type: integer
                                        name:
                                          description: Name is the profile's name,
                                            such as 1g.10gb.
                                          type: string
                                        size:
                                          description: Size is how many of the GPU's
                                            memory blocks one slice takes.
                                          format: int32
                                          maximum: 64
                                          minimum: 0
                                          type: integer
                                        starts:
                                          description: Starts are the memory blocks
                                            at which a slice can begin.
                                          items:
                                            format: int32
                                            maximum: 63
                                            minimum: 0
                                            type: integer
                                          type: array
                                          x-kubernetes-list-type: atomic
                                      required:
                                      - limit
                                      - name
                                      - size
                                      - starts
                                      type: object
                                    type: array
                                    x-kubernetes-list-type: atomic
                                  multiprocessors:
                                    description: Multiprocessors is how many streaming
                                      multiprocessors the GPU or slice has.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  vgpuTypes:
                                    description: VGPUTypes are the kinds of vGPU that
                                      it is known to offer.
                                    items:
                                      description: VGPUType is a kind of vGPU.
                                      properties:
                                        limit:
                                          description: Limit is how many one GPU can
                                            have, if that is known.
                                          format: int32
                                          maximum: 2147483647
                                          minimum: 0
                                          type: integer
                                        name:
                                          description: Name is the driver's name for
                                            the type.
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    type: array
                                    x-kubernetes-list-type: atomic
                                type: object
                              power:
                                description: Power is a whole GPU's power limit. It
                                  is left out while the driver does not tell it, and
                                  is empty if the GPU takes no limit.
                                properties:
                                  limitMilliwatts:
                                    description: LimitMilliwatts is the limit that
                                      the GPU has now.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  maxMilliwatts:
                                    description: MaxMilliwatts is the highest limit
                                      that the GPU allows.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                  minMilliwatts:
                                    description: MinMilliwatts is the lowest limit
                                      that the GPU allows.
                                    format: int32
                                    maximum: 2147483647
                                    minimum: 0
                                    type: integer
                                type: object
                              profile:
                                description: Profile is a slice's MIG profile, partition
                                  mode or vGPU type.
                                type: string
                              resetGroup:
                                description: ResetGroup is the same for GPUs that
                                  can only be reset together. It is left out for a
                                  GPU that can be reset alone.
                                type: string
                              serial:
                                description: Serial is the number that is printed
                                  on the board. The GPUs of one board may share it.
                                type: string
                              settings:
                                additionalProperties:
                                  type: string
                                description: Settings say how the GPU is set up now,
                                  such as mig, vgpu, computePartition and memoryPartition.
                                type: object
                            required:
                            - id
                            type: object
                          inUse:
                            description: InUse says how the host itself uses the device.
                              Riser never rebinds such a device or gives it to a pod.
                            type: string
                          interfaces:
                            description: Interfaces has one name for each VF, or is
                              left out.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                          iommuGroups:
                            description: IOMMUGroups has one group for each VF, or
                              is left out.
                            items:
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            type: array
                            x-kubernetes-list-type: atomic
                          linkType:
                            description: LinkType says whether a network port is Ethernet
                              or InfiniBand.
                            enum:
                            - Ethernet
                            - InfiniBand
                            type: string
                          maxMTU:
                            description: MaxMTU is the largest MTU that the interface's
                              driver accepts.
                            format: int32
                            maximum: 2147483647
                            minimum: 0
                            type: integer
                          mtu:
                            description: MTU is the interface's MTU.
                            format: int32
                            maximum: 2147483647
                            minimum: 0
                            type: integer
                          original:
                            description: 'Original lists the settings that Riser found
                              before it changed the device, which deletionPolicy:
                              Restore puts back.'
                            items:
                              description: OriginalSetting is a value that Restore
                                puts back.
                              properties:
                                partsReplaced:
                                  description: |-
                                    PartsReplaced is true if the VFs or MIG slices differ from those that Riser found, in their own
                                    settings or their places. Restore then makes them anew, even if the value is as it was.
                                  type: boolean
                                policy:
                                  description: Policy is the policy for which Riser
                                    changed the setting.
                                  type: string
                                setting:
                                  description: Setting is driver, driverOverride,
                                    numVFs, autoprobe, mtu, link, mac, or one of a
                                    GPU's settings.
                                  type: string
                                value:
                                  description: Value is the value that Riser found.
                                  type: string
                              required:
                              - policy
                              - setting
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                          policy:
                            description: Policy is the policy that put the device
                              in that pool.
                            type: string
                          pool:
                            description: Pool is the resource name under which the
                              device is offered.
                            type: string
                          product:
                            description: Product is the name in the PCI ID table.
                            type: string
                          range:
                            description: Range is the VFs' indexes, such as "0-3".
                            type: string
                          rdma:
                            description: RDMA is true if the device supports RDMA.
                            type: boolean
                          terms:
                            description: |-
                              Terms are the pool's settings that are in force for this device. They follow an edit of the policy only once the
                              node has made that change.
                            properties:
                              api:
                                description: API is the pool's api. It is left out
                                  for DevicePlugin.
                                enum:
                                - DevicePlugin
                                - DRA
                                type: string
                              excludeTopology:
                                description: ExcludeTopology is the pool's excludeTopology.
                                type: boolean
                              features:
                                description: Features are the optional parts of the
                                  driver whose files the unit's pods get.
                                items:
                                  description: |-
                                    DriverFeature is an optional part of a GPU's driver, which pods use through device files of its own. It is named as
                                    the field of a policy that asks for it.
                                  enum:
                                  - gds
                                  - gdrcopy
                                  - imexChannel
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                              ignoreLink:
                                description: 'IgnoreLink is true if the pool has linkHealth:
                                  false.'
                                type: boolean
                              mode:
                                description: Mode is the pool's mode. It is left out
                                  for Container.
                                enum:
                                - Container
                                - VFIO
                                - VirtualMachine
                                type: string
                              mtu:
                                description: MTU is the MTU that the pool asks for.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              named:
                                description: Named is true if the pool names the unit's
                                  card by address or exact interface.
                                type: boolean
                              onDemand:
                                description: OnDemand is the MIG profile, or "*",
                                  of which claims can have slices made on the GPU.
                                type: string
                              powerLimitWatts:
                                description: |-
                                  RDMA is the pool's rdma.
                                  PowerLimitWatts is the limit that the pool asks of the unit's card.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              rdma:
                                description: RDMA is the pool's rdma.
                                type: boolean
                              replicas:
                                description: Replicas is how many pods can share the
                                  unit, if more than one.
                                format: int32
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              state:
                                description: |-
                                  State says why the unit is not on offer. A Withdrawn unit has left its pool, but a pod still uses it. A Suspended
                                  unit will come back once it has been remade or its driver is up.
                                enum:
                                - Withdrawn
                                - Suspended
                                type: string
                              strategy:
                                description: Strategy says how those pods share the
                                  unit, and is left out for TimeSlicing.
                                enum:
                                - TimeSlicing
                                - MPS
                                type: string
                              unsafeNoIOMMU:
                                description: UnsafeNoIOMMU is the pool's unsafeNoIOMMU.
                                type: boolean
                              vhostNet:
                                description: VhostNet is the pool's vhostNet.
                                type: boolean
                            type: object
                          unhealthy:
                            description: Unhealthy says why the device must not be
                              given to a pod.
                            type: string
                        required:
                        - addresses
                        - range
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - address
                  - kind
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              drivers:
                description: Drivers has an entry for each vendor whose GPUs the node
                  has.
                items:
                  description: DriverStatus is the agent's report on the driver of
                    a vendor whose GPUs the node has.
                  properties:
                    allowed:
                      description: |-
                        Allowed is the digest of the driver configuration that this node may run. In an upgrade the agent waits for the
                        drain, clears this field so that the old driver is removed, and then sets the new value.
                      type: string
                    blacklisted:
                      description: Blacklisted is true if the host keeps its own driver
                        from loading. The field is set only while a policy wants Riser's
                        driver.
                      type: boolean
                    facts:
                      additionalProperties:
                        type: string
                      description: Facts are further values that the vendor's labels
                        are made from.
                      type: object
                    features:
                      description: Features has an entry for each optional part of
                        a ready driver that the node has been asked for.
                      items:
                        description: FeatureStatus says whether a node has a feature.
                        properties:
                          missing:
                            description: Missing says why pods do not get the feature,
                              and what to do about that. It is left out while they
                              do.
                            type: string
                          name:
                            description: |-
                              DriverFeature is an optional part of a GPU's driver, which pods use through device files of its own. It is named as
                              the field of a policy that asks for it.
                            enum:
                            - gds
                            - gdrcopy
                            - imexChannel
                            type: string
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    hostPaths:
                      description: HostPaths are the paths under which the agent looks
                        for NVIDIA's driver, unless they are the defaults.
                      properties:
                        driverInstallDir:
                          default: /run/nvidia/driver
                          description: DriverInstallDir is where a driver container,
                            or someone else's installer, puts the driver.
                          maxLength: 256
                          pattern: ^/[A-Za-z0-9._+@/-]*$
                          type: string
                        rootFS:
                          default: /
                          description: RootFS is the directory under which Riser looks
                            for a driver that is installed on the host.
                          maxLength: 256
                          pattern: ^/[A-Za-z0-9._+@/-]*$
                          type: string
                      type: object
                    idle:
                      description: Idle is true while every GPU is bound to VFIO,
                        so that the driver would find none. Riser then starts no driver
                        pod.
                      type: boolean
                    message:
                      description: Message says why the driver is not ready or what
                        else is wrong with it, and what to do about that.
                      type: string
                    obstacle:
                      description: Obstacle says why Riser cannot install a driver
                        on this node, whether or not a policy asks for one.
                      type: string
                    policy:
                      description: Policy is the policy for which Riser installed
                        the driver, and with which it would be removed.
                      type: string
                    preinstalled:
                      description: Preinstalled is true if the host has a driver of
                        its own. The node keeps that driver, whatever a policy asks
                        for.
                      type: boolean
                    ready:
                      description: Ready is true if the driver can be used.
                      type: boolean
                    rejectedHostPaths:
                      description: RejectedHostPaths are the paths that the policies
                        ask for, while these show no driver and the earlier paths
                        do.
                      properties:
                        driverInstallDir:
                          default: /run/nvidia/driver
                          description: DriverInstallDir is where a driver container,
                            or someone else's installer, puts the driver.
                          maxLength: 256
                          pattern: ^/[A-Za-z0-9._+@/-]*$
                          type: string
                        rootFS:
                          default: /
                          description: RootFS is the directory under which Riser looks
                            for a driver that is installed on the host.
                          maxLength: 256
                          pattern: ^/[A-Za-z0-9._+@/-]*$
                          type: string
                      type: object
                    vendor:
                      description: Vendor is the maker of the driver.
                      pattern: ^[a-z][a-z0-9]{0,31}$
                      type: string
                    version:
                      description: Version is the version of the driver that is loaded.
                      type: string
                  required:
                  - ready
                  - vendor
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-type: atomic
              faults:
                description: Faults says which devices are unhealthy or degraded,
                  and why. A device has an entry for each of its faults.
                items:
                  description: DeviceFault is one thing that is wrong with a device.
                  properties:
                    code:
                      description: Code names the kind of fault in CamelCase, such
                        as XID, ECC, Lost, Fabric or Unresponsive.
                      type: string
                    degraded:
                      description: Degraded is true if the device still works. It
                        then stays on offer, and is allocated last.
                      type: boolean
                    device:
                      description: Device is the PCI address of the device.
                      type: string
                    message:
                      description: Message gives the cause and the way out, for people
                        to read.
                      type: string
                    recovery:
                      description: Recovery is what it takes to end the fault.
                      enum:
                      - None
                      - Reset
                      - Reboot
                      - Replace
                      type: string
                    resourceName:
                      description: ResourceName is the device's pool. It is left out
                        for a device that is in none.
                      type: string
                    serial:
                      description: Serial is the number that is printed on the board
                        of a device which must be replaced.
                      type: string
                    since:
                      description: Since is when the agent first saw the fault.
                      format: date-time
                      type: string
                  required:
                  - device
                  - message
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              holders:
                description: Holders are the pods that had units when the agent last
                  asked the kubelet. Some may have ended since.
                items:
                  description: UnitHolder is a pod that the kubelet has given a unit
                    to.
                  properties:
                    namespace:
                      description: Namespace is the pod's namespace.
                      type: string
                    pod:
                      description: Pod is the pod's name.
                      type: string
                    unit:
                      description: Unit is the unit's ID, without the number of a
                        replica.
                      type: string
                  required:
                  - namespace
                  - pod
                  - unit
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              host:
                description: Host holds the facts about the machine that are not about
                  one device.
                properties:
                  addressBits:
                    description: AddressBits is the width of the processor's physical
                      addresses. A VM on this node cannot have wider ones.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  cdiDisabled:
                    description: CDIDisabled names the setting that keeps the container
                      runtime from using CDI, if one does.
                    type: string
                  cdiUnset:
                    description: CDIUnset says where containerd's configuration fails
                      to turn CDI on. The setting matters only before containerd 2.
                    type: string
                  gpusExposed:
                    description: |-
                      GPUsExposed names the setting of the container runtime that lets pods take NVIDIA GPUs without asking
                      for them, and the cure. The node stays Ready.
                    type: string
                  iommu:
                    description: IOMMU says whether devices can be bound to VFIO.
                    properties:
                      blockingArgument:
                        description: BlockingArgument is an argument of the running
                          kernel that turns the IOMMU off, whatever else is given.
                        type: string
                      enabled:
                        description: Enabled is true if the kernel has put devices
                          in IOMMU groups.
                        type: boolean
                      missingArgument:
                        description: |-
                          MissingArgument is the kernel argument that would enable the IOMMU, if the running
                          kernel lacks it.
                        type: string
                      noIOMMUMode:
                        description: NoIOMMUMode says whether VFIO takes devices without
                          an IOMMU. It is left out if there is an IOMMU, or VFIO is
                          not loaded.
                        enum:
                        - Enabled
                        - Disabled
                        type: string
                      stagedIn:
                        description: StagedIn is the file of the boot configuration
                          that already holds that argument.
                        type: string
                    required:
                    - enabled
                    type: object
                  kernel:
                    description: Kernel is the kernel's release.
                    type: string
                  os:
                    description: OS is the node's Linux distribution.
                    properties:
                      build:
                        description: Build is OSTREE_VERSION, which names one image
                          of RHCOS.
                        type: string
                      id:
                        description: ID is the distribution's name in os-release,
                          such as ubuntu or rhel.
                        type: string
                      variant:
                        description: Variant is VARIANT_ID, such as coreos.
                        type: string
                      version:
                        description: Version is VERSION_ID, such as 24.04.
                        type: string
                    type: object
                  rdmaMode:
                    description: RDMAMode is the mode of the RDMA subsystem, if it
                      is loaded.
                    enum:
                    - Shared
                    - Exclusive
                    type: string
                  sriovOperatorUnits:
                    description: SRIOVOperatorUnits lists, with spaces, the systemd
                      units by which the SR-IOV network operator configures NICs at
                      each boot.
                    type: string
                  vhostNet:
                    description: VhostNet is true if /dev/vhost-net and /dev/net/tun
                      exist.
                    type: boolean
                type: object
              labels:
                additionalProperties:
                  type: string
                description: |-
                  Labels are the labels that the agent wants on its Node. The operator copies only those
                  under devices.riser.io/, and those with which the vendors describe GPUs.
                maxProperties: 128
                type: object
              misaligned:
                description: Misaligned are the pods whose GPUs and NICs from device
                  plugins do not lie beside each other. Some may have ended since.
                items:
                  description: MisalignedPod is a pod whose GPUs and NICs do not lie
                    beside each other, although they could on its node.
                  properties:
                    message:
                      description: Message says what the pod got.
                      type: string
                    namespace:
                      description: Namespace is the pod's namespace.
                      type: string
                    pod:
                      description: Pod is the pod's name.
                      type: string
                    podUID:
                      description: PodUID is the pod's UID.
                      type: string
                  required:
                  - message
                  - namespace
                  - pod
                  - podUID
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              missingCards:
                description: MissingCards are the cards that are gone from the PCI
                  bus. They keep their indexes, so that the others keep theirs.
                items:
                  description: MissingCard is a card that the node once had, and whose
                    index is kept for it.
                  properties:
                    address:
                      description: Address is the PCI address that the card last had.
                      type: string
                    index:
                      description: Index is the card's index, which no other card
                        gets while this one is missing.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    kind:
                      description: Kind is the sort of device that the card was.
                      enum:
                      - GPU
                      - NIC
                      - Accelerator
                      - Other
                      type: string
                    vendor:
                      description: Vendor is the PCI vendor ID, as four hex digits.
                      type: string
                  required:
                  - address
                  - index
                  - kind
                  - vendor
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  the agent's report describes.
                format: int64
                type: integer
              overrides:
                description: Overrides say which devices or settings each policy has
                  lost to a policy that takes precedence.
                items:
                  description: Override records that a policy lost devices to another.
                  properties:
                    message:
                      description: Message says what was lost, and to whom.
                      type: string
                    policy:
                      description: Policy is the policy that lost something.
                      type: string
                    winner:
                      description: Winner is the policy that takes precedence.
                      type: string
                  required:
                  - message
                  - policy
                  - winner
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              policies:
                description: Policies are the policies that the agent acts on, or
                  has yet to clean up after.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              pools:
                description: Pools has an entry for each resource name that the spec
                  holds or the agent still offers.
                items:
                  description: PoolStatus counts one resource's units on a node.
                  properties:
                    api:
                      description: API is the pool's api. It is left out for DevicePlugin.
                      enum:
                      - DevicePlugin
                      - DRA
                      type: string
                    count:
                      description: Count is how many healthy units the agent offers
                        to the kubelet.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    message:
                      description: Message says what is wrong with the unhealthy units.
                      type: string
                    mode:
                      description: Mode is the pool's mode. It is left out for Container.
                      enum:
                      - Container
                      - VFIO
                      - VirtualMachine
                      type: string
                    passthrough:
                      description: Passthrough is what a VM needs to know of the units,
                        in the modes VFIO and VirtualMachine.
                      properties:
                        largestBARMiB:
                          description: LargestBARMiB is the size of the largest memory
                            window that one of the units has.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        mediatedTypes:
                          description: MediatedTypes are the names of its mediated
                            devices' types, such as GRID T4-2Q.
                          items:
                            type: string
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        pciIDs:
                          description: PCIIDs are the IDs of the pool's PCI functions,
                            such as 1002:74b5.
                          items:
                            type: string
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                    policies:
                      description: Policies are the policies that claim at least one
                        unit for this pool, whether or not it is offered yet.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    resourceName:
                      description: ResourceName is the pool's name.
                      type: string
                    unhealthy:
                      description: Unhealthy is how many more units the agent lists
                        as unhealthy.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    wholeNICs:
                      description: WholeNICs is true if the pool has a NIC that is
                        not a VF of one of this node's cards.
                      type: boolean
                  required:
                  - count
                  - resourceName
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              problems:
                description: Problems are what keeps the node from being Ready. The
                  one to fix first is listed first.
                items:
                  description: Problem is something that keeps a node from being Ready.
                  properties:
                    message:
                      description: Message names the device, the cause and the fix.
                      type: string
                    policies:
                      description: Policies are the policies that the problem keeps
                        from being Ready. If omitted, they are all of the node's.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    reason:
                      description: Reason names the kind of problem.
                      type: string
                    resourceName:
                      description: ResourceName is the pool that the problem is about,
                        if it is about just one.
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              quarantined:
                description: |-
                  Quarantined are the quarantines that the agent has stored on the node. If the DeviceNode is deleted, the new one
                  gets them back from here.
                items:
                  description: Quarantine is one device that an admin has taken out
                    of service.
                  properties:
                    device:
                      description: Device is the PCI address of the named device or,
                        for a slice, of its GPU.
                      type: string
                    name:
                      description: Name is the address or ID that the admin gave.
                      type: string
                    unmatched:
                      description: Unmatched is true if the name has never stood for
                        a device of the node.
                      type: boolean
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              queuedChanges:
                description: |-
                  QueuedChanges are further changes that wait for a slot. A node makes one change at a time, and the operator grants
                  whichever has room in its policies' maxUnavailable first.
                items:
                  description: Change is a set of steps, or of withdrawals, that takes
                    away something which a node offers or uses.
                  properties:
                    drain:
                      description: Drain is the most cautious drain mode among those
                        policies.
                      enum:
                      - Evict
                      - Wait
                      - Manual
                      type: string
                    hash:
                      description: Hash identifies the change. The hash stays the
                        same while the change makes progress.
                      type: string
                    held:
                      description: Held says why the change looks like a mistake.
                        The change then needs approval, whatever its drain mode.
                      type: string
                    holders:
                      description: Holders are the pods and processes that use an
                        affected unit now.
                      items:
                        description: |-
                          Holder is something that uses a unit. A pod is known by namespace and name, by UID, or by
                          both; anything else has only a description.
                        properties:
                          description:
                            description: Description names a holder that is not known
                              to be a pod, such as "process 4242 (qemu)".
                            type: string
                          device:
                            description: Device is the ID of the unit. If the holder
                              has several units, it is the first.
                            type: string
                          namespace:
                            description: Namespace is the pod's namespace.
                            type: string
                          pod:
                            description: Pod is the pod's name.
                            type: string
                          podUID:
                            description: PodUID is the pod's UID.
                            type: string
                          waitOnly:
                            description: WaitOnly is true if the holder's unit only
                              moves to another pool, or gets another power limit.
                              Such a holder is never evicted.
                            type: boolean
                        required:
                        - device
                        type: object
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    intact:
                      description: |-
                        Intact is true until the change has begun. While it is true, the node offers all that it did before, and does not
                        need a slot that it still has from an earlier change.
                      type: boolean
                    phase:
                      description: Phase is how far the change has come.
                      enum:
                      - Waiting
                      - Draining
                      - Applying
                      - Rebooting
                      - Failed
                      type: string
                    policies:
                      description: |-
                        Policies are the policies that have an affected unit, before or after the change. Each must have room in its
                        rollout.maxUnavailable before the change can begin.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    reason:
                      description: Reason is what the change is for. If that is several
                        things, it is the one that reaches furthest.
                      enum:
                      - Pools
                      - Driver
                      - IOMMU
                      - Repair
                      type: string
                    reboot:
                      description: Reboot is true while the change has a reboot ahead
                        of it, for which the whole node is drained.
                      type: boolean
                    replaces:
                      description: |-
                        Replaces is the hash of the change under way, if this queued change is to take over as soon as it
                        is granted. Until then the node goes on with the change under way, and evicts no pod for that change.
                      type: string
                    summary:
                      description: Summary says in words what is to be done.
                      type: string
                  required:
                  - drain
                  - hash
                  - phase
                  - policies
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              repairs:
                description: Repairs has an entry for each device that is being repaired
                  or checked, or has a history of faults.
                items:
                  description: DeviceRepairs is one device's repair under way, and
                    its past faults and repairs.
                  properties:
                    current:
                      description: Current is the repair or check that has not ended.
                      properties:
                        attempt:
                          description: Attempt names the present try at a remedy,
                            a check or a test.
                          type: string
                        cause:
                          description: Cause says whether a fault, an admin's request
                            or a new driver started the work.
                          enum:
                          - Fault
                          - Request
                          - Driver
                          type: string
                        message:
                          description: Message says what is being done or waited for.
                          type: string
                        phase:
                          description: Phase is how far the work has come.
                          enum:
                          - Pending
                          - Waiting
                          - Resetting
                          - Rebooting
                          - Checking
                          - Testing
                          - Stopped
                          type: string
                        remedy:
                          description: Remedy is what the device needs next. It is
                            left out once only the check remains.
                          enum:
                          - None
                          - Reset
                          - Reboot
                          - Replace
                          type: string
                        since:
                          description: Since is when the fault was seen, or the work
                            was asked for.
                          format: date-time
                          type: string
                      required:
                      - attempt
                      - cause
                      - phase
                      - since
                      type: object
                    device:
                      description: Device is the PCI address.
                      type: string
                    history:
                      description: History lists the faults, repairs and checks that
                        have ended. The latest is last.
                      items:
                        description: PastRepair is a fault, a repair or a check that
                          has ended.
                        properties:
                          cause:
                            description: Cause says whether a fault, an admin's request
                              or a new driver started the work.
                            enum:
                            - Fault
                            - Request
                            - Driver
                            type: string
                          codes:
                            description: Codes are the codes of the faults.
                            items:
                              description: FaultCode names a kind of fault. Each vendor
                                may have codes of its own.
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                          message:
                            description: Message says what the fault was, or why a
                              check was not made.
                            type: string
                          outcome:
                            description: Outcome says how it ended.
                            enum:
                            - Repaired
                            - Passed
                            - Unchecked
                            - Cleared
                            - Replaced
                            - Ended
                            type: string
                          remedy:
                            description: Remedy is the strongest remedy that Riser
                              used.
                            enum:
                            - None
                            - Reset
                            - Reboot
                            - Replace
                            type: string
                          since:
                            description: Since is when the fault was seen, or the
                              work was asked for.
                            format: date-time
                            type: string
                          until:
                            description: Until is when it ended.
                            format: date-time
                            type: string
                        required:
                        - cause
                        - outcome
                        - since
                        - until
                        type: object
                      maxItems: 8
                      type: array
                      x-kubernetes-list-type: atomic
                    policies:
                      description: Policies are those that have the device in a pool,
                        or last did.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    serial:
                      description: Serial is the number that is printed on the board,
                        if the driver has told it.
                      type: string
                  required:
                  - device
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              summary:
                description: Summary is the pools' counts on one line.
                type: string
              warnings:
                description: Warnings name things that probably do not work as the
                  policies intend. A node with warnings can still be Ready.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
    selectableFields:
    - jsonPath: .spec.slot.change
    served: true
    storage: true
    subresources:
      status: {}
