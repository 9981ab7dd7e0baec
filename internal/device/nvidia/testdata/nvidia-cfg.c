// Stands in for what the real nvidia-persistenced needs of the driver: libnvidia-cfg, and one ioctl.
// The machine has two GPUs, on the buses of simhost's H100. /run/open-BUS exists while a GPU is open.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct address { int domain, bus, slot, function; };

int nvCfgGetPciDevices(int *count, struct address **gpus) {
	*count = 2;
	*gpus = calloc(2, sizeof **gpus);
	(*gpus)[0].bus = 0x13;
	(*gpus)[1].bus = 0x23;
	return 1;
}

int nvCfgOpenPciDevice(int domain, int bus, int slot, int function, char **mark) {
	*mark = malloc(32);
	snprintf(*mark, 32, "/run/open-%02x", bus);
	return close(creat(*mark, 0644)) == 0;
}

int nvCfgCloseDevice(char *mark) { return unlink(mark) == 0; }

// The daemon asks whether a GPU's memory is a NUMA node. The zeros that it has passed in say no.
int ioctl(int fd, unsigned long request, ...) { return 0; }
