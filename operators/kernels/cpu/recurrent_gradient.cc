// The backward pass of a recurrent layer. The gradients of the gates exist for
// one block of steps at a time, and go into those of X and the weights at once.

#include <algorithm>

#include "doppio/operators/kernels/cpu/targets.h"
#include "doppio/operators/kernels/recurrent.h"
#include "doppio/operators/kernels/recurrent_rows.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/recurrent_gradient.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/recurrent_gates-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::recurrent {
namespace {

// What all groups of rows share.
template <class T>
struct BackwardJob {
  const RecurrentSizes& size;
  const RecurrentInputs<T>& in;
  const T *y, *saved;
  const RecurrentOutputs<const T>& d_out;
  const GateProducts<T> w, r;
};

template <class T>
class BackwardPass {
 public:
  // It adds to the weights' gradients in `d_in`. The first direction writes X's
  // gradient, and the second adds to it.
  BackwardPass(const Context& ctx, const BackwardJob<T>& job,
               const RowGroup& group, const RecurrentInputGradients<T>& d_in)
      : ctx_(ctx),
        job_(job),
        group_(group),
        d_in_(d_in),
        size_(job.size),
        gate_stride_(SpreadStride<T>(size_.width())),
        h_stride_(SpreadStride<T>(size_.hidden)),
        x_stride_(SpreadStride<T>(size_.features)),
        block_(group.StepsPerBlock()),
        dh_(group.rows() * size_.hidden),
        dc_(group.rows() * size_.hidden),
        inputs_(slots() * x_stride_),
        h_before_(slots() * h_stride_),
        q_(size_.cell == Cell::kGru ? slots() * h_stride_ : 0),
        dx_(slots() * gate_stride_),
        own_du_(size_.cell == Cell::kLinearGru ? slots() * gate_stride_ : 0),
        ones_(slots()),
        du_((size_.cell == Cell::kLinearGru ? own_du_ : dx_).data()) {
    std::fill_n(ones_.data(), slots(), T(1));
  }

  void Run() const {
    group_.ReadState(job_.d_out.h, dh_.data());
    group_.ReadState(job_.d_out.c, dc_.data());
    for (int64_t end = size_.steps; end > 0; end -= block_) {
      const int64_t begin = std::max<int64_t>(end - block_, 0);
      int64_t slot = 0;
      for (int64_t k = end - 1; k >= begin; --k) {
        const int64_t t = group_.Step(k);
        const Step step = {k, t, group_.Step(k - 1), group_.CountRunning(t),
                           slot};
        Gather(step);
        if (step.rows > 0) RunStep(step);
        slot += step.rows;
      }
      AddWeightGradients(slot);
      if (d_in_.x) WriteInputGradients(begin, end, slot);
    }
    group_.WriteState(dh_.data(), d_in_.h0);
    group_.WriteState(dc_.data(), d_in_.c0);
  }

 private:
  struct Step {
    int64_t k, t;
    int64_t before;  // The step whose state it read, if the row ran then.
    int64_t rows;    // Those that are running.
    int64_t slot;    // Of the first of them, among the block's.
  };

  int64_t slots() const { return block_ * group_.rows(); }

  // Lines up what the step multiplied the weights by.
  void Gather(const Step& s) const {
    for (int64_t i = 0; i < s.rows; ++i) {
      const int64_t slot = s.slot + i;
      CopyRow(group_.IsRunning(s.before, i)
                  ? job_.y + group_.InY(s.before, i)
                  : Shifted(job_.in.h0, group_.InState(i)),
              size_.hidden, &h_before_[slot * h_stride_]);
      if (d_in_.w) {
        CopyRow(job_.in.x + group_.InX(s.t, i), size_.features,
                &inputs_[slot * x_stride_]);
      }
      if (size_.cell == Cell::kGru) {
        CopyRow(LastSaved(s.t, i), size_.hidden, &q_[slot * h_stride_]);
      }
    }
  }

  // An LSTM's C, or a GRU's q.
  const T* LastSaved(int64_t t, int64_t i) const {
    return job_.saved + group_.InSaved(t, i) + size_.width();
  }

  template <auto kMethod>
  void Apply(const Step& s) const {
    const int64_t hidden = size_.hidden;
    for (int64_t i = 0; i < s.rows; ++i) {
      const int64_t slot = s.slot + i, saved = group_.InSaved(s.t, i);
      ForUnits<kMethod>(
          BackwardRow<T>{
              .gates = job_.saved + saved,
              .h_before = &h_before_[slot * h_stride_],
              .c_before = group_.IsRunning(s.before, i)
                              ? LastSaved(s.before, i)
                              : Shifted(job_.in.c0, group_.InState(i)),
              .dy = Shifted(job_.d_out.y, group_.InY(s.t, i)),
              .dgates = Shifted(job_.d_out.saved, saved),
              .dh = &dh_[i * hidden],
              .dc = &dc_[i * hidden],
              .dx = &dx_[slot * gate_stride_],
              .du = du_ + slot * gate_stride_},
          hidden);
    }
  }

  void RunStep(const Step& s) const {
    using Row = BackwardRow<T>;
    const int64_t hidden = size_.hidden, split = size_.r(false).split;
    const T* const du = du_ + s.slot * gate_stride_;
    switch (size_.cell) {
      case Cell::kLstm:
        Apply<&Row::Lstm>(s);
        break;
      case Cell::kGru:
        Apply<&Row::GruUpdate>(s);
        job_.r.Multiply(ctx_, group_.direction(), 1,
                        {.a = {du + split, s.rows, hidden, gate_stride_},
                         .c = {dc_.data(), s.rows, hidden}});
        Apply<&Row::GruReset>(s);
        break;
      case Cell::kLinearGru:
        Apply<&Row::LinearGru>(s);
        break;
      case Cell::kTanh:
        Apply<&Row::Tanh>(s);
        break;
      case Cell::kRelu:
        Apply<&Row::Relu>(s);
        break;
    }
    // The next step also reads the H and the C of the one after it.
    const std::span<const T> ahead[] = {
        group_.AllOfY(job_.y, s.k - 2), group_.AllOfX(job_.in.x, s.k - 1),
        group_.AllOfY(job_.d_out.y, s.k - 1),
        group_.AllOfSaved(job_.saved, s.k - 2), group_.AllOfX<T>(d_in_.x, s.k)};
    job_.r.Multiply(ctx_, group_.direction(), 0,
                    {.a = {du, s.rows, split, gate_stride_},
                     .c = {dh_.data(), s.rows, hidden},
                     .beta = 1,
                     .backwards = s.k % 2 == 1,
                     .fetch = ahead});
  }

  // total += A' B
  void AddProduct(const Matrix<const T>& a, const Matrix<const T>& b,
                  T* total) const {
    MultiplyStep<T>(ctx_, {a.t(), b, {total, a.cols, b.cols}, /*beta=*/1});
  }

  void AddWeightGradients(int64_t count) const {
    const int64_t d = group_.direction(), hidden = size_.hidden,
                  width = size_.width(), features = size_.features;
    const Matrix<const T> dx{dx_.data(), count, width, gate_stride_},
        du{du_, count, width, gate_stride_}, ones{ones_.data(), count, 1};
    if (d_in_.w) {
      AddProduct(dx, {inputs_.data(), count, features, x_stride_},
                 d_in_.w + d * width * features);
    }
    if (d_in_.r) {
      const int64_t split = size_.r(false).split;
      T* const dr = d_in_.r + d * width * hidden;
      AddProduct(Block(du, 0, 0, count, split),
                 {h_before_.data(), count, hidden, h_stride_}, dr);
      AddProduct(Block(du, 0, split, count, width - split),
                 {q_.data(), count, hidden, h_stride_}, dr + split * hidden);
    }
    if (d_in_.bias) {
      T* const db = d_in_.bias + 2 * d * width;
      AddProduct(ones, dx, db);
      if (du.data == dx.data) {
        std::copy_n(db, width, db + width);
      } else {
        AddProduct(ones, du, db + width);
      }
    }
  }

  // They take the place of the block's inputs, and are spread from there.
  void WriteInputGradients(int64_t begin, int64_t end, int64_t count) const {
    const int64_t features = size_.features;
    job_.w.Multiply(ctx_, group_.direction(), 0,
                    {.a = {dx_.data(), count, size_.width(), gate_stride_},
                     .c = {inputs_.data(), count, features, x_stride_}});
    int64_t slot = 0;
    for (int64_t k = end - 1; k >= begin; --k) {
      const int64_t t = group_.Step(k);
      for (int64_t i = 0; i < group_.rows(); ++i) {
        const T* const from =
            group_.IsRunning(t, i) ? &inputs_[slot++ * x_stride_] : nullptr;
        T* const to = d_in_.x + group_.InX(t, i);
        if (group_.direction() == 0) {
          CopyRow(from, features, to);
        } else {
          AddRow(from, features, to);
        }
      }
    }
  }

  const Context& ctx_;
  const BackwardJob<T>& job_;
  const RowGroup& group_;
  const RecurrentInputGradients<T> d_in_;
  const RecurrentSizes size_;
  const int64_t gate_stride_, h_stride_, x_stride_;
  const int64_t block_;  // In steps.
  const Scratch<T> dh_, dc_;
  // These have a slot for each running row of each step of a block.
  const Scratch<T> inputs_, h_before_, q_, dx_, own_du_, ones_;
  T* const du_;
};

// A gradient that is a sum over the rows. Each group adds to a term of its own,
// and the first group's is the total. Only for local variables.
template <class T>
class GroupSums {
 public:
  // `total` may be null.
  GroupSums(T* total, int64_t size, int64_t groups)
      : total_(total),
        size_(total ? size : 0),
        groups_(groups),
        others_(CheckedMul(groups - 1, WholeLines<T>(size_))) {}

  T* Start(int64_t group) const {
    if (!total_) return nullptr;
    std::fill_n(Term(group), size_, T(0));
    return Term(group);
  }

  void Finish(const Context& ctx) const {
    ParallelFor(ctx, size_, 0.2 * (groups_ - 1),
                [&](int64_t begin, int64_t end) {
                  for (int64_t group = 1; group < groups_; ++group) {
                    AddRow(Term(group) + begin, end - begin, total_ + begin);
                  }
                });
  }

 private:
  T* Term(int64_t group) const {
    return group == 0 ? total_
                      : others_.data() + (group - 1) * WholeLines<T>(size_);
  }

  T* const total_;
  const int64_t size_, groups_;
  const Scratch<T> others_;
};

template <class T>
void RunBackward(const Context& ctx, const RecurrentSizes& size,
                 const RecurrentInputs<T>& in, const T* y, const T* saved,
                 const RecurrentOutputs<const T>& d_out,
                 const RecurrentInputGradients<T>& d_in) {
  const int64_t batch = size.batch, uses = size.steps * batch;
  if (size.hidden == 0) {
    if (d_in.x) std::fill_n(d_in.x, uses * size.features, T(0));
    return;
  }
  const BackwardJob<T> job = {size,
                              in,
                              y,
                              saved,
                              d_out,
                              {ctx, size.w(false), in.w, d_in.x ? uses : 0},
                              {ctx, size.r(false), in.r, uses}};
  // A group takes both directions, since they add to the same rows of dX.
  const int64_t groups = CountGroups<T>(ctx, size, batch);
  const GroupSums<T> dw(d_in.w, size.w(false).size(), groups),
      dr(d_in.r, size.r(false).size(), groups),
      db(d_in.bias, 2 * size.directions() * size.width(), groups);
  ForGroups(ctx, groups, [&](const Context& inner, const Team& team) {
    RecurrentInputGradients<T> own = d_in;
    own.w = dw.Start(team.thread);
    own.r = dr.Start(team.thread);
    own.bias = db.Start(team.thread);
    for (int64_t d = 0; batch > 0 && d < size.directions(); ++d) {
      const RowGroup group(size, in.lengths, d, team.Begin(batch),
                           team.End(batch));
      BackwardPass<T>(inner, job, group, own).Run();
    }
  });
  dw.Finish(ctx);
  dr.Finish(ctx);
  db.Finish(ctx);
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::recurrent
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void RecurrentGradient(const Context& ctx, const RecurrentSizes& size,
                       const RecurrentInputs<T>& in, const T* y, const T* saved,
                       const RecurrentOutputs<const T>& d_out,
                       const RecurrentInputGradients<T>& d_in) {
  DOPPIO_DISPATCH(ctx, recurrent::RunBackward<T>)
  (ctx, size, in, y, saved, d_out, d_in);
}

template void RecurrentGradient(const Context&, const RecurrentSizes&,
                                const RecurrentInputs<float>&, const float*,
                                const float*,
                                const RecurrentOutputs<const float>&,
                                const RecurrentInputGradients<float>&);
template void RecurrentGradient(const Context&, const RecurrentSizes&,
                                const RecurrentInputs<double>&, const double*,
                                const double*,
                                const RecurrentOutputs<const double>&,
                                const RecurrentInputGradients<double>&);

}  // namespace doppio::kernels
#endif
