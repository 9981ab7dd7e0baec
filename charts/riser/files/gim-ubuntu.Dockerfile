# Builds GIM for one Ubuntu kernel. KMM sets KERNEL_FULL_VERSION, and Riser the other arguments.
ARG BASE_IMAGE

FROM ${BASE_IMAGE} AS build
ARG KERNEL_FULL_VERSION
ARG PACKAGE_URL
ENV DEBIAN_FRONTEND=noninteractive

# A hardware-enablement kernel needs the compiler that built it, which is newer than the release's.
# Newer kernels have all their modules in one package.
RUN set -eu; \
    apt-get update; \
    apt-get install -y autoconf automake bc bison ca-certificates cmake curl dkms flex g++ kmod libelf-dev make zstd \
        "linux-headers-$KERNEL_FULL_VERSION" "linux-modules-$KERNEL_FULL_VERSION"; \
    extra="linux-modules-extra-$KERNEL_FULL_VERSION"; \
    if apt-get install --simulate "$extra" > /dev/null 2>&1; then apt-get install -y "$extra"; fi; \
    compiler=$(sed -n 's/^CONFIG_CC_VERSION_TEXT=.*\(gcc-[0-9][0-9]*\) .*/\1/p' "/lib/modules/$KERNEL_FULL_VERSION/build/.config"); \
    apt-get install -y "${compiler:-gcc}"

RUN set -eu; \
    curl -fsSL -o /tmp/gim.deb "$PACKAGE_URL"; \
    apt-get install -y /tmp/gim.deb; \
    dkms autoinstall -k "$KERNEL_FULL_VERSION"

# KMM can sign only what is not compressed. The kernel's own modules come along, as gim needs some.
RUN set -eu; \
    modules="/lib/modules/$KERNEL_FULL_VERSION"; out="/out/opt$modules"; \
    mkdir -p "$out/updates"; \
    cp -a "$modules/kernel" "$modules"/modules.* "$out/"; \
    cp -a "$modules/updates/dkms" "$out/updates/"; \
    find "$out/updates" -name '*.ko.zst' -exec zstd -dq --rm {} +; \
    test -f "$out/updates/dkms/gim.ko"; \
    depmod -b /out/opt "$KERNEL_FULL_VERSION"

FROM ${BASE_IMAGE}
RUN set -eu; apt-get update; apt-get install -y --no-install-recommends kmod; rm -rf /var/lib/apt/lists/*
COPY --from=build /out/opt /opt
