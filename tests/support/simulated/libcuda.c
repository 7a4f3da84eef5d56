/* A driver of the CUDA release VERSION with one GPU, whose memory is the host's and whose work is done at once.
   The real cuda-bindings loads it, and gets only the functions that such a driver has. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_MEMORY = 2, MEMORY = 1 << 30 };
typedef struct { void *to, *from; size_t size; } Copy;
typedef struct { int capturing; Copy last; } Stream;
static size_t used;
static double now;

static int made(void **handle, size_t size) { *handle = calloc(1, size); return 0; }
static int copy(Copy work, Stream *stream) {
    if (stream->capturing) stream->last = work;
    else memcpy(work.to, work.from, work.size), now += 0.1;
    return 0;
}

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in GPU"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 8 : 6; return 0; }
int cuDeviceTotalMem_v2(size_t *size, int device) { *size = MEMORY; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return made(context, 1); }
int cuCtxPushCurrent(void *context) { return 0; }
int cuCtxPopCurrent(void **context) { return 0; }
int cuCtxSynchronize(void) { return 0; }
int cuMemGetInfo(size_t *left, size_t *total) { *left = MEMORY - used, *total = MEMORY; return 0; }
int cuMemAlloc(size_t **address, size_t size) {
    if (size > MEMORY - used) return OUT_OF_MEMORY;
    *address = malloc(size + sizeof size);
    used += *(*address)++ = size;
    return 0;
}
int cuMemFree(size_t *address) { used -= address[-1]; free(address - 1); return 0; }
int cuMemHostAlloc(void **address, size_t size, unsigned flags) { return made(address, size); }
int cuMemFreeHost(void *address) { free(address); return 0; }
int cuMemcpyHtoDAsync(void *to, void *from, size_t size, Stream *on) { return copy((Copy){to, from, size}, on); }
int cuMemcpyDtoHAsync(void *to, void *from, size_t size, Stream *on) { return copy((Copy){to, from, size}, on); }
int cuStreamCreate(void **stream, unsigned flags) { return made(stream, sizeof(Stream)); }
int cuStreamDestroy(void *stream) { free(stream); return 0; }
int cuStreamSynchronize(void *stream) { return 0; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return 0; }
int cuStreamBeginCapture(Stream *stream, int mode) { stream->capturing = 1; return 0; }
int cuStreamEndCapture(Stream *stream, Copy **graph) { stream->capturing = 0, *graph = &stream->last; return 0; }
int cuGraphInstantiateWithFlags(Copy **runnable, Copy *graph, long long flags) { *runnable = graph; return 0; }
int cuGraphLaunch(Copy *graph, Stream *stream) { return copy(*graph, stream); }
int cuGraphDestroy(void *graph) { return 0; }
int cuGraphExecDestroy(void *graph) { return 0; }
int cuEventCreate(void **event, unsigned flags) { return made(event, sizeof now); }
int cuEventDestroy(void *event) { free(event); return 0; }
int cuEventRecord(double *event, void *stream) { *event = now; return 0; }
int cuEventSynchronize(void *event) { return 0; }
int cuEventElapsedTime(float *ms, double *start, double *end) { *ms = *end - *start; return 0; }

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *found) {
    Dl_info self;
    dladdr(&now, &self);
    *function = version > VERSION ? NULL : dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
    return 0;
}
