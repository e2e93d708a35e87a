#ifndef DOPPIO_WORKSPACE_CHECK_COMPARER_H_
#define DOPPIO_WORKSPACE_CHECK_COMPARER_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/workspace/check/numbers.h"

namespace doppio::check {

// How far results may differ once infinities or NaN go in.
enum class Leeway {
  kNone,
  // Inf - Inf has no right answer: an infinity may stand for the NaN.
  kUndefined,
  // A sum of products may be regrouped: NaN may also stand for an infinity.
  kRegrouped,
  // It may also multiply by zeros of padding: NaN may stand for anything.
  kPadded,
};

// Decides whether two results of one computation differ by more than rounding.
//
// Most agree to a few dozen units in the last place. For the rest it measures
// what rounding can do to each element: how far it moves when the inputs move
// by a few such units, and how much noise the computation has in float64.
class Comparer {
 public:
  // Each of `precise` is the computation, for inputs that have been widened.
  // `inputs` must outlive this.
  Comparer(std::vector<std::string> output_names, const Tensors& inputs,
           std::vector<Function> precise);

  // Throws at the first difference. `source` says where `expected` is from.
  // Returns the number of elements compared.
  int64_t Expect(const Tensors& actual, const Tensors& expected,
                 std::string_view source);
  void ExpectOutput(size_t output, const Tensor& actual, const Tensor& expected,
                    std::string_view source);

  Leeway leeway = Leeway::kNone;
  // Results are taken to be no more precise than this.
  double epsilon = 0;

 private:
  // What rounding can do to the i-th real of an output.
  double Measured(size_t output, size_t i);
  void MeasureUpTo(int probes);
  void Measure(const Function& function, int probes);

  std::vector<std::string> names_;
  const Tensors& inputs_;
  std::vector<Function> precise_;
  std::vector<Reals> measured_;
  std::optional<double> input_size_;
  int probes_ = 0;
};

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_COMPARER_H_
