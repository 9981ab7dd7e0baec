# Builds amdgpu for one Ubuntu kernel. KMM sets KERNEL_FULL_VERSION, and Riser the other arguments.
ARG BASE_IMAGE

FROM ${BASE_IMAGE} AS build
ARG KERNEL_FULL_VERSION
ARG DRIVER_VERSION
ARG MIRROR
ENV DEBIAN_FRONTEND=noninteractive

# A hardware-enablement kernel needs the compiler that built it, which is newer than the release's.
# Newer kernels have all their modules in one package.
RUN set -eu; \
    apt-get update; \
    apt-get install -y bc bison ca-certificates curl dkms flex gcc kmod libelf-dev make zstd \
        "linux-headers-$KERNEL_FULL_VERSION" "linux-modules-$KERNEL_FULL_VERSION"; \
    extra="linux-modules-extra-$KERNEL_FULL_VERSION"; \
    if apt-get install --simulate "$extra" > /dev/null 2>&1; then apt-get install -y "$extra"; fi; \
    compiler=$(sed -n 's/^CONFIG_CC_VERSION_TEXT=.*\(gcc-[0-9][0-9]*\) .*/\1/p' "/lib/modules/$KERNEL_FULL_VERSION/build/.config"); \
    apt-get install -y "${compiler:-gcc}"

RUN set -eu; \
    . /etc/os-release; \
    curl -fsSL -o /usr/share/keyrings/amd.asc "$MIRROR/rocm/rocm.gpg.key"; \
    echo "deb [arch=amd64 signed-by=/usr/share/keyrings/amd.asc] $MIRROR/amdgpu/$DRIVER_VERSION/ubuntu $VERSION_CODENAME main" \
        > /etc/apt/sources.list.d/amdgpu.list; \
    apt-get update; \
    apt-get install -y amdgpu-dkms; \
    dkms autoinstall -k "$KERNEL_FULL_VERSION"

# KMM can sign only what is not compressed. The kernel's own modules come along, as amdgpu needs some.
RUN set -eu; \
    modules="/lib/modules/$KERNEL_FULL_VERSION"; out="/out/opt$modules"; \
    mkdir -p "$out/updates" /out/firmware; \
    cp -a "$modules/kernel" "$modules"/modules.* "$out/"; \
    cp -a "$modules/updates/dkms" "$out/updates/"; \
    find "$out/updates" -name '*.ko.zst' -exec zstd -dq --rm {} +; \
    test -f "$out/updates/dkms/amdgpu.ko"; \
    depmod -b /out/opt "$KERNEL_FULL_VERSION"; \
    cp -aL /lib/firmware/updates/amdgpu /out/firmware/

FROM ${BASE_IMAGE}
RUN set -eu; apt-get update; apt-get install -y --no-install-recommends kmod; rm -rf /var/lib/apt/lists/*
COPY --from=build /out/opt /opt
COPY --from=build /out/firmware /firmwareDir/updates
