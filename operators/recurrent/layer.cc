#include "doppio/operators/recurrent/layer.h"

#include "doppio/operators/kernels/sequence_mask.h"

namespace doppio::recurrent {
namespace {

template <class T>
void PackIfConstant(Shapes& s, int input, const kernels::GateLayout& layout) {
  if (!s.is_constant(input) || layout.size() == 0) return;
  s.Rearrange(
      input,
      fmt::format("gates {} {} {} {} {:d}", layout.directions, layout.rows,
                  layout.cols, layout.split, layout.transposed),
      CheckedMul(layout.PackedEnd<T>(), sizeof(T)),
      [layout](const Context& ctx, const void* weights, void* packed) {
        layout.Pack(ctx, static_cast<const T*>(weights),
                    static_cast<T*>(packed));
      });
}

}  // namespace

std::string_view Layer::name() const {
  return is_lstm() ? "LSTM" : kind == Kind::kGru ? "GRU" : "RNN";
}

kernels::RecurrentSizes Layer::form() const {
  using kernels::Cell;
  const Cell gru = linear_before_reset ? Cell::kLinearGru : Cell::kGru;
  const Cell rnn = activation == Activation::kTanh ? Cell::kTanh : Cell::kRelu;
  return {is_lstm() ? Cell::kLstm : kind == Kind::kGru ? gru : rnn, direction};
}

void Layer::DescribeInputs(Schema& s, std::string_view gates, bool c0) {
  s.Input("X", "[steps, batch, features]")
      .Input("W", fmt::format("[directions, {}hidden, features]", gates))
      .Input("R", fmt::format("[directions, {}hidden, hidden]", gates))
      .Input("B",
             fmt::format("[directions, 2 * {}hidden]: Wb and then Rb.", gates),
             kOptional)
      .Input("lengths",
             "[batch], each in [0, steps]. Past its length a row gives zeros "
             "and keeps its state, whatever X holds there.",
             kOptional | kNoGradient)
      .Input("h0", "[directions, batch, hidden]. Zeros by default.", kOptional);
  if (c0) s.Input("c0", "Like h0, for an LSTM's C.", kOptional);
}

void Layer::DescribeDirection(Schema& s) {
  s.Arg("direction", &direction, {"forward", "reverse", "bidirectional"},
        "In reverse, each row starts from its own last step. Both directions "
        "have weights and states of their own, the forward ones first.");
}

void Layer::DescribeArguments(Schema& s) {
  s.ExpandsOnDevice();
  DescribeDirection(s);
  if (kind == Kind::kGru) {
    s.Arg("linear_before_reset", &linear_before_reset,
          "1 gives PyTorch's form: n = tanh(X Wn' + Wbn + r (H Rn' + Rbn)).");
  } else if (kind == Kind::kRnn) {
    s.Arg("activation", &activation, {"tanh", "relu"}, "The function f.");
  }
}

void Layer::Prepare(Shapes& s, bool forward) {
  s.ExpectRank(kX, 3);
  s.ExpectRank(kR, 3);
  size = form();
  size.steps = s.input(kX)[0];
  size.batch = s.input(kX)[1];
  size.features = s.input(kX)[2];
  size.hidden = s.input(kR)[2];
  const int64_t directions = size.directions();
  const int64_t both_widths = CheckedMul(2 * size.gates(), size.hidden);
  s.ExpectInput(kR, {directions, size.width(), size.hidden});
  s.ExpectInput(kW, {directions, size.width(), size.features});
  s.ExpectInput(kB, {directions, both_widths});
  s.ExpectInput(kLengths, {size.batch});
  s.ExpectInput(kH0, state_shape());
  if (is_lstm()) s.ExpectInput(kC0, state_shape());
  if (s.has_input(kLengths)) s.MayFail();
  s.SetMultiplyAdds((forward ? 1.0 : 2.0) * size.steps * size.batch *
                    (s.input(kW).size() + s.input(kR).size()));
  const auto pack = s.type() == DType::kFloat32 ? PackIfConstant<float>
                                                : PackIfConstant<double>;
  pack(s, kW, size.w(forward));
  pack(s, kR, size.r(forward));
}

Shape Layer::y_shape() const {
  return {size.steps, size.batch, size.directions() * size.hidden};
}

Shape Layer::state_shape() const {
  return {size.directions(), size.batch, size.hidden};
}

Shape Layer::gates_shape() const {
  return {size.directions(), size.steps, size.batch, size.saved_width()};
}

CheckedLengths::CheckedLengths(Indices lengths, int64_t steps)
    : given_(lengths.present()), values_(given_ ? lengths.size() : 0) {
  for (int64_t i = 0; given_ && i < lengths.size(); ++i) {
    values_[i] = lengths[i];
    if (values_[i] < 0 || values_[i] > steps)
      kernels::FailOnLength(values_[i], i, steps);
  }
}

}  // namespace doppio::recurrent
