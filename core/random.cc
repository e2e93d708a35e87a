#include "doppio/core/random.h"

#include <cmath>
#include <numbers>

namespace doppio {

// The Box-Muller transform.
double Random::Normal(uint64_t i) const {
  return std::sqrt(-2 * std::log(1 - Uniform(2 * i))) *
         std::cos(2 * std::numbers::pi * Uniform(2 * i + 1));
}

}  // namespace doppio
