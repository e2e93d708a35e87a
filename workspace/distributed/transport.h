// All that the library asks of MPI. The module libdoppio_mpi.so provides it,
// and needs no symbol of the library.

#ifndef DOPPIO_WORKSPACE_DISTRIBUTED_TRANSPORT_H_
#define DOPPIO_WORKSPACE_DISTRIBUTED_TRANSPORT_H_

#include <cstdint>

namespace doppio::distributed {

enum class Number { kFloat32, kFloat64, kInt32, kInt64 };

// Every rank makes the same calls in the same order, and each works in place.
// A failure ends the job. The defaults suit a job of one.
struct Transport {
  int rank = 0, size = 1;
  int ranks_here = 1;  // On this machine.
  void (*sum)(Number, void* data, int64_t count) = [](auto...) {};
  void (*broadcast)(void* data, int64_t bytes, int root) = [](auto...) {};
  // Rank r has filled the bytes from offsets[r] up to offsets[r + 1].
  void (*allgather)(void* data, const int64_t* offsets) = [](auto...) {};
};

}  // namespace doppio::distributed

extern "C" void DoppioJoinMpi(doppio::distributed::Transport* transport);

#endif  // DOPPIO_WORKSPACE_DISTRIBUTED_TRANSPORT_H_
