//go:build kernel

package kernel

// startsHelpers runs NVIDIA's helpers in the root of the agent's container, which has no other
// loader or C library than the image's. riser-nvml exits cleanly when its input ends.
func startsHelpers(l lab) {
	l.sh(`
		chroot /proc/$1/root /usr/bin/riser-nvml </dev/null
		chroot /proc/$1/root /usr/bin/nvidia-cdi-hook --version`, l.pid(new(l.agent(anyPod))))
}
