// Recurrence: the variants of the recurrent layers that have no kernel.

#include <algorithm>
#include <string>
#include <vector>

#include "doppio/operators/recurrent/forward_loop.h"
#include "doppio/operators/recurrent/plain.h"
#include "doppio/operators/recurrent/samples.h"

namespace doppio::recurrent {
namespace {

struct Recurrence : ForwardLoops {
  std::vector<std::string> names = {};
  std::vector<double> alphas = {}, betas = {};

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

  void ParseArguments() {
    DOPPIO_ENFORCE(!clip || *clip > 0, "clip must be positive, got {}", *clip);
    DOPPIO_ENFORCE(!input_forget || layer.is_lstm(),
                   "only an LSTM has input_forget");
    DOPPIO_ENFORCE(!layer.linear_before_reset || layer.kind == Kind::kGru,
                   "only a GRU has linear_before_reset");
    const int each = activations_each();
    const int64_t count = each * layer.form().directions();
    if (names.empty()) names = UsualActivations();
    DOPPIO_ENFORCE(std::ssize(names) == count,
                   "it needs {} activations, {} for each direction, got {}",
                   count, each, names.size());
    activations = ParseActivations(names, alphas, betas);
  }

  void Expand(Builder& b) const {
    DOPPIO_ENFORCE(layer.is_lstm() || !(b.input(kC0) || b.input(kPeepholes) ||
                                        b.has_output(2)),
                   "only an LSTM has c0, P and c");
    Values results = Write(b);
    results.pop_back();  // The gates.
    b.SetOutputs(results);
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
