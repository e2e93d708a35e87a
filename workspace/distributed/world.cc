#include "doppio/workspace/distributed/world.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <type_traits>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/parallel.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/workspace.h"

namespace doppio::distributed {
namespace {

thread_local int alone = 0;

// A process also inherits the size of a job that it has no part in. One that
// can join has been told how to reach the launcher, by PMIx or by PMI.
bool CanReachPmi() {
  if (std::getenv("PMI_PORT")) return true;
  const char* descriptor = std::getenv("PMI_FD");
  struct stat status = {};
  return descriptor && fstat(std::atoi(descriptor), &status) == 0 &&
         S_ISSOCK(status.st_mode);
}

// What Open MPI, MPICH or Slurm has told this process of its job.
int LaunchedRanks() {
  const char* size = nullptr;
  if (std::getenv("PMIX_RANK")) {
    size = std::getenv("OMPI_COMM_WORLD_SIZE");
    if (!size) size = std::getenv("SLURM_STEP_NUM_TASKS");
  }
  if (!size && CanReachPmi()) size = std::getenv("PMI_SIZE");
  return size ? std::atoi(size) : 1;
}

// MPI_Initialized and MPI_Finalized may be called at any time, and are the same
// to a caller in every MPI. The P forms are those that no profiler replaces.
bool HostMpiSays(const char* function) {
  void* const symbol = dlsym(RTLD_DEFAULT, function);
  int flag = 0;
  if (symbol) reinterpret_cast<int (*)(int*)>(symbol)(&flag);
  return flag != 0;
}

Transport Join() {
  Transport transport;
  const bool host_has_job = HostMpiSays("PMPI_Initialized");
  const int ranks = LaunchedRanks();
  if (host_has_job ? HostMpiSays("PMPI_Finalized") : ranks <= 1)
    return transport;
  Dl_info self = {};
  DOPPIO_ENFORCE(dladdr(reinterpret_cast<void*>(&Join), &self),
                 "the library cannot tell its own folder");
  const std::filesystem::path path = std::filesystem::path(self.dli_fname)
                                         .replace_filename("libdoppio_mpi.so");
  // MPI's own plugins look for its symbols among the global ones.
  void* const module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* const entry = module ? dlsym(module, "DoppioJoinMpi") : nullptr;
  DOPPIO_ENFORCE(entry,
                 "this process is one of an MPI job, but the MPI module does "
                 "not load: {}. It is the target doppio_mpi, which needs "
                 "libopenmpi-dev",
                 dlerror());
  DOPPIO_ENFORCE(!host_has_job || dlsym(module, "PMPI_Initialized") ==
                                      dlsym(RTLD_DEFAULT, "PMPI_Initialized"),
                 "this program uses another MPI than {} was built with",
                 path.string());
  reinterpret_cast<decltype(&DoppioJoinMpi)>(entry)(&transport);
  // Else each would train alone, and write the same files.
  DOPPIO_ENFORCE(host_has_job || transport.size == ranks,
                 "{} ranks were started, but MPI sees {}; use the mpirun of "
                 "the MPI that the module was built with",
                 ranks, transport.size);
  return transport;
}

template <class T>
void BroadcastValue(T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  World().broadcast(&value, sizeof(value), 0);
}

}  // namespace

const Transport& World() {
  static constexpr Transport kAlone;
  if (alone > 0) return kAlone;
  static const Transport job = Join();
  return job;
}

Alone::Alone() { ++alone; }
Alone::~Alone() { --alone; }

void SumOverRanks(DType dtype, void* data, int64_t count) {
  const int parts = 1 + IsComplex(dtype);
  const bool wide = SizeOf(dtype) / parts == 8;
  World().sum(IsFloat(dtype) ? (wide ? Number::kFloat64 : Number::kFloat32)
                             : (wide ? Number::kInt64 : Number::kInt32),
              data, count * parts);
}

void EnforceSameOnAllRanks(std::string_view what, int64_t value) {
  const Transport& world = World();
  if (world.size == 1) return;
  std::vector<int64_t> values(world.size);
  values[world.rank] = value;
  SumOverRanks(DType::kInt64, values.data(), world.size);
  for (int r = 1; r < world.size; ++r) {
    DOPPIO_ENFORCE(values[r] == values[0],
                   "{} is {} on rank 0, but {} on rank {}", what, values[0],
                   values[r], r);
  }
}

void BroadcastState(Workspace& workspace) {
  const Transport& world = World();
  if (world.size == 1) return;
  std::vector<std::string> names = workspace.Names();
  std::erase_if(names, [&](const std::string& name) {
    return !workspace.GetBlob(name).is_parameter() &&
           !name.starts_with("doppio/");
  });
  size_t count = names.size();
  BroadcastValue(count);
  names.resize(count);
  for (std::string& name : names) {
    Tensor tensor = world.rank == 0 ? workspace.Fetch(name) : Tensor();
    struct {
      size_t name_length;
      TensorType type;
    } header = {name.size(), tensor.type()};
    BroadcastValue(header);
    name.resize(header.name_length);
    world.broadcast(name.data(), std::ssize(name), 0);
    tensor.Reset(header.type);
    world.broadcast(tensor.raw(), tensor.bytes(), 0);
    if (world.rank == 0) continue;
    workspace.Feed(name, std::move(tensor));
    workspace.MutableBlob(name).set_is_parameter(!name.starts_with("doppio/"));
  }
}

int ThreadsPerRank() {
  const auto cores = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return std::clamp(cores / World().ranks_here, 1, AvailableThreads());
}

}  // namespace doppio::distributed

namespace doppio {

int JobRank() { return distributed::World().rank; }
int JobSize() { return distributed::World().size; }

}  // namespace doppio
