// Gated units: each splits a tensor into gates, and joins them in one formula.

#include <cmath>
#include <string>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/elementwise/formula.h"

namespace doppio::elementwise {
namespace {

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

struct Glu {
  int64_t dim = -1;

  void Describe(Schema& s) {
    s.Doc(
         "The gated linear unit: A * sigmoid(B), where A and B are the halves "
         "of X.")
        .Input("X")
        .Output("Y")
        .Arg("dim", &dim, "The axis that is halved.");
  }

  void Expand(Builder& b) const {
    b.SetOutput(0, b.Formula("a, b -> a * sigmoid(b)",
                             b.Op("Split", b.inputs(), {{"axis", dim}}, 2)));
  }

  void Reference(In<double> x, Result<double> y) const {
    y.Resize(x.shape().With(dim, x.dim(dim) / 2));
    const int64_t half = y.shape().From(dim).size();
    for (int64_t i = 0; i < y.size(); ++i) {
      const int64_t at = i / half * 2 * half + i % half;
      y[i] = x[at] * Logistic(x[at + half]);
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 4), n = 2 * s.Size(0, 20);
    s.Add("on paper", {Given({2}, {6, 0})}).Gives({Given({1}, {3})});
    s.Add("last axis", {Normal({m, n})});
    s.Add("middle axis", {Normal({m, n, 3})}, {{"dim", 1}});
    s.Add("odd", {Normal({3})}).Fails("3");
  }
};

// One step of a batch of sequences, of which some may have ended.
struct RecurrentUnit {
  bool sequence_lengths = true, drop_states = false;

  void DescribeSteps(Schema& s) {
    s.Input("seq_lengths",
            "[N]. With sequence_lengths=0 the timestep stands here.",
            kNoGradient)
        .Input("timestep", "One integer, from 0.", kOptional | kNoGradient)
        .Arg("sequence_lengths", &sequence_lengths,
             "Whether seq_lengths is given. A sequence that has ended keeps "
             "its state.")
        .Arg("drop_states", &drop_states, "1 makes that state 0 instead.");
  }

  // `formula` takes the states, then the gates, then `running`, and may use
  // `drop`. The states are the first inputs, and the outputs.
  void ExpandStep(Builder& b, int states, int gates, std::string_view names,
                  std::string_view formula) const {
    const Value hidden = b.input(0), lengths = b.input(states + 1),
                timestep = b.input(states + 2);
    DOPPIO_ENFORCE(static_cast<bool>(timestep) == sequence_lengths,
                   "with sequence_lengths={:d} it takes {} inputs, got {}",
                   sequence_lengths, states + 2 + sequence_lengths,
                   b.num_inputs());
    Values inputs(b.inputs().begin(), b.inputs().begin() + states);
    for (const Value gate :
         b.Op("Split", {b.input(states)}, {{"axis", -1}}, gates)) {
      inputs.push_back(gate);
    }
    for (size_t i = 1; i < inputs.size(); ++i) {
      inputs[i] = b.Op("EnsureLike", {inputs[i], hidden});
    }
    if (sequence_lengths) {
      const Value now = b.Op("CastLike", {AsScalar(b, timestep), lengths});
      // Only its shape is used.
      const Value column = b.Op("ReduceSum", {hidden}, {{"axes", {-1}}});
      const Value running =
          b.Op("CastLike", {b.Op("LT", {now, lengths}), hidden});
      inputs.push_back(b.Op("ResizeLike", {running, column}));
    }
    const std::string text =
        fmt::format("{}{} drop = {:d}; {}", names,
                    sequence_lengths ? ", running ->" : " -> running = 1;",
                    drop_states, formula);
    b.SetOutputs(b.Op("Formula", inputs, {{"formula", text}}, states));
  }

  double Next(Indices lengths, Indices timestep, int64_t row, double before,
              double after) const {
    if (!sequence_lengths || timestep[0] < lengths[row]) return after;
    return drop_states ? 0 : before;
  }

  static void AddExamples(Samples& s, int states, int gates,
                          const Arguments& args) {
    const int64_t n = s.Size(0, 5), d = s.Size(1, 20);
    const auto add = [&](const char* name, int64_t width,
                         const Arguments& own) -> Example& {
      Example& example = s.Add(name, {}, own);
      example.inputs.assign(states, Uniform({1, n, d}, -2, 2));
      example.inputs.push_back(Uniform({1, n, gates * width}, -3, 3));
      example.inputs.push_back(Integers({n}, 0, 5));
      example.inputs.push_back(Integers({1}, 1, 3));
      return example;
    };
    add("lengths", d, args);
    add("dropped states", d, {{"drop_states", 1}});
    std::vector<Sample>& inputs =
        add("no lengths", d, {{"sequence_lengths", 0}}).inputs;
    inputs.erase(inputs.end() - 2);
    add("wrong shape", d + 1, {}).Fails("must");
    add("no timestep", d, {}).Fails("inputs").inputs.pop_back();
  }
};

struct LstmUnit : RecurrentUnit {
  double forget_bias = 0;

  void Describe(Schema& s) {
    s.Doc(
         "A step of an LSTM, after its matrix products: cell = sigmoid(f + "
         "forget_bias) * cell_prev + sigmoid(i) * tanh(g), and hidden = "
         "sigmoid(o) * tanh(cell).")
        .Input("hidden_prev", "[1, N, D]")
        .Input("cell_prev", "[1, N, D]")
        .Input("gates", "[1, N, 4 * D]: i, f, o and g.")
        .Output("hidden")
        .Output("cell")
        .Arg("forget_bias", &forget_bias, "Added to f.");
    DescribeSteps(s);
  }

  void Expand(Builder& b) const {
    ExpandStep(b, 2, 4, "h, c, i, f, o, g",
               fmt::format("cell = sigmoid(f + {}) * c + sigmoid(i) * tanh(g);"
                           "running ? sigmoid(o) * tanh(cell) : (drop ? 0 : h),"
                           "running ? cell : (drop ? 0 : c)",
                           forget_bias));
  }

  void Reference(In<double> h, In<double> c, In<double> gates, Indices lengths,
                 Indices timestep, Result<double> hidden,
                 Result<double> cell) const {
    hidden.Resize(h.shape());
    cell.Resize(h.shape());
    const int64_t d = h.dim(-1);
    for (int64_t i = 0; i < h.size(); ++i) {
      const double* gate = &gates[i / d * 4 * d + i % d];
      const double next = Logistic(gate[d] + forget_bias) * c[i] +
                          Logistic(gate[0]) * std::tanh(gate[3 * d]);
      cell[i] = Next(lengths, timestep, i / d, c[i], next);
      hidden[i] = Next(lengths, timestep, i / d, h[i],
                       Logistic(gate[2 * d]) * std::tanh(next));
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({1, 2, 1}, {5, 6}), Given({1, 2, 1}, {0, 7}),
                       Given({1, 2, 4}, {1, 2, 3, 0, 1, 2, 3, 4}),
                       GivenIntegers({2, 1}), GivenIntegers({1})})
        .Gives({Given({1, 2, 1}, {0, 6}), Given({1, 2, 1}, {0, 7})});
    AddExamples(s, 2, 4, {{"forget_bias", -0.5}});
  }
};

struct GruUnit : RecurrentUnit {
  void Describe(Schema& s) {
    s.Doc(
         "A step of a GRU, after its matrix products and reset: hidden = u * "
         "hidden_prev + (1 - u) * tanh(output), with u = sigmoid(update).")
        .Input("hidden_prev", "[1, N, D]")
        .Input("gates",
               "[1, N, 3 * D]: reset, which is not read, update and output.")
        .Output("hidden");
    DescribeSteps(s);
  }

  void Expand(Builder& b) const {
    ExpandStep(b, 1, 3, "h, reset, update, output",
               "u = sigmoid(update);"
               "running ? u * h + (1 - u) * tanh(output) : (drop ? 0 : h)");
  }

  void Reference(In<double> h, In<double> gates, Indices lengths,
                 Indices timestep, Result<double> hidden) const {
    hidden.Resize(h.shape());
    const int64_t d = h.dim(-1);
    for (int64_t i = 0; i < h.size(); ++i) {
      const double* gate = &gates[i / d * 3 * d + i % d];
      hidden[i] = Next(lengths, timestep, i / d, h[i],
                       Logistic(gate[d]) * h[i] +
                           Logistic(-gate[d]) * std::tanh(gate[2 * d]));
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({1, 1, 1}, {6}), Given({1, 1, 3}, {9, 0, 0}),
                       GivenIntegers({1}), GivenIntegers({0})})
        .Gives({Given({1, 1, 1}, {3})});
    AddExamples(s, 1, 3, {});
  }
};

}  // namespace

void RegisterGates(Registry& r) {
  r.AddReal<Glu>("Glu");
  r.AddReal<LstmUnit>("LSTMUnit");
  r.AddReal<GruUnit>("GRUUnit");
}

}  // namespace doppio::elementwise
