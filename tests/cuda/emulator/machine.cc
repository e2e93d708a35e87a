// The CUDA runtime: memory, streams and graphs.

#include "doppio/tests/cuda/emulator/machine.h"

#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/shape.h"

using Work = std::vector<std::function<void()>>;

struct CUctx_st {};
struct CUstream_st {
  int gpu;
  Work queued;
  std::optional<Work> captured;
};
struct CUgraph_st {
  Work work;
};
struct CUgraphExec_st {
  Work work;
};

namespace doppio::emulator {
namespace {

constexpr int64_t kCapacity = int64_t{2} << 30, kAddresses = int64_t{16} << 30;
// Larger blocks lie in a second half that is never closed, which would be slow.
constexpr int64_t kLargestClosed = 16 << 10;

// The first is too old for the module.
constexpr int kGpus = 3;

struct Block {
  int64_t bytes;
  int gpu;  // That was current when it was allocated.
};
using Blocks = std::map<const char*, Block>;  // By address.

CUctx_st contexts[kGpus];
// A stack, with no destructor, since static nets end after a thread's objects.
thread_local CUcontext current_contexts[8];
thread_local int context_depth = 0;

// The runtime would take the first GPU, if no context were current.
int CurrentGpu() {
  EMULATOR_REQUIRE(context_depth > 0);
  return static_cast<int>(current_contexts[context_depth - 1] - contexts);
}

bool Holds(const Blocks& blocks, const void* data, int64_t bytes) {
  const auto* first = static_cast<const char*>(data);
  auto block = blocks.upper_bound(first);
  if (block == blocks.begin()) return false;
  --block;
  if (first + bytes > block->first + block->second.bytes) return false;
  EMULATOR_REQUIRE(block->second.gpu == CurrentGpu());
  return true;
}

struct Machine {
  Machine() {
    mprotect(memory + kAddresses / 2, kAddresses / 2, PROT_READ | PROT_WRITE);
  }

  // Calls `body` with the device's memory open.
  void Open(const std::function<void()>& body) const {
    mprotect(memory, reached[0], PROT_READ | PROT_WRITE);
    body();
    mprotect(memory, reached[0], PROT_NONE);
  }

  std::recursive_mutex mutex;
  char* memory = static_cast<char*>(
      mmap(nullptr, kAddresses, PROT_NONE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  int64_t reached[2] = {}, used = 0;
  Blocks on_device, pinned;
  Controls controls;
};

Machine& machine = *new Machine;
thread_local bool capturing = false;

CUstream_st& StreamOf(cudaStream_t stream) {
  thread_local CUstream_st own[kGpus] = {{0}, {1}, {2}};
  EMULATOR_REQUIRE(stream != nullptr && stream != cudaStreamLegacy);
  if (stream == cudaStreamPerThread) return own[CurrentGpu()];
  EMULATOR_REQUIRE(stream->gpu == CurrentGpu());
  return *stream;
}

void Append(cudaStream_t stream, std::function<void()> work) {
  CUstream_st& s = StreamOf(stream);
  (s.captured ? *s.captured : s.queued).push_back(std::move(work));
}

}  // namespace

Controls& TheControls() { return machine.controls; }

void Enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard lock(machine.mutex);
  ++machine.controls.calls;
  Append(stream, std::move(work));
}

bool IsCapturing(cudaStream_t stream) {
  return StreamOf(stream).captured.has_value();
}

bool IsOnDevice(const void* data, int64_t bytes) {
  const std::lock_guard lock(machine.mutex);
  return Holds(machine.on_device, data, bytes);
}

bool IsHostOnly(const void* address) {
  const std::lock_guard lock(machine.mutex);
  const auto number = reinterpret_cast<uintptr_t>(address);
  const auto page = static_cast<uintptr_t>(getpagesize());
  // Sizes and strides are seldom so large, and never addresses that are mapped.
  // This refuses another GPU's memory.
  if (Holds(machine.on_device, address, 0)) return false;
  return number >> 32 != 0 &&
         number - reinterpret_cast<uintptr_t>(machine.memory) >= kAddresses &&
         !Holds(machine.pinned, address, 1) &&
         msync(reinterpret_cast<void*>(number / page * page), 1, MS_ASYNC) == 0;
}

extern "C" {

Controls* DoppioEmulatorControls() { return &machine.controls; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kGpus;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int device) {
  *gpu = {.name = "an emulator on the host",
          .totalGlobalMem = kCapacity,
          .major = device == 0 ? 7 : 8};
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(
    const char* symbol, void** function, unsigned version,
    unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* /*status*/) {
  if (version > 13000) return cudaErrorInvalidValue;
  const auto offer = [&](std::string_view name, auto* address) {
    if (name == symbol) *function = reinterpret_cast<void*>(address);
  };
  offer(
      "cuDeviceGet", +[](CUdevice* device, int ordinal) {
        *device = ordinal;
        return CUDA_SUCCESS;
      });
  offer(
      "cuDevicePrimaryCtxRetain", +[](CUcontext* context, CUdevice device) {
        *context = &contexts[device];
        return CUDA_SUCCESS;
      });
  offer(
      "cuCtxPushCurrent", +[](CUcontext context) {
        const std::lock_guard lock(machine.mutex);
        EMULATOR_REQUIRE(context_depth < std::ssize(current_contexts));
        current_contexts[context_depth++] = context;
        ++machine.controls.pushed_contexts;
        return CUDA_SUCCESS;
      });
  offer(
      "cuCtxPopCurrent", +[](CUcontext* context) {
        const std::lock_guard lock(machine.mutex);
        *context = current_contexts[--context_depth];
        --machine.controls.pushed_contexts;
        return CUDA_SUCCESS;
      });
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "an emulated error"; }

cudaError_t cudaMalloc(void** data, size_t size) {
  const std::lock_guard lock(machine.mutex);
  EMULATOR_REQUIRE(!capturing && size > 0);
  const auto bytes = static_cast<int64_t>(size);
  if (machine.used + bytes > kCapacity) return cudaErrorMemoryAllocation;
  const int half = bytes > kLargestClosed;
  char* const block =
      machine.memory + half * kAddresses / 2 + machine.reached[half];
  machine.reached[half] += RoundUp(bytes + 1, 256);
  EMULATOR_REQUIRE(machine.reached[half] <= kAddresses / 2);
  machine.on_device[block] = {bytes, CurrentGpu()};
  machine.used += bytes;
  ++machine.controls.allocations;
  // It starts as NaN, where that is quick.
  machine.Open(
      [&] { std::memset(block, 0xff, std::min<size_t>(size, 1 << 20)); });
  *data = block;
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  const std::lock_guard lock(machine.mutex);
  const auto block = machine.on_device.extract(static_cast<char*>(data));
  EMULATOR_REQUIRE(!capturing && block);
  EMULATOR_REQUIRE(block.mapped().gpu == CurrentGpu());
  machine.used -= block.mapped().bytes;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** data, size_t size, unsigned flags) {
  const std::lock_guard lock(machine.mutex);
  EMULATOR_REQUIRE(!capturing && (flags & cudaHostAllocMapped));
  *data = std::memset(new char[size], 0xff, size);
  machine.pinned[static_cast<char*>(*data)] = {static_cast<int64_t>(size),
                                               CurrentGpu()};
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  const std::lock_guard lock(machine.mutex);
  const bool from_device = IsOnDevice(from, size),
             to_device = IsOnDevice(to, size);
  EMULATOR_REQUIRE(kind == cudaMemcpyDefault && (from_device || to_device));
  EMULATOR_REQUIRE(from_device == IsOnDevice(from, 0) &&
                   to_device == IsOnDevice(to, 0));
  EMULATOR_REQUIRE(!IsCapturing(stream) || (from_device && to_device));
  if (!from_device) machine.controls.uploaded_bytes += size;
  if (!to_device) machine.controls.downloaded_bytes += size;
  Append(stream, [=] { std::memcpy(to, from, size); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t size,
                            cudaStream_t stream) {
  EMULATOR_REQUIRE(IsOnDevice(data, size));
  Enqueue(stream, [=] { std::memset(data, value, size); });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream,
                                      unsigned /*flags*/) {
  *stream = new CUstream_st{CurrentGpu()};
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(machine.mutex);
  EMULATOR_REQUIRE(!capturing);
  ++machine.controls.waits;
  const Work queued = std::exchange(StreamOf(stream).queued, {});
  if (queued.empty()) return cudaSuccess;
  machine.Open([&] {
    for (const auto& work : queued) work();
  });
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream,
                                   cudaStreamCaptureMode /*mode*/) {
  EMULATOR_REQUIRE(!std::exchange(capturing, true));
  StreamOf(stream).captured.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  EMULATOR_REQUIRE(std::exchange(capturing, false) && IsCapturing(stream));
  Work work = *std::exchange(StreamOf(stream).captured, {});
  *graph = machine.controls.spoils_recordings ? nullptr
                                              : new CUgraph_st{std::move(work)};
  return *graph ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/,
                              size_t* count) {
  *count = graph->work.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *ready = new CUgraphExec_st{graph->work};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  const std::lock_guard lock(machine.mutex);
  ++machine.controls.replays;
  for (const auto& work : ready->work) Append(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  delete ready;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace doppio::emulator
