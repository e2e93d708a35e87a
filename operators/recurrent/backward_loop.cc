#include "doppio/operators/recurrent/backward_loop.h"

#include <string_view>
#include <vector>

#include "doppio/operators/recurrent/directions.h"

namespace doppio::recurrent {
namespace {

// One step of the backward pass, for rows that are running. In the formulas,
// e_i is the gradient that arrives at the saved gate i.
struct BackwardStep {
  struct Gradients {
    Value x, u;  // Of X W' + Wb, and of the sums with R and Rb.
    Value h, c;  // Of the state before the step.
  };

  Gradients Write(kernels::Cell cell) const {
    using enum kernels::Cell;
    if (cell == kLstm) return Lstm();
    if (cell == kGru || cell == kLinearGru) return Gru(cell == kLinearGru);
    const Value dx =
        g.Formula(cell == kTanh ? "dh, h, e_h -> (dh + e_h) * (1 - h * h)"
                                : "dh, h, e_h -> h > 0 ? dh + e_h : 0",
                  {dh, gates, dgates});
    return {dx, dx, g.Op("MatMul", {dx, r})};
  }

  // `formula` also gets the `count` gates, and then their gradients.
  Values WithGates(std::string_view formula, Values inputs, int count,
                   int results) const {
    for (const Value all : {gates, dgates}) {
      for (const Value gate : SplitGates(g, all, count)) inputs.push_back(gate);
    }
    return g.Op("Formula", inputs, {{"formula", formula}}, results);
  }

  Gradients Lstm() const {
    Values d = WithGates(
        "dh, dc, before, i, o, f, g, c, e_i, e_o, e_f, e_g, e_c ->"
        "t = tanh(c); total = dc + e_c + dh * o * (1 - t * t);"
        "(total * g + e_i) * i * (1 - i), (dh * t + e_o) * o * (1 - o),"
        "(total * before + e_f) * f * (1 - f), (total * i + e_g) * (1 - g * g),"
        "total * f",
        {dh, dc, before}, 5, 5);
    const Value dc_before = d.back();
    d.pop_back();
    const Value dx = JoinGates(g, d);
    return {dx, dx, g.Op("MatMul", {dx, r}), dc_before};
  }

  Gradients Gru(bool linear) const {
    const Values gate = SplitGates(g, gates, 4), e = SplitGates(g, dgates, 4);
    const Value dz = g.Formula(
        "dh, before, z, n, e_z -> (dh * (before - n) + e_z) * z * (1 - z)",
        {dh, before, gate[0], gate[2], e[0]});
    const Value dn =
        g.Formula("dh, z, n, e_n -> (dh * (1 - z) + e_n) * (1 - n * n)",
                  {dh, gate[0], gate[2], e[2]});
    const Value kept = g.Op("Mul", {dh, gate[0]});
    // r multiplies `factor`, and their product has the gradient `d`.
    const auto through_r = [&](Value d, Value factor) {
      return g.Formula("d, factor, r, e_r -> (d * factor + e_r) * r * (1 - r)",
                       {d, factor, gate[1], e[1]});
    };
    if (linear) {
      const Value dr = through_r(dn, gate[3]);
      const Value du = JoinGates(
          g, {dz, dr,
              g.Formula("dn, r, e_q -> dn * r + e_q", {dn, gate[1], e[3]})});
      return {JoinGates(g, {dz, dr, dn}), du,
              g.Op("Add", {kept, g.Op("MatMul", {du, r})})};
    }
    const Values weights = g.Op("Split", {r}, {{"axis", 0}}, 3);
    const Value dq = g.Op("Add", {g.Op("MatMul", {dn, weights[2]}), e[3]});
    const Value dr = through_r(dq, before), dx = JoinGates(g, {dz, dr, dn});
    return {dx, dx,
            g.Op("Sum", {kept, g.Op("Mul", {dq, gate[1]}),
                         g.Op("MatMul", {dz, weights[0]}),
                         g.Op("MatMul", {dr, weights[1]})})};
  }

  GraphWriter& g;
  Value dh, dc;  // Of the state after the step.
  Value before;  // An LSTM's C before the step, and otherwise H.
  Value gates, dgates, r;
};

// For each step, the state that it reads, given those that the steps leave.
Value StatesBefore(Builder& b, Value first, Value after, Value running,
                   bool reverse) {
  const auto step = [](GraphWriter& g, const Values& v) -> Values {
    const Value state = v[0], next = v[1], is_running = v[2];
    return {Advanced(g, is_running, next, state), state};
  };
  return b.Scan({first}, {after, running}, {}, step, reverse)[1];
}

// The sum over steps and rows of the outer products of two rows.
Value SumOfOuterProducts(GraphWriter& g, Value left, Value right) {
  return g.Op("MatMul",
              {g.Op("Flatten", {left}, {{"axis", 2}}),
               g.Op("Flatten", {right}, {{"axis", 2}})},
              {{"trans_a", 1}});
}

// `in` holds one direction's part of each input, and zeros for those left out.
Values WriteBackwardLoop(Builder& b, const kernels::RecurrentSizes& form,
                         const BackwardInputs& in, Value running,
                         bool reverse) {
  const bool lstm = form.cell == kernels::Cell::kLstm;
  const Value last_gate = SplitGates(b, in.gates, form.saved_gates()).back();
  const Value h_before = StatesBefore(b, in.h0, in.y, running, reverse);
  const Value before =
      lstm ? StatesBefore(b, in.c0, last_gate, running, reverse) : h_before;
  const auto step = [&](GraphWriter& g, const Values& v) -> Values {
    const Value dh = v[0], dc = v[1], is_running = v[2], dy = v[3];
    const BackwardStep::Gradients d = BackwardStep{g,
                                                   g.Op("Add", {dh, dy}),
                                                   dc,
                                                   /*before=*/v[4],
                                                   /*gates=*/v[5],
                                                   /*dgates=*/v[6],
                                                   /*r=*/v[7]}
                                          .Write(form.cell);
    return {Advanced(g, is_running, d.h, dh),
            lstm ? Advanced(g, is_running, d.c, dc) : dc,
            Masked(g, is_running, d.x), Masked(g, is_running, d.u)};
  };
  const Values loop =
      b.Scan({in.dh, in.dc}, {running, in.dy, before, in.gates, in.dgates},
             {in.r}, step, !reverse);
  const Value dh0 = loop[0], dc0 = loop[1], dx = loop[2], du = loop[3];
  Value dr = SumOfOuterProducts(b, du, h_before);
  if (form.cell == kernels::Cell::kGru) {
    Values parts = b.Op("Split", {dr}, {{"axis", 0}}, 3);
    parts[2] = SumOfOuterProducts(b, SplitGates(b, du, 3)[2], last_gate);
    dr = b.Op("Concat", parts, {{"axis", 0}});
  }
  return {b.Op("BatchMatMul", {dx, in.w}),
          SumOfOuterProducts(b, dx, in.x),
          dr,
          b.Op("ReduceSum", {JoinGates(b, {dx, du})},
               {{"axes", {0, 1}}, {"keepdims", 0}}),
          dh0,
          dc0};
}

}  // namespace

Values WriteBackwardLoops(Builder& b, const kernels::RecurrentSizes& form,
                          const BackwardInputs& in) {
  const int directions = static_cast<int>(form.directions());
  const Value running = b.Op("SequenceMask", {in.x, in.lengths});
  const Value x = Masked(b, running, in.x);
  const auto or_zeros = [&](Value given, Value like) {
    return given ? given : b.Op("FillLike", {like});
  };
  const Values y = SplitGates(b, in.y, directions),
               dy = SplitGates(b, or_zeros(in.dy, in.y), directions);
  // Only its shape is used.
  const Value state =
      b.Op("ReduceSum", {y[0]}, {{"axes", {0}}, {"keepdims", 0}});
  std::vector<Values> parts(form.cell == kernels::Cell::kLstm ? 6 : 5);
  for (int d = 0; d < directions; ++d) {
    const auto own = [&](Value all) {
      return OfDirection(b, all, d, directions);
    };
    const Values gradients =
        WriteBackwardLoop(b, form,
                          {.x = x,
                           .w = own(in.w),
                           .r = own(in.r),
                           .h0 = or_zeros(own(in.h0), state),
                           .c0 = or_zeros(own(in.c0), state),
                           .y = y[d],
                           .gates = own(in.gates),
                           .dy = dy[d],
                           .dh = or_zeros(own(in.dh), state),
                           .dc = or_zeros(own(in.dc), state),
                           .dgates = own(or_zeros(in.dgates, in.gates))},
                          running, form.is_reversed(d));
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(gradients[i]);
  }
  Values results = {b.Op("Sum", parts[0])};
  for (size_t i = 1; i < parts.size(); ++i) {
    results.push_back(StackDirections(b, parts[i]));
  }
  return results;
}

}  // namespace doppio::recurrent
