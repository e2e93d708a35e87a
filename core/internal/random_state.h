#ifndef DOPPIO_CORE_INTERNAL_RANDOM_STATE_H_
#define DOPPIO_CORE_INTERNAL_RANDOM_STATE_H_

#include <cstdint>
#include <string_view>

#include "doppio/core/random.h"

namespace doppio {

// An int64 [2]: the seed, and how many runs have drawn numbers from it.
inline constexpr std::string_view kRandomStateBlob = "doppio/random_state";

// The numbers of a net's random operator. `stream` counts the random operators
// before it, and has its device_option's random_seed in the upper half.
inline Random RandomFor(int64_t seed, int64_t run, uint64_t stream) {
  return Random(seed).Fork(run).Fork(stream);
}

}  // namespace doppio

#endif  // DOPPIO_CORE_INTERNAL_RANDOM_STATE_H_
