# Builds GIM for one RHCOS kernel. OpenShift's KMM sets DTK_AUTO to that kernel's Driver Toolkit,
# and KERNEL_FULL_VERSION. Riser sets the other arguments.
ARG DTK_AUTO
ARG BASE_IMAGE

FROM ${DTK_AUTO} AS build
ARG KERNEL_FULL_VERSION
ARG PACKAGE_URL
ARG RELEASE_URL

# AMD's package needs DKMS, which is in EPEL. If a release names its RPM in another way, GitHub's
# list of the release's files tells how. The one for DKMS is preferred, and then that for this version of RHEL.
RUN set -eu; \
    . /etc/os-release; \
    dnf install -y "https://dl.fedoraproject.org/pub/epel/epel-release-latest-${VERSION_ID%%.*}.noarch.rpm"; \
    dnf install -y automake bc cmake dkms gcc-c++; \
    if ! curl -fsSL -o /tmp/gim.rpm "$PACKAGE_URL"; then \
        rpms=""; \
        if [ -n "${RELEASE_URL:-}" ]; then \
            rpms=$(curl -fsSL "$RELEASE_URL" | grep -oE 'https://github.com/[^" ]*/gim[^"/ ]*[.]rpm' | grep -vE '[.]src[.]rpm|debug' || true); \
        fi; \
        rpms=$(echo "$rpms" | grep -E 'dkms[^/]*$' || echo "$rpms"); \
        rpm=$( (echo "$rpms" | grep -E "el${VERSION_ID%%.*}[._-]" || echo "$rpms") | head -n 1); \
        if [ -z "$rpm" ]; then echo "GIM's RPM was not found. Set drivers.amd.build.packageURL." >&2; exit 1; fi; \
        curl -fsSL -o /tmp/gim.rpm "$rpm"; \
    fi; \
    dnf install -y /tmp/gim.rpm; \
    dkms autoinstall -k "$KERNEL_FULL_VERSION"

# KMM can sign only what is not compressed. The kernel's own modules come along, as gim needs some.
RUN set -eu; \
    modules="/lib/modules/$KERNEL_FULL_VERSION"; out="/out/opt$modules"; \
    mkdir -p "$out"; \
    cp -a "$modules/kernel" "$modules/extra" "$modules"/modules.* "$out/"; \
    find "$out/extra" -name '*.ko.xz' -exec xz -d {} +; \
    test -f "$out/extra/gim.ko"; \
    depmod -b /out/opt "$KERNEL_FULL_VERSION"

FROM ${BASE_IMAGE}
RUN set -eu; microdnf install -y kmod; microdnf clean all
COPY --from=build /out/opt /opt
