// Clones a spilling heuristic, improves on it by PPO, and exports the policy,
// as a net and as C:
//
//   example_register_allocation_learn FOLDER [SEEDS]
//
// All costs are those of a simulation. It fails unless, for each seed, the
// teacher beats chance, the clone agrees with it and PPO beats it.

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "agent.h"
#include "doppio/core/error.h"
#include "doppio/workspace/compile/compile.h"

namespace regalloc {
namespace {

using doppio::Random;

constexpr int kTrainingFunctions = 600, kTestFunctions = 200;

double MeanCost(Random functions, int count, const Chooser& choose) {
  double total = 0;
  for (int i = 0; i < count; ++i) {
    const std::vector<double> costs =
        Allocate(Function(functions.Fork(i)), choose);
    total += std::reduce(costs.begin(), costs.end());
  }
  return total / count;
}

Chooser AtRandom(Random random) {
  return [random, draws = uint64_t{0}](const Observation& seen, int) mutable {
    while (true) {
      const int slot = static_cast<int>(random.Below(draws++, kSlots));
      if (seen.integers[kMask][slot]) return slot;
    }
  };
}

Chooser RecordingTeacher(Observations& record) {
  return [&record](const Observation& seen, int) {
    return LowestSpillWeight(record.emplace_back(seen));
  };
}

Chooser Asking(Actor& actor) {
  return [&actor](const Observation& seen, int) { return actor.Choose(seen); };
}

// Beside the model go observations for a server to try, with their answers.
void Export(Model& model, const Observations& observations,
            const std::string& folder) {
  std::vector<const Observation*> batch;
  for (size_t i = 0; i < observations.size(); i += 4)
    batch.push_back(&observations[i]);
  doppio::NamedTensors tensors = Stack(batch);
  doppio::policy::Validate(Specs(), tensors);
  model.Save(folder);
  doppio::WriteTensors(folder + "/observations.npz", tensors);
  doppio::WriteTensor(folder + "/actions.npy",
                      model.Predict("action", tensors));

  doppio::CompileOptions options = {.name = "eviction",
                                    .llvm_class = "regalloc::EvictionModel"};
  for (const auto& [name, all] : tensors)
    options.inputs.push_back({name, {all.dtype(), all.shape().With(0, 1)}});
  doppio::CompileToFiles(model.workspace(), model.InferenceNet({"action"}),
                         folder + "/eviction.c", options);
}

bool Learn(int seed, const std::string& folder) {
  const Random random(seed), unseen_functions = random.Fork(0);
  const auto test = [&](const Chooser& choose) {
    return MeanCost(unseen_functions, kTestFunctions, choose);
  };
  Observations examples, unseen;
  MeanCost(random.Fork(1), kTrainingFunctions, RecordingTeacher(examples));
  const double chance = test(AtRandom(random.Fork(2))),
               teacher = test(RecordingTeacher(unseen));

  Model cloned = Clone(examples, random.Fork(3));
  Actor clone(cloned, "action");
  const auto agreed =
      std::ranges::count_if(unseen, [&](const Observation& seen) {
        return clone.Choose(seen) == LowestSpillWeight(seen);
      });
  const double agreement =
      static_cast<double>(agreed) / static_cast<double>(unseen.size());

  Model improved = Improve(cloned, random.Fork(4));
  Actor learner(improved, "action");
  const double ppo = test(Asking(learner));
  fmt::print("{:4}  {:6.1f}  {:7.1f}  {:6.1f}  {:6.1f}  {:.1f}% of {}\n", seed,
             chance, teacher, test(Asking(clone)), ppo, 100 * agreement,
             unseen.size());
  Export(improved, unseen, folder);
  return teacher < chance && agreement >= 0.95 && ppo < teacher;
}

}  // namespace
}  // namespace regalloc

int main(int argc, char** argv) try {
  const int seeds = argc == 3 ? std::atoi(argv[2]) : 1;
  DOPPIO_ENFORCE((argc == 2 || argc == 3) && seeds > 0,
                 "usage: {} FOLDER [SEEDS]", argv[0]);
  fmt::print("Simulated spill cost of an unseen function\n");
  fmt::print("seed  random  teacher  cloned     PPO  clone agrees\n");
  bool learnt = true;
  for (int seed = 1; seed <= seeds; ++seed)
    learnt &= regalloc::Learn(seed, argv[1]);
  DOPPIO_ENFORCE(learnt, "the policy has not learnt what it should");
  return 0;
} catch (const doppio::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
