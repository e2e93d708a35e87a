// LSTM, GRU and RNN.

#include <string_view>
#include <vector>

#include "doppio/operators/recurrent/forward_loop.h"
#include "doppio/operators/recurrent/layer.h"
#include "doppio/operators/recurrent/plain.h"
#include "doppio/operators/recurrent/samples.h"

namespace doppio::recurrent {
namespace {

struct ManualEntry {
  std::string_view doc, gates, saved;
};

// In the order of Kind.
constexpr ManualEntry kManualEntries[] = {
    {.doc =
         "A long short-term memory over whole sequences, with ONNX's weights. "
         "A step cuts X W' + Wb + H R' + Rb into the gates i, o, f and g, "
         "takes "
         "the sigmoid of the first three and the tanh of g, and sets C = f C + "
         "i g and H = o tanh(C).",
     .gates = "4 * ",
     .saved = "5 * hidden]: i, o, f, g and C"},
    {.doc =
         "A gated recurrent unit over whole sequences, with ONNX's weights, "
         "whose gates are z, r and n. A step takes z and r as the sigmoid of X "
         "W' + Wb + H R' + Rb, and n = tanh(X Wn' + Wbn + (r H) Rn' + Rbn), "
         "and "
         "sets H = (1 - z) n + z H.",
     .gates = "3 * ",
     .saved = "4 * hidden]: z, r, n and either r H or, with "
              "linear_before_reset, H Rn' + Rbn"},
    {.doc =
         "A simple recurrent layer over whole sequences, with ONNX's weights. "
         "A step sets H = f(X W' + Wb + H R' + Rb).",
     .gates = "",
     .saved = "hidden]: H"}};

struct Lstm {
  Layer layer;

  // After Y and the states.
  int gates_port() const { return layer.is_lstm() ? 3 : 2; }

  void Describe(Schema& s) {
    const ManualEntry& entry = kManualEntries[static_cast<int>(layer.kind)];
    s.Doc(entry.doc);
    Layer::DescribeInputs(s, entry.gates, layer.is_lstm());
    s.Output("Y", "[steps, batch, directions * hidden]: H after each step.",
             kOptional)
        .Output("h", "Like h0: H after the last step.", kOptional);
    if (layer.is_lstm()) s.Output("c", "The same for C.", kOptional);
    s.Output(
        "gates",
        fmt::format("[directions, steps, batch, {}, for the backward pass.",
                    entry.saved),
        kOptional);
    layer.DescribeArguments(s);
  }

  void Prepare(Shapes& s) {
    layer.Prepare(s, /*forward=*/true);
    s.SetOutput(0, layer.y_shape());
    for (int state = 1; state < gates_port(); ++state) {
      s.SetOutput(state, layer.state_shape());
      s.AllowInPlace(kH0 + state - 1, state);
    }
    s.SetOutput(gates_port(), layer.gates_shape());
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> w, In<T> r, In<T> b,
           Indices lengths, In<T> h0, In<T> c0, Out<T> y, Out<T> h, Out<T> c,
           Out<T> gates) const {
    const CheckedLengths checked(lengths, layer.size.steps);
    kernels::Recurrent<T>(ctx, layer.size,
                          {x.data(), WeightsOf(w), WeightsOf(r), checked.data(),
                           h0.data(), c0.data()},
                          b.data(),
                          {y.data(), gates.data(), h.data(), c.data()});
  }

  void Expand(Builder& b) const {
    ForwardLoops loops = {layer};
    loops.activations = ParseActivations(loops.UsualActivations(), {}, {});
    b.SetOutputs(loops.Write(b));
  }

  void Gradient(GradientBuilder& g) const {
    const int states = gates_port() - 1;
    Values inputs = g.inputs();
    inputs.resize(kH0 + states);
    inputs.push_back(g.output(0));
    inputs.push_back(g.output(gates_port()));
    for (int i = 0; i <= gates_port(); ++i) {
      inputs.push_back(g.has_output_grad(i) ? g.output_grad(i) : Value());
    }
    Values gradients = g.Op(fmt::format("{}Gradient", layer.name()), inputs,
                            g.args(), kLengths + states);
    gradients.insert(gradients.begin() + kLengths, Value());
    g.SetInputGrads(gradients);
  }

  void Reference(In<double> x, In<double> w, In<double> r, In<double> b,
                 Indices lengths, In<double> h0, In<double> c0,
                 Result<double> y, Result<double> h, Result<double> c,
                 Result<double> gates) const {
    PlainLayer{layer.form(), x, w, r, b, lengths, h0, c0}.Run(y, h, c, gates);
  }

  void Examples(Samples& s) const {
    using enum kernels::Direction;
    Layer variant = layer;
    Arguments args;
    const auto add = [&](std::string_view name, kernels::Direction direction,
                         int64_t steps, int64_t batch, int64_t features,
                         int64_t hidden) -> Example& {
      return AddLayerExample(
          s, name,
          {variant.form().cell, direction, steps, batch, features, hidden},
          args);
    };
    const int64_t steps = s.Size(0, 4), batch = s.Size(0, 5),
                  features = s.Size(0, 6), hidden = s.Size(0, 19);
    AddPaperExample(s);
    add("only weights", kForward, steps, batch, features, hidden)
        .inputs.resize(kB);
    add("reverse", kReverse, 3, 2, 2, 3).inputs[kLengths] = Absent();
    add("both ways", kBidirectional, steps, batch, 3, hidden);
    add("one wide step", kForward, 1, 1, 5, s.Size(1, 36)).inputs[kLengths] =
        Absent();
    add("several blocks", kBidirectional, 5, s.Size(36, 48), 1, 1);
    add("too long", kForward, 3, 2, 1, 1)
        .Fails("lengths[1] is 4")
        .inputs[kLengths] = GivenIntegers({3, 4});
    add("negative", kForward, 3, 1, 1, 1)
        .Fails("lengths[0] is -1")
        .inputs[kLengths] = GivenIntegers({-1});
    add("other features", kForward, 1, 1, 2, 1).Fails("W must be").inputs[kX] =
        Normal({1, 1, 3});
    add("one state short", kBidirectional, 1, 1, 1, 1)
        .Fails("h0 must be [2, 1, 1]")
        .inputs[kH0] = Normal({1, 1, 1});
    if (layer.is_lstm()) return;
    variant.linear_before_reset = true;
    variant.activation = Layer::Activation::kRelu;
    args = {layer.kind == Kind::kGru ? Argument("linear_before_reset", 1)
                                     : Argument("activation", "relu")};
    add("the other form", kBidirectional, steps, batch, features, hidden);
  }

  // Two steps of one unit, at whose gates X W' + H R' is 1 + H.
  void AddPaperExample(Samples& s) const {
    constexpr double kResults[][2] = {
        {0.369606, 0.650535}, {0.204824, 0.346753}, {0.761594, 0.942681}};
    const double* y = kResults[static_cast<int>(layer.kind)];
    const int gates = layer.form().gates();
    const Sample ones = Given({1, gates, 1}, std::vector<double>(gates, 1));
    s.Add("on paper", {Given({2, 1, 1}, {1, 1}), ones, ones})
        .Gives({Given({2, 1, 1}, {y[0], y[1]}), Given({1, 1, 1}, {y[1]})});
  }
};

// GRU and RNN: the same without C.
struct OneState : Lstm {
  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> w, In<T> r, In<T> b,
           Indices lengths, In<T> h0, Out<T> y, Out<T> h, Out<T> gates) const {
    Lstm::Run(ctx, x, w, r, b, lengths, h0, In<T>(&kNoPort), y, h,
              Out<T>(&kNoPort), gates);
  }

  void Reference(In<double> x, In<double> w, In<double> r, In<double> b,
                 Indices lengths, In<double> h0, Result<double> y,
                 Result<double> h, Result<double> gates) const {
    Tensor c;
    Lstm::Reference(x, w, r, b, lengths, h0, In<double>(&kNoPort), y, h,
                    Result<double>(&c), gates);
  }
};

}  // namespace

void RegisterForward(Registry& r) {
  r.AddReal<Lstm>("LSTM", {{Kind::kLstm}});
  r.AddReal<OneState>("GRU", {{{Kind::kGru}}});
  r.AddReal<OneState>("RNN", {{{Kind::kRnn}}});
}

}  // namespace doppio::recurrent
