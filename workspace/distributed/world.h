// The job's collective calls. Every rank makes the same ones in the same order.

#ifndef DOPPIO_WORKSPACE_DISTRIBUTED_WORLD_H_
#define DOPPIO_WORKSPACE_DISTRIBUTED_WORLD_H_

#include <span>
#include <string_view>

#include "doppio/core/dtype.h"
#include "doppio/core/export.h"
#include "doppio/workspace/distributed/transport.h"

namespace doppio {
class Workspace;
}  // namespace doppio

namespace doppio::distributed {

// The first call joins the job.
DOPPIO_EXPORT const Transport& World();

// While one exists, its thread is a job of its own.
class DOPPIO_EXPORT Alone {
 public:
  Alone();
  ~Alone();
  Alone(const Alone&) = delete;
  Alone& operator=(const Alone&) = delete;
};

// In place, for any type but uint8 and bool.
DOPPIO_EXPORT void SumOverRanks(DType dtype, void* data, int64_t count);
inline void SumOverRanks(std::span<double> values) {
  SumOverRanks(DType::kFloat64, values.data(), std::ssize(values));
}

// Unless all ranks give the same value, each throws and names two that differ.
DOPPIO_EXPORT void EnforceSameOnAllRanks(std::string_view what, int64_t value);

// Gives all ranks what a checkpoint of rank 0's workspace would hold.
DOPPIO_EXPORT void BroadcastState(Workspace& workspace);

// The cores that this process may use, but no more than its share of the
// machine's.
DOPPIO_EXPORT int ThreadsPerRank();

}  // namespace doppio::distributed

#endif  // DOPPIO_WORKSPACE_DISTRIBUTED_WORLD_H_
