// As much of libcuda.so.1 as Baton calls, so that the real cuda-bindings and the real runtime are what is tested.
// Work runs only when it is waited for. A "cubin" is the path of a shared library.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <string>

#include "heap.h"
#include "launch.h"
#include "streams.h"

namespace {

enum Result { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_IMAGE = 200,
              INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500, LAUNCH_FAILED = 719, NOT_SUPPORTED = 801,
              CAPTURE_UNSUPPORTED = 900 };

struct KernelNode { Function* function; unsigned grid[3], block[3], shared_bytes; void** params; };
using Clock = std::chrono::steady_clock;
struct Event { Clock::time_point time; Stream* stream; size_t position; };
struct Graph { std::vector<Launch> launches; std::map<size_t, Event*> events; };  // An event's launch is empty.

constexpr size_t PAGE = 4096, CAPACITY = 4ull << 30;
std::recursive_mutex lock;
std::map<char*, size_t> allocations;
thread_local std::vector<void*> contexts;
thread_local int capture_mode;
int context;
std::list<Stream> streams(1);  // The first is the legacy stream. No other waits for it, as all are non-blocking.
bool has_faulted;

}  // namespace

// For the tests to look at, and to set.
extern "C" {
long long calls, graphs, graph_launches, node_updates, early_starts, stale_handles;
int driver_version = 13000, architecture = 90;
pid_t started_by;  // The process that called cuInit. No child that it forks afterwards can use CUDA.
void* captured_stream;  // By another library, in the global mode.
bool is_capture_spoiled, lacks_pools, faults_are_sticky;
}

namespace {

#define IN_CONTEXT                                                             \
  std::lock_guard held(lock);                                                  \
  ++calls;                                                                     \
  if (started_by != getpid()) return NOT_INITIALIZED;                          \
  if (contexts.empty() || contexts.back() != &context) return INVALID_CONTEXT; \
  if (has_faulted && faults_are_sticky) return LAUNCH_FAILED

// A real driver may crash on the handle of a stream that has been destroyed.
#define ON_STREAM(handle)                                                      \
  IN_CONTEXT;                                                                  \
  Stream& stream = size_t(handle) <= 2 ? streams.front() : *(Stream*)handle;   \
  if (stream.is_destroyed) return ++stale_handles, INVALID_HANDLE

#define NOT_IN_CAPTURE(is_safe) \
  if (captured_stream && !(is_safe)) return is_capture_spoiled = true, CAPTURE_UNSUPPORTED

// A fault is reported by the next call that waits.
Result after_waiting() { return has_faulted ? (has_faulted = faults_are_sticky, LAUNCH_FAILED) : OK; }

void finish_all() {
  for (Stream& stream : streams) stream.finish();
}

void queue(Stream& stream, const Launch& launch) {
  stream.work.push_back([launch] { has_faulted = has_faulted || !run_grid(launch); });
}

void record(Stream& stream, Event* event) {
  stream.work.push_back([event] { event->time = Clock::now(); });
  event->stream = &stream, event->position = stream.end();
}

// From the table of compute capabilities in the CUDA programming guide: what one block can ask for.
int most_shared_bytes() {
  const int major = architecture / 10;
  return (major == 7 ? 64 : architecture == 80 || architecture == 87 ? 163 : major == 8 || major == 12 ? 99 : 227) << 10;
}

size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

bool is_on_device(const void* address, size_t bytes) {
  auto after = allocations.upper_bound((char*)address);
  return after != allocations.begin() && (char*)address + bytes <= std::prev(after)->first + std::prev(after)->second;
}

// Memory that is unmapped by the time that the work runs was freed too soon.
void queue_on(Stream& stream, const void* address, std::function<void()> work) {
  stream.work.push_back([=] {
    unsigned char is_resident;
    if (mincore((char*)address - size_t(address) % PAGE, 1, &is_resident)) has_faulted = true;
    else work();
  });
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
  if (visible && !*visible) return NO_DEVICE;
  if (!started_by) started_by = getpid();
  return started_by == getpid() ? OK : NOT_INITIALIZED;
}

Result cuGetExportTable(void**, void*) { return NOT_FOUND; }  // NVRTC asks for its cache.
Result cuDriverGetVersion(int* version) { return *version = driver_version, OK; }
Result cuDeviceGet(int* device, int) { return *device = 0, OK; }
Result cuDeviceGetName(char* name, int, int) { return strcpy(name, "Emulated GPU"), OK; }

Result cuDeviceGetAttribute(int* value, int which, int) {
  enum { PROCESSORS = 16, MAJOR = 75, MINOR = 76, SHARED_BYTES = 97, HAS_POOLS = 115 };
  const std::map<int, int> known = {{PROCESSORS, 132}, {MAJOR, architecture / 10}, {MINOR, architecture % 10},
                                    {SHARED_BYTES, most_shared_bytes()}, {HAS_POOLS, !lacks_pools}};
  return known.count(which) ? (*value = known.at(which), OK) : INVALID_VALUE;
}

Result cuDevicePrimaryCtxRetain(void** handle, int) { return *handle = &context, OK; }
Result cuCtxGetCurrent(void** handle) { return ++calls, *handle = contexts.empty() ? nullptr : contexts.back(), OK; }
Result cuCtxSetCurrent(void* handle) { return ++calls, contexts.assign(1, handle), OK; }
Result cuCtxPushCurrent(void* handle) { return ++calls, contexts.push_back(handle), OK; }
Result cuCtxPopCurrent(void**) { return ++calls, contexts.pop_back(), OK; }
Result cuCtxSynchronize() { IN_CONTEXT; NOT_IN_CAPTURE(false); return finish_all(), after_waiting(); }

// The only limit is 2, the size of the heap.
Result cuCtxGetLimit(size_t* bytes, int which) { IN_CONTEXT; return which == 2 ? (*bytes = heap_limit, OK) : INVALID_VALUE; }
Result cuCtxSetLimit(int which, size_t bytes) {
  IN_CONTEXT;
  return which == 2 && !is_heap_fixed ? (heap_limit = bytes, OK) : INVALID_VALUE;
}

Result cuStreamCreate(Stream** stream, unsigned flags) {
  IN_CONTEXT;
  return flags == 1 ? (*stream = &streams.emplace_back(), OK) : NOT_SUPPORTED;
}

Result cuStreamDestroy(void* handle) { ON_STREAM(handle); return stream.is_destroyed = true, OK; }
Result cuStreamIsCapturing(void* handle, int* status) { ON_STREAM(handle); return *status = handle == captured_stream, OK; }

Result cuStreamSynchronize(void* handle) {
  ON_STREAM(handle);
  NOT_IN_CAPTURE(capture_mode == 2);
  return stream.finish(), after_waiting();
}

Result cuStreamWaitEvent(void* handle, Event* event, unsigned) {
  ON_STREAM(handle);
  if (event->stream) stream.work.push_back([recorded = *event] { recorded.stream->run_until(recorded.position); });
  return OK;
}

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

// It stops counting as in use at once, but stays mapped until the stream gets that far.
static Result release(char* address, Stream& stream) {
  if (!allocations.count(address)) return INVALID_VALUE;
  const size_t bytes = round_up(allocations[address], PAGE) + PAGE;
  stream.work.push_back([=] { munmap(address - size_t(address) % PAGE, bytes); });
  return allocations.erase(address), OK;
}

Result cuMemFree(char* address) {
  IN_CONTEXT;
  NOT_IN_CAPTURE(false);
  Stream at_once;
  const Result result = release(address, at_once);
  return at_once.finish(), result;
}

Result cuMemFreeAsync(char* address, void* handle) {
  ON_STREAM(handle);
  NOT_IN_CAPTURE(capture_mode == 2 && handle != captured_stream);
  return lacks_pools ? NOT_SUPPORTED : release(address, stream);
}

// The host's memory is pageable, so it is read or written before the call returns.
Result cuMemcpyHtoDAsync(void* to, const char* from, size_t bytes, void* handle) {
  ON_STREAM(handle);
  if (!is_on_device(to, bytes) || is_on_device(from, bytes)) return INVALID_VALUE;
  return queue_on(stream, to, [to, staged = std::string(from, bytes)] { staged.copy((char*)to, staged.size()); }), OK;
}

Result cuMemcpyDtoHAsync(void* to, const void* from, size_t bytes, void* handle) {
  ON_STREAM(handle);
  if (is_on_device(to, bytes) || !is_on_device(from, bytes)) return INVALID_VALUE;
  return stream.finish(), memcpy(to, from, bytes), after_waiting();
}

Result cuMemcpyDtoDAsync(void* to, const void* from, size_t bytes, void* handle) {
  ON_STREAM(handle);
  if (!is_on_device(to, bytes) || !is_on_device(from, bytes)) return INVALID_VALUE;
  queue_on(stream, from, [] {});
  return queue_on(stream, to, [=] { has_faulted || memcpy(to, from, bytes); }), OK;
}

Result cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void* handle) {
  ON_STREAM(handle);
  return is_on_device(to, bytes) ? (queue_on(stream, to, [=] { memset(to, value, bytes); }), OK) : INVALID_VALUE;
}

Result cuModuleLoadData(void** module, const char* path) {
  IN_CONTEXT;
  return (*module = dlopen(path, RTLD_NOW)) ? OK : INVALID_IMAGE;
}

Result cuModuleUnload(void* module) { IN_CONTEXT; NOT_IN_CAPTURE(false); return finish_all(), dlclose(module), OK; }

Result cuModuleGetFunction(Function** function, void* module, const char* name) {
  IN_CONTEXT;
  *function = new Function{(int (*)(const long long*))dlsym(module, (std::string("run_") + name).c_str())};
  return (*function)->run ? OK : NOT_FOUND;
}

Result cuFuncSetAttribute(Function* function, int which, int bytes) {
  return which == 8 && bytes <= most_shared_bytes() ? (function->most_shared_bytes = bytes, OK) : INVALID_VALUE;
}

Result cuLaunchKernel(Function* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                      unsigned shared_bytes, void* handle, void** params, void**) {
  ON_STREAM(handle);
  Launch launch;
  if (Result refusal = describe(launch, {function, {gx, gy, gz}, {bx, by, bz}, shared_bytes, params})) return refusal;
  return queue(stream, launch), OK;
}

Result cuGraphCreate(Graph** graph, unsigned) { return ++graphs, *graph = new Graph, OK; }
Result cuGraphDestroy(Graph* graph) { return delete graph, OK; }
Result cuGraphExecDestroy(Graph* graph) { NOT_IN_CAPTURE(false); return delete graph, OK; }

// A node is known by its number. Each must depend on the one before, or a GPU could run them together.
Result cuGraphAddKernelNode(size_t* node, Graph* graph, const size_t* earlier, size_t count, const KernelNode* params) {
  IN_CONTEXT;
  const size_t before = graph->launches.size();
  if (count && earlier[0] != before) return INVALID_VALUE;
  *node = before + 1;
  const Result result = describe(graph->launches.emplace_back(), *params);
  return graph->launches.back().is_unordered = before && !count, result;
}

// The only edge that is added by itself is a programmatic one, which both its port and its type must say.
Result cuGraphAddDependencies(Graph* graph, const size_t* from, const size_t* to, const char* edge, size_t count) {
  IN_CONTEXT;
  if (count != 1 || *from + 1 != *to || graph->events.count(*from - 1) || memcmp(edge, "\1\0\1", 3)) return INVALID_VALUE;
  Launch& launch = graph->launches.at(*to - 1);
  return launch.starts_early = true, launch.is_unordered = false, ++early_starts, OK;
}

Result cuGraphExecKernelNodeSetParams(Graph* graph, size_t node, const KernelNode* params) {
  IN_CONTEXT;
  Launch& launch = graph->launches.at(node - 1);
  const bool starts_early = launch.starts_early;
  const Result result = describe(launch, *params);
  return launch.starts_early = starts_early, ++node_updates, result;
}

Result cuGraphAddEventRecordNode(size_t* node, Graph* graph, const size_t* earlier, size_t count, Event* event) {
  if ((count ? earlier[0] : 0) != graph->launches.size()) return INVALID_VALUE;
  graph->events[graph->launches.size()] = event;
  graph->launches.emplace_back();
  return *node = graph->launches.size(), OK;
}

Result cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  IN_CONTEXT;
  for (const Launch& launch : graph->launches)
    if (launch.is_unordered) return INVALID_VALUE;
  return *executable = new Graph(*graph), OK;
}

Result cuGraphLaunch(Graph* graph, void* handle) {
  ON_STREAM(handle);
  ++graph_launches;
  for (size_t i = 0; i < graph->launches.size(); ++i)
    graph->events.count(i) ? record(stream, graph->events[i]) : queue(stream, graph->launches[i]);
  return OK;
}

Result cuEventCreate(Event** event, unsigned) { IN_CONTEXT; return *event = new Event{}, OK; }
Result cuEventRecord(Event* event, void* handle) { ON_STREAM(handle); return record(stream, event), OK; }
Result cuEventDestroy(Event*) { return OK; }  // It is never deleted, since work that records it may be queued.

Result cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count(), OK;
}

Result cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int*) {
  static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return (*function = dlsym(self, name)) ? OK : NOT_FOUND;
}
}
