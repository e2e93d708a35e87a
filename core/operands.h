// How an operator is called without its C++ type. Operators use BlobOperands;
// the rest is here because Registry::Add is a template that needs it.

#ifndef DOPPIO_CORE_OPERANDS_H_
#define DOPPIO_CORE_OPERANDS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "doppio/core/context.h"
#include "doppio/core/random.h"
#include "doppio/core/view.h"

namespace doppio {

class Blob;
class Workspace;

using DTypeSet = uint32_t;  // A bit for each DType.
constexpr DTypeSet SetOf(DType dtype) { return 1U << static_cast<int>(dtype); }
inline constexpr DTypeSet kAnyType = (1U << kNumDTypes) - 1;
inline constexpr DTypeSet kIndexTypes =
    SetOf(DType::kInt32) | SetOf(DType::kInt64);

// The tensors of one call. Ports that were left out have views too.
struct Operands {
  const TensorView* inputs = nullptr;
  const TensorView* outputs = nullptr;  // For Run.
  Tensor* results = nullptr;            // For Reference.
  int num_inputs = 0, num_outputs = 0;
  Random random;
};

// What RunOnBlobs gets. It is for operators whose results no shape rule can
// foretell or that handle other things than tensors: If, Load, CreateMutex.
// It owns nothing, and is valid during that call alone.
struct BlobOperands {
  Context context;
  Workspace* workspace;
  // Null where one is left out. An output may be the same blob as an input.
  std::span<const Blob* const> inputs;
  std::span<Blob* const> outputs;
  std::span<const std::string> input_names, output_names;
};

// An operator's C++ object.
using OperatorObject = std::unique_ptr<void, void (*)(void*)>;

}  // namespace doppio

#endif  // DOPPIO_CORE_OPERANDS_H_
