// What the policy sees at one eviction: the 21 features of LLVM's learned
// register allocator, for 32 registers and then the range being allocated.

#ifndef DOPPIO_EXAMPLES_REGISTER_ALLOCATION_LEARN_OBSERVATION_H_
#define DOPPIO_EXAMPLES_REGISTER_ALLOCATION_LEARN_OBSERVATION_H_

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "doppio/workspace/policy/slot_policy.h"

namespace regalloc {

inline constexpr int kRegisters = 32, kSlots = kRegisters + 1, kStages = 7;

// In the order of Specs().
enum Integer {
  kMask,
  kIsHint,
  kIsLocal,
  kIsFree,
  kMaxStage,
  kMinStage,
  kIntegers
};
enum Real {
  kReads,
  kWrites,
  kReadWrites,
  kInductionUses,
  kHintWeight,
  kStartFrequency,
  kEndFrequency,
  kHottestFrequency,
  kSize,
  kUses,
  kBrokenHints,
  kRematerializable,
  kUrgent,
  kSpillWeight,
  kReals,
};

struct Observation {
  const void* feature(size_t i) const {
    if (i < kIntegers) return integers[i].data();
    return i < size_t{kIntegers} + kReals ? reals[i - kIntegers].data()
                                          : &progress;
  }

  std::array<std::array<int64_t, kSlots>, kIntegers> integers = {};
  std::array<std::array<float, kSlots>, kReals> reals = {};
  float progress = 0;
};

inline std::vector<doppio::policy::TensorSpec> Specs() {
  using doppio::DType;
  std::vector<doppio::policy::TensorSpec> specs;
  for (const char* name : {"mask", "is_hint", "is_local", "is_free"})
    specs.push_back({name, DType::kInt64, {kSlots}, 0, 1});
  for (const char* name : {"max_stage", "min_stage"})
    specs.push_back({name, DType::kInt64, {kSlots}, 0, kStages - 1});
  for (const char* name :
       {"weighed_reads_by_max", "weighed_writes_by_max",
        "weighed_read_writes_by_max", "weighed_indvars_by_max",
        "hint_weights_by_max", "start_bb_freq_by_max", "end_bb_freq_by_max",
        "hottest_bb_freq_by_max", "liverange_size", "nr_defs_and_uses",
        "nr_broken_hints", "nr_rematerializable", "nr_urgent",
        "use_def_density"})
    specs.push_back({name, DType::kFloat32, {kSlots}, 0});
  specs.push_back({"progress", DType::kFloat32, {}, 0, 1});
  return specs;
}

// The 42-80-40-1 policy. `boundaries` gives the quantiles of the i-th feature.
inline doppio::policy::SlotPolicyOptions PolicyOptions(
    const std::function<std::vector<double>(size_t i)>& boundaries) {
  namespace layers = doppio::layers;
  namespace policy = doppio::policy;
  using layers::Scope;
  using layers::Symbol;
  const auto formula = [](const char* text) {
    return layers::Activation("Formula", {{"formula", text}});
  };
  const auto zeros = [](Scope& s, const Symbol& x) {
    return s.Op("ConstantFill", {x}, {{"extra_shape", {1}}});
  };

  policy::SlotPolicyOptions options;
  for (const policy::TensorSpec& spec : Specs()) {
    const size_t i = options.features.size();
    layers::Layer encoder = policy::Cast();
    if (spec.name == "mask" || spec.name == "nr_urgent") {
      encoder = layers::Lambda(zeros);
    } else if (spec.name.ends_with("_stage")) {
      encoder = layers::Embedding(kStages, 4);
    } else if (spec.name == "progress") {
      encoder = layers::Sequential(
          {policy::Tile(kSlots), policy::Quantile(boundaries(i))});
    } else if (spec.name == "use_def_density") {
      encoder = layers::Lambda([=, quantile = policy::Quantile(boundaries(i))](
                                   Scope&, const Symbol& x) {
        return layers::Concatenate()(
            {policy::Cast()(formula("x -> x == inf")(x)),
             quantile(formula("x -> x == inf ? 1 : x")(x))});
      });
    } else if (spec.dtype == doppio::DType::kFloat32) {
      encoder = policy::Quantile(boundaries(i));
    }
    options.features.push_back({spec, encoder});
  }
  return options;
}

}  // namespace regalloc

#endif  // DOPPIO_EXAMPLES_REGISTER_ALLOCATION_LEARN_OBSERVATION_H_
