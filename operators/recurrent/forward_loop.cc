#include "doppio/operators/recurrent/forward_loop.h"

#include "doppio/operators/recurrent/directions.h"

namespace doppio::recurrent {
namespace {

// One step, for rows that are running.
struct ForwardStep {
  struct Results {
    Values states;  // H, and an LSTM's C.
    Values gates;   // Those that the backward pass reads.
  };

  Results Write() const {
    if (loops.layer.is_lstm()) return Lstm();
    if (loops.layer.kind == Kind::kGru) return Gru();
    const Value next = Activate(0, g.Op("Add", {x, FromState()}));
    return {{next}, {next}};
  }

  Value FromState() const { return g.Op("FC", {h, r, r_bias}); }

  Value Activate(int k, Value sum) const {
    if (loops.clip && k < kClippedActivations) {
      sum = g.Formula(
          fmt::format("x -> x < -{0} ? -{0} : x > {0} ? {0} : x", *loops.clip),
          {sum});
    }
    return g.Formula(
        loops.activations[direction * loops.activations_each() + k].formula,
        {sum});
  }

  Results Lstm() const {
    const Values sums = SplitGates(g, g.Op("Add", {x, FromState()}), 4);
    const auto gate = [&](int k, Value cell) {
      if (!peepholes) return Activate(0, sums[k]);
      return Activate(
          0, g.Formula("sum, p, c -> sum + p * c",
                       {sums[k], SplitGates(g, peepholes, 3)[k], cell}));
    };
    const Value i = gate(0, c), news = Activate(1, sums[3]);
    const Value f =
        loops.input_forget ? g.Formula("i -> 1 - i", {i}) : gate(2, c);
    const Value next =
        g.Formula("f, c, i, g -> f * c + i * g", {f, c, i, news});
    const Value o = gate(1, next);
    return {{g.Op("Mul", {o, Activate(2, next)}), next}, {i, o, f, news, next}};
  }

  Results Gru() const {
    const Values from_x = SplitGates(g, x, 3);
    // A gate's part of `state` R' + Rb.
    const auto from = [&](Value state, int gate) {
      return g.Op("FC", {state, g.Op("Split", {r}, {{"axis", 0}}, 3)[gate],
                         SplitGates(g, r_bias, 3)[gate]});
    };
    const Value z = Activate(0, g.Op("Add", {from_x[0], from(h, 0)})),
                reset = Activate(0, g.Op("Add", {from_x[1], from(h, 1)}));
    const bool linear = loops.layer.linear_before_reset;
    const Value q = linear ? from(h, 2) : g.Op("Mul", {reset, h});
    const Value n = Activate(
        1, g.Op("Add",
                {from_x[2], linear ? g.Op("Mul", {reset, q}) : from(q, 2)}));
    return {{g.Formula("z, n, h -> (1 - z) * n + z * h", {z, n, h})},
            {z, reset, n, q}};
  }

  const ForwardLoops& loops;
  GraphWriter& g;
  int direction;
  Value h, c;
  Value x;  // X W' + Wb
  Value r, r_bias, peepholes;
};

// Returns the last states, Y and the gates. `captured` is R, Rb and perhaps P.
Values WriteLoop(Builder& b, const ForwardLoops& loops, int direction,
                 const Values& states, Value x, Value running,
                 const Values& captured) {
  const size_t count = states.size();
  const auto step = [&](GraphWriter& g, const Values& in) {
    const Value is_running = in[count + 1];
    const ForwardStep::Results results =
        ForwardStep{.loops = loops,
                    .g = g,
                    .direction = direction,
                    .h = in[0],
                    .c = loops.layer.is_lstm() ? in[1] : Value(),
                    .x = in[count],
                    .r = in[count + 2],
                    .r_bias = in[count + 3],
                    .peepholes = b.input(kPeepholes) ? in.back() : Value()}
            .Write();
    Values next;
    for (size_t i = 0; i < count; ++i)
      next.push_back(Advanced(g, is_running, results.states[i], in[i]));
    next.push_back(Masked(g, is_running, results.states[0]));
    next.push_back(Masked(g, is_running, JoinGates(g, results.gates)));
    return next;
  };
  return b.Scan(states, {x, running}, captured, step,
                loops.layer.form().is_reversed(direction));
}

}  // namespace

std::vector<std::string> ForwardLoops::UsualActivations() const {
  const int each = activations_each();
  const char* const usual =
      layer.activation == Layer::Activation::kRelu ? "relu" : "tanh";
  std::vector<std::string> names;
  for (int64_t i = 0; i < each * layer.form().directions(); ++i)
    names.emplace_back(each > 1 && i % each == 0 ? "sigmoid" : usual);
  return names;
}

Values ForwardLoops::Write(Builder& b) const {
  const int directions = static_cast<int>(layer.form().directions());
  const int count = layer.is_lstm() ? 2 : 1;
  // The usual layer checks the shapes and gives those of the results. Nothing
  // reads its values, so it never runs.
  Values usual_inputs = b.inputs();
  usual_inputs.resize(kH0 + count);
  const Argument* direction = b.args().Find("direction");
  const Values like = b.Op(layer.name(), usual_inputs,
                           direction ? Arguments{*direction} : Arguments(), 2);
  const Value running = b.Op("SequenceMask", {b.input(kX), b.input(kLengths)});
  const Value x = Masked(b, running, b.input(kX));
  std::vector<Values> parts(count + 2);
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
        WriteLoop(b, *this, d, states,
                  b.Op("FC", {x, own(b.input(kW)), bias[0]}, {{"axis", 2}}),
                  running, captured);
    for (int i = 0; i < count + 2; ++i) parts[i].push_back(loop[i]);
  }
  Values results = {b.Op("EnsureLike", {JoinGates(b, parts[count]), like[0]})};
  for (int i = 0; i < count; ++i) {
    results.push_back(
        b.Op("EnsureLike", {StackDirections(b, parts[i]), like[1]}));
  }
  results.push_back(StackDirections(b, parts.back()));
  return results;
}

}  // namespace doppio::recurrent
