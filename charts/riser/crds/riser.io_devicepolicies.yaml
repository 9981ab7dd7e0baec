---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: devicepolicies.riser.io
spec:
  group: riser.io
  names:
    categories:
    - riser
    kind: DevicePolicy
    listKind: DevicePolicyList
    plural: devicepolicies
    singular: devicepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.readyNodes
      name: Ready-Nodes
      type: integer
    - jsonPath: .spec.priority
      name: Priority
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
        description: DevicePolicy says which devices Riser sets up on which nodes,
          and under which resource names pods can request them.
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
            description: Spec is what the admin asks for.
            properties:
              deletionPolicy:
                default: Restore
                description: |-
                  DeletionPolicy says what happens to a node's devices when this policy is deleted or stops selecting the node.
                  Restore puts back what Riser changed, once the pods that use the devices have finished. Retain leaves the hardware
                  as it is.
                enum:
                - Restore
                - Retain
                type: string
              drivers:
                description: |-
                  Drivers says where the GPU drivers come from. If it is omitted, Riser uses the drivers that the nodes already have.
                  If several policies of a node set one vendor's driver, the one with the highest priority counts.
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
                            description: Mirror is the address of a mirror of https://repo.radeon.com
                              or, for GIM, of its releases.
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
                          description: SecretReference names a Secret in Riser's namespace.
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
                        description: ModuleParameters are the parameters of the module
                          amdgpu or gim, each written as name=value.
                        items:
                          maxLength: 512
                          pattern: ^[A-Za-z][A-Za-z0-9_]*=[A-Za-z0-9_.,:;=+/-]+$
                          type: string
                        maxItems: 64
                        type: array
                        x-kubernetes-list-type: atomic
                      precompiled:
                        description: Precompiled says that the images exist already,
                          so that KMM builds none.
                        type: boolean
                      sign:
                        description: Sign has KMM sign the modules for Secure Boot,
                          with a key that the nodes' firmware trusts.
                        properties:
                          certSecret:
                            description: CertSecret names a Secret that has the certificate,
                              in DER format, in its entry "cert".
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
                          keySecret:
                            description: KeySecret names a Secret that has the private
                              key in its entry "key".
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
                            description: Name is the name of a ConfigMap in Riser's
                              namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      env:
                        description: Env are further variables of the driver's container,
                          such as HTTPS_PROXY.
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
                        description: GDRCopy loads gdrdrv, with which a CPU copies
                          to and from GPU memory directly, and gives GPU pods its
                          device file.
                        type: boolean
                      gdrcopyImage:
                        description: GDRCopyImage replaces nvcr.io/nvidia/cloud-native/gdrdrv,
                          or its version v2.6.
                        properties:
                          image:
                            description: Image is the image's name, without a tag.
                            maxLength: 255
                            pattern: ^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?/)?[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$
                            type: string
                          version:
                            description: Version starts the image's tag, which ends
                              with the node's distribution. An image's digest, sha256:…,
                              names one image for every node.
                            maxLength: 71
                            pattern: ^([A-Za-z0-9][A-Za-z0-9._-]{0,31}|sha256:[0-9a-f]{64})$
                            type: string
                        type: object
                      gds:
                        description: GDS loads nvidia_fs, for GPUDirect Storage, and
                          gives GPU pods its device files.
                        type: boolean
                      gdsImage:
                        description: GDSImage replaces nvcr.io/nvidia/cloud-native/nvidia-fs,
                          or its version 2.29.4.
                        properties:
                          image:
                            description: Image is the image's name, without a tag.
                            maxLength: 255
                            pattern: ^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?/)?[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$
                            type: string
                          version:
                            description: Version starts the image's tag, which ends
                              with the node's distribution. An image's digest, sha256:…,
                              names one image for every node.
                            maxLength: 71
                            pattern: ^([A-Za-z0-9][A-Za-z0-9._-]{0,31}|sha256:[0-9a-f]{64})$
                            type: string
                        type: object
                      image:
                        description: Image is the repository of the driver's images,
                          without a tag. The default is nvcr.io/nvidia/driver.
                        maxLength: 255
                        pattern: ^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?/)?[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$
                        type: string
                      imagePullSecrets:
                        description: ImagePullSecrets are the Secrets with which the
                          image is pulled. Changing them does not reload the driver.
                        items:
                          description: SecretReference names a Secret in Riser's namespace.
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
                        description: KernelModuleType chooses NVIDIA's open or proprietary
                          kernel modules. If it is omitted, the image chooses.
                        enum:
                        - Open
                        - Proprietary
                        type: string
                      licensingConfig:
                        description: LicensingConfig licenses the driver of a node
                          that is itself a VM with a vGPU.
                        properties:
                          secretName:
                            description: SecretName names a Secret with the keys gridd.conf
                              and client_configuration_token.tok.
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
                        description: ModuleParameters are the parameters of the driver's
                          kernel modules, each written as name=value.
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
                            description: NVIDIA has the parameters of the module nvidia.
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
                            description: UVM has the parameters of the module nvidia-uvm.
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
                        description: RDMA loads nvidia-peermem, for GPUDirect RDMA.
                          The module needs MOFED or DOCA-OFED.
                        type: boolean
                      repoConfig:
                        description: RepoConfig names a ConfigMap with files for the
                          image's package manager, such as the address of a mirror.
                        properties:
                          name:
                            description: Name is the name of a ConfigMap in Riser's
                              namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      secretEnv:
                        description: SecretEnv names a Secret whose keys become variables
                          too. Use it for a password or a token.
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
                        description: UseHostMOFED says that MOFED is installed on
                          the host, and not by a driver container.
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
                x-kubernetes-validations:
                - fieldPath: .nvidia.version
                  message: 'is required with source: Container; no driver version
                    has a default'
                  rule: '!has(self.nvidia) || self.nvidia.source != ''Container''
                    || has(self.nvidia.version)'
                - fieldPath: .nvidia.precompiled
                  message: a precompiled image is chosen by its tag, so version cannot
                    be a digest
                  rule: '!has(self.nvidia) || !has(self.nvidia.precompiled) || !self.nvidia.precompiled
                    || !has(self.nvidia.version) || !self.nvidia.version.startsWith(''sha256:'')'
                - fieldPath: .nvidia.useHostMOFED
                  message: useHostMOFED needs rdma
                  rule: '!has(self.nvidia) || !has(self.nvidia.useHostMOFED) || !self.nvidia.useHostMOFED
                    || has(self.nvidia.rdma) && self.nvidia.rdma'
                - fieldPath: .nvidia.rdma
                  message: the vGPU Manager has no nvidia-peermem; remove rdma
                  optionalOldSelf: true
                  rule: self.?nvidia.?module.orValue('') != 'VGPUManager' || !self.?nvidia.?rdma.orValue(false)
                    || oldSelf.?nvidia.?module.orValue('') == 'VGPUManager' && oldSelf.?nvidia.?rdma.orValue(false)
                - fieldPath: .nvidia.kernelModuleType
                  message: the vGPU Manager's image has no such choice; remove kernelModuleType
                  optionalOldSelf: true
                  rule: self.?nvidia.?module.orValue('') != 'VGPUManager' || !has(self.nvidia.kernelModuleType)
                    || oldSelf.?nvidia.?module.orValue('') == 'VGPUManager' && oldSelf.?nvidia.?kernelModuleType.orValue('')
                    == self.nvidia.kernelModuleType
                - fieldPath: .nvidia.precompiled
                  message: gds and gdrcopy are compiled against the driver's sources,
                    which a precompiled image lacks
                  rule: '!(self.?nvidia.?gds.orValue(false) || self.?nvidia.?gdrcopy.orValue(false))
                    || self.nvidia.source != ''Container'' || !self.nvidia.?precompiled.orValue(false)'
                - fieldPath: .nvidia.module
                  message: the vGPU Manager has neither GPUDirect Storage nor GDRCopy;
                    remove gds and gdrcopy
                  rule: '!(self.?nvidia.?gds.orValue(false) || self.?nvidia.?gdrcopy.orValue(false))
                    || self.nvidia.?module.orValue('''') != ''VGPUManager'''
                - fieldPath: .nvidia.kernelModuleType
                  message: gds needs the open kernel modules
                  rule: '!self.?nvidia.?gds.orValue(false) || self.nvidia.source !=
                    ''Container'' || self.nvidia.?kernelModuleType.orValue('''') !=
                    ''Proprietary'''
                - fieldPath: .nvidia.env
                  message: Riser itself sets NODE_NAME, NODE_IP, KERNEL_MODULE_TYPE,
                    GPU_DIRECT_RDMA_ENABLED, USE_HOST_MOFED, DRIVER_CONFIG_DIGEST,
                    RHCOS_VERSION and NVIDIA_VISIBLE_DEVICES
                  rule: '!has(self.nvidia) || !has(self.nvidia.env) || self.nvidia.env.all(e,
                    !(e.name in [''NODE_NAME'', ''NODE_IP'', ''KERNEL_MODULE_TYPE'',
                    ''GPU_DIRECT_RDMA_ENABLED'', ''USE_HOST_MOFED'', ''DRIVER_CONFIG_DIGEST'',
                    ''RHCOS_VERSION'', ''NVIDIA_VISIBLE_DEVICES'']))'
                - fieldPath: .amd.version
                  message: 'is required with source: KMM; no driver version has a
                    default'
                  rule: '!has(self.amd) || self.amd.source != ''KMM'' || has(self.amd.version)'
                - fieldPath: .amd.image
                  message: 'is required with source: KMM; name the repository that
                    holds the driver''s images, or that KMM may push them to'
                  rule: '!has(self.amd) || self.amd.source != ''KMM'' || has(self.amd.image)'
                - fieldPath: .amd.build
                  message: a precompiled driver is not built
                  rule: '!has(self.amd) || !has(self.amd.build) || !has(self.amd.precompiled)
                    || !self.amd.precompiled'
                - fieldPath: .nvidia.module
                  message: 'VGPUManager needs source: Container and an image, because
                    NVIDIA publishes none; one that is installed on the host needs
                    no setting'
                  rule: '!has(self.nvidia) || !has(self.nvidia.module) || self.nvidia.module
                    != ''VGPUManager'' || self.nvidia.source == ''Container'' && has(self.nvidia.image)'
                - fieldPath: .amd.module
                  message: 'GIM needs source: KMM and a version; one that is installed
                    on the host needs no setting'
                  rule: '!has(self.amd) || !has(self.amd.module) || self.amd.module
                    != ''GIM'' || self.amd.source == ''KMM'''
                - fieldPath: .amd.build.packageURL
                  message: 'packageURL needs module: GIM; for amdgpu, set mirror'
                  rule: '!has(self.amd) || !has(self.amd.build) || !has(self.amd.build.packageURL)
                    || has(self.amd.module) && self.amd.module == ''GIM'''
                - fieldPath: .amd.moduleParameters
                  message: give each parameter its own entry; only virtual_display
                    takes a semicolon
                  optionalOldSelf: true
                  rule: '!has(self.amd) || !has(self.amd.moduleParameters) || self.amd.moduleParameters.all(p,
                    !p.contains('';'') || p.startsWith(''virtual_display='')) || oldSelf.?amd.?moduleParameters.orValue([])
                    == self.amd.moduleParameters'
              health:
                description: |-
                  Health says what counts as a GPU fault, and which test a GPU must pass. If several policies of a node set it, the
                  one with the highest priority counts.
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
                        description: Timeout is how long the container may run. A
                          test that takes longer has failed.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a time above zero in hours, minutes and
                            seconds, such as 10m or 1h30m
                          rule: self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$')
                            && self.matches('[1-9]')
                    required:
                    - image
                    type: object
                type: object
              hostPaths:
                description: |-
                  HostPaths says where the nodes keep NVIDIA's driver, if that is not the usual place. If several policies of a node
                  set it, the one with the highest priority counts.
                properties:
                  driverInstallDir:
                    default: /run/nvidia/driver
                    description: DriverInstallDir is where a driver container, or
                      someone else's installer, puts the driver.
                    maxLength: 256
                    pattern: ^/[A-Za-z0-9._+@/-]*$
                    type: string
                  rootFS:
                    default: /
                    description: RootFS is the directory under which Riser looks for
                      a driver that is installed on the host.
                    maxLength: 256
                    pattern: ^/[A-Za-z0-9._+@/-]*$
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .rootFS
                  message: must not go up with ..; name the directory itself
                  optionalOldSelf: true
                  rule: '!(self.rootFS + ''/'').contains(''/../'') || oldSelf.?rootFS.orValue('''')
                    == self.rootFS'
                - fieldPath: .driverInstallDir
                  message: must not go up with ..; name the directory itself
                  optionalOldSelf: true
                  rule: '!(self.driverInstallDir + ''/'').contains(''/../'') || oldSelf.?driverInstallDir.orValue('''')
                    == self.driverInstallDir'
              machineConfigPool:
                description: |-
                  MachineConfigPool is for OpenShift only. It names the pool for which Riser writes a MachineConfig with the boot
                  settings that this policy needs. OpenShift then reboots the nodes of that pool.
                maxLength: 63
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              minReady:
                anyOf:
                - type: integer
                - type: string
                default: 100%
                description: |-
                  MinReady is how many of the selected nodes must be Ready for the policy to be Ready. It is a count, or a percentage
                  that is rounded up.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a count of nodes, or a percentage from 0% to 100%
                  rule: 'type(self) == int ? self >= 0 && self <= 2147483647 : self.matches(''^(100|[1-9]?[0-9])%$'')'
              nodeSelector:
                description: |-
                  NodeSelector chooses the nodes that the policy applies to. If it is omitted, the policy applies to every node. A
                  policy that passes GPUs through to VMs or VFIO must have a selector.
                properties:
                  matchExpressions:
                    nullable: true
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    nullable: true
                    additionalProperties:
                      nullable: true
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - fieldPath: .matchExpressions
                  message: each operator must be In, NotIn, Exists or DoesNotExist
                  rule: '!has(self.matchExpressions) || self.matchExpressions.all(e,
                    e.operator in [''In'', ''NotIn'', ''Exists'', ''DoesNotExist''])'
                - fieldPath: .matchExpressions
                  message: In and NotIn need values; Exists and DoesNotExist take
                    none
                  rule: '!has(self.matchExpressions) || self.matchExpressions.all(e,
                    has(e.values) && size(e.values) > 0 ? !(e.operator in [''Exists'',
                    ''DoesNotExist'']) : !(e.operator in [''In'', ''NotIn'']))'
                - message: matchLabels or matchExpressions has no value, which would
                    select more nodes; fill it in or remove it
                  rule: 'size(dyn(self)) == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions)
                    ? 1 : 0)'
                - fieldPath: .matchLabels
                  message: a label has no value, which would select more nodes; give
                    it one, or an empty one in quotes
                  rule: '!has(self.matchLabels) || self.matchLabels.all(key, type(self.matchLabels[key])
                    == string)'
              pools:
                description: |-
                  Pools are the resources that pods can request. Each pool is a set of units, and a unit is what one pod can be given:
                  a GPU, a slice of one, a NIC or a virtual function (VF). A unit goes to the first pool that matches it.
                items:
                  description: Pool is a set of units under one resource name. Entries
                    that share a name form one pool.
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
                      description: ExcludeTopology hides the units' NUMA nodes from
                        the kubelet.
                      type: boolean
                    imexChannel:
                      description: IMEXChannel gives the pool's pods IMEX channel
                        0, through which NVIDIA GPUs in different nodes of one NVLink
                        domain share memory.
                      type: boolean
                    linkHealth:
                      description: LinkHealth makes a NIC's units unhealthy while
                        its port has no carrier. The default is true.
                      type: boolean
                    match:
                      description: |-
                        Match chooses the devices. A device must match every field that is set, by any one of that field's values. Devices
                        are matched as they were before Riser changed them.
                      properties:
                        addresses:
                          description: 'Addresses are PCI addresses, such as "0000:3b:00.0".
                            The domain 0000: may be left out.'
                          items:
                            maxLength: 16
                            pattern: ^(?i:([0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f][.][0-7])$
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        deviceIDs:
                          description: DeviceIDs are PCI device IDs as four hex digits,
                            such as "1017".
                          items:
                            maxLength: 16
                            pattern: ^(?i:(0x)?[0-9a-f]{4})$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        drivers:
                          description: Drivers are names of kernel drivers. A VF is
                            matched by its own driver, and not by its card's.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 32
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        exclude:
                          description: Exclude lists PCI addresses or interfaces to
                            skip. Excluding a card excludes its VFs.
                          items:
                            maxLength: 127
                            pattern: ^((?i:([0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f][.][0-7])|[^#/:\s]+)$
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        indexes:
                          description: Indexes choose cards by their position. The
                            node's cards of one kind and one vendor are counted from
                            0, in the order of their PCI addresses.
                          items:
                            format: int32
                            maximum: 255
                            minimum: 0
                            type: integer
                          maxItems: 64
                          minItems: 1
                          nullable: true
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
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        kind:
                          description: Kind is the sort of device, as riser inspect
                            shows it.
                          enum:
                          - GPU
                          - NIC
                          - Accelerator
                          - Other
                          type: string
                        linkTypes:
                          description: LinkTypes limit the pool to Ethernet or to
                            InfiniBand ports.
                          items:
                            description: LinkType is a kind of network link.
                            enum:
                            - Ethernet
                            - InfiniBand
                            type: string
                          maxItems: 2
                          minItems: 1
                          nullable: true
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
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vendors:
                          description: Vendors are PCI vendor IDs as four hex digits,
                            or nvidia, amd, intel, mellanox or broadcom.
                          items:
                            maxLength: 16
                            pattern: ^(?i:(0x)?[0-9a-f]{4}|nvidia|amd|intel|mellanox|broadcom)$
                            type: string
                          maxItems: 32
                          minItems: 1
                          nullable: true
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
                          description: Count is how many slices of this profile each
                            GPU gets. If it is omitted, each GPU gets as many as fit.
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
                      description: Partition divides each matching AMD GPU. The pool
                        then offers the partitions.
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
                      description: ResourceName is the name that pods request, such
                        as nvidia.com/gpu. Entries with the same name form one pool.
                      maxLength: 200
                      type: string
                    sharing:
                      description: Sharing lets several pods use each GPU or slice
                        at once.
                      properties:
                        replicas:
                          description: Replicas is how many units each GPU or slice
                            counts as. All the shared pools of a node can have 60,000
                            together.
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
                      description: SRIOV divides each matching card into virtual functions
                        (VFs). The pool then offers the VFs instead of the card.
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
                          description: NumVFs is how many VFs each matching card gets.
                            If it is omitted, the pool uses the VFs that exist already.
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
                      description: VGPU divides each matching NVIDIA GPU into virtual
                        GPUs for VMs. The pool then offers the virtual GPUs.
                      properties:
                        count:
                          description: Count is how many vGPUs of this type each GPU
                            gets. If it is omitted, each GPU gets as many as fit.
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
                  x-kubernetes-validations:
                  - fieldPath: .resourceName
                    message: must be a lower-case domain, a slash and a name of at
                      most 63 characters, such as example.com/rdma
                    rule: self.resourceName.contains('/') && !format.qualifiedName().validate(self.resourceName).hasValue()
                  - fieldPath: .resourceName
                    message: Kubernetes reserves names in kubernetes.io and names
                      that start with 'requests.'; use a domain of your own
                    rule: '!self.resourceName.contains(''kubernetes.io/'') && !self.resourceName.startsWith(''requests.'')'
                  - fieldPath: .rdma
                    message: 'rdma needs the kernel''s driver, so it cannot be used
                      with mode: VFIO or VirtualMachine'
                    rule: '!(has(self.rdma) && self.rdma && self.mode != ''Container'')'
                  - fieldPath: .rdma
                    message: 'rdma needs match.kind: NIC'
                    rule: self.match.kind == 'NIC' || !(has(self.rdma) && self.rdma)
                  - fieldPath: .vhostNet
                    message: 'vhostNet needs match.kind: NIC'
                    rule: self.match.kind == 'NIC' || !(has(self.vhostNet) && self.vhostNet)
                  - fieldPath: .sriov.mtu
                    message: 'sriov.mtu needs match.kind: NIC'
                    rule: self.match.kind == 'NIC' || !has(self.sriov) || !has(self.sriov.mtu)
                  - fieldPath: .sriov.vfs
                    message: vfs counts from 0, so each index must be below numVFs
                    rule: '!has(self.sriov) || !has(self.sriov.numVFs) || !has(self.sriov.vfs)
                      || self.sriov.vfs.findAll(''[0-9]{1,4}'', 16).all(n, int(n)
                      < self.sriov.numVFs)'
                  - fieldPath: .sriov.vfs
                    message: a range must run from low to high
                    rule: '!has(self.sriov) || !has(self.sriov.vfs) || self.sriov.vfs.findAll(''[0-9]{1,4}-[0-9]{1,4}'',
                      8).all(r, int(r.split(''-'', 2)[0]) <= int(r.split(''-'', 2)[1]))'
                  - fieldPath: .mig
                    message: 'mig needs match.kind: GPU and mode: Container'
                    rule: '!has(self.mig) || self.match.kind == ''GPU'' && self.mode
                      == ''Container'''
                  - fieldPath: .mig.profile
                    message: a compute instance has 1c to 4c, and at most half of
                      its GPU instance's g, rounded up, as in 2c.3g.40gb; for a whole
                      GPU instance, leave out the part with c
                    rule: '!has(self.mig) || !self.mig.profile.matches(''^[0-9]c'')
                      || self.mig.profile.matches(''^(1c.[2-8]|2c.[3-8]|3c.[5-8]|4c.[78])g'')'
                  - fieldPath: .mig.profile
                    message: onDemand makes whole GPU instances, so it cannot be used
                      with a compute instance's profile
                    rule: '!self.?mig.?onDemand.orValue(false) || !self.mig.profile.matches(''^[0-9]c'')'
                  - fieldPath: .match.indexes
                    message: only GPUs, NICs and accelerators have indexes; use addresses
                    rule: '!has(self.match.indexes) || self.match.kind != ''Other'''
                  - fieldPath: .partition
                    message: 'partition needs match.kind: GPU and mode: Container'
                    rule: '!has(self.partition) || self.match.kind == ''GPU'' && self.mode
                      == ''Container'''
                  - fieldPath: .sharing
                    message: 'sharing needs match.kind: GPU and mode: Container'
                    rule: '!has(self.sharing) || self.match.kind == ''GPU'' && self.mode
                      == ''Container'''
                  - message: a pool can have only one of sriov, mig, partition and
                      vgpu
                    rule: '(has(self.sriov) ? 1 : 0) + (has(self.mig) ? 1 : 0) + (has(self.partition)
                      ? 1 : 0) + (has(self.vgpu) ? 1 : 0) <= 1'
                  - fieldPath: .vgpu
                    message: 'vgpu needs match.kind: GPU, and mode: VirtualMachine
                      or VFIO'
                    rule: '!has(self.vgpu) || self.match.kind == ''GPU'' && self.mode
                      != ''Container'''
                  - fieldPath: .vgpu.count
                    message: count needs a type that is not *
                    rule: '!has(self.vgpu) || self.vgpu.type != ''*'' || !has(self.vgpu.count)'
                  - fieldPath: .sharing
                    message: 'sharing cannot be used with api: DRA; let pods share
                      one ResourceClaim instead'
                    rule: '!has(self.sharing) || self.api != ''DRA'''
                  - fieldPath: .resourceName
                    message: 'must have at most 64 characters with api: DRA, which
                      is the limit of a device''s attribute'
                    rule: self.api != 'DRA' || size(self.resourceName) <= 64
                  - fieldPath: .rdmaMode
                    message: rdmaMode needs rdma
                    rule: '!has(self.rdmaMode) || has(self.rdma) && self.rdma'
                  - fieldPath: .unsafeNoIOMMU
                    message: 'unsafeNoIOMMU needs mode: VFIO'
                    rule: '!has(self.unsafeNoIOMMU) || !self.unsafeNoIOMMU || self.mode
                      == ''VFIO'''
                  - fieldPath: .linkHealth
                    message: 'linkHealth needs match.kind: NIC'
                    rule: '!has(self.linkHealth) || self.match.kind == ''NIC'''
                  - fieldPath: .mig.count
                    message: count needs a profile that is not *
                    rule: '!has(self.mig) || self.mig.profile != ''*'' || !has(self.mig.count)'
                  - fieldPath: .mig.onDemand
                    message: 'onDemand needs api: DRA, since only a ResourceClaim
                      can ask for a slice that does not exist yet'
                    rule: '!self.?mig.?onDemand.orValue(false) || self.api == ''DRA'''
                  - fieldPath: .mig.count
                    message: count cannot be used with onDemand, where the claims
                      decide how many slices there are
                    rule: '!self.?mig.?onDemand.orValue(false) || !has(self.mig.count)'
                  - fieldPath: .sharing.strategy
                    message: MPS shares whole NVIDIA GPUs, so it cannot be used with
                      mig, partition or sriov
                    rule: self.?sharing.?strategy.orValue('') != 'MPS' || !has(self.mig)
                      && !has(self.partition) && !has(self.sriov)
                  - fieldPath: .sharing.replicas
                    message: 'must be at most 48 with strategy: MPS, which serves
                      no more clients on one GPU'
                    rule: self.?sharing.?strategy.orValue('') != 'MPS' || self.sharing.replicas
                      <= 48
                  - fieldPath: .powerLimitWatts
                    message: 'powerLimitWatts needs match.kind: GPU and mode: Container'
                    rule: '!has(self.powerLimitWatts) || self.match.kind == ''GPU''
                      && self.mode == ''Container'''
                  - fieldPath: .powerLimitWatts
                    message: powerLimitWatts cannot be used with sriov, because a
                      VF cannot limit its card
                    rule: '!has(self.powerLimitWatts) || !has(self.sriov)'
                  - fieldPath: .imexChannel
                    message: 'imexChannel needs match.kind: GPU and mode: Container'
                    rule: '!self.?imexChannel.orValue(false) || self.match.kind ==
                      ''GPU'' && self.mode == ''Container'''
                  - fieldPath: .match
                    message: a list has no value, so the pool would match more devices;
                      add an entry, or remove the field
                    rule: 'size(dyn(self.match)) == (has(self.match.kind) ? 1 : 0)
                      + (has(self.match.vendors) ? 1 : 0) + (has(self.match.deviceIDs)
                      ? 1 : 0) + (has(self.match.addresses) ? 1 : 0) + (has(self.match.indexes)
                      ? 1 : 0) + (has(self.match.interfaces) ? 1 : 0) + (has(self.match.products)
                      ? 1 : 0) + (has(self.match.drivers) ? 1 : 0) + (has(self.match.linkTypes)
                      ? 1 : 0) + (has(self.match.exclude) ? 1 : 0)'
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              priority:
                default: 0
                description: |-
                  Priority decides between policies that want the same device: the policy with the higher number gets it. If two
                  policies of equal priority disagree about a device, both report a conflict.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              repair:
                description: |-
                  Repair says how far Riser may go to bring a faulty GPU back. If it is omitted, Riser resets the GPU once no pod uses
                  it.
                properties:
                  drain:
                    default: Wait
                    description: Drain says whether a repair waits for the pods that
                      use the GPU (Wait) or evicts them (Evict).
                    enum:
                    - Evict
                    - Wait
                    - Manual
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be Wait or Evict; to start each repair by hand,
                        set upTo: None'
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
                x-kubernetes-validations:
                - fieldPath: .maxFaulty
                  message: must be a count of nodes, or a percentage from 0% to 100%
                  rule: '!has(self.maxFaulty) || (type(self.maxFaulty) == int ? self.maxFaulty
                    >= 0 && self.maxFaulty <= 2147483647 : self.maxFaulty.matches(''^(100|[1-9]?[0-9])%$''))'
              rollout:
                default: {}
                description: |-
                  Rollout sets the pace of disruptive changes, which are those that take away something that a node offers or a pod
                  uses.
                properties:
                  alsoEvict:
                    description: |-
                      AlsoEvict lets drain: Evict take pods that lose something when they are evicted. BarePods have no controller,
                      LocalData pods have an emptyDir on disk, and VirtualMachines are VMs that cannot migrate. If it is omitted, Riser
                      waits for all such pods.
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
                  drain:
                    default: Evict
                    description: |-
                      Drain says what happens to the pods that use a device which is about to change. Evict evicts them, and Wait lets
                      them finish. Manual takes nothing away until an admin has approved the change, and then lets them finish.
                    enum:
                    - Evict
                    - Wait
                    - Manual
                    type: string
                  maxUnavailable:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 1
                    description: |-
                      MaxUnavailable is how many of the policy's nodes may make a disruptive change at the same time. A node's permission
                      to do so is called a slot. The value is a count, or a percentage that is rounded down but gives at least 1. Zero
                      pauses the rollout.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count of nodes, or a percentage from 0% to
                        100%
                      rule: 'type(self) == int ? self >= 0 && self <= 2147483647 :
                        self.matches(''^(100|[1-9]?[0-9])%$'')'
                  reboot:
                    default: Never
                    description: Reboot says whether Riser may drain and reboot a
                      node when a change needs a reboot.
                    enum:
                    - Never
                    - IfNeeded
                    type: string
                  soak:
                    description: |-
                      Soak is how long Riser watches a changed node before it lets another node take its slot. A new fault on the node in
                      that time stops the rollout.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a time in hours, minutes and seconds, such
                        as 30m or 1h30m
                      rule: self != '' && self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$')
                  windows:
                    description: |-
                      Windows are the only times at which a node may begin a disruptive change. If they are omitted, it may begin at any
                      time.
                    items:
                      description: Window is a recurring time in which a policy grants
                        slots.
                      properties:
                        duration:
                          description: Duration is how long the window stays open.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a time above zero in hours, minutes and
                              seconds, such as 4h or 1h30m
                            rule: self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$')
                              && self.matches('[1-9]')
                        start:
                          description: Start is when the window opens, in the five
                            fields of a CronJob's schedule, such as "0 2 * * sat".
                          maxLength: 128
                          type: string
                          x-kubernetes-validations:
                          - message: must have five fields with one space between
                              them, such as 0 2 * * sat
                            rule: self.matches('^[^ ]+( [^ ]+){4}$')
                          - message: the minute must be from 0 to 59
                            rule: self.split(' ').size() != 5 || self.split(' ')[0].matches('(?i)^((^|,)([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/[1-9][0-9]?)?)+$')
                          - message: the hour must be from 0 to 23
                            rule: self.split(' ').size() != 5 || self.split(' ')[1].matches('(?i)^((^|,)([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/[1-9][0-9]?)?)+$')
                          - message: the day of the month must be from 1 to 31
                            rule: self.split(' ').size() != 5 || self.split(' ')[2].matches('(?i)^((^|,)([*]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/[1-9][0-9]?)?)+$')
                          - message: the month must be from 1 to 12, or jan to dec
                            rule: self.split(' ').size() != 5 || self.split(' ')[3].matches('(?i)^((^|,)([*]|(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/[1-9][0-9]?)?)+$')
                          - message: the day of the week must be from 0 to 6, or sun
                              to sat
                            rule: self.split(' ').size() != 5 || self.split(' ')[4].matches('(?i)^((^|,)([*]|([0-6]|sun|mon|tue|wed|thu|fri|sat)(-([0-6]|sun|mon|tue|wed|thu|fri|sat))?)(/[1-9][0-9]?)?)+$')
                        timeZone:
                          description: TimeZone is the time zone of the start, by
                            its name in the IANA database, such as Europe/Berlin.
                            The default is UTC.
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: must name a time zone, such as Europe/Berlin
                            rule: self.matches('^[A-Z][A-Za-z0-9_+/-]*$') && self
                              != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self)
                              >= 0
                      required:
                      - duration
                      - start
                      type: object
                    maxItems: 16
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .pools
              message: is required, unless the policy sets drivers, hostPaths or health
              rule: has(self.pools) || has(self.drivers) || has(self.hostPaths) ||
                has(self.health)
            - fieldPath: .nodeSelector
              message: 'is required with module: GIM, which takes all of a node''s
                AMD GPUs away from containers'
              rule: '!has(self.drivers) || !has(self.drivers.amd) || !has(self.drivers.amd.module)
                || self.drivers.amd.module != ''GIM'' || has(self.nodeSelector) &&
                (has(self.nodeSelector.matchLabels) && size(self.nodeSelector.matchLabels)
                > 0 || has(self.nodeSelector.matchExpressions) && size(self.nodeSelector.matchExpressions)
                > 0)'
            - fieldPath: .nodeSelector
              message: 'is required with a GPU pool in mode VirtualMachine or VFIO,
                which takes those GPUs away from containers; to mean every node, select
                kubernetes.io/os: linux'
              optionalOldSelf: true
              rule: '!(has(self.pools) && self.pools.exists(p, p.match.kind == ''GPU''
                && p.mode != ''Container'')) || size(self.?nodeSelector.?matchLabels.orValue({}))
                + size(self.?nodeSelector.?matchExpressions.orValue([])) > 0 || oldSelf.hasValue()
                && has(oldSelf.value().pools) && oldSelf.value().pools.exists(p, p.match.kind
                == ''GPU'' && p.mode != ''Container'') && size(oldSelf.value().?nodeSelector.?matchLabels.orValue({}))
                + size(oldSelf.value().?nodeSelector.?matchExpressions.orValue([]))
                == 0'
          status:
            default:
              observedGeneration: -1
            description: Status says how far the selected nodes have come.
            properties:
              changingNodes:
                default: 0
                description: ChangingNodes counts the nodes that have a slot, and
                  so use one place of rollout.maxUnavailable.
                format: int32
                type: integer
              conditions:
                description: |-
                  Conditions always include Ready. Reconciling, Stalled, Degraded, Overridden, ClaimsOnly and RepairsHalted appear
                  only while they are true. A policy that needs DeviceClasses, entries in KubeVirt's allow-list or MachineConfigs also
                  has DeviceClassesReady, AllowListReady or MachineConfigsReady.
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
              lostNodes:
                description: |-
                  LostNodes are the nodes on which the policy's change failed, and whose Nodes were then deleted. Each
                  keeps its slot until it is back, the policy is corrected, or `riser approve --policy` writes it off.
                items:
                  description: LostNode is a node on which a policy's change failed,
                    and whose Node was then deleted.
                  properties:
                    name:
                      description: Name is the name of the deleted Node.
                      type: string
                    uid:
                      description: UID is the UID of the deleted Node.
                      type: string
                  required:
                  - name
                  - uid
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              nodes:
                default: 0
                description: Nodes counts the selected nodes.
                format: int32
                type: integer
              notReady:
                description: |-
                  NotReady lists the first ten nodes that are not Ready. While the policy is being deleted, it lists the first ten
                  nodes that the deletion waits for.
                items:
                  description: NodeSummary says why one node is not ready.
                  properties:
                    message:
                      description: Message gives the cause and the way out.
                      type: string
                    name:
                      description: Name is the node's name.
                      type: string
                    reason:
                      description: Reason is the reason of the node's Ready condition.
                      type: string
                  required:
                  - name
                  - reason
                  type: object
                maxItems: 10
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                description: ObservedGeneration is the generation that this status
                  describes.
                format: int64
                type: integer
              readyNodes:
                default: 0
                description: ReadyNodes counts the selected nodes that are Ready with
                  the policy as it is now.
                format: int32
                type: integer
              waitingNodes:
                default: 0
                description: WaitingNodes counts the nodes that wait for a slot.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
