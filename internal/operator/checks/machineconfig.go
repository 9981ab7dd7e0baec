package checks

// AnnotationCurrentConfig is on an OpenShift Node, and names the rendered MachineConfig that the node has booted with.
const AnnotationCurrentConfig = "machineconfiguration.openshift.io/currentConfig"
