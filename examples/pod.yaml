# An unprivileged pod that asks for one unit from rdma.yaml and one from dpdk.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: workload
spec:
  containers:
  - name: app
    image: busybox
    command: [sh, -c, "env | grep ^PCI; ls /dev/infiniband; sleep infinity"]
    resources:
      limits:
        example.com/rdma: 1
        example.com/dpdk: 1
