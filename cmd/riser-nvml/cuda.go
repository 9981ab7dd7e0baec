//go:build cgo && linux

package main

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

// These results are not CUDA's own.
enum { NO_FUNCTION = -1, PROHIBITED = -2 };

enum { CU_DEVICE_ATTRIBUTE_COMPUTE_MODE = 20, CU_COMPUTEMODE_PROHIBITED = 2 };

// CALL calls a function of libcuda whose parameters have some types, and returns from its caller unless that succeeds.
#define CALL(name, types, ...) do { \
	int (*function) types = dlsym(RTLD_DEFAULT, *step = #name); \
	int result = function ? function(__VA_ARGS__) : NO_FUNCTION; \
	if (result != 0) return result; \
} while (0)

// run passes words through the kernel mix, with a thread for each. It is one call from Go, because a context belongs
// to the thread that made it. It frees nothing: the process ends next.
static int run(const char *ptx, uint32_t *words, unsigned blocks, unsigned threads, const char **step) {
	size_t size = sizeof *words * blocks * threads;
	int device, mode;
	void *context, *module, *kernel;
	uint64_t memory;
	void *parameters[] = {&memory};
	CALL(cuInit, (unsigned), 0);
	CALL(cuDeviceGet, (int *, int), &device, 0);
	// The mode is read first, because a prohibited context fails with the same unknown error as a broken GPU.
	CALL(cuDeviceGetAttribute, (int *, int, int), &mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device);
	if (mode == CU_COMPUTEMODE_PROHIBITED) return PROHIBITED;
	CALL(cuCtxCreate_v2, (void **, unsigned, int), &context, 0, device);
	CALL(cuModuleLoadData, (void **, const void *), &module, ptx);
	CALL(cuModuleGetFunction, (void **, void *, const char *), &kernel, module, "mix");
	CALL(cuMemAlloc_v2, (uint64_t *, size_t), &memory, size);
	CALL(cuMemcpyHtoD_v2, (uint64_t, const void *, size_t), memory, words, size);
	CALL(cuLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **),
		kernel, blocks, 1, 1, threads, 1, 1, 0, NULL, parameters, NULL);
	CALL(cuCtxSynchronize, (void));
	CALL(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), words, memory, size);
	return 0;
}

static const char *error_name(int result) {
	const char *name = NULL;
	int (*function)(int, const char **) = dlsym(RTLD_DEFAULT, "cuGetErrorName");
	return function && function(result, &name) == 0 && name ? name : "an error";
}
*/
import "C"

import (
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"unsafe"

	"github.com/NVIDIA/go-nvml/pkg/dl"

	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

//go:embed check.ptx
var checkPTX string

// mix returns what the kernel makes of the word at an index.
func mix(word, index uint32) uint32 {
	word = word*1664525 + index
	return word ^ (word>>21)*(word>>21)
}

// obstacles are the results of CUDA that say nothing against the GPU or its driver.
var obstacles = map[C.int]string{
	C.NO_FUNCTION: "libcuda lacks that function",
	2:             "there is too little free memory",
	46:            "the GPU's compute mode admits no further process",
	209:           "the GPU is too old for the check",
	218:           "the driver does not take the check's PTX",
	221:           "the driver lacks libnvidia-ptxjitcompiler",
	222:           "the driver does not take the check's PTX",
	223:           "the driver's PTX compiler is turned off",
	800:           "the agent may not use the GPU",
	801:           "the GPU does not support that, as under some vGPU profiles",
	802:           "Fabric Manager has not set the GPU up",
}

// Compute runs a kernel on a GPU or a slice, and compares every word. It gives an obstacle if it could learn nothing.
func (*Service) Compute(request protocol.ComputeRequest, obstacle *string) error {
	// There are more blocks than any GPU has multiprocessors.
	const blocks, threads = 512, 128
	if err := loadCUDA(request); err != nil {
		*obstacle = err.Error()
		return nil // An error would say that the GPU has failed.
	}
	// The words are new each time, so that what an earlier check has left in memory cannot pass.
	sent := make([]uint32, blocks*threads)
	for i := range sent {
		sent[i] = rand.Uint32()
	}
	words, ptx := slices.Clone(sent), C.CString(checkPTX)
	defer C.free(unsafe.Pointer(ptx))
	step := new(*C.char)
	result := C.run(ptx, (*C.uint32_t)(&words[0]), blocks, threads, step)
	if result == C.PROHIBITED {
		*obstacle = "the GPU's compute mode is Prohibited"
		return nil
	}
	if result != 0 {
		err := fmt.Errorf("%s returned %s (%d)", C.GoString(*step), C.GoString(C.error_name(result)), result)
		if why, harmless := obstacles[result]; harmless {
			*obstacle = fmt.Sprintf("%v: %s", err, why)
			return nil
		}
		return err
	}
	wrong := 0
	for i, word := range words {
		if word != mix(sent[i], uint32(i)) {
			wrong++
		}
	}
	if wrong > 0 {
		return fmt.Errorf("it computed %d of %d words wrongly", wrong, len(words))
	}
	return nil
}

// loadCUDA loads libcuda so that it sees only the requested device. The loader does not search the driver's
// directory, which may hold the host's glibc, so what libcuda asks for by name is loaded first.
func loadCUDA(request protocol.ComputeRequest) error {
	if err := errors.Join(os.Setenv("CUDA_VISIBLE_DEVICES", request.UUID), os.Setenv("CUDA_CACHE_DISABLE", "1")); err != nil {
		return err
	}
	for _, library := range request.Needs {
		_ = dl.New(library, dl.RTLD_LAZY).Open() // libcuda says so if it misses one.
	}
	return dl.New(request.Library, dl.RTLD_LAZY|dl.RTLD_GLOBAL).Open()
}
