#ifndef DOPPIO_CORE_INTERNAL_PREPARATION_H_
#define DOPPIO_CORE_INTERNAL_PREPARATION_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/shapes.h"

namespace doppio {
struct ControlFlow;
}  // namespace doppio

namespace doppio::internal {

// Something that Shapes::Derive has asked for.
struct Derivation {
  int input;
  std::string key;  // It names the device too.
  int64_t bytes;
  Shapes::Deriver make;
  Shapes::Deriver restore = nullptr;
};

// The executor's side of Shapes: what one call of Prepare is given, and what it
// leaves. It may be used again for another call, which saves allocations.
struct Preparation {
  struct Input {
    const TensorType* type = nullptr;  // Null if it is left out.
    const Tensor* value = nullptr;
    bool constant = false;
  };
  struct Output {
    bool wanted = false;
    bool set = false;
    TensorType type = {};
    int view_of = -1;
    std::optional<Tensor> value = {};
  };

  static const Preparation& Of(const Shapes& shapes) { return shapes.call_; }

  // Picks the overload of Run, and calls the Prepare of `op`. Throws if no
  // overload takes these types.
  void Run(void* op);
  // The first input that `candidate` does not take, or the number of inputs.
  int FirstRefused(const Overload& candidate) const;

  // Given.
  const OperatorKind* kind = nullptr;
  Context context;
  bool will_run = true;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  // For a Scan: its body, and whether passes may rewrite that.
  const ControlFlow* control = nullptr;
  bool optimizes = false;

  // Left.
  const Overload* overload = nullptr;
  DType type = DType::kFloat32;
  std::vector<std::pair<int, int>> in_place;   // Input and output.
  std::optional<std::pair<int, int>> appends;  // Likewise.
  std::vector<Derivation> derivations;
  bool may_fail = false;
  bool checks_data = false;  // As in PreparedOperator.
  bool stays_on_host = false;
  double multiply_adds = 0;
};

// "float32, float64 or int32"
std::string Alternatives(DTypeSet types);

}  // namespace doppio::internal

#endif  // DOPPIO_CORE_INTERNAL_PREPARATION_H_
