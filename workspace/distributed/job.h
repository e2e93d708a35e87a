// The processes that mpirun has started together, or those of the host's job if
// it has called MPI_Init. Any other process is a job of its own.
// docs/several-machines.md is the guide.

#ifndef DOPPIO_WORKSPACE_DISTRIBUTED_JOB_H_
#define DOPPIO_WORKSPACE_DISTRIBUTED_JOB_H_

#include "doppio/core/export.h"

namespace doppio {

// The first call joins the job, and throws if that needs the MPI module and
// there is none.
DOPPIO_EXPORT int JobRank();
DOPPIO_EXPORT int JobSize();

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_DISTRIBUTED_JOB_H_
