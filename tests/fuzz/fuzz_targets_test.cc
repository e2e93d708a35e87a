// Keeps the fuzzers' targets in working order between runs of scripts/fuzz.

#include <gtest/gtest.h>

#include "doppio/tests/fuzz/targets.h"
#include "doppio/tests/temporary_folder.h"

namespace doppio::fuzz {
namespace {

TEST(FuzzTargets, TakeMostOfTheirSeedsAndSurviveTheirMutants) {
  for (const Target* target : kTargets) {
    const Inputs seeds = target->seeds();
    size_t taken = 0;
    for (uint64_t i = 0; const std::string& seed : seeds) {
      taken += ErrorOf([&] { target->run(seed); }) == "no error";
      const std::string mutant = target->mutate
                                     ? target->mutate(seed, i++)
                                     : seed.substr(0, seed.size() / 2);
      EXPECT_NO_THROW(ErrorOf([&] { target->run(mutant); })) << target->name;
    }
    EXPECT_GT(2 * taken, seeds.size()) << target->name;
  }
}

}  // namespace
}  // namespace doppio::fuzz
