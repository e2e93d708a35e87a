// A SIMULATION of register allocation. Its functions are random and its costs
// invented, so what is learnt here says nothing about a real compiler.
//
// Live ranges arrive one a step. When no register that a range may use is free,
// it or an occupant is spilt for good, and each use still to come costs its
// block's frequency.

#ifndef DOPPIO_EXAMPLES_REGISTER_ALLOCATION_LEARN_SIMULATOR_H_
#define DOPPIO_EXAMPLES_REGISTER_ALLOCATION_LEARN_SIMULATOR_H_

#include <functional>
#include <vector>

#include "doppio/core/random.h"
#include "observation.h"

namespace regalloc {

struct Use {
  int step;
  Real kind;  // kReads, kWrites or kReadWrites.
};

struct Range {
  int start, end;  // Both included.
  std::vector<Use> uses;
  uint32_t registers;        // A bit for each that it may use.
  int hint;                  // The register that saves a copy.
  int min_stage, max_stage;  // They affect no cost.
  bool rematerializable, is_induction;
  // Cost of all uses over length; infinite if it cannot be spilt.
  float spill_weight;
};

struct Function {
  explicit Function(doppio::Random random);

  std::vector<float> frequency;  // By step.
  std::vector<Range> ranges;     // By the step at which each starts.
};

// Returns the slot to spill, which the mask must allow.
using Chooser = std::function<int(const Observation&, int step)>;

// Returns the cost that each step caused.
std::vector<double> Allocate(const Function& function, const Chooser& choose);

// The teacher, and the usual heuristic.
int LowestSpillWeight(const Observation& seen, int step = 0);

}  // namespace regalloc

#endif  // DOPPIO_EXAMPLES_REGISTER_ALLOCATION_LEARN_SIMULATOR_H_
