// As much of libcuda.so.1 as Baton calls, so that the real cuda-bindings and the real runtime are what is tested.
// Work runs as it is queued. A "cubin" is the path of a shared library.

#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <chrono>

#include "launch.h"

namespace {

enum Result { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_IMAGE = 200, INVALID_CONTEXT = 201,
              NOT_FOUND = 500, LAUNCH_FAILED = 719, NOT_SUPPORTED = 801, CAPTURE_UNSUPPORTED = 900 };

struct KernelNode { Function* function; unsigned grid[3], block[3], shared_bytes; void** params; };
using Clock = std::chrono::steady_clock;
struct Graph { std::vector<Launch> launches; std::map<size_t, Clock::time_point*> events; };  // An event's launch is empty.

constexpr size_t PAGE = 4096, CAPACITY = 4ull << 30;
std::recursive_mutex lock;
std::map<char*, size_t> allocations;
thread_local std::vector<void*> contexts;
thread_local int capture_mode;
int context;
bool is_lost;

}  // namespace

// For the tests to look at, and to set.
extern "C" {
long long calls, graph_launches, streams_awaited;
int driver_version = 13000;
void* last_freed_on;
void* captured_stream;  // By another library, in the global mode.
bool is_capture_spoiled, lacks_pools, faults_are_sticky;
}

namespace {

#define IN_CONTEXT                                                            \
  std::lock_guard held(lock);                                                 \
  ++calls;                                                                    \
  if (contexts.empty() || contexts.back() != &context) return INVALID_CONTEXT; \
  if (is_lost) return LAUNCH_FAILED

#define NOT_IN_CAPTURE(is_safe) \
  if (captured_stream && !(is_safe)) return is_capture_spoiled = true, CAPTURE_UNSUPPORTED

Result run(const Launch& launch) { return run_grid(launch) ? OK : (is_lost = faults_are_sticky, LAUNCH_FAILED); }

size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

bool is_on_device(const void* address, size_t bytes) {
  auto after = allocations.upper_bound((char*)address);
  return after != allocations.begin() && (char*)address + bytes <= std::prev(after)->first + std::prev(after)->second;
}

Result copy(void* to, bool to_device, const void* from, bool from_device, size_t bytes) {
  IN_CONTEXT;
  if (is_on_device(to, bytes) != to_device || is_on_device(from, bytes) != from_device) return INVALID_VALUE;
  return memcpy(to, from, bytes), OK;
}

Result describe(Launch& launch, const KernelNode& node) {
  launch = {node.function, node.grid[0], node.block[0], node.shared_bytes, {}};
  for (int i = 0; i < node.function->run(nullptr); ++i) launch.words.push_back(*(long long*)node.params[i]);
  const bool fits = launch.threads <= 1024 && launch.shared_bytes <= node.function->most_shared_bytes;
  return fits && launch.blocks && launch.threads ? OK : INVALID_VALUE;
}

}  // namespace

extern "C" {

long long bytes_in_use() {
  long long total = 0;
  for (auto [_, bytes] : allocations) total += bytes;
  return total;
}

Result cuInit(unsigned) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && !*visible ? NO_DEVICE : OK;
}

Result cuGetExportTable(void**, void*) { return NOT_FOUND; }  // NVRTC asks for its cache.
Result cuDriverGetVersion(int* version) { return *version = driver_version, OK; }
Result cuDeviceGet(int* device, int) { return *device = 0, OK; }
Result cuDeviceGetName(char* name, int, int) { return strcpy(name, "Emulated GPU"), OK; }
Result cuDeviceGetAttribute(int* value, int which, int) {
  return *value = which == 75 ? 9 : which == 16 ? 132 : which == 115 ? !lacks_pools : 0, OK;
}

Result cuDevicePrimaryCtxRetain(void** handle, int) { return *handle = &context, OK; }
Result cuCtxGetCurrent(void** handle) { return ++calls, *handle = contexts.empty() ? nullptr : contexts.back(), OK; }
Result cuCtxSetCurrent(void* handle) { return ++calls, contexts.assign(1, handle), OK; }
Result cuCtxPushCurrent(void* handle) { return ++calls, contexts.push_back(handle), OK; }
Result cuCtxPopCurrent(void**) { return ++calls, contexts.pop_back(), OK; }
Result cuCtxSetLimit(int, size_t) { IN_CONTEXT; return OK; }
Result cuCtxSynchronize() { IN_CONTEXT; NOT_IN_CAPTURE(false); return OK; }
Result cuStreamCreate(void** stream, unsigned) { IN_CONTEXT; return *stream = new int, OK; }
Result cuStreamSynchronize(void*) { IN_CONTEXT; NOT_IN_CAPTURE(capture_mode == 2); return OK; }
Result cuStreamIsCapturing(void* stream, int* status) { IN_CONTEXT; return *status = stream == captured_stream, OK; }
Result cuStreamWaitEvent(void*, void*, unsigned) { IN_CONTEXT; return ++streams_awaited, OK; }
Result cuThreadExchangeStreamCaptureMode(int* mode) { return ++calls, std::swap(*mode, capture_mode), OK; }
Result cuDeviceGetDefaultMemPool(void** pool, int) { return *pool = &allocations, lacks_pools ? NOT_SUPPORTED : OK; }
Result cuMemPoolGetAttribute(void*, int, unsigned long long* value) { return *value = 0, OK; }
Result cuMemPoolSetAttribute(void*, int, void*) { return OK; }

// Each allocation starts as NaNs, and ends where a page that cannot be touched begins.
Result cuMemAlloc(char** address, size_t bytes) {
  IN_CONTEXT;
  if (!bytes) return INVALID_VALUE;
  if (bytes_in_use() + bytes > CAPACITY) return OUT_OF_MEMORY;
  const size_t pages = round_up(bytes, PAGE);
  char* start = (char*)mmap(nullptr, pages + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start + pages, PAGE, PROT_NONE);
  memset(start, 0xFF, pages);
  *address = start + pages - round_up(bytes, 256);
  return allocations[*address] = bytes, OK;
}

Result cuMemAllocAsync(char** address, size_t bytes, void*) { return lacks_pools ? NOT_SUPPORTED : cuMemAlloc(address, bytes); }

static Result release(char* address) {
  if (!allocations.count(address)) return INVALID_VALUE;
  munmap(address - size_t(address) % PAGE, round_up(allocations[address], PAGE) + PAGE);
  return allocations.erase(address), OK;
}

Result cuMemFree(char* address) { IN_CONTEXT; NOT_IN_CAPTURE(false); return release(address); }

Result cuMemFreeAsync(char* address, void* stream) {
  IN_CONTEXT;
  NOT_IN_CAPTURE(capture_mode == 2 && stream != captured_stream);
  return lacks_pools ? NOT_SUPPORTED : (last_freed_on = stream, release(address));
}

Result cuMemcpyHtoDAsync(void* to, const void* from, size_t bytes, void*) { return copy(to, true, from, false, bytes); }
Result cuMemcpyDtoHAsync(void* to, const void* from, size_t bytes, void*) { return copy(to, false, from, true, bytes); }
Result cuMemcpyDtoDAsync(void* to, const void* from, size_t bytes, void*) { return copy(to, true, from, true, bytes); }

Result cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void*) {
  IN_CONTEXT;
  return is_on_device(to, bytes) ? (memset(to, value, bytes), OK) : INVALID_VALUE;
}

Result cuModuleLoadData(void** module, const char* path) {
  IN_CONTEXT;
  return (*module = dlopen(path, RTLD_NOW)) ? OK : INVALID_IMAGE;
}

Result cuModuleUnload(void* module) { IN_CONTEXT; NOT_IN_CAPTURE(false); return dlclose(module), OK; }

Result cuModuleGetFunction(Function** function, void* module, const char* name) {
  IN_CONTEXT;
  *function = new Function{(int (*)(const long long*))dlsym(module, (std::string("run_") + name).c_str())};
  return (*function)->run ? OK : NOT_FOUND;
}

Result cuFuncSetAttribute(Function* function, int which, int bytes) {
  return which == 8 && bytes <= 227 << 10 ? (function->most_shared_bytes = bytes, OK) : INVALID_VALUE;
}

Result cuLaunchKernel(Function* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                      unsigned shared_bytes, void*, void** params, void**) {
  IN_CONTEXT;
  Launch launch;
  if (Result refusal = describe(launch, {function, {gx, gy, gz}, {bx, by, bz}, shared_bytes, params})) return refusal;
  return run(launch);
}

Result cuGraphCreate(Graph** graph, unsigned) { return *graph = new Graph, OK; }
Result cuGraphDestroy(Graph* graph) { return delete graph, OK; }
Result cuGraphExecDestroy(Graph* graph) { NOT_IN_CAPTURE(false); return delete graph, OK; }

// A node is known by its number. Each must depend on the one before, or a GPU could run them together.
Result cuGraphAddKernelNode(size_t* node, Graph* graph, const size_t* earlier, size_t count, const KernelNode* params) {
  IN_CONTEXT;
  if ((count ? earlier[0] : 0) != graph->launches.size()) return INVALID_VALUE;
  *node = graph->launches.size() + 1;
  return describe(graph->launches.emplace_back(), *params);
}

Result cuGraphAddEventRecordNode(size_t* node, Graph* graph, const size_t* earlier, size_t count, Clock::time_point* event) {
  if ((count ? earlier[0] : 0) != graph->launches.size()) return INVALID_VALUE;
  graph->events[graph->launches.size()] = event;
  graph->launches.emplace_back();
  return *node = graph->launches.size(), OK;
}

Result cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  IN_CONTEXT;
  return *executable = new Graph(*graph), OK;
}

Result cuGraphLaunch(Graph* graph, void*) {
  IN_CONTEXT;
  ++graph_launches;
  for (size_t i = 0; i < graph->launches.size(); ++i)
    if (graph->events.count(i)) *graph->events[i] = Clock::now();
    else if (Result failure = run(graph->launches[i])) return failure;
  return OK;
}

Result cuEventCreate(Clock::time_point** event, unsigned) { IN_CONTEXT; return *event = new Clock::time_point, OK; }
Result cuEventRecord(Clock::time_point* event, void*) { IN_CONTEXT; return *event = Clock::now(), OK; }
Result cuEventDestroy(Clock::time_point* event) { return delete event, OK; }

Result cuEventElapsedTime(float* milliseconds, Clock::time_point* start, Clock::time_point* end) {
  return *milliseconds = std::chrono::duration<float, std::milli>(*end - *start).count(), OK;
}

Result cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int*) {
  static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return (*function = dlsym(self, name)) ? OK : NOT_FOUND;
}
}
