// libFuzzer's entries, for the target that FUZZ_TARGET names. If FUZZ_SEEDS
// names a folder, the target's seeds are first written there.

#include <cstdlib>
#include <fstream>

#include "doppio/core/error.h"
#include "doppio/tests/fuzz/targets.h"

namespace {
const doppio::fuzz::Target* target = nullptr;
}

extern "C" {

size_t LLVMFuzzerMutate(char* data, size_t size, size_t room);

int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* name = std::getenv("FUZZ_TARGET");
  for (const auto* known : doppio::fuzz::kTargets) {
    if (name && known->name == name) target = known;
  }
  if (!target) {
    fmt::print(stderr, "FUZZ_TARGET names no target\n");
    std::exit(1);
  }
  if (const char* folder = std::getenv("FUZZ_SEEDS")) {
    for (int i = 0; const std::string& seed : target->seeds()) {
      std::ofstream(fmt::format("{}/seed-{}", folder, i++)) << seed;
    }
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    target->run({data, size});
  } catch (const doppio::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}

size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t room,
                               unsigned seed) {
  if (!target->mutate || seed % 8 == 0)
    return LLVMFuzzerMutate(data, size, room);
  return target->mutate({data, size}, seed).copy(data, room);
}

}  // extern "C"
