#include "doppio/operators/kernels/normalization.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/normalization.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::norm {
namespace {

using gemm::FirstLanes;
using gemm::kLanes;
using gemm::Tag;
using gemm::Vector;
using image::LanesOf;

// Of some elements: how many, their mean, and the sum of squares about that.
struct Moments {
  // From the sums of x - center and of its square.
  static Moments About(double center, double count, double sum,
                       double squares) {
    const double shift = sum / count;
    return {count, std::isinf(center) ? center : center + shift,
            std::max(squares - sum * shift, 0.0)};
  }

  // Chan's formula.
  void Merge(const Moments& other) {
    if (count == 0) {
      *this = other;
      return;
    }
    const double gap = other.mean - mean,
                 share = other.count / (count + other.count);
    squares += other.squares + gap * gap * count * share;
    mean = mean * (1 - share) + other.mean * share;
    count += other.count;
  }

  double count = 0, mean = 0, squares = 0;
};

// Writes the statistics of that number, and returns the reciprocal of the root.
template <class T>
HWY_INLINE T Publish(const Normalization& plan,
                     const NormalizationData<T>& data, int64_t number,
                     const Moments& moments) {
  const bool is_empty = moments.count == 0;
  const T root = std::sqrt(
      T((is_empty ? 0 : moments.squares / moments.count) + plan.epsilon));
  const T inverse = is_empty ? 0 : 1 / root;
  if (data.mean) data.mean[number] = T(moments.mean);
  if (data.spread) data.spread[number] = plan.gives_root ? root : inverse;
  return inverse;
}

template <class T>
HWY_INLINE T Total(Vector<T> v) {
  return hn::GetLane(hn::SumOfLanes(Tag<T>(), v));
}

// In two passes, for a run that the L1 cache holds.
template <class T>
HWY_INLINE Moments MomentsOfRun(const T* x, int64_t count, bool centers) {
  constexpr int64_t kStep = kLanes<T>;
  const Tag<T> d;
  const int64_t pairs = count / (2 * kStep) * 2 * kStep;
  Vector<T> a = hn::Zero(d), b = a;
  T center = 0;
  if (centers) {
    for (int64_t j = 0; j < pairs; j += 2 * kStep) {
      a = hn::Add(a, hn::LoadU(d, x + j));
      b = hn::Add(b, hn::LoadU(d, x + j + kStep));
    }
    for (int64_t j = pairs; j < count; j += kStep)
      a = hn::Add(a, LanesOf<T>(count - j).Load(x + j));
    center = Total<T>(hn::Add(a, b)) / T(count);
  }
  const Vector<T> middle = hn::Set(d, center);
  Vector<T> sum = a = b = hn::Zero(d);
  for (int64_t j = 0; j < pairs; j += 2 * kStep) {
    const Vector<T> u = hn::Sub(hn::LoadU(d, x + j), middle),
                    v = hn::Sub(hn::LoadU(d, x + j + kStep), middle);
    sum = hn::Add(sum, hn::Add(u, v));
    a = hn::MulAdd(u, u, a);
    b = hn::MulAdd(v, v, b);
  }
  for (int64_t j = pairs; j < count; j += kStep) {
    const Vector<T> u =
        hn::IfThenElseZero(hn::FirstN(d, count - j),
                           hn::Sub(LanesOf<T>(count - j).Load(x + j), middle));
    sum = hn::Add(sum, u);
    a = hn::MulAdd(u, u, a);
  }
  return Moments::About(center, count, centers ? Total<T>(sum) : 0,
                        Total<T>(hn::Add(a, b)));
}

// An operand that is a vector along the run, or one number for all of it.
template <class T>
struct Along {
  template <class Lanes>
  HWY_INLINE Vector<T> At(const Lanes& lanes, int64_t j) const {
    return vector ? lanes.Load(vector + j) : hn::Set(Tag<T>(), number);
  }

  const T* vector;
  T number = 0;
};

// y = (x - mean) inverse scale + bias
template <class T>
HWY_INLINE void Standardize(const T* x, int64_t count, Along<T> mean,
                            Along<T> inverse, Along<T> scale, Along<T> bias,
                            T* y) {
  gemm::ForVectors<T>(count, [&](int64_t j,
                                 const FirstLanes<T>& lanes) HWY_ATTR {
    const Vector<T> unit = hn::Mul(
        hn::Sub(lanes.Load(x + j), mean.At(lanes, j)), inverse.At(lanes, j));
    lanes.Store(hn::MulAdd(unit, scale.At(lanes, j), bias.At(lanes, j)), y + j);
  });
}

template <class T>
void NormalizeRows(const Normalization& plan, const NormalizationData<T>& data,
                   int64_t begin, int64_t end) {
  constexpr int64_t kRun = 128 * kLanes<T>;
  const int64_t positions = plan.positions, size = plan.channels * positions;
  for (int64_t row = begin; row < end; ++row) {
    const T* const x = data.x + row * size;
    T* const y = data.y + row * size;
    Moments moments;
    for (int64_t j = 0; j < size; j += kRun)
      moments.Merge(
          MomentsOfRun(x + j, std::min(kRun, size - j), plan.centers));
    const Along<T> mean = {nullptr, T(moments.mean)},
                   inverse = {nullptr, Publish(plan, data, row, moments)};
    const int64_t first =
        plan.groups == 1 ? 0 : row % plan.groups * plan.channels;
    const T* const scale = data.scale ? data.scale + first : nullptr;
    const T* const bias = data.bias ? data.bias + first : nullptr;
    if (positions == 1) {
      Standardize(x, size, mean, inverse, {scale, 1}, {bias}, y);
      continue;
    }
    for (int64_t c = 0; c < plan.channels; ++c) {
      Standardize(x + c * positions, positions, mean, inverse,
                  {nullptr, scale ? scale[c] : 1},
                  {nullptr, bias ? bias[c] : 0}, y + c * positions);
    }
  }
}

// Of each column of some rows that the L2 cache holds.
template <class T>
void MomentsOfColumns(const T* x, int64_t rows, int64_t cols, bool centers,
                      Moments* moments) {
  const Tag<T> d;
  for (int64_t j = 0; j < cols; j += kLanes<T>) {
    const FirstLanes<T> lanes = LanesOf<T>(cols - j);
    Vector<T> center = hn::Zero(d), sum = center, squares = center;
    for (int64_t i = 0; centers && i < rows; ++i)
      center = hn::Add(center, lanes.Load(x + i * cols + j));
    center = hn::Div(center, hn::Set(d, T(rows)));
    for (int64_t i = 0; i < rows; ++i) {
      const Vector<T> u = hn::Sub(lanes.Load(x + i * cols + j), center);
      sum = hn::Add(sum, u);
      squares = hn::MulAdd(u, u, squares);
    }
    T held[3][kLanes<T>];
    hn::StoreU(center, d, held[0]);
    hn::StoreU(sum, d, held[1]);
    hn::StoreU(squares, d, held[2]);
    for (int64_t k = 0; k < std::min<int64_t>(kLanes<T>, cols - j); ++k) {
      moments[j + k].Merge(Moments::About(
          held[0][k], rows, centers ? held[1][k] : 0, held[2][k]));
    }
  }
}

// One of the batch is a matrix whose statistics run down its columns, and cover
// `together` neighbouring ones.
template <class T>
void NormalizeColumns(const Context& ctx, const Normalization& plan,
                      const NormalizationData<T>& data, int64_t image) {
  constexpr int64_t kRowsAtOnce = 64, kParts = 8;
  const bool by_row = plan.layout == Normalization::Layout::kEachPosition;
  const int64_t rows = by_row ? plan.channels : plan.positions,
                cols = by_row ? plan.positions : plan.groups * plan.channels,
                together = by_row ? 1 : plan.channels;
  const T* const x = data.x + image * rows * cols;
  const int64_t parts = std::min(kParts, CeilDiv(rows, kRowsAtOnce));
  const Scratch<Moments> partial(parts * cols);
  ParallelFor(
      ctx, parts, 0.1 * rows * cols / parts, [&](int64_t p, int64_t last) {
        for (; p < last; ++p) {
          std::uninitialized_fill_n(&partial[p * cols], cols, Moments());
          const int64_t end = rows * (p + 1) / parts;
          for (int64_t i = rows * p / parts; i < end; i += kRowsAtOnce) {
            MomentsOfColumns(x + i * cols, std::min(kRowsAtOnce, end - i), cols,
                             plan.centers, &partial[p * cols]);
          }
        }
      });
  const Scratch<T> means(cols), inverses(cols);
  for (int64_t j = 0; j < cols; j += together) {
    Moments moments;
    for (int64_t p = 0; p < parts; ++p) {
      for (int64_t k = 0; k < together; ++k)
        moments.Merge(partial[p * cols + j + k]);
    }
    std::fill_n(&means[j], together, T(moments.mean));
    std::fill_n(&inverses[j], together,
                Publish(plan, data, (image * cols + j) / together, moments));
  }
  ParallelFor(ctx, rows, 0.1 * cols, [&](int64_t i, int64_t end) HWY_ATTR {
    const auto parameter = [&](const T* given, T otherwise) {
      return given && by_row ? Along<T>{nullptr, given[i]}
                             : Along<T>{given, otherwise};
    };
    for (; i < end; ++i) {
      Standardize<T>(x + i * cols, cols, {means.data()}, {inverses.data()},
                     parameter(data.scale, 1), parameter(data.bias, 0),
                     data.y + (image * rows + i) * cols);
    }
  });
}

template <class T>
void NormalizeAll(const Context& ctx, const Normalization& plan,
                  const NormalizationData<T>& data) {
  const int64_t size = plan.channels * plan.positions;
  if (plan.layout == Normalization::Layout::kChannelsFirst ||
      plan.positions == 1 || size == 0) {
    ParallelFor(ctx, plan.batch * plan.groups, 30 + 0.15 * size,
                [&](int64_t begin, int64_t end) {
                  NormalizeRows(plan, data, begin, end);
                });
    return;
  }
  ParallelFor(ctx, plan.batch, 0.2 * plan.groups * size,
              [&](int64_t image, int64_t end) {
                for (; image < end; ++image)
                  NormalizeColumns(ctx, plan, data, image);
              });
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::norm
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
void Normalize(const Context& ctx, const Normalization& plan,
               const NormalizationData<T>& data) {
  DOPPIO_DISPATCH(ctx, norm::NormalizeAll<T>)(ctx, plan, data);
}

template void Normalize(const Context&, const Normalization&,
                        const NormalizationData<float>&);
template void Normalize(const Context&, const Normalization&,
                        const NormalizationData<double>&);

}  // namespace doppio::kernels
#endif
