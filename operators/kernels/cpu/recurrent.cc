// The forward pass of a recurrent layer.

#include "doppio/operators/kernels/recurrent.h"

#include <algorithm>

#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/recurrent_rows.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/recurrent.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/recurrent_gates-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::recurrent {
namespace {

// What all groups of rows share.
template <class T>
struct ForwardJob {
  const RecurrentSizes& size;
  const RecurrentInputs<T>& in;
  const T* bias;
  const RecurrentOutputs<T>& out;
  const GateProducts<T> w, r;
};

template <class T>
class ForwardPass {
 public:
  ForwardPass(const Context& ctx, const ForwardJob<T>& job,
              const RowGroup& group)
      : ctx_(ctx),
        job_(job),
        group_(group),
        size_(job.size),
        stride_(SpreadStride<T>(size_.width())),
        block_(group.StepsPerBlock()),
        h_(group.rows() * size_.hidden),
        c_(group.rows() * size_.hidden),
        u_(group.rows() * stride_),
        inputs_(block_ * group.rows() * size_.features),
        x_(block_ * group.rows() * stride_) {}

  void Run() const {
    group_.ReadState(job_.in.h0, h_.data());
    group_.ReadState(job_.in.c0, c_.data());
    for (int64_t begin = 0; begin < size_.steps; begin += block_) {
      const int64_t end = std::min(begin + block_, size_.steps);
      MultiplyInputs(begin, end);
      const T* x = x_.data();
      for (int64_t k = begin; k < end; ++k) {
        const int64_t t = group_.Step(k);
        const Step step = {k, t, group_.CountRunning(t), x};
        if (step.rows > 0) RunStep(step);
        ClearEnded(step);
        x += step.rows * stride_;
      }
    }
    group_.WriteState(h_.data(), job_.out.h);
    group_.WriteState(c_.data(), job_.out.c);
  }

 private:
  struct Step {
    int64_t k, t;
    int64_t rows;  // Those that are running.
    const T* x;
  };

  const T* Bias(int64_t first) const {
    return Shifted(job_.bias, 2 * group_.direction() * size_.width() + first);
  }

  // X W' + Wb for the running rows of these steps, in their order.
  void MultiplyInputs(int64_t begin, int64_t end) const {
    const int64_t features = size_.features;
    int64_t count = 0;
    for (int64_t k = begin; k < end; ++k) {
      const int64_t t = group_.Step(k), rows = group_.CountRunning(t);
      for (int64_t i = 0; i < rows; ++i, ++count) {
        CopyRow(job_.in.x + group_.InX(t, i), features,
                inputs_.data() + count * features);
      }
    }
    job_.w.Multiply(ctx_, group_.direction(), 0,
                    {.a = {inputs_.data(), count, features},
                     .c = {x_.data(), count, size_.width(), stride_},
                     .bias = Bias(0)});
  }

  void ClearEnded(const Step& s) const {
    const RecurrentOutputs<T>& out = job_.out;
    for (int64_t i = s.rows; i < group_.rows(); ++i) {
      if (out.y) std::fill_n(out.y + group_.InY(s.t, i), size_.hidden, T(0));
      if (out.saved) {
        std::fill_n(out.saved + group_.InSaved(s.t, i), size_.saved_width(),
                    T(0));
      }
    }
  }

  template <auto kMethod>
  void Apply(const Step& s) const {
    const int64_t hidden = size_.hidden;
    for (int64_t i = 0; i < s.rows; ++i) {
      ForUnits<kMethod>(
          ForwardRow<T>{s.x + i * stride_, &u_[i * stride_], &h_[i * hidden],
                        &c_[i * hidden],
                        Shifted(job_.out.y, group_.InY(s.t, i)),
                        Shifted(job_.out.saved, group_.InSaved(s.t, i))},
          hidden);
    }
  }

  void RunStep(const Step& s) const {
    using Row = ForwardRow<T>;
    const int64_t hidden = size_.hidden, width = size_.width(),
                  split = size_.r(true).split;
    const std::span<const T> ahead[] = {
        group_.AllOfSaved<T>(job_.out.saved, s.k + 1),
        group_.AllOfY<T>(job_.out.y, s.k + 1),
        group_.AllOfX(job_.in.x, s.k + block_)};
    job_.r.Multiply(ctx_, group_.direction(), 0,
                    {.a = {h_.data(), s.rows, hidden},
                     .c = {u_.data(), s.rows, split, stride_},
                     .bias = Bias(width),
                     .backwards = s.k % 2 == 1,
                     .fetch = ahead});
    switch (size_.cell) {
      case Cell::kLstm:
        Apply<&Row::LstmCell>(s);
        return Apply<&Row::LstmOutput>(s);
      case Cell::kGru:
        Apply<&Row::GruReset>(s);
        job_.r.Multiply(ctx_, group_.direction(), 1,
                        {.a = {c_.data(), s.rows, hidden},
                         .c = {&u_[split], s.rows, hidden, stride_},
                         .bias = Bias(width + split)});
        return Apply<&Row::GruUpdate>(s);
      case Cell::kLinearGru:
        Apply<&Row::LinearGruReset>(s);
        return Apply<&Row::GruUpdate>(s);
      case Cell::kTanh:
        return Apply<&Row::Tanh>(s);
      case Cell::kRelu:
        return Apply<&Row::Relu>(s);
    }
  }

  const Context& ctx_;
  const ForwardJob<T>& job_;
  const RowGroup& group_;
  const RecurrentSizes size_;
  const int64_t stride_;  // Of the rows of u and x.
  const int64_t block_;   // In steps.
  const Scratch<T> h_, c_, u_;
  const Scratch<T> inputs_, x_;  // For a block.
};

template <class T>
void RunForward(const Context& ctx, const RecurrentSizes& size,
                const RecurrentInputs<T>& in, const T* bias,
                const RecurrentOutputs<T>& out) {
  const int64_t batch = size.batch, uses = size.steps * batch;
  const ForwardJob<T> job = {size,
                             in,
                             bias,
                             out,
                             {ctx, size.w(true), in.w, uses},
                             {ctx, size.r(true), in.r, uses}};
  // The rows of the second direction count as further rows.
  const int64_t count = size.directions() * batch;
  ForGroups(ctx, CountGroups<T>(ctx, size, count),
            [&](const Context& inner, const Team& team) {
              const int64_t begin = team.Begin(count), end = team.End(count);
              for (int64_t d = begin / batch; d * batch < end; ++d) {
                const RowGroup group(size, in.lengths, d,
                                     std::max<int64_t>(begin - d * batch, 0),
                                     std::min(end - d * batch, batch));
                ForwardPass<T>(inner, job, group).Run();
              }
            });
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::recurrent
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void Recurrent(const Context& ctx, const RecurrentSizes& size,
               const RecurrentInputs<T>& in, const T* bias,
               const RecurrentOutputs<T>& out) {
  if (size.batch == 0 || size.hidden == 0) return;
  DOPPIO_DISPATCH(ctx, recurrent::RunForward<T>)(ctx, size, in, bias, out);
}

template void Recurrent(const Context&, const RecurrentSizes&,
                        const RecurrentInputs<float>&, const float*,
                        const RecurrentOutputs<float>&);
template void Recurrent(const Context&, const RecurrentSizes&,
                        const RecurrentInputs<double>&, const double*,
                        const RecurrentOutputs<double>&);

}  // namespace doppio::kernels
#endif
