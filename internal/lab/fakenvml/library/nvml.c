// A stand-in for libnvidia-ml.so.1. Each function sends its arguments to the Driver of package
// fakenvml, and copies the bytes of the answer to its results. See server.go for the other side.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, CRASH = 1000 };

typedef uint64_t handle;

struct request {
	char function[56];
	uint64_t pid, args[3];
	char text[128];
};

// An answer's first bytes go to head, and the rest to tail, which may be NULL.
struct results {
	void *head;
	size_t head_size;
	void *tail;
	size_t tail_size;
};

static const char *own_path(void) {
	Dl_info info;
	return dladdr((void *)own_path, &info) ? info.dli_fname : "/";
}

// dial follows the link that lies beside this library. Going through a descriptor keeps the
// address short, however deep the directory lies.
static int dial(void) {
	const char *self = own_path();
	char link[4096];
	snprintf(link, sizeof link, "%.*s/.fakenvml", (int)(strrchr(self, '/') - self), self);
	int dir = open(link, O_PATH | O_CLOEXEC);
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/nvml.sock", dir);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0) {
		close(fd);
		fd = -1;
	}
	close(dir);
	return fd;
}

static int receive(int fd, void *into, size_t size) {
	for (size_t done = 0; done < size;) {
		ssize_t n = read(fd, (char *)into + done, size - done);
		if (n > 0)
			done += n;
		else if (n == 0 || errno != EINTR)
			return 0;
	}
	return 1;
}

static int exchange(int fd, const char *function, uint64_t a, uint64_t b, uint64_t c, const char *text, struct results to) {
	struct request request = {.pid = getpid(), .args = {a, b, c}};
	snprintf(request.function, sizeof request.function, "%s", function);
	snprintf(request.text, sizeof request.text, "%s", text);
	struct { uint32_t result, size; } answer;
	char bytes[1024];
	if (send(fd, &request, sizeof request, MSG_NOSIGNAL) != sizeof request || !receive(fd, &answer, sizeof answer) ||
	    answer.size > sizeof bytes || !receive(fd, bytes, answer.size))
		return DRIVER_NOT_LOADED;
	if (answer.result == CRASH)
		abort();
	if (answer.result != SUCCESS || answer.size < to.head_size)
		return answer.result;
	if (to.tail && answer.size - to.head_size > to.tail_size)
		return INSUFFICIENT_SIZE;
	if (to.head)
		memcpy(to.head, bytes, to.head_size);
	if (to.tail)
		memcpy(to.tail, bytes + to.head_size, answer.size - to.head_size);
	return SUCCESS;
}

// The connection of the first nvmlInit stays open until the last nvmlShutdown, or the exit.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int users;
static int session;

int nvmlInit_v2(void) {
	int result = SUCCESS;
	pthread_mutex_lock(&lock);
	if (users == 0) {
		session = dial();
		result = exchange(session, __func__, 0, 0, 0, strrchr(own_path(), '/') + 1, (struct results){0});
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

static int call(const char *function, uint64_t a, uint64_t b, uint64_t c, const char *text, struct results to) {
	if (users == 0)
		return UNINITIALIZED;
	int fd = dial();
	int result = exchange(fd, function, a, b, c, text, to);
	close(fd);
	return result;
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

#define CALL(a, b, c, ...) { return call(__func__, a, b, c, "", (struct results){__VA_ARGS__}); }
#define NOTHING 0
#define ONE(out) NULL, 0, out, SIZE_MAX
#define TEXT(out, size) NULL, 0, out, size
#define TWO(number, out) number, sizeof(unsigned), out, SIZE_MAX

int nvmlSystemGetDriverVersion(char *out, unsigned size) CALL(0, 0, 0, TEXT(out, size))
int nvmlSystemGetCudaDriverVersion(int *out) CALL(0, 0, 0, ONE(out))
int nvmlDeviceGetCount_v2(unsigned *out) CALL(0, 0, 0, ONE(out))
int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *out) CALL(index, 0, 0, ONE(out))
int nvmlDeviceGetHandleByUUID(const char *uuid, handle *out) { return call(__func__, 0, 0, 0, uuid, (struct results){ONE(out)}); }

int nvmlDeviceGetIndex(handle gpu, unsigned *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetPciInfo_v3(handle gpu, void *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetUUID(handle device, char *out, unsigned size) CALL(device, 0, 0, TEXT(out, size))
int nvmlDeviceGetName(handle gpu, char *out, unsigned size) CALL(gpu, 0, 0, TEXT(out, size))
int nvmlDeviceGetMinorNumber(handle gpu, unsigned *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetUtilizationRates(handle gpu, void *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetTemperature(handle gpu, unsigned sensor, unsigned *out) CALL(gpu, sensor, 0, ONE(out))
int nvmlDeviceGetPowerUsage(handle gpu, unsigned *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetMemoryInfo(handle gpu, void *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetArchitecture(handle gpu, unsigned *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetCudaComputeCapability(handle gpu, int *major, int *minor) CALL(gpu, 0, 0, TWO(major, minor))
int nvmlDeviceGetNvLinkState(handle gpu, unsigned link, int *out) CALL(gpu, link, 0, ONE(out))
int nvmlDeviceGetNvLinkRemoteDeviceType(handle gpu, unsigned link, int *out) CALL(gpu, link, 0, ONE(out))
int nvmlDeviceGetNvLinkRemotePciInfo_v2(handle gpu, unsigned link, void *out) CALL(gpu, link, 0, ONE(out))
int nvmlDeviceGetGpuFabricInfo(handle gpu, void *out) CALL(gpu, 0, 0, ONE(out))
int nvmlDeviceGetTotalEccErrors(handle gpu, int kind, int counter, uint64_t *out) CALL(gpu, kind, counter, ONE(out))
int nvmlDeviceGetFieldValues(handle gpu, int count, unsigned *fields) CALL(gpu, count, fields[0], ONE(fields))

int nvmlEventSetCreate(handle *out) CALL(0, 0, 0, ONE(out))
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
