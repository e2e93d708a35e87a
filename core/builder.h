// Expansions and gradient rules: both describe one operator in terms of others.
// They see arguments but never shapes or types, since a net is differentiated
// without data; operators such as SumLike settle those later. Whatever turns
// out not to be needed is dropped, so a rule simply emits everything.

#ifndef DOPPIO_CORE_BUILDER_H_
#define DOPPIO_CORE_BUILDER_H_

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/argument.h"

namespace doppio {

// A tensor within one Builder. The default is none: an input left out, or a
// gradient that is zero.
struct Value {
  int id = -1;
  explicit operator bool() const { return id >= 0; }
  bool operator==(const Value&) const = default;
};
using Values = std::vector<Value>;

class Builder {
 public:
  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  int num_outputs() const { return static_cast<int>(outputs_.size()); }
  Value input(int i) const { return i < num_inputs() ? inputs_[i] : Value(); }
  const Values& inputs() const { return inputs_; }
  bool has_output(int i) const { return i < num_outputs() && outputs_[i]; }
  // As they were given, to pass on.
  const Arguments& args() const { return args_; }

  // Emits an operator, and returns its first output, or its first `count`.
  Value Op(std::string_view type, const Values& inputs,
           const Arguments& args = {});
  Values Op(std::string_view type, const Values& inputs, const Arguments& args,
            int count);

  // Short for the Formula and SumLike operators, which most rules need:
  // b.SumLike(b.Formula("dy, x -> dy * cos(x)", {dy, x}), x).
  Value Formula(std::string_view formula, const Values& inputs);
  Value SumLike(Value x, Value like);

  // Sets an output of the operator being expanded. An Expand that sets none
  // declines: the operator stays as it is.
  void SetOutput(int i, Value value);
  void SetOutputs(const Values& values);

  // The rest is the graph's side.

  struct Emitted {
    std::string type;
    Values inputs, outputs;
    Arguments args;
  };

  // New values are numbered from `next_id` on.
  Builder(Values inputs, Values outputs, Arguments args, int next_id);
  const std::vector<Emitted>& emitted() const { return emitted_; }
  const Values& results() const { return results_; }
  int next_id() const { return next_id_; }

 protected:
  Values inputs_, outputs_;
  int next_id_;

 private:
  Arguments args_;
  std::vector<Emitted> emitted_;
  Values results_;
};

// A rule must read every gradient that arrives and set every one that is
// wanted. Otherwise the backward pass is refused: nothing is dropped silently.
class GradientBuilder : public Builder {
 public:
  // An optional output that the net left out is computed after all.
  Value output(int i);
  bool has_output_grad(int i) const {
    return i < static_cast<int>(output_grads_.size()) && output_grads_[i];
  }
  // Zeros if none arrives.
  Value output_grad(int i);
  bool wants_input_grad(int i) const { return i < num_inputs() && wanted_[i]; }

  // The gradient has the input's shape and type. Value() says that it is zero.
  void SetInputGrad(int i, Value gradient);
  // For the first inputs, in order.
  void SetInputGrads(const Values& gradients);

  // The rest is the graph's side.

  GradientBuilder(Values inputs, Values outputs, Values output_grads,
                  std::vector<bool> wanted, Arguments args, int next_id);
  const Values& outputs() const { return outputs_; }
  const Values& input_grads() const { return input_grads_; }
  bool was_read(int output) const { return read_[output]; }
  bool was_set(int input) const { return set_[input]; }

 private:
  using Builder::SetOutput;
  using Builder::SetOutputs;

  Values output_grads_, input_grads_;
  std::vector<bool> wanted_, read_, set_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_BUILDER_H_
