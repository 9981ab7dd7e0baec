# GKE installs NVIDIA's driver. Give the GPU nodes the label gke-no-default-nvidia-gpu-device-plugin=true.
defaultPolicy:
  hostPaths: {driverInstallDir: /home/kubernetes/bin/nvidia}
criticalPodsQuota: {enabled: true}
cni: {binDir: /home/kubernetes/bin}
# By default, a private cluster's control plane reaches only the ports 443 and 10250.
webhook: {port: 10250}
