#ifndef DOPPIO_WORKSPACE_SERVING_RUNNER_H_
#define DOPPIO_WORKSPACE_SERVING_RUNNER_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/executor/carry.h"
#include "doppio/workspace/executor/session.h"
#include "doppio/workspace/serving/function.h"

namespace doppio::serving {

inline Tensor View(const Tensor& tensor) {
  return Tensor::Borrow(tensor.dtype(), tensor.shape(),
                        const_cast<void*>(tensor.raw()), tensor.memory());
}

inline bool Overlap(const Tensor& a, const Tensor& b) {
  const auto x = reinterpret_cast<uintptr_t>(a.raw()),
             y = reinterpret_cast<uintptr_t>(b.raw());
  return std::max(x, y) < std::min(x + a.bytes(), y + b.bytes());
}

// Throws unless a caller's tensor has an address that kernels can use.
inline void EnforceUsable(const Tensor& tensor, std::string_view what,
                          std::string_view name) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.raw());
  const size_t alignment =
      VisitDType(tensor.dtype(), [](auto x) { return alignof(decltype(x)); });
  DOPPIO_ENFORCE(address || tensor.size() == 0,
                 "the {} \"{}\" is {}, but its address is null", what, name,
                 tensor.type().ToString());
  DOPPIO_ENFORCE((address & (alignment - 1)) == 0,
                 "the {} \"{}\" is not aligned to the {} bytes that {} needs",
                 what, name, alignment, tensor.dtype());
}

// The blobs and plans with which one thread at a time runs a Function. Inputs
// and outputs go by their places in the function's lists.
class Runner {
 public:
  // The function must outlive it.
  explicit Runner(const Function& function);

  // The tensor must stay as it is until Run returns.
  void Feed(size_t input, const Tensor& tensor) {
    const Port& port = inputs_[input];
    if (port.in_place) {
      port.blob->mutable_tensor() = View(tensor);
    } else {
      port.blob->mutable_tensor() = tensor;
    }
  }

  // Has the net write an output to `target` if it can, and never to an earlier
  // one. The last run shows which memory it computes in.
  void WriteTo(size_t output, const Tensor* target) {
    Port& port = outputs_[output];
    const bool borrowed = std::exchange(
        port.borrows, port.in_place && target && port.blob->is_tensor() &&
                          &target->memory() == &port.blob->tensor().memory());
    if (port.borrows) {
      port.blob->mutable_tensor() = View(*target);
    } else if (borrowed) {
      port.blob->Clear();
    }
  }

  // The caller then commits the carries, or rolls them back.
  void Run() {
    for (const auto& [own, source] : overwritten_weights_) *own = *source;
    session_.Run();
  }

  // Wherever it is.
  const Tensor& Result(size_t output) const {
    const Blob& own = *outputs_[output].blob;
    return own.is_tensor() ? own.tensor()
                           : workspace_.Get(function_.outputs[output]);
  }
  // On the host. None may have been written to a target.
  std::vector<Tensor> TakeResults();

  // Whether a run may write to some of the tensor's memory, or free it.
  bool MayChange(const Tensor& tensor) const;

  std::span<executor::Carry> carries() { return carries_; }
  const Tensor& random_state() const { return random_->tensor(); }
  void SetRandomState(std::span<const int64_t, 2> seed_and_runs) {
    auto* own = static_cast<int64_t*>(random_->mutable_tensor().raw());
    own[0] = seed_and_runs[0];
    own[1] = seed_and_runs[1];
  }

 private:
  struct Port {
    Blob* blob;
    bool in_place;  // Whether the net may use the caller's memory for it.
    bool borrows = false;
  };

  const Function& function_;
  Workspace workspace_;
  std::vector<executor::Carry> carries_;
  executor::Session session_;
  std::vector<Port> inputs_, outputs_;
  // Its own copy, and the source.
  std::vector<std::pair<Blob*, const Blob*>> overwritten_weights_;
  Blob* random_;
};

}  // namespace doppio::serving

#endif  // DOPPIO_WORKSPACE_SERVING_RUNNER_H_
