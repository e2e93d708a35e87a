// The types and shapes that a net declares for its inputs and outputs.

#ifndef DOPPIO_WORKSPACE_SERVING_DECLARATIONS_H_
#define DOPPIO_WORKSPACE_SERVING_DECLARATIONS_H_

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "doppio/workspace/session.h"

namespace doppio::serving {

// Throws if one of these names has several declarations, or an invalid one.
std::vector<Session::Port> DeclaredPorts(const NetDef& net,
                                         const std::vector<std::string>& names);

// A narrow type and the one in which it is computed may stand for each other.
inline bool Admits(const Session::Port& port, const TensorType& type) {
  const auto admits = [](int64_t declared, int64_t extent) {
    return declared == extent || declared == Session::Port::kOpen;
  };
  return !port.dtype || (Widened(type.dtype) == Widened(*port.dtype) &&
                         std::ranges::equal(*port.shape, type.shape, admits));
}

// None if it admits several.
std::optional<TensorType> OnlyType(const Session::Port& port);

// "float32 [2, ?]". It must be declared.
std::string DeclaredText(const Session::Port& port);

}  // namespace doppio::serving

#endif  // DOPPIO_WORKSPACE_SERVING_DECLARATIONS_H_
