#ifndef DOPPIO_OPERATORS_OPTIMIZER_MUTEX_H_
#define DOPPIO_OPERATORS_OPTIMIZER_MUTEX_H_

namespace doppio::optimizer {

// What CreateMutex puts in a blob. The nets of one workspace never run at once,
// so it locks nothing; but Caffe2 expects to find one in a checkpoint.
struct Mutex {};

}  // namespace doppio::optimizer

#endif  // DOPPIO_OPERATORS_OPTIMIZER_MUTEX_H_
