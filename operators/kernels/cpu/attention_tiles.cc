// Attention in tiles, with a running maximum and sum for each query.
//
// It works on the transposes, S' = K Q' and Y' = V' P', with a query in each
// lane. So the keys and values are only broadcast, and need no packing whatever
// their strides, and the softmax never reduces across a vector.

// clang-format off
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/attention_tiles.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/attention_parts.h"
#include "doppio/operators/kernels/balance.h"
#include "doppio/operators/kernels/cpu/gemm_tile-inl.h"
#include "doppio/operators/kernels/cpu/math-inl.h"
#include "doppio/operators/kernels/gemm_in_cache.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::tiles {
namespace {

using attention::Window;
using gemm::kLanes;
using gemm::Tag;
using gemm::Vector;

// A tile's scores stay in the L1 cache, and its keys serve a block of queries
// before the next are read.
constexpr int64_t kTileKeys = 128, kBlockQueries = 256;
template <class T>
constexpr int64_t kPanelQueries = gemm::kTileVectors * kLanes<T>;

// PackRows, for any strides.
template <class T>
void LayOut(const Matrix<const T>& from, T* to, int64_t stride) {
  if (from.col_stride == 1 || from.row_stride == 1)
    return gemm::PackRows(from, to, stride);
  for (int64_t i = 0; i < from.rows; ++i) {
    for (int64_t j = 0; j < stride; ++j)
      to[i * stride + j] = j < from.cols ? from(i, j) : 0;
  }
}

template <class T>
bool IsFinite(Matrix<const T> m) {
  if (m.col_stride != 1) m = m.t();
  T sum = 0;
  for (int64_t i = 0; i < m.rows; ++i) {
    const T* const row = m.data + i * m.row_stride;
#pragma omp simd reduction(+ : sum)
    for (int64_t j = 0; j < m.cols; ++j) sum += row[j * m.col_stride] * 0;
  }
  return sum == 0;
}

// Multiplies a column of vectors.
template <class T>
HWY_INLINE void ScaleColumn(Vector<T> factor, T* x, int64_t rows,
                            int64_t stride) {
  const Tag<T> d;
  for (; rows > 0; --rows, x += stride)
    hn::Store(hn::Mul(hn::Load(d, x), factor), d, x);
}

// Turns a column of logits into the powers that they have below the largest so
// far. Returns the factor for what earlier tiles have added up. A NaN may miss
// the maximum, but reaches the sum.
template <class T>
HWY_INLINE Vector<T> Exponentiate(T* s, int64_t keys, int64_t stride, T* top,
                                  T* sum) {
  const Tag<T> d;
  const Vector<T> before = hn::Load(d, top);
  Vector<T> most[4] = {before, before, before, before};
  int64_t j = 0;
  for (; j + 4 <= keys; j += 4) {
    DOPPIO_UNROLL
    for (int i = 0; i < 4; ++i)
      most[i] = hn::Max(most[i], hn::Load(d, s + (j + i) * stride));
  }
  for (; j < keys; ++j) most[0] = hn::Max(most[0], hn::Load(d, s + j * stride));
  const Vector<T> now =
      hn::Max(hn::Max(most[0], most[1]), hn::Max(most[2], most[3]));
  hn::Store(now, d, top);
  const Vector<T> shift =
      hn::IfThenZeroElse(hn::Eq(now, hn::Neg(hn::Inf(d))), now);
  Vector<T> added = hn::Zero(d);
#pragma GCC unroll 2
  for (j = 0; j < keys; ++j, s += stride) {
    const Vector<T> power =
        vmath::ExpOfNegative(d, hn::Sub(hn::Load(d, s), shift));
    hn::Store(power, d, s);
    added = hn::Add(added, power);
  }
  const Vector<T> factor = vmath::ExpOfNegative(d, hn::Sub(before, shift));
  hn::Store(hn::MulAdd(hn::Load(d, sum), factor, added), d, sum);
  return factor;
}

// Blocks of one head's queries, one after another.
template <class T>
class QueryBlock {
 public:
  QueryBlock(const Context& ctx, const AttentionPlan& plan,
             const AttentionInputs<T>& in, int64_t most_panels)
      : ctx_(ctx),
        plan_(plan),
        in_(in),
        features_(plan.q.cols()),
        width_(plan.v.cols()),
        tile_size_(std::max(kTileKeys, RoundUp(width_, kLanes<T>)) * kWidest),
        panels_(most_panels * (features_ + width_ + 2) * kWidest),
        tiles_((3 + std::ssize(plan.operands)) * tile_size_),
        values_(kTileKeys * RoundUp(width_, kLanes<T>)) {}

  void Attend(int64_t head, int64_t first, int64_t end, T* y) {
    head_ = head;
    const int64_t next_head =
        end < plan_.queries() ? head : (head + 1) % plan_.q.count();
    k_ = plan_.k.At(in_.k, head);
    v_ = plan_.v.At(in_.v, head);
    has_looked_ = false;
    Panel panels[kBlockQueries / kWidest];
    const int64_t count = CeilDiv(end - first, kWidest);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t query = first + i * kWidest;
      panels[i] = Begin(i, query, std::min(kWidest, end - query));
    }
    const int64_t keys = plan_.keys(),
                  step = RoundUp(CeilDiv(keys, CeilDiv(keys, kTileKeys)), 16);
    for (int64_t key = 0; key < keys; key += step) {
      // Each of the last two panels fetches a half of what the next tile reads.
      const bool wraps = key + step >= keys;
      const auto next = [&](const MatrixStack& stack, const T* data) {
        const Matrix<const T> m = stack.At(data, wraps ? next_head : head);
        return RowsAhead{&m(wraps ? 0 : key + step, 0),
                         m.row_stride * int64_t{sizeof(T)}};
      };
      const Matrix<const T> values = ValuesOf(key, std::min(step, keys - key));
      for (int64_t i = 0; i < count; ++i) {
        AddTile(panels[i], key, values,
                i == count - 1   ? next(plan_.k, in_.k)
                : i == count - 2 ? next(plan_.v, in_.v)
                                 : RowsAhead());
      }
    }
    for (int64_t i = 0; i < count; ++i) Finish(panels[i], plan_.y.At(y, head));
  }

 private:
  static constexpr int64_t kWidest = kPanelQueries<T>;

  // As many queries as a register tile has lanes. Its matrices have a column
  // for each, and rows `stride` apart.
  struct Panel {
    int64_t query, queries, stride;
    T *q, *y, *top, *sum;
    bool has_begun;
  };

  T* tile(int64_t number) const { return &tiles_[number * tile_size_]; }

  Panel Begin(int64_t number, int64_t query, int64_t queries) const {
    const int64_t stride = RoundUp(queries, kLanes<T>);
    T* const q = &panels_[number * (features_ + width_ + 2) * kWidest];
    T* const y = q + features_ * stride;
    T* const top = y + width_ * stride;
    LayOut(Block(plan_.q.At(in_.q, head_), query, 0, queries, features_).t(), q,
           stride);
    if (in_.scale != 1) {
      ScaleColumn(hn::Set(Tag<T>(), in_.scale), q,
                  features_ * stride / kLanes<T>, kLanes<T>);
    }
    std::fill_n(top, stride, -INFINITY);
    std::fill_n(top + stride, stride, 0);
    return {query, queries, stride, q, y, top, top + stride, false};
  }

  // The product runs down their columns. Rows that lie a multiple of 1 kB apart
  // would crowd into a few sets of the L1 cache, so those are copied.
  Matrix<const T> ValuesOf(int64_t key, int64_t keys) const {
    const Matrix<const T> values = Block(v_, key, 0, keys, width_);
    if (v_.col_stride != 1 || v_.row_stride * sizeof(T) % 1024 != 0)
      return values;
    const int64_t stride = RoundUp(width_, kLanes<T>);
    gemm::PackRows(values, values_.data(), stride);
    return {values_.data(), keys, width_, stride};
  }

  // Hidden keys still spread a NaN, as they do in the net as written.
  bool MaySkipHidden() {
    if (!std::exchange(has_looked_, true))
      is_finite_ = IsFinite(k_) && IsFinite(v_);
    return is_finite_;
  }

  void HideLaterKeys(const Window& w, int64_t stride, T* bias) const {
    for (int64_t j = 0; j < w.keys; ++j) {
      const int64_t blind = w.key + j - *plan_.causal - w.query;
      std::fill_n(bias + j * stride, std::clamp<int64_t>(blind, 0, stride),
                  -INFINITY);
    }
  }

  void ApplyFormula(const Window& w, int64_t stride, T* scores) const {
    const void* inputs[1 + AttentionPlan::kMostOperands] = {scores};
    for (size_t i = 0; i < plan_.operands.size(); ++i) {
      inputs[1 + i] = plan_.operands[i] ? tile(3 + i) : in_.operands[i];
      if (!plan_.operands[i]) continue;
      LayOut(w.Of(plan_.operands[i]->At(in_.operands[i], head_)).t(),
             tile(3 + i), stride);
    }
    plan_.formula->RunOn(inputs, scores, w.keys * stride);
  }

  // Leaves them in the first tile, or returns false if none can count. The
  // product itself adds the bias, unless a formula comes between.
  bool MakeLogits(const Panel& panel, const Window& w) {
    if (attention::KeysBefore(plan_, w.query + w.queries - 1) <= w.key &&
        MaySkipHidden())
      return false;
    const bool hides = attention::KeysBefore(plan_, w.query) < w.key + w.keys;
    const int64_t stride = panel.stride, size = w.keys * stride;
    T* const scores = tile(0);
    T* const bias = plan_.formula ? tile(1) : scores;
    Product<T> product = {Block(k_, w.key, 0, w.keys, features_),
                          {panel.q, features_, stride},
                          {scores, w.keys, stride}};
    bool has_tile = hides;
    if (plan_.bias_kind != AttentionPlan::Bias::kNone) {
      const Matrix<const T> given =
          attention::BiasIn(plan_, in_.bias, w, tile(2));
      if (attention::HidesAll(given) && MaySkipHidden()) return false;
      has_tile |= given.row_stride != 0 || given.col_stride != 1 ||
                  plan_.formula.has_value();
      if (has_tile) LayOut(given.t(), bias, stride);
      if (!has_tile) product.row_bias = given.data;
    } else if (hides) {
      std::fill_n(bias, size, 0);
    }
    if (hides) HideLaterKeys(w, stride, bias);
    product.beta = has_tile && !plan_.formula;
    GemmInCache(ctx_, product);
    if (!plan_.formula) return true;
    ApplyFormula(w, stride, scores);
    for (int64_t e = 0; has_tile && e < size; ++e) scores[e] += bias[e];
    return true;
  }

  void AddTile(Panel& panel, int64_t key, const Matrix<const T>& values,
               RowsAhead ahead) {
    const int64_t keys = values.rows;
    if (!MakeLogits(panel, {head_, panel.query, panel.queries, key, keys}))
      return;
    const int64_t stride = panel.stride;
    for (int64_t i = 0; i < stride; i += kLanes<T>) {
      const Vector<T> factor =
          Exponentiate(tile(0) + i, keys, stride, panel.top + i, panel.sum + i);
      if (panel.has_begun) ScaleColumn(factor, panel.y + i, width_, stride);
    }
    GemmInCache<T>(ctx_,
                   {.a = values.t(),
                    .b = {tile(0), keys, stride},
                    .c = {panel.y, width_, stride},
                    .beta = T(panel.has_begun)},
                   ahead);
    panel.has_begun = true;
  }

  void Finish(const Panel& panel, const Matrix<T>& whole) {
    const Tag<T> d;
    const int64_t stride = panel.stride, padded = RoundUp(width_, kLanes<T>);
    if (!panel.has_begun) std::fill_n(panel.y, width_ * stride, 0);
    for (int64_t i = 0; i < stride; i += kLanes<T>) {
      ScaleColumn(hn::Div(hn::Set(d, 1), hn::Load(d, panel.sum + i)),
                  panel.y + i, width_, stride);
    }
    const Matrix<const T> result = {panel.y, panel.queries, width_, 1, stride};
    const Matrix<T> y = Block(whole, panel.query, 0, panel.queries, width_);
    if (y.col_stride == 1 && padded == width_) {
      gemm::PackRows(result, y.data, y.row_stride);
    } else if (y.col_stride == 1) {
      gemm::PackRows(result, tile(0), padded);
      for (int64_t i = 0; i < y.rows; ++i)
        std::copy_n(tile(0) + i * padded, width_, &y(i, 0));
    } else {
      for (int64_t j = 0; j < width_; ++j) {
        for (int64_t i = 0; i < y.rows; ++i) y(i, j) = result(i, j);
      }
    }
    for (int64_t i = 0; i < y.rows; ++i) {
      if (!(panel.sum[i] > 0)) Settle(panel.query + i, whole);
    }
  }

  // For a query whose softmax is NaN.
  void Settle(int64_t query, const Matrix<T>& y) {
    using enum AttentionPlan::Undefined;
    if (plan_.undefined == kNaN ||
        (plan_.undefined == kZeroIfHidden &&
         !attention::SeesNoKey<T>(plan_, in_.bias, head_, query)))
      return;
    const bool is_zero = plan_.undefined == kZeroIfHidden || MaySkipHidden();
    for (int64_t j = 0; j < width_; ++j) {
      y(query, j) = is_zero || IsFinite(Block(v_, 0, j, v_.rows, 1)) ? 0 : NAN;
    }
  }

  const Context& ctx_;
  const AttentionPlan& plan_;
  const AttentionInputs<T>& in_;
  const int64_t features_, width_, tile_size_;
  // The tiles are the scores, the bias, room to convert it, and the operands.
  const Scratch<T> panels_, tiles_, values_;

  int64_t head_ = 0;
  Matrix<const T> k_ = {}, v_ = {};
  bool has_looked_ = false, is_finite_ = false;  // At both.
};

template <class T>
void AttendAll(const Context& ctx, const AttentionPlan& plan,
               const AttentionInputs<T>& in, T* y) {
  constexpr int64_t kWidest = kPanelQueries<T>;
  const int64_t heads = plan.q.count(), queries = plan.queries(),
                panels = CeilDiv(queries, kWidest);
  // Smaller blocks where there would be too few to share evenly.
  const int64_t wanted =
      heads % ctx.threads == 0 ? 1 : CeilDiv(8 * int64_t{ctx.threads}, heads);
  const int64_t blocks = std::min(
      panels, std::max(wanted, CeilDiv(panels, kBlockQueries / kWidest)));
  const double nanoseconds =
      300 + 0.03 * plan.multiply_adds() / static_cast<double>(heads * blocks);
  BalancedFor(ctx, heads * blocks, nanoseconds, [&](int64_t i, int64_t end) {
    QueryBlock<T> block(ctx, plan, in, CeilDiv(panels, blocks));
    for (; i < end; ++i) {
      const int64_t part = i % blocks;
      block.Attend(i / blocks, panels * part / blocks * kWidest,
                   std::min(queries, panels * (part + 1) / blocks * kWidest),
                   y);
    }
  });
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::tiles
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels::attention {

template <class T>
void AttendInTiles(const Context& ctx, const AttentionPlan& plan,
                   const AttentionInputs<T>& in, T* y) {
  DOPPIO_DISPATCH(ctx, tiles::AttendAll<T>)(ctx, plan, in, y);
}

template void AttendInTiles(const Context&, const AttentionPlan&,
                            const AttentionInputs<float>&, float*);
template void AttendInTiles(const Context&, const AttentionPlan&,
                            const AttentionInputs<double>&, double*);

}  // namespace doppio::kernels::attention
#endif
