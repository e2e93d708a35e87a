// Recurrence: the variants of the recurrent layers that have no kernel.

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "doppio/operators/recurrent/activations.h"
#include "doppio/operators/recurrent/directions.h"
#include "doppio/operators/recurrent/layer.h"
#include "doppio/operators/recurrent/plain.h"
#include "doppio/operators/recurrent/samples.h"

namespace doppio::recurrent {
namespace {

constexpr int kPeepholes = kC0 + 1;
// An LSTM's third activation takes C, which `clip` does not limit.
constexpr int kClippedActivations = 2;

struct Recurrence {
  Layer layer = {Kind::kLstm};
  std::vector<std::string> names = {};
  std::vector<double> alphas = {}, betas = {};
  std::optional<double> clip = {};
  bool input_forget = false;
  std::vector<CellActivation> activations = {};

  // What a step works on. `x` holds the gates of X W' + Wb.
  struct StepValues {
    GraphWriter& g;
    int direction;
    Value h, c;
    Values x;
    Value r, r_bias, peepholes;
  };

  void Describe(Schema& s) {
    s.Doc(
        "LSTM, GRU or RNN with ONNX's further options: other activations, "
        "clipping, peepholes and coupled gates. It is a Scan of ordinary "
        "operators, and so slower than those three.");
    Layer::DescribeInputs(s, "gates * ", /*c0=*/true);
    s.Input("P",
            "[directions, 3 * hidden]. An LSTM adds P C to its gates i, o and "
            "f, where o sees the new C.",
            kOptional)
        .Output("Y", "[steps, batch, directions * hidden]", kOptional)
        .Output("h", "Like h0: H after the last step.", kOptional)
        .Output("c", "The same for an LSTM's C.", kSwitch)
        .Arg("cell", &layer.kind, {"lstm", "gru", "rnn"}, "Which layer.");
    layer.DescribeDirection(s);
    s.Arg("linear_before_reset", &layer.linear_before_reset, "As for GRU.")
        .Arg("activations", &names,
             "For each direction, those of an LSTM's gates, its g and its C; "
             "of a GRU's gates and its n; or of an RNN. Each is sigmoid, tanh, "
             "relu, softsign, softplus, leakyrelu, thresholdedrelu, elu, "
             "hardsigmoid, affine or scaledtanh. By default the usual ones.")
        .Arg("activation_alpha", &alphas,
             "For those that have an alpha, in order.")
        .Arg("activation_beta", &betas, "The same for beta.")
        .Arg("clip", &clip,
             "Limits each gate to [-clip, clip] before its activation.")
        .Arg("input_forget", &input_forget, "Whether an LSTM's f is 1 - i.");
  }

  int activations_each() const {
    return layer.is_lstm() ? 3 : layer.kind == Kind::kGru ? 2 : 1;
  }

  void ParseArguments() {
    DOPPIO_ENFORCE(!clip || *clip > 0, "clip must be positive, got {}", *clip);
    DOPPIO_ENFORCE(!input_forget || layer.is_lstm(),
                   "only an LSTM has input_forget");
    DOPPIO_ENFORCE(!layer.linear_before_reset || layer.kind == Kind::kGru,
                   "only a GRU has linear_before_reset");
    const int each = activations_each();
    const int64_t count = each * layer.form().directions();
    if (names.empty()) {
      for (int64_t i = 0; i < count; ++i) {
        names.emplace_back(each > 1 && i % each == 0 ? "sigmoid" : "tanh");
      }
    }
    DOPPIO_ENFORCE(std::ssize(names) == count,
                   "it needs {} activations, {} for each direction, got {}",
                   count, each, names.size());
    activations = ParseActivations(names, alphas, betas);
  }

  Value Activate(const StepValues& v, int k, Value x) const {
    if (clip && k < kClippedActivations) {
      x = v.g.Formula(
          fmt::format("x -> x < -{0} ? -{0} : x > {0} ? {0} : x", *clip), {x});
    }
    return v.g.Formula(
        activations[v.direction * activations_each() + k].formula, {x});
  }

  // A gate's part of `state` R' + Rb.
  Value FromState(const StepValues& v, int gate, Value state) const {
    const int gates = layer.form().gates();
    return v.g.Op("FC",
                  {state, v.g.Op("Split", {v.r}, {{"axis", 0}}, gates)[gate],
                   SplitGates(v.g, v.r_bias, gates)[gate]});
  }
  Value GateSum(const StepValues& v, int gate, Value state) const {
    return v.g.Op("Add", {v.x[gate], FromState(v, gate, state)});
  }

  // The next H and C.
  Values WriteLstmStep(const StepValues& v) const {
    const auto gate = [&](int k, Value c) {
      const Value sum = GateSum(v, k, v.h);
      if (!v.peepholes) return Activate(v, 0, sum);
      return Activate(
          v, 0,
          v.g.Formula("sum, p, c -> sum + p * c",
                      {sum, SplitGates(v.g, v.peepholes, 3)[k], c}));
    };
    const Value i = gate(0, v.c);
    const Value f =
        input_forget ? v.g.Formula("i -> 1 - i", {i}) : gate(2, v.c);
    const Value c =
        v.g.Formula("f, c, i, g -> f * c + i * g",
                    {f, v.c, i, Activate(v, 1, GateSum(v, 3, v.h))});
    return {v.g.Op("Mul", {gate(1, c), Activate(v, 2, c)}), c};
  }

  Values WriteGruStep(const StepValues& v) const {
    const Value z = Activate(v, 0, GateSum(v, 0, v.h)),
                r = Activate(v, 0, GateSum(v, 1, v.h));
    const Value sum = layer.linear_before_reset
                          ? v.g.Formula("x, r, q -> x + r * q",
                                        {v.x[2], r, FromState(v, 2, v.h)})
                          : GateSum(v, 2, v.g.Op("Mul", {r, v.h}));
    return {v.g.Formula("z, n, h -> (1 - z) * n + z * h",
                        {z, Activate(v, 1, sum), v.h})};
  }

  // Returns the last states and then Y. `captured` is R, Rb and perhaps P.
  Values WriteLoop(Builder& b, int d, const Values& states, Value x,
                   Value running, const Values& captured) const {
    const size_t count = states.size();
    const auto step = [&](GraphWriter& g, const Values& in) {
      const Value is_running = in[count + 1];
      const StepValues v = {
          .g = g,
          .direction = d,
          .h = in[0],
          .c = layer.is_lstm() ? in[1] : Value(),
          .x = SplitGates(g, in[count], layer.form().gates()),
          .r = in[count + 2],
          .r_bias = in[count + 3],
          .peepholes = b.input(kPeepholes) ? in.back() : Value()};
      Values next = layer.is_lstm() ? WriteLstmStep(v)
                    : layer.kind == Kind::kGru
                        ? WriteGruStep(v)
                        : Values{Activate(v, 0, GateSum(v, 0, v.h))};
      next.push_back(Masked(g, is_running, next[0]));
      for (size_t i = 0; i < count; ++i) {
        next[i] = Advanced(g, is_running, next[i], in[i]);
      }
      return next;
    };
    return b.Scan(states, {x, running}, captured, step,
                  layer.form().is_reversed(d));
  }

  void Expand(Builder& b) const {
    DOPPIO_ENFORCE(layer.is_lstm() || !(b.input(kC0) || b.input(kPeepholes) ||
                                        b.has_output(2)),
                   "only an LSTM has c0, P and c");
    const int directions = static_cast<int>(layer.form().directions());
    const int count = layer.is_lstm() ? 2 : 1;
    // The usual layer checks the shapes and gives those of the results. Nothing
    // reads its values, so it never runs.
    Values usual_inputs = b.inputs();
    usual_inputs.resize(kH0 + count);
    const Argument* direction = b.args().Find("direction");
    const Values like =
        b.Op(layer.name(), usual_inputs,
             direction ? Arguments{*direction} : Arguments(), 2);
    const Value running =
        b.Op("SequenceMask", {b.input(kX), b.input(kLengths)});
    const Value x = Masked(b, running, b.input(kX));
    std::vector<Values> parts(count + 1);
    for (int d = 0; d < directions; ++d) {
      const auto own = [&](Value all) {
        return OfDirection(b, all, d, directions);
      };
      const Value r = own(b.input(kR));
      // Only its shape is used.
      const Value gates =
          b.Op("ReduceSum", {r}, {{"axes", {1}}, {"keepdims", 0}});
      const Values bias = b.input(kB) ? SplitGates(b, own(b.input(kB)), 2)
                                      : Values(2, b.Op("FillLike", {gates}));
      Values states, captured = {r, bias[1]};
      for (int i = kH0; i < kH0 + count; ++i) {
        states.push_back(
            own(b.input(i) ? b.input(i) : b.Op("FillLike", {like[1]})));
      }
      if (b.input(kPeepholes)) {
        const Value unit = SplitGates(b, gates, 4)[0];
        captured.push_back(b.Op("EnsureLike", {own(b.input(kPeepholes)),
                                               JoinGates(b, Values(3, unit))}));
      }
      const Values loop =
          WriteLoop(b, d, states,
                    b.Op("FC", {x, own(b.input(kW)), bias[0]}, {{"axis", 2}}),
                    running, captured);
      for (int i = 0; i <= count; ++i) parts[i].push_back(loop[i]);
    }
    b.SetOutput(0, b.Op("EnsureLike", {JoinGates(b, parts[count]), like[0]}));
    for (int i = 0; i < count; ++i) {
      b.SetOutput(1 + i,
                  b.Op("EnsureLike", {StackDirections(b, parts[i]), like[1]}));
    }
  }

  void Reference(In<double> x, In<double> w, In<double> r, In<double> b,
                 Indices lengths, In<double> h0, In<double> c0, In<double> p,
                 Result<double> y, Result<double> h, Result<double> c) const {
    const auto activate = [&](int64_t d, int k, double z) {
      if (clip && k < kClippedActivations) z = std::clamp(z, -*clip, *clip);
      return activations[d * activations_each() + k].plain(z);
    };
    Tensor gates;
    PlainLayer{layer.form(), x,  w, r,        b,           lengths,
               h0,           c0, p, activate, input_forget}
        .Run(y, h, c, Result<double>(&gates));
  }

  void Examples(Samples& s) const {
    using enum kernels::Cell;
    using enum kernels::Direction;
    using Names = std::vector<std::string>;
    using Numbers = std::vector<double>;
    const int64_t steps = s.Size(0, 3), batch = s.Size(0, 3),
                  hidden = s.Size(1, 4);
    const auto add = [&](std::string_view name, kernels::Cell cell,
                         kernels::Direction direction,
                         const Arguments& args) -> Example& {
      return AddLayerExample(s, name,
                             {cell, direction, steps, batch, 2, hidden}, args);
    };
    add("peepholes", kLstm, kBidirectional, {{"clip", 1.5}})
        .Outputs(3)
        .inputs.push_back(Uniform({2, 3 * hidden}, -1, 1));
    add("coupled", kLstm, kForward,
        {{"input_forget", 1},
         {"activations", Names{"hardsigmoid", "softsign", "scaledtanh"}},
         {"activation_alpha", Numbers{0.3, 1.5}},
         {"activation_beta", Numbers{0.4, 0.5}}})
        .inputs.resize(kB);
    add("GRU", kGru, kReverse,
        {{"cell", "gru"}, {"activations", Names{"sigmoid", "elu"}}});
    add("linear GRU", kLinearGru, kForward,
        {{"cell", "gru"},
         {"linear_before_reset", 1},
         {"activations", Names{"affine", "softplus"}},
         {"activation_alpha", Numbers{0.1}},
         {"activation_beta", Numbers{0.5}}});
    add("RNN", kTanh, kBidirectional,
        {{"cell", "rnn"}, {"activations", Names{"leakyrelu", "relu"}}});
    const Sample one = Given({1, 1, 1}, {1});
    s.Add("on paper", {Given({3, 1, 1}, {0.5, 2, 3}), one, one},
          {{"cell", "rnn"},
           {"activations", Names{"thresholdedrelu"}},
           {"clip", 4}})
        .Gives({Given({3, 1, 1}, {0, 2, 4})});
    add("unknown", kTanh, kForward,
        {{"cell", "rnn"}, {"activations", Names{"swish"}}})
        .Fails("\"swish\" is not supported");
    add("too few", kLstm, kForward, {{"activations", Names{"tanh"}}})
        .Fails("needs 3 activations");
    add("short B", kLstm, kForward, {}).Fails("B must be").inputs[kB] =
        Normal({1, 2});
  }
};

}  // namespace

void RegisterRecurrence(Registry& r) { r.AddReal<Recurrence>("Recurrence"); }

}  // namespace doppio::recurrent
