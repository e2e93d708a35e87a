// An operator's examples: all that the checker needs to test it.

#ifndef DOPPIO_CORE_EXAMPLES_H_
#define DOPPIO_CORE_EXAMPLES_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/export.h"
#include "doppio/core/shape.h"
#include "doppio/core/tensor.h"

namespace doppio {

// How to draw one input. It has the type under test unless it says otherwise.
struct DOPPIO_EXPORT Sample {
  enum class Kind {
    kAbsent,
    kNormal,
    kUniform,
    kIntegers,
    kPositiveDefinite,
    kWellConditioned,
    kGiven,
  };

  // Of this type, whichever is under test.
  [[nodiscard]] Sample As(DType type) const;
  // Of the real type that goes with the one under test.
  [[nodiscard]] Sample Real() const;
  // Edits the drawn values, which are float64, complex128 or int64 by then.
  [[nodiscard]] Sample Then(void (*function)(Tensor&)) const;

  Kind kind = Kind::kAbsent;
  Shape shape;
  double low = 0, high = 0;
  std::vector<double> values;
  std::optional<DType> dtype;
  bool real = false;
  void (*edit)(Tensor&) = nullptr;
};

// An optional input that is left out.
DOPPIO_EXPORT Sample Absent();
// Any values will do: the checker also tries NaN, infinities and huge numbers.
DOPPIO_EXPORT Sample Normal(const Shape& shape);
// Values that must stay in [low, high).
DOPPIO_EXPORT Sample Uniform(const Shape& shape, double low, double high);
// Indices or labels in [low, high), tried as int32 and int64.
DOPPIO_EXPORT Sample Integers(const Shape& shape, int64_t low, int64_t high);
DOPPIO_EXPORT Sample Booleans(const Shape& shape);
// [..., n, n]. The second is not symmetric, and its triangles are well
// conditioned too.
DOPPIO_EXPORT Sample PositiveDefinite(const Shape& shape);
DOPPIO_EXPORT Sample WellConditioned(const Shape& shape);
// These very values; those of GivenIntegers are tried as int32 and int64.
DOPPIO_EXPORT Sample Given(const Shape& shape, std::vector<double> values);
DOPPIO_EXPORT Sample GivenIntegers(const std::vector<int64_t>& values);

struct DOPPIO_EXPORT Example {
  // The number of outputs. By default all that the schema has, but for those
  // marked kSwitch, and one for a variadic port.
  Example& Outputs(int count);
  // It must be refused, with these words in the message.
  Example& Fails(std::string_view words);
  // The first outputs, worked out on paper, as Given samples.
  Example& Gives(std::vector<Sample> outputs);
  // It suits only these of the operator's types.
  Example& Only(std::initializer_list<DType> types);

  std::string name;
  std::vector<Sample> inputs;
  Arguments args;
  std::optional<int> num_outputs;
  std::string refusal;
  std::vector<Sample> expected;
  std::vector<DType> types;
};

// Gathers the examples. The checker calls Examples many times, with other
// sizes: at random, and smaller ones to shrink a failure.
class DOPPIO_EXPORT Samples {
 public:
  // A size in [low, high]. Let ranges cross vector widths and block edges, and
  // start them at 0 where an empty input is valid.
  int64_t Size(int64_t low, int64_t high);

  Example& Add(std::string_view name, std::initializer_list<Sample> inputs,
               const Arguments& args = {});

  // The rest is the checker's side.

  explicit Samples(std::function<int64_t(int64_t low, int64_t high)> pick);
  const std::deque<Example>& examples() const { return examples_; }

 private:
  std::function<int64_t(int64_t, int64_t)> pick_;
  std::deque<Example> examples_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_EXAMPLES_H_
