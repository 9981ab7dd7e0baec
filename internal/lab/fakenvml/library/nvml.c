// A stand-in for libnvidia-ml.so.1. It is compiled after client.c.

// The connection of the first nvmlInit stays open until the last nvmlShutdown, or the exit.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int users;
static int session;

int nvmlInit_v2(void) {
	int result = SUCCESS;
	pthread_mutex_lock(&lock);
	if (users == 0) {
		session = dial();
		result = exchange(session, __func__, 0, 0, 0, text(strrchr(own_path(), '/') + 1), (struct results){0});
		if (result != SUCCESS)
			close(session);
	}
	users += result == SUCCESS;
	pthread_mutex_unlock(&lock);
	return result;
}

int nvmlShutdown(void) {
	pthread_mutex_lock(&lock);
	int result = users > 0 ? SUCCESS : UNINITIALIZED;
	if (users > 0 && --users == 0)
		close(session);
	pthread_mutex_unlock(&lock);
	return result;
}

static int call(const char *function, uint64_t a, uint64_t b, uint64_t c, struct input in, struct results to) {
	return users == 0 ? UNINITIALIZED : ask(function, a, b, c, in, to);
}

const char *nvmlErrorString(int result) {
	switch (result) {
	case 0: return "Success";
	case 1: return "Uninitialized";
	case 2: return "Invalid Argument";
	case 3: return "Not Supported";
	case 6: return "Not Found";
	case 7: return "Insufficient Size";
	case 9: return "Driver Not Loaded";
	case 10: return "Timeout";
	case 15: return "GPU is lost";
	case 16: return "GPU requires reset";
	case 18: return "Driver/library version mismatch";
	case 19: return "In use by another client";
	case 23: return "Insufficient Resources";
	default: return "Unknown Error";
	}
}

#define CALL(a, b, c, ...) { return call(__func__, a, b, c, text(""), (struct results){__VA_ARGS__}); }
#define TEXT(out, size) NULL, 0, out, size
#define TWO(number, out) number, sizeof(unsigned), out, SIZE_MAX

int nvmlSystemGetDriverVersion(char *out, unsigned size) CALL(0, 0, 0, TEXT(out, size))
int nvmlSystemGetCudaDriverVersion(int *out) CALL(0, 0, 0, ONE(out))
int nvmlDeviceGetCount_v2(unsigned *out) CALL(0, 0, 0, ONE(out))
int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *out) CALL(index, 0, 0, ONE(out))
int nvmlDeviceGetHandleByUUID(const char *uuid, handle *out) { return call(__func__, 0, 0, 0, text(uuid), (struct results){ONE(out)}); }

int nvmlDeviceGetIndex(handle gpu, unsigned *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetPciInfo_v3(handle gpu, void *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetUUID(handle device, char *out, unsigned size) CALL(device, 0, 0, TEXT(out, size))
int nvmlDeviceGetName(handle gpu, char *out, unsigned size) CALL(gpu, 0, 0, TEXT(out, size))
int nvmlDeviceGetComputeMode(handle gpu, int *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceSetComputeMode(handle gpu, int mode) CALL(gpu, mode, 0, NOTHING)
int nvmlDeviceGetMinorNumber(handle gpu, unsigned *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetUtilizationRates(handle gpu, void *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetTemperature(handle gpu, unsigned sensor, unsigned *out) CALL(gpu, sensor, 0, ONE(out))
int nvmlDeviceGetPowerUsage(handle gpu, unsigned *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetPowerManagementLimit(handle gpu, unsigned *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetPowerManagementLimitConstraints(handle gpu, unsigned *least, unsigned *most) CALL(gpu, 0, 0, TWO(least, most))
int nvmlDeviceSetPowerManagementLimit(handle gpu, unsigned limit) CALL(gpu, limit, 0, NOTHING)
int nvmlDeviceGetMemoryInfo(handle gpu, void *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetArchitecture(handle gpu, unsigned *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetCudaComputeCapability(handle gpu, int *major, int *minor) CALL(gpu, 0, 0, TWO(major, minor))
int nvmlDeviceGetNvLinkState(handle gpu, unsigned link, int *out) CALL(gpu, link, 0, ONE(out))
int nvmlDeviceGetNvLinkRemoteDeviceType(handle gpu, unsigned link, int *out) CALL(gpu, link, 0, ONE(out))
int nvmlDeviceGetNvLinkRemotePciInfo_v2(handle gpu, unsigned link, void *out) CALL(gpu, link, 0, ONE(out))
int nvmlDeviceGetGpuFabricInfo(handle gpu, void *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetTotalEccErrors(handle gpu, int kind, int counter, uint64_t *out) CALL(gpu, kind, counter, ONE(out))
int nvmlDeviceGetSerial(handle gpu, char *out, unsigned size) CALL(gpu, 0, 0, TEXT(out, size))
int nvmlDeviceGetCurrentClocksThrottleReasons(handle gpu, uint64_t *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetGpuFabricInfoV(handle gpu, unsigned *info) CALL(gpu, info[0], 0, ONE(info))
int nvmlDeviceGetSramEccErrorStatus(handle gpu, unsigned *status) CALL(gpu, status[0], 0, ONE(status))
int nvmlDeviceGetPersistenceMode(handle gpu, int *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceSetPersistenceMode(handle gpu, int mode) CALL(gpu, mode, 0, NOTHING)
int nvmlDeviceGetFieldValues(handle gpu, int count, void *fields) {
	enum { FIELD_SIZE = 40 };
	return call(__func__, gpu, 0, 0, (struct input){fields, count * FIELD_SIZE}, (struct results){ONE(fields)});
}

// NVML has no public call for a reset. This one stands for the private one that nvidia-smi uses.
int nvmlPrivateReset(const char *addresses) { return call(__func__, 0, 0, 0, text(addresses), (struct results){NOTHING}); }

int nvmlEventSetCreate(handle *out) CALL(0, 0, 0, ONE(out))
int nvmlDeviceGetSupportedEventTypes(handle gpu, uint64_t *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceRegisterEvents(handle gpu, uint64_t kinds, handle set) CALL(gpu, kinds, set, NOTHING)
int nvmlEventSetWait_v2(handle set, void *out, unsigned milliseconds) CALL(set, milliseconds, 0, ONE(out))

int nvmlDeviceGetMigMode(handle gpu, unsigned *current, unsigned *pending) CALL(gpu, 0, 0, TWO(current, pending))
int nvmlDeviceSetMigMode(handle gpu, unsigned mode, int *activation) CALL(gpu, mode, 0, ONE(activation))
int nvmlDeviceGetGpuInstanceProfileInfo(handle gpu, unsigned kind, void *out) CALL(gpu, kind, 0, ONE(out))
int nvmlDeviceGetGpuInstancePossiblePlacements_v2(handle gpu, unsigned profile, void *out, unsigned *count) CALL(gpu, profile, 0, TWO(count, out))
int nvmlDeviceGetGpuInstances(handle gpu, unsigned profile, handle *out, unsigned *count) CALL(gpu, profile, 0, TWO(count, out))
int nvmlDeviceCreateGpuInstanceWithPlacement(handle gpu, unsigned profile, const unsigned *at, handle *out) CALL(gpu, profile, (uint64_t)at[1] << 32 | at[0], ONE(out))
int nvmlDeviceGetMaxMigDeviceCount(handle gpu, unsigned *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetMigDeviceHandleByIndex(handle gpu, unsigned index, handle *out) CALL(gpu, index, 0, ONE(out))

int nvmlGpuInstanceGetInfo(handle gi, void *out) CALL(gi, 0, 0, ONE(out))
int nvmlGpuInstanceDestroy(handle gi) CALL(gi, 0, 0, NOTHING)
int nvmlGpuInstanceGetComputeInstanceProfileInfo(handle gi, unsigned kind, unsigned engines, void *out) CALL(gi, kind, engines, ONE(out))
int nvmlGpuInstanceGetComputeInstances(handle gi, unsigned profile, handle *out, unsigned *count) CALL(gi, profile, 0, TWO(count, out))
int nvmlGpuInstanceCreateComputeInstance(handle gi, unsigned profile, handle *out) CALL(gi, profile, 0, ONE(out))
int nvmlGpuInstanceCreateComputeInstanceWithPlacement(handle gi, unsigned profile, const unsigned *at, handle *out) CALL(gi, profile, (uint64_t)at[1] << 32 | at[0], ONE(out))
int nvmlComputeInstanceGetInfo_v2(handle ci, void *out) CALL(ci, 0, 0, ONE(out))
int nvmlComputeInstanceDestroy(handle ci) CALL(ci, 0, 0, NOTHING)

int nvmlDeviceIsMigDeviceHandle(handle device, unsigned *out) CALL(device, 0, 0, ONE(out))
int nvmlDeviceGetGpuInstanceId(handle mig, unsigned *out) CALL(mig, 0, 0, ONE(out))
int nvmlDeviceGetComputeInstanceId(handle mig, unsigned *out) CALL(mig, 0, 0, ONE(out))
int nvmlDeviceGetAttributes_v2(handle mig, void *out) CALL(mig, 0, 0, ONE(out))
