// What the stand-ins for NVIDIA's libraries begin with. Each of their functions sends its arguments to the
// Driver of package fakenvml, and copies the bytes of the answer to its results. See server.go for the other side.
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
	uint64_t pid, args[3], size;
};

// These bytes follow a request.
struct input {
	const void *bytes;
	size_t size;
};

static struct input text(const char *string) { return (struct input){string, strlen(string)}; }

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

static int transmit(int fd, const void *from, size_t size) {
	for (size_t done = 0; done < size;) {
		ssize_t n = send(fd, (const char *)from + done, size - done, MSG_NOSIGNAL);
		if (n > 0)
			done += n;
		else if (errno != EINTR)
			return 0;
	}
	return 1;
}

static int exchange(int fd, const char *function, uint64_t a, uint64_t b, uint64_t c, struct input in, struct results to) {
	struct request request = {.pid = getpid(), .args = {a, b, c}, .size = in.size};
	snprintf(request.function, sizeof request.function, "%s", function);
	struct { uint32_t result, size; } answer;
	if (!transmit(fd, &request, sizeof request) || !transmit(fd, in.bytes, in.size) || !receive(fd, &answer, sizeof answer))
		return DRIVER_NOT_LOADED;
	if (answer.result == CRASH)
		abort();
	if (answer.result != SUCCESS || answer.size < to.head_size)
		return answer.result;
	if (to.tail && answer.size - to.head_size > to.tail_size)
		return INSUFFICIENT_SIZE;
	if (!receive(fd, to.head, to.head_size) || (to.tail && !receive(fd, to.tail, answer.size - to.head_size)))
		return DRIVER_NOT_LOADED;
	return SUCCESS;
}

static int ask(const char *function, uint64_t a, uint64_t b, uint64_t c, struct input in, struct results to) {
	int fd = dial();
	int result = exchange(fd, function, a, b, c, in, to);
	close(fd);
	return result;
}

#define NOTHING 0
#define ONE(out) NULL, 0, out, SIZE_MAX
