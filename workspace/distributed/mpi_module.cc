// The module libdoppio_mpi.so. It is no part of the library, which so needs no
// MPI to build or to start.

#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "doppio/workspace/distributed/transport.h"

namespace doppio::distributed {
namespace {

// MPI counts in ints.
constexpr int64_t kLongestMessage = 1 << 30;

// Apart from that of a host program which uses MPI too.
MPI_Comm communicator;
int job_size;

// NOLINTBEGIN(google-readability-casting): MPI's constants are casts.

void Sum(Number number, void* data, int64_t count) {
  const MPI_Datatype types[] = {MPI_FLOAT, MPI_DOUBLE, MPI_INT32_T,
                                MPI_INT64_T};
  const MPI_Datatype type = types[static_cast<int>(number)];
  int bytes = 0;
  MPI_Type_size(type, &bytes);
  const int64_t piece = kLongestMessage / bytes;
  for (int64_t done = 0; done < count; done += piece) {
    MPI_Allreduce(MPI_IN_PLACE, static_cast<char*>(data) + done * bytes,
                  static_cast<int>(std::min(piece, count - done)), type,
                  MPI_SUM, communicator);
  }
}

void Broadcast(void* data, int64_t bytes, int root) {
  for (int64_t done = 0; done < bytes; done += kLongestMessage) {
    MPI_Bcast(static_cast<char*>(data) + done,
              static_cast<int>(std::min(kLongestMessage, bytes - done)),
              MPI_BYTE, root, communicator);
  }
}

void Allgather(void* data, const int64_t* offsets) {
  if (offsets[job_size] > kLongestMessage) {
    for (int r = 0; r < job_size; ++r) {
      Broadcast(static_cast<char*>(data) + offsets[r],
                offsets[r + 1] - offsets[r], r);
    }
    return;
  }
  static std::vector<int> starts(job_size), counts(job_size);
  for (int r = 0; r < job_size; ++r) {
    starts[r] = static_cast<int>(offsets[r]);
    counts[r] = static_cast<int>(offsets[r + 1] - offsets[r]);
  }
  MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, data, counts.data(), starts.data(),
                 MPI_BYTE, communicator);
}

// A rank that has failed must not wait for the others, which may be waiting for
// it. When it leaves without a word, mpirun ends them all.
void Leave(int status, void* /*unused*/) {
  if (status == 0) MPI_Finalize();
}

void Join(Transport& transport) {
  int started = 0, threading = 0;
  MPI_Initialized(&started);
  if (!started) {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading);
    on_exit(Leave, nullptr);
  }
  MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
  MPI_Comm_set_errhandler(communicator, MPI_ERRORS_ARE_FATAL);
  transport = {.sum = Sum, .broadcast = Broadcast, .allgather = Allgather};
  MPI_Comm_rank(communicator, &transport.rank);
  MPI_Comm_size(communicator, &transport.size);
  job_size = transport.size;
  MPI_Comm machine;
  MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
                      &machine);
  MPI_Comm_size(machine, &transport.ranks_here);
  MPI_Comm_free(&machine);
}

// NOLINTEND(google-readability-casting)

}  // namespace
}  // namespace doppio::distributed

void DoppioJoinMpi(doppio::distributed::Transport* transport) {
  doppio::distributed::Join(*transport);
}
