#ifndef DOPPIO_CORE_INTERNAL_ORDER_RULE_H_
#define DOPPIO_CORE_INTERNAL_ORDER_RULE_H_

#include <optional>
#include <span>

#include "doppio/core/schema.h"

namespace doppio::internal {

// The LayoutRule of an operator that has the argument `order`.
struct OrderRule {
  std::optional<Equivalent> operator()(const void* /*op*/,
                                       const Arguments& args,
                                       std::span<const int> /*ranks*/) const {
    return Equivalent{"", args.With({"order", "NHWC"})};
  }
};

}  // namespace doppio::internal

#endif  // DOPPIO_CORE_INTERNAL_ORDER_RULE_H_
