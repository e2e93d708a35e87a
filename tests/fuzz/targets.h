// What scripts/fuzz runs. A target may throw an Error, as the library does
// for bad input. Any other exception, a crash or a hang is a finding.

#ifndef DOPPIO_TESTS_FUZZ_TARGETS_H_
#define DOPPIO_TESTS_FUZZ_TARGETS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/random.h"

namespace doppio::fuzz {

using Inputs = std::vector<std::string>;

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  // Good inputs to start from.
  Inputs (*seeds)();
  // A change that keeps the input well formed. Null if bytes will do.
  std::string (*mutate)(const std::string& input, uint64_t seed) = nullptr;
};

// .npy, IDX, .npz, checkpoints, safetensors and minidb.
extern const Target kTensors;
// Tables, formulas, ARG=VALUE, shapes such as X=1x4, and nets as text.
extern const Target kText;
// These two also run what they have read.
extern const Target kOnnx;
extern const Target kNet;

inline const Target* const kTargets[] = {&kTensors, &kText, &kOnnx, &kNet};

// Small numbers, and those at which sums and products overflow.
int64_t EdgyInteger(Random random);
float EdgyFloat(Random random);

// Changes one field of any protobuf message.
std::string MutateMessage(const std::string& message, uint64_t seed);

}  // namespace doppio::fuzz

#endif  // DOPPIO_TESTS_FUZZ_TARGETS_H_
