// Expansions and gradient rules: both describe one operator in terms of others.
// They see arguments but never shapes or types, since a net is differentiated
// without data; operators such as SumLike settle those later. Whatever turns
// out not to be needed is dropped, so a rule simply emits everything.

#ifndef DOPPIO_CORE_BUILDER_H_
#define DOPPIO_CORE_BUILDER_H_

#include <functional>
#include <string_view>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/export.h"

namespace doppio {

// A tensor within one graph. The default is none: an input left out, or a
// gradient that is zero.
struct Value {
  int id = -1;
  explicit operator bool() const { return id >= 0; }
  bool operator==(const Value&) const = default;
};
using Values = std::vector<Value>;

// Appends operators to a graph. For one thread at a time.
class DOPPIO_EXPORT GraphWriter {
 public:
  // Emits an operator, and returns its first output, or its first `count`.
  // Throws if there is no such operator, or its ports or arguments are wrong.
  Value Op(std::string_view type, const Values& inputs,
           const Arguments& args = {});
  Values Op(std::string_view type, const Values& inputs, const Arguments& args,
            int count);

  // Short for the Formula and SumLike operators, which most rules need:
  // b.SumLike(b.Formula("dy, x -> dy * cos(x)", {dy, x}), x).
  Value Formula(std::string_view formula, const Values& inputs);
  Value SumLike(Value x, Value like);

 protected:
  ~GraphWriter() = default;

 private:
  virtual Values Append(std::string_view type, const Values& inputs,
                        const Arguments& args, int count) = 0;
};

namespace internal {
struct RuleCall;
}  // namespace internal

// What an operator's Expand gets. It is valid during that call alone.
class DOPPIO_EXPORT Builder : public GraphWriter {
 public:
  explicit Builder(internal::RuleCall& call) : call_(call) {}
  virtual ~Builder() = default;

  int num_inputs() const;
  int num_outputs() const;
  Value input(int i) const;  // None if it is left out.
  const Values& inputs() const;
  bool has_output(int i) const;
  // As they were given, to pass on.
  const Arguments& args() const;

  // Emits a Scan, and returns the last carried values and then the stacked
  // ones. `step` is called once to write the body. It gets the body's own
  // values for the carried ones, a row of each scanned one, and the captured
  // ones, and may use no others. It returns the next carried values, and then
  // the rows to stack.
  using Step = std::function<Values(GraphWriter& body, const Values& inputs)>;
  Values Scan(const Values& carried, const Values& scanned,
              const Values& captured, const Step& step, bool reverse = false);

  // Sets an output of the operator being expanded. An Expand that sets none
  // declines: the operator stays as it is.
  void SetOutput(int i, Value value);
  void SetOutputs(const Values& values);

 protected:
  internal::RuleCall& call_;

 private:
  Values Append(std::string_view type, const Values& inputs,
                const Arguments& args, int count) override;
};

// What an operator's Gradient gets. A rule must read every gradient that
// arrives and set every one that is wanted. Otherwise the backward pass is
// refused: nothing is dropped silently.
class DOPPIO_EXPORT GradientBuilder : public Builder {
 public:
  using Builder::Builder;

  // An optional output that the net left out is computed after all.
  Value output(int i);
  bool has_output_grad(int i) const;
  // Zeros if none arrives.
  Value output_grad(int i);
  bool wants_input_grad(int i) const;

  // The gradient has the input's shape and type. Value() says that it is zero.
  void SetInputGrad(int i, Value gradient);
  // For the first inputs, in order.
  void SetInputGrads(const Values& gradients);

 private:
  using Builder::SetOutput;
  using Builder::SetOutputs;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_BUILDER_H_
