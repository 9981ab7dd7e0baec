// A stand-in for nvidia-smi, which knows only `--gpu-reset -i ADDRESS,...`. Like the real one it loads the
// management library by name, and has the exit statuses of its manual.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
	if (argc != 4 || strcmp(argv[1], "--gpu-reset") || strcmp(argv[2], "-i")) {
		puts("Invalid combination of input arguments.");
		return 2;
	}
	void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
	int (*reset)(const char *) = library ? dlsym(library, "nvmlPrivateReset") : NULL;
	if (!reset) {
		puts("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.");
		return 12;
	}
	int (*init)(void) = dlsym(library, "nvmlInit_v2");
	const char *(*describe)(int) = dlsym(library, "nvmlErrorString");
	int result = init();
	if (result != 0) {
		printf("Failed to initialize NVML: %s\n", describe(result));
		return result;
	}
	if ((result = reset(argv[3])) == 0) {
		printf("GPU %s was successfully reset.\n", argv[3]);
		return 0;
	}
	printf("The following GPUs could not be reset:\n  GPU %s: %s\n", argv[3], describe(result));
	enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, LOST = 15 };
	return result == NOT_SUPPORTED || result == NOT_FOUND || result == LOST ? result : 255;
}
