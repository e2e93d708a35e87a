// Attention for a strip of queries against all the keys. That suits a decoder's
// few queries, and the backward pass, which needs whole rows of weights.

#include "doppio/operators/kernels/attention.h"

#include <algorithm>
#include <cmath>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/attention_parts.h"
#include "doppio/operators/kernels/classification.h"

namespace doppio::kernels {
namespace attention {
namespace {

constexpr int64_t kStripRows = 48;
// Fewer queries would leave most lanes of a tile empty.
constexpr int64_t kLeastForTiles = 6;

template <class T>
void CopyRow(const Matrix<const T>& from, int64_t row, T factor, T* to) {
  const T* const first = &from(row, 0);
  const int64_t count = from.cols, step = from.col_stride;
  if (step == 1) {
#pragma omp simd
    for (int64_t j = 0; j < count; ++j) to[j] = factor * first[j];
  } else {
    for (int64_t j = 0; j < count; ++j) to[j] = factor * first[j * step];
  }
}

// Calls multiply(first, count) for runs of the rows of K or V. With few
// queries the time goes to waiting for those rows, whose stride may be too long
// for the hardware to foresee, so each run is asked for in advance.
template <class T, class Multiply>
void ForKeys(const Matrix<const T>& m, int64_t queries,
             const Multiply& multiply) {
  constexpr int64_t kRun = 64, kLine = 64 / sizeof(T);
  const bool is_one_stream = m.row_stride == m.cols && m.rows > 4 * kRun;
  if (queries > kStripRows / 4 || m.col_stride != 1 || is_one_stream)
    return multiply(0, m.rows);
  for (int64_t first = 0, fetched = 0; first < m.rows; first += kRun) {
    for (; fetched < std::min(m.rows, first + 2 * kRun); ++fetched) {
      for (int64_t j = 0; j < m.cols; j += kLine)
        __builtin_prefetch(&m(fetched, j), 0, 2);
    }
    multiply(first, std::min(kRun, m.rows - first));
  }
}

template <class T>
Matrix<T> RowsOf(Matrix<T> m, int64_t first, int64_t count) {
  m.data += first * m.row_stride;
  m.rows = count;
  return m;
}

// The same queries of some heads that share their keys and values.
template <class T>
class Strip {
 public:
  Strip(const Context& ctx, const AttentionPlan& plan,
        const AttentionInputs<T>& in, int64_t most_rows)
      : ctx_(ctx),
        plan_(plan),
        in_(in),
        scaled_(most_rows * plan.q.cols()),
        weights_(most_rows * plan.keys()),
        room_((1 + std::ssize(plan.operands)) * plan.keys()) {}

  Matrix<const T> queries() const {
    return {scaled_.data(), rows_, plan_.q.cols()};
  }
  Matrix<const T> weights() const { return {weights_.data(), rows_, w_.keys}; }
  bool is_hidden(int64_t row) const { return hidden_ >> row & 1; }

  // `w` is the first head's window, and begins with the first key. `scores`
  // gets the strip's, if it is not null.
  void Weigh(const Window& w, int64_t heads, T* scores) {
    w_ = w;
    rows_ = heads * w.queries;
    for (int64_t r = 0; r < rows_; ++r) {
      CopyRow(plan_.q.At(in_.q, HeadOf(r)), QueryOf(r), in_.scale,
              &scaled_[r * plan_.q.cols()]);
    }
    const Matrix<const T> k = RowsOf(plan_.k.At(in_.k, w.head), 0, w.keys);
    T* const p = weights_.data();
    ForKeys(k, rows_, [&](int64_t first, int64_t count) {
      Gemm<T>(ctx_, {queries(),
                     RowsOf(k, first, count).t(),
                     {p + first, rows_, count, w.keys}});
    });
    if (scores) std::copy_n(p, rows_ * w.keys, scores);
    for (int64_t r = 0; r < rows_; ++r) MakeLogits(r, p + r * w.keys);
    Softmax<T>(ctx_, rows_, w.keys, false, p, p);
    hidden_ = 0;
    for (int64_t r = 0; r < rows_; ++r) {
      if (std::isnan(p[r * w.keys])) Settle(r, p + r * w.keys);
    }
  }

 private:
  int64_t HeadOf(int64_t row) const { return w_.head + row / w_.queries; }
  int64_t QueryOf(int64_t row) const { return w_.query + row % w_.queries; }

  void MakeLogits(int64_t r, T* row) const {
    const int64_t head = HeadOf(r), query = QueryOf(r), keys = w_.keys;
    if (plan_.formula) {
      const void* inputs[1 + AttentionPlan::kMostOperands] = {row};
      for (size_t i = 0; i < plan_.operands.size(); ++i) {
        inputs[1 + i] = in_.operands[i];
        if (!plan_.operands[i]) continue;
        T* const laid_out = &room_[(1 + i) * plan_.keys()];
        CopyRow(plan_.operands[i]->At(in_.operands[i], head), query, T(1),
                laid_out);
        inputs[1 + i] = laid_out;
      }
      plan_.formula->RunOn(inputs, row, keys);
    }
    const int64_t seen = std::min(keys, KeysBefore(plan_, query));
    for (int64_t j = seen; j < keys; ++j) row[j] -= INFINITY;
    if (plan_.bias_kind == AttentionPlan::Bias::kNone) return;
    const Matrix<const T> bias =
        BiasIn(plan_, in_.bias, {head, query, 1, 0, seen}, room_.data());
    if (bias.col_stride == 0) {
      for (int64_t j = 0; j < seen; ++j) row[j] += *bias.data;
      return;
    }
#pragma omp simd
    for (int64_t j = 0; j < seen; ++j) row[j] += bias.data[j];
  }

  // For a row whose softmax is NaN.
  void Settle(int64_t r, T* row) {
    using enum AttentionPlan::Undefined;
    const bool hidden = plan_.undefined == kZeroIfHidden &&
                        SeesNoKey<T>(plan_, in_.bias, HeadOf(r), QueryOf(r));
    hidden_ |= uint64_t{hidden} << r;
    if (hidden || plan_.undefined == kZeroWeights)
      std::fill_n(row, w_.keys, T(0));
  }

  const Context& ctx_;
  const AttentionPlan& plan_;
  const AttentionInputs<T>& in_;
  const Scratch<T> scaled_, weights_, room_;
  Window w_ = {};
  int64_t rows_ = 0;
  uint64_t hidden_ = 0;  // By row.
};

template <class T>
void StoreRow(const T* from, const Matrix<T>& to, int64_t row) {
  if (to.col_stride == 1) {
    std::copy_n(from, to.cols, &to(row, 0));
  } else {
    for (int64_t j = 0; j < to.cols; ++j) to(row, j) = from[j];
  }
}

template <class T>
void AttendInStrips(const Context& ctx, const AttentionPlan& plan,
                    const AttentionInputs<T>& in, T* y, T* weights, T* scores) {
  const int64_t queries = plan.queries(), keys = plan.keys(),
                width = plan.v.cols();
  const auto shares_keys = [&](int64_t a, int64_t b) {
    return plan.k.Offset(a) == plan.k.Offset(b) &&
           plan.v.Offset(a) == plan.v.Offset(b);
  };
  const double nanoseconds =
      200 + (0.15 + 0.03 * queries) * keys * (plan.q.cols() + width);
  ParallelFor(ctx, plan.q.count(), nanoseconds, [&](int64_t head, int64_t end) {
    const int64_t most_rows = std::min(kStripRows, (end - head) * queries);
    Strip<T> strip(ctx, plan, in, most_rows);
    const Scratch<T> results(most_rows * width);
    for (int64_t heads = 1; head < end; head += heads) {
      heads = 1;
      while (head + heads < end && (heads + 1) * queries <= most_rows &&
             shares_keys(head, head + heads))
        ++heads;
      for (int64_t first = 0; first < queries; first += most_rows) {
        const int64_t count = std::min(most_rows, queries - first),
                      rows = heads * count,
                      at = (head * queries + first) * keys;
        strip.Weigh({head, first, count, 0, keys}, heads,
                    scores ? scores + at : nullptr);
        if (weights)
          std::copy_n(strip.weights().data, rows * keys, weights + at);
        const Matrix<const T> v = plan.v.At(in.v, head);
        ForKeys(v, rows, [&](int64_t key, int64_t run) {
          Gemm<T>(ctx, {.a = {strip.weights().data + key, rows, run, keys},
                        .b = RowsOf(v, key, run),
                        .c = {results.data(), rows, width},
                        .beta = T(key > 0)});
        });
        for (int64_t r = 0; r < rows && width > 0; ++r) {
          T* const result = &results[r * width];
          if (strip.is_hidden(r)) std::fill_n(result, width, T(0));
          StoreRow(result, plan.y.At(y, head + r / count), first + r % count);
        }
      }
    }
  });
}

// With P the weights: dV += P' dY, dS = SoftmaxGradient(P, dY V'),
// dK += dS' (scale Q) and dQ = scale dS K.
template <class T>
void AddGradients(const Context& ctx, const AttentionPlan& plan,
                  const AttentionInputs<T>& in, const T* dy,
                  const AttentionGradients<T>& d, const Window& w,
                  Strip<T>& strip, T* room) {
  const auto of_keys = [&](const MatrixStack& stack, auto* data) {
    return RowsOf(stack.At(data, w.head), 0, w.keys);
  };
  const auto of_queries = [&](const MatrixStack& stack, auto* data) {
    return RowsOf(stack.At(data, w.head), w.query, w.queries);
  };
  strip.Weigh(w, 1, nullptr);
  const Matrix<const T> p = strip.weights(), slopes = of_queries(plan.y, dy),
                        ds = {room, w.queries, w.keys};
  if (d.v) Gemm<T>(ctx, {p.t(), slopes, of_keys(plan.v, d.v), 1, 1});
  if (!d.q && !d.k) return;
  Gemm<T>(ctx, {slopes, of_keys(plan.v, in.v).t(), {room, w.queries, w.keys}});
  SoftmaxGradient<T>(ctx, w.queries, w.keys, false, p.data, room, room);
  if (d.k) Gemm<T>(ctx, {ds.t(), strip.queries(), of_keys(plan.k, d.k), 1, 1});
  if (d.q)
    Gemm<T>(ctx,
            {ds, of_keys(plan.k, in.k), of_queries(plan.q, d.q), in.scale});
}

}  // namespace
}  // namespace attention

template <class T>
void Attend(const Context& ctx, const AttentionPlan& plan,
            const AttentionInputs<T>& in, T* y, T* weights, T* scores) {
  if (plan.q.count() == 0 || plan.queries() == 0) return;
  if (plan.keys() == 0) {
    std::fill_n(y, plan.y.count() * plan.queries() * plan.y.cols(), T(0));
  } else if (weights || scores ||
             (plan.queries() < attention::kLeastForTiles &&
              plan.k.has_unit_stride() && plan.v.has_unit_stride())) {
    attention::AttendInStrips(ctx, plan, in, y, weights, scores);
  } else if (plan.y.cols() > 0) {
    attention::AttendInTiles(ctx, plan, in, y);
  }
}

template <class T>
void AttendBackward(const Context& ctx, const AttentionPlan& plan,
                    int64_t group, const AttentionInputs<T>& in, const T* dy,
                    const AttentionGradients<T>& gradients) {
  using attention::kStripRows;
  const int64_t queries = plan.queries(), heads = plan.q.count();
  if (gradients.k) std::fill_n(gradients.k, gradients.k_size, T(0));
  if (gradients.v) std::fill_n(gradients.v, gradients.v_size, T(0));
  if (heads == 0 || queries == 0) return;
  if (plan.keys() == 0) {
    if (gradients.q)
      std::fill_n(gradients.q, heads * queries * plan.q.cols(), T(0));
    return;
  }
  const int64_t rows = std::min(kStripRows, queries);
  ParallelFor(ctx, heads / group, 0.06 * plan.multiply_adds() / heads * group,
              [&](int64_t begin, int64_t end) {
                attention::Strip<T> strip(ctx, plan, in, rows);
                const Scratch<T> room(rows * plan.keys());
                for (int64_t head = begin * group; head < end * group; ++head) {
                  for (int64_t first = 0; first < queries; first += rows) {
                    const int64_t count = std::min(rows, queries - first);
                    const int64_t keys = std::max<int64_t>(
                        attention::KeysBefore(plan, first + count - 1), 1);
                    attention::AddGradients(ctx, plan, in, dy, gradients,
                                            {head, first, count, 0, keys},
                                            strip, room.data());
                  }
                }
              });
}

template void Attend(const Context&, const AttentionPlan&,
                     const AttentionInputs<float>&, float*, float*, float*);
template void Attend(const Context&, const AttentionPlan&,
                     const AttentionInputs<double>&, double*, double*, double*);
template void AttendBackward(const Context&, const AttentionPlan&, int64_t,
                             const AttentionInputs<float>&, const float*,
                             const AttentionGradients<float>&);
template void AttendBackward(const Context&, const AttentionPlan&, int64_t,
                             const AttentionInputs<double>&, const double*,
                             const AttentionGradients<double>&);

}  // namespace doppio::kernels
