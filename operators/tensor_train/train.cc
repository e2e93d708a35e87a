#include "doppio/operators/tensor_train/train.h"

#include <numeric>

#include "doppio/core/error.h"

namespace doppio::tensor_train {
namespace {

int64_t ProductOf(const std::vector<int64_t>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, CheckedMul);
}

}  // namespace

void Train::Describe(Schema& s) {
  s.Arg("inp_sizes", &inp_sizes,
        "Factors of the input's width, one for each core.")
      .Required()
      .Arg("out_sizes", &out_sizes, "Factors of the output's width, as many.")
      .Required()
      .Arg("tt_ranks", &tt_ranks,
           "One more than there are cores, with 1 at both ends.")
      .Required();
}

Arguments Train::ToArguments() const {
  return {{"inp_sizes", inp_sizes},
          {"out_sizes", out_sizes},
          {"tt_ranks", tt_ranks}};
}

void Train::Check() const {
  DOPPIO_ENFORCE(!inp_sizes.empty() && out_sizes.size() == inp_sizes.size() &&
                     tt_ranks.size() == inp_sizes.size() + 1,
                 "inp_sizes, out_sizes and tt_ranks must have d, d and d + 1 "
                 "entries with d > 0, got {}, {} and {}",
                 inp_sizes.size(), out_sizes.size(), tt_ranks.size());
  for (const Argument& list : ToArguments()) {
    for (const int64_t size : list.ints())
      DOPPIO_ENFORCE(size > 0, "{} must be positive, got {}", list.name(),
                     list.ToString());
  }
  DOPPIO_ENFORCE(tt_ranks.front() == 1 && tt_ranks.back() == 1,
                 "tt_ranks must begin and end with 1, got {} and {}",
                 tt_ranks.front(), tt_ranks.back());
}

int64_t Train::inputs() const { return ProductOf(inp_sizes); }

int64_t Train::outputs() const { return ProductOf(out_sizes); }

int64_t Train::parameters() const {
  int64_t total = 0;
  for (const Contraction& step : Steps())
    total = CheckedAdd(total, CheckedMul(step.k, step.m));
  return total;
}

double Train::multiply_adds() const {
  double total = 0, width = static_cast<double>(inputs());
  for (const Contraction& step : Steps()) {
    total += width * step.m;
    width = width / step.k * step.m;
  }
  return total;
}

std::vector<Contraction> Train::Steps() const {
  std::vector<Contraction> steps;
  int64_t done = 1;
  for (int k = length() - 1; k >= 0; --k) {
    steps.push_back({CheckedMul(inp_sizes[k], tt_ranks[k + 1]),
                     CheckedMul(tt_ranks[k], out_sizes[k]), done});
    done = CheckedMul(done, out_sizes[k]);
  }
  return steps;
}

}  // namespace doppio::tensor_train
