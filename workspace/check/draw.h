// From an operator's examples to trials.

#ifndef DOPPIO_WORKSPACE_CHECK_DRAW_H_
#define DOPPIO_WORKSPACE_CHECK_DRAW_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/examples.h"
#include "doppio/workspace/check/trial.h"

namespace doppio::check {

// Values for a sample, where `type` is under test and indices are `index_type`.
// Given `levels`, Normal and Uniform floats take only a few values, which are
// the same for all like samples.
Tensor DrawTensor(const Sample& sample, DType type, DType index_type,
                  Random random, std::optional<Random> levels = {});

// One answer to Samples::Size.
struct Pick {
  int64_t low, value;
};

// All that decides a trial.
struct Recipe {
  int64_t seed = 0;
  std::vector<Pick> picks;
  size_t example = 0;
  DType type = DType::kFloat32;
  DType index_type = DType::kInt32;
  bool has_wide_twin = false;
  bool tied = false;
};

// The operator whose examples serve `kind`: itself, or that of which it is the
// gradient.
const OperatorKind& SourceOfExamples(const Registry& registry,
                                     const OperatorKind& kind);

// One seed's recipes: every example in every type, at tiny sizes, at any, at
// the edges of vectors and blocks, with each size in turn zero, and with ties.
std::vector<Recipe> RecipesFor(const OperatorKind& kind, int64_t seed,
                               const CheckOptions& options);

// One trial, or for a gradient operator one for each time that the backward
// pass uses it.
std::vector<Trial> TrialsFor(const Registry& registry, const OperatorKind& kind,
                             const Recipe& recipe);

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_DRAW_H_
