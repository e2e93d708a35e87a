#include "simulator.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "doppio/core/error.h"

namespace regalloc {
namespace {

constexpr int kRanges = 80, kLongest = 120, kBlockLength = 8;
constexpr float kRematerializedCost = 0.25F, kCopyCost = 0.1F;

using Slots = std::array<const Range*, kSlots>;

float SpillCost(const Function& function, const Range& range, int from) {
  float cost = 0;
  for (const Use& use : range.uses) {
    if (use.step >= from)
      cost +=
          function.frequency[use.step] * (use.kind == kReadWrites ? 2.F : 1.F);
  }
  return range.rematerializable ? kRematerializedCost * cost : cost;
}

// Features describe what is left of a range, except for its spill weight.
void Describe(const Function& function, const Range& range, int slot, int step,
              Observation& seen) {
  const auto real = [&](Real feature) -> float& {
    return seen.reals[feature][slot];
  };
  seen.integers[kIsLocal][slot] =
      range.start / kBlockLength == range.end / kBlockLength;
  seen.integers[kMinStage][slot] = range.min_stage;
  seen.integers[kMaxStage][slot] = range.max_stage;
  for (const Use& use : range.uses) {
    if (use.step < step) continue;
    const float frequency = function.frequency[use.step];
    real(use.kind) += frequency;
    if (range.is_induction) real(kInductionUses) += frequency;
    real(kHottestFrequency) = std::max(real(kHottestFrequency), frequency);
    real(kUses) += 1;
  }
  real(kBrokenHints) = range.hint == slot;
  real(kHintWeight) = real(kBrokenHints) * function.frequency[range.start];
  real(kStartFrequency) = function.frequency[range.start];
  real(kEndFrequency) = function.frequency[range.end];
  real(kSize) = static_cast<float>(range.end - step + 1);
  real(kRematerializable) = range.rematerializable;
  real(kUrgent) = std::isinf(range.spill_weight);
  real(kSpillWeight) = range.spill_weight;
}

Observation Observe(const Function& function, const Slots& slots, int step) {
  const Range& arriving = *slots[kRegisters];
  Observation seen;
  seen.progress = static_cast<float>(step) / kRanges;
  for (int slot = 0; slot < kSlots; ++slot) {
    seen.integers[kIsHint][slot] = slot == arriving.hint;
    seen.integers[kIsFree][slot] = !slots[slot];
    if (!slots[slot]) continue;
    seen.integers[kMask][slot] =
        (slot == kRegisters || (arriving.registers >> slot & 1)) &&
        std::isfinite(slots[slot]->spill_weight);
    Describe(function, *slots[slot], slot, step, seen);
  }
  for (int feature = kReads; feature <= kHottestFrequency; ++feature) {
    const float most = std::ranges::max(seen.reals[feature]);
    for (float& x : seen.reals[feature]) x = most > 0 ? x / most : 0;
  }
  return seen;
}

}  // namespace

Function::Function(doppio::Random random) {
  uint64_t draws = 0;
  const auto below = [&](int count) {
    return static_cast<int>(random.Below(draws++, count));
  };
  const auto uniform = [&] { return random.Uniform(draws++); };
  while (frequency.size() < kRanges + kLongest) {
    frequency.insert(frequency.end(), kBlockLength,
                     static_cast<float>(std::pow(8, uniform())));
  }
  for (int start = 0; start < kRanges; ++start) {
    const bool temporary = below(12) == 0;
    const int length = temporary ? 1 : 10 + below(kLongest - 10);
    Range range = {.start = start, .end = start + length};
    range.uses = {{start, kWrites}, {range.end, kReads}};
    for (int more = temporary ? 0 : below(7); more > 0; --more)
      range.uses.push_back(
          {start + below(length), below(6) ? kReads : kReadWrites});
    // Some ranges live across a call, which clobbers a quarter of the
    // registers.
    range.registers = below(3) ? ~0U : ~0U << kRegisters / 4;
    range.hint = below(kRegisters);
    range.min_stage = below(kStages);
    range.max_stage = range.min_stage + below(kStages - range.min_stage);
    range.rematerializable = below(8) == 0;
    range.is_induction = below(8) == 0;
    range.spill_weight = temporary ? INFINITY
                                   : SpillCost(*this, range, start) /
                                         static_cast<float>(length + 25);
    ranges.push_back(range);
  }
}

std::vector<double> Allocate(const Function& function, const Chooser& choose) {
  std::vector<double> costs(function.ranges.size());
  Slots slots = {};
  for (const Range& range : function.ranges) {
    const int step = range.start;
    uint32_t free = 0;
    for (int r = 0; r < kRegisters; ++r) {
      if (slots[r] && slots[r]->end < step) slots[r] = nullptr;
      if (!slots[r]) free |= range.registers & 1U << r;
    }
    int slot = free >> range.hint & 1 ? range.hint : std::countr_zero(free);
    if (free == 0) {
      slots[kRegisters] = &range;
      const Observation seen = Observe(function, slots, step);
      slot = choose(seen, step);
      DOPPIO_ENFORCE(seen.integers[kMask].at(slot), "slot {} is masked", slot);
      costs[step] = SpillCost(function, *slots[slot], step);
      if (slots[slot]->hint == slot)
        costs[step] += kCopyCost * function.frequency[step];
    }
    slots[slot] = &range;
  }
  return costs;
}

int LowestSpillWeight(const Observation& seen, int /*step*/) {
  const auto& weights = seen.reals[kSpillWeight];
  int best = -1;
  for (int slot = 0; slot < kSlots; ++slot) {
    if (seen.integers[kMask][slot] &&
        (best < 0 || weights[slot] < weights[best]))
      best = slot;
  }
  return best;
}

}  // namespace regalloc
