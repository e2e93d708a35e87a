// What the files of the C API share.

#ifndef DOPPIO_WORKSPACE_SERVING_C_SUPPORT_H_
#define DOPPIO_WORKSPACE_SERVING_C_SUPPORT_H_

#include <atomic>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/registry.h"
#include "doppio/core/sys/fair_mutex.h"
#include "doppio/core/sys/fork_guard.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/c_api.h"
#include "doppio/workspace/predictor.h"
#include "doppio/workspace/train/trainer.h"
#include "doppio/workspace/workspace.h"

struct doppio_model {
  int threads = 1;
  doppio::Registry registry;
  doppio::Workspace workspace{registry};
  doppio::NetDef net;
  std::string source;             // The net's file, if it has one.
  std::vector<std::string> data;  // What the net reads beside its weights.
  std::string labels;             // What a standard loss reads beside those.
  // One for each combination of names that has been asked for.
  std::list<doppio::Predictor> predictors;
  std::optional<doppio::TrainingOptions> training;
  std::optional<doppio::Trainer> trainer;
  doppio::FairMutex mutex;
  // The caller, and each session. doppio_free gives up one share.
  std::atomic<int> owners = 1;
};

namespace doppio::serving {

using Descriptions = std::span<const doppio_tensor>;

// Makes the exception that is being handled this thread's last error.
void RecordFailure() noexcept;

// Returns what a function of the C API does: 0, or -1 if `body` throws.
template <class Body>
int Guarded(const Body& body) noexcept {
  try {
    body();
    return 0;
  } catch (...) {
    RecordFailure();
    return -1;
  }
}

template <class T>
T* NotNull(T* pointer, std::string_view name) {
  DOPPIO_ENFORCE(pointer, "{} is NULL", name);
  return pointer;
}

template <template <class> class Lock>
struct Turn {
  explicit Turn(doppio_model* model)
      : lock(NotNull(model, "the model")->mutex) {}

  Lock<FairMutex> lock;
  ForkGuard guard;
};

// These two check what the caller has written.
Descriptions Listed(const doppio_tensor* tensors, size_t count);
Tensor Borrowed(const doppio_tensor& description);

// Sets the dtype, the rank and the shape.
void Describe(const TensorType& type, doppio_tensor& description);

}  // namespace doppio::serving

#endif  // DOPPIO_WORKSPACE_SERVING_C_SUPPORT_H_
