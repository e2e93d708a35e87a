#include <algorithm>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/device_scratch.h"
#include "doppio/operators/kernels/dispatch.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/matmul/activation.h"
#include "doppio/operators/tensor_train/train.h"

namespace doppio::tensor_train {
namespace {

struct TT {
  Train train;
  int64_t axis = 1;
  kernels::Activation activation = kernels::Activation::kNone;
  std::vector<Contraction> steps;
  int64_t rows = 0, inputs = 0, outputs = 0;
  int64_t widest = 0;  // Of one row, between two steps.
  double nanoseconds_each = 0;

  void Describe(Schema& s) {
    s.Doc(
         "A fully connected layer whose weights are a tensor train: Y = "
         "activation(X W + b), where "
         "W[(i0, i1, ...), (o0, o1, ...)] = G0[i0, o0] G1[i1, o1] ... and "
         "Gk[ik, ok] is tt_ranks[k] by tt_ranks[k + 1].")
        .Input("X", "[batch, product of inp_sizes]")
        .Input("b", "[product of out_sizes]")
        .Input("cores",
               "Flat: the last core first, each as [ik, tt_ranks[k + 1], "
               "tt_ranks[k], ok].")
        .Output("Y", "[batch, product of out_sizes]")
        .Arg("axis", &axis, "X's axes from this one on are its features.")
        .OnDevice();
    train.Describe(s);
    matmul::DescribeActivation(s.HasEpilogue(), &activation);
  }

  void Prepare(Shapes& s) {
    train.Check();
    steps = train.Steps();
    inputs = train.inputs();
    outputs = train.outputs();
    const Shape batch = s.input(0).First(s.input(0).Axis(axis));
    DOPPIO_ENFORCE(s.input(0).From(axis).size() == inputs,
                   "X is {}, but inp_sizes make {} features", s.input(0),
                   inputs);
    s.ExpectInput(1, {outputs});
    s.ExpectInput(2, {train.parameters()});
    s.SetOutput(0, batch.Append(outputs));
    rows = batch.size();
    int64_t width = inputs;
    for (const Contraction& step : steps) {
      width = CheckedMul(width / step.k, step.m);
      widest = std::max(widest, width);
    }
    nanoseconds_each = train.multiply_adds() / 30;
    s.SetMultiplyAdds(train.multiply_adds() * rows);
  }

  // A few rows at a time go through all the cores, and so stay in the cache.
  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> b, In<T> cores, Out<T> y) const {
    const int64_t most =
        std::max<int64_t>(1, kernels::ElementsPerBlock(ctx) / widest);
    const Context inner = rows > 1 ? ctx.OneThread() : ctx;
    ParallelFor(ctx, rows, nanoseconds_each, [&](int64_t row, int64_t end) {
      const int64_t room = CheckedMul(std::min(most, end - row), widest);
      const kernels::DeviceScratch<T> even(ctx, room), odd(ctx, room);
      for (; row < end; row += most) {
        const int64_t now = std::min(most, end - row);
        const T *from = x.data() + row * inputs, *core = cores.data();
        int64_t size = now * inputs;
        for (size_t i = 0; i < steps.size(); ++i) {
          const Contraction& step = steps[i];
          T* to = i + 1 == steps.size() ? y.data() + row * outputs
                  : i % 2               ? odd.data()
                                        : even.data();
          step.Run(inner, size / (step.k * step.n), core, from, to);
          size = size / step.k * step.m;
          core += step.k * step.m;
          from = to;
        }
        // A product of no depth leaves the epilogue.
        kernels::Gemm<T>(inner, {{from, now, 0},
                                 {from, 0, outputs},
                                 {y.data() + row * outputs, now, outputs},
                                 1,
                                 1,
                                 b.data(),
                                 activation});
      }
    });
  }

  void Gradient(GradientBuilder& g) const {
    train.Check();
    const std::vector<Contraction> all = train.Steps();
    const Values cores =
        g.Op("TTSplit", {g.input(2)}, train.ToArguments(), train.length());
    Values states = {g.input(0)}, core_grads(all.size());
    for (size_t i = 0; i + 1 < all.size(); ++i)
      states.push_back(
          g.Op("TTContraction", {cores[i], states[i]}, all[i].ToArguments()));
    Value state_grad = matmul::GradientBefore(activation, g);
    g.SetInputGrad(1, g.SumLike(state_grad, g.input(1)));
    for (size_t i = all.size(); i-- > 0;) {
      const Values d =
          g.Op("TTContractionGradient", {state_grad, cores[i], states[i]},
               all[i].ToArguments(), 2);
      core_grads[i] = d[0];
      state_grad = d[1];
    }
    g.SetInputGrad(0, state_grad);
    g.SetInputGrad(2, g.Op("TTJoin", core_grads, train.ToArguments()));
  }

  // One element of W, by its definition.
  double Weight(const double* core, int64_t row, int64_t col) const {
    std::vector<double> tail = {1};
    for (int k = train.length() - 1; k >= 0; --k) {
      const int64_t in = train.inp_sizes[k], out = train.out_sizes[k],
                    left = train.tt_ranks[k], right = train.tt_ranks[k + 1];
      std::vector<double> next(left);
      for (int64_t l = 0; l < left; ++l) {
        for (int64_t r = 0; r < right; ++r)
          next[l] +=
              core[((row % in * right + r) * left + l) * out + col % out] *
              tail[r];
      }
      tail = next;
      core += in * right * left * out;
      row /= in;
      col /= out;
    }
    return tail[0];
  }

  void Reference(In<double> x, In<double> b, In<double> cores,
                 Result<double> y) const {
    const int64_t in = train.inputs(), out = b.size();
    y.Resize(x.shape().First(axis).Append(out));
    for (int64_t e = 0; e < y.size(); ++e) {
      double z = b[e % out];
      for (int64_t i = 0; i < in; ++i)
        z += x[e / out * in + i] * Weight(cores.data(), i, e % out);
      y[e] = matmul::Activate(activation, z);
    }
  }

  // Infinities would spread otherwise through the cores than through W.
  void Examples(Samples& s) const {
    const Train t{{s.Size(1, 3), 2, s.Size(1, 4)},
                  {2, s.Size(1, 3), 3},
                  {1, s.Size(1, 3), 2, 1}};
    const Sample b = Normal({t.outputs()}),
                 cores = Uniform({t.parameters()}, -1, 1);
    const Train pair{{1, 2}, {2, 1}, {1, 1, 1}};
    s.Add(
         "on paper",
         {Given({1, 2}, {1, 2}), Given({2}, {0, 1}), Given({4}, {3, 4, 1, 10})},
         pair.ToArguments())
        .Gives({Given({1, 2}, {11, 111})});
    s.Add("batch", {Uniform({s.Size(0, 7), t.inputs()}, -1, 1), b, cores},
          t.ToArguments());
    s.Add("last axis", {Uniform({2, 2, t.inputs()}, -1, 1), b, cores},
          t.ToArguments().With({"axis", -1}).With({"activation", "tanh"}));
    s.Add("surplus", {Normal({1, 2}), Normal({2}), Normal({5})},
          pair.ToArguments())
        .Fails("cores must be [4]");
    s.Add("open end", {Normal({1, 2}), Normal({2}), Normal({4})},
          pair.ToArguments().With({"tt_ranks", {2, 1, 1}}))
        .Fails("begin and end with 1");
  }
};

}  // namespace

void RegisterLayer(Registry& r) { r.AddReal<TT>("TT"); }

}  // namespace doppio::tensor_train
