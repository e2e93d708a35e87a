#include <algorithm>
#include <array>
#include <cmath>

#include "doppio/core/operator.h"

namespace doppio::distribution {
namespace {

// Binary searches without branches, several side by side to hide the latency of
// their loads.
template <int kWidth, class T>
void Encode(const T* x, const T* boundaries, int64_t count, T* y) {
  std::array<int64_t, kWidth> low = {};
  for (int64_t left = count; left > 1; left -= left / 2) {
    const int64_t half = left / 2;
#pragma GCC unroll 8
    for (int k = 0; k < kWidth; ++k) {
      const int64_t middle = low[k] + half;
      low[k] = x[k] >= boundaries[middle] ? middle : low[k];
    }
  }
#pragma GCC unroll 8
  for (int k = 0; k < kWidth; ++k) {
    const T q = T(low[k] + (x[k] >= boundaries[low[k]])) / T(count);
    y[2 * k] = q;
    y[2 * k + 1] = q * q;
  }
}

struct QuantileEncode {
  void Describe(Schema& s) {
    s.Doc(
         "Places each number in a known distribution: q is the share of the "
         "boundaries that are at most X, and 0 for NaN.")
        .Input("X", "", kNoGradient)
        .Input("boundaries", "[n], in rising order.", kValue)
        .Output("Y", "[..., 2]: q and its square.", kNoGradient)
        .NoGradient("it is a step function");
  }

  void Prepare(Shapes& s) const {
    s.ExpectRank(1, 1);
    DOPPIO_ENFORCE(s.input(1).size() > 0, "there are no boundaries");
    const Tensor boundaries = s.value(1).Cast(DType::kFloat64);
    double previous = -INFINITY;
    for (const double boundary : boundaries.values<double>()) {
      DOPPIO_ENFORCE(boundary >= previous,
                     "the boundaries must rise, but {} follows {}", boundary,
                     previous);
      previous = boundary;
    }
    s.SetOutput(0, s.input(0).Append(2));
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> boundaries, Out<T> y) const {
    constexpr int kWidth = 8;
    const int64_t count = boundaries.size();
    ParallelFor(ctx, x.size(), 8, [&](int64_t i, int64_t end) {
      for (; i + kWidth <= end; i += kWidth)
        Encode<kWidth>(&x[i], boundaries.data(), count, &y[2 * i]);
      for (; i < end; ++i)
        Encode<1>(&x[i], boundaries.data(), count, &y[2 * i]);
    });
  }

  void Reference(In<double> x, In<double> boundaries, Result<double> y) const {
    y.Resize(x.shape().Append(2));
    for (int64_t i = 0; i < x.size(); ++i) {
      double below = 0;
      for (int64_t j = 0; j < boundaries.size(); ++j)
        below += boundaries[j] <= x[i];
      y[2 * i] = below / static_cast<double>(boundaries.size());
      y[2 * i + 1] = std::pow(y[2 * i], 2);
    }
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({3}, {0, 2, 9}), Given({4}, {1, 2, 2, 3})})
        .Gives({Given({3, 2}, {0, 0, 0.75, 0.5625, 1, 1})});
    s.Add("matrix", {Normal({s.Size(0, 3), s.Size(0, 40)}),
                     Uniform({s.Size(1, 70)}, -2, 2).Then([](Tensor& t) {
                       std::ranges::sort(t.values<double>());
                     })});
    s.Add("unsorted", {Normal({2}), Given({2}, {2, 1})}).Fails("must rise");
    s.Add("none", {Normal({2}), Normal({0})}).Fails("no boundaries");
  }
};

}  // namespace

void RegisterQuantileEncode(Registry& r) {
  r.AddReal<QuantileEncode>("QuantileEncode");
}

}  // namespace doppio::distribution
