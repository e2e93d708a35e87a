// What the recurrent operators and their gradients share: arguments, shapes,
// and the way to the kernels.

#ifndef DOPPIO_OPERATORS_RECURRENT_LAYER_H_
#define DOPPIO_OPERATORS_RECURRENT_LAYER_H_

#include <cstdint>
#include <string_view>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/recurrent.h"

namespace doppio::recurrent {

enum class Kind { kLstm, kGru, kRnn };

// Each operator begins with these inputs. Only an LSTM has c0.
enum InputPort { kX, kW, kR, kB, kLengths, kH0, kC0 };

// For the ports that only an LSTM has.
inline constexpr TensorView kNoPort = {};

struct Layer {
  enum class Activation { kTanh, kRelu };

  std::string_view name() const;
  bool is_lstm() const { return kind == Kind::kLstm; }
  // The sizes without those that come from shapes.
  kernels::RecurrentSizes form() const;

  // X to h0, and with `c0` that too.
  static void DescribeInputs(Schema& s, std::string_view gates, bool c0);
  void DescribeDirection(Schema& s);
  void DescribeArguments(Schema& s);

  // Checks X to c0, and sets `size`. Constant weights are packed for the
  // forward or the backward pass.
  void Prepare(Shapes& s, bool forward);
  Shape y_shape() const;
  Shape state_shape() const;
  Shape gates_shape() const;

  Kind kind;
  kernels::Direction direction = kernels::Direction::kForward;
  bool linear_before_reset = false;
  Activation activation = Activation::kTanh;
  kernels::RecurrentSizes size = {};
};

// The lengths as int64, checked against the steps. Only for local variables.
class CheckedLengths {
 public:
  CheckedLengths(Indices lengths, int64_t steps);
  // Null if none are given.
  const int64_t* data() const { return given_ ? values_.data() : nullptr; }

 private:
  bool given_;
  Scratch<int64_t> values_;
};

template <class T>
kernels::GateWeights<T> WeightsOf(In<T> weights) {
  return {weights.data(), static_cast<const T*>(weights.derived())};
}

}  // namespace doppio::recurrent

#endif  // DOPPIO_OPERATORS_RECURRENT_LAYER_H_
