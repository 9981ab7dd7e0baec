// A stand-in for libcuda.so.1. It is compiled after client.c, and cuda.go answers its calls.

#define CALL(a, b, c, in, ...) { return ask(__func__, a, b, c, in, (struct results){__VA_ARGS__}); }

// The connection of cuInit stays open until the exit.
int cuInit(unsigned flags) {
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");
	char input[512];
	snprintf(input, sizeof input, "%s %s", strrchr(own_path(), '/') + 1, visible ? visible : "");
	return exchange(dial(), __func__, flags, 0, 0, text(input), (struct results){NOTHING});
}

int cuGetErrorName(int result, const char **name) {
	switch (result) {
	case 1: *name = "CUDA_ERROR_INVALID_VALUE"; return 0;
	case 100: *name = "CUDA_ERROR_NO_DEVICE"; return 0;
	case 218: *name = "CUDA_ERROR_INVALID_PTX"; return 0;
	case 221: *name = "CUDA_ERROR_JIT_COMPILER_NOT_FOUND"; return 0;
	case 700: *name = "CUDA_ERROR_ILLEGAL_ADDRESS"; return 0;
	case 801: *name = "CUDA_ERROR_NOT_SUPPORTED"; return 0;
	case 802: *name = "CUDA_ERROR_SYSTEM_NOT_READY"; return 0;
	case 999: *name = "CUDA_ERROR_UNKNOWN"; return 0;
	default: *name = NULL; return 1;
	}
}

// A context is current only on the thread that made it.
static __thread handle current;

int cuDeviceGet(int *out, int ordinal) CALL(0, ordinal, 0, text(""), ONE(out))
int cuDeviceGetAttribute(int *out, int attribute, int device) CALL(0, device, attribute, text(""), ONE(out))

int cuCtxCreate_v2(handle *out, unsigned flags, int device) {
	int result = ask(__func__, 0, device, flags, text(""), (struct results){ONE(&current)});
	*out = current;
	return result;
}

int cuModuleLoadData(handle *out, const char *ptx) {
	enum { JIT_COMPILER_NOT_FOUND = 221 };
	if (!dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW))
		return JIT_COMPILER_NOT_FOUND;
	CALL(current, 0, 0, text(ptx), ONE(out))
}

int cuModuleGetFunction(handle *out, handle module, const char *name) CALL(current, module, 0, text(name), ONE(out))
int cuMemAlloc_v2(uint64_t *out, size_t size) CALL(current, size, 0, text(""), ONE(out))
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size) CALL(current, to, size, ((struct input){from, size}), NOTHING)
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size) CALL(current, from, size, text(""), ONE(to))
int cuCtxSynchronize(void) CALL(current, 0, 0, text(""), NOTHING)

// A kernel has one parameter, of 64 bits.
int cuLaunchKernel(handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, handle stream, void **parameters, void **extra) {
	unsigned shape[] = {gx, gy, gz, bx, by, bz};
	CALL(current, function, *(uint64_t *)parameters[0], ((struct input){shape, sizeof shape}), NOTHING)
}
