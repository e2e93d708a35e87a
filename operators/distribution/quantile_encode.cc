#include <algorithm>
#include <cmath>
#include <variant>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/search.h"

namespace doppio::distribution {
namespace {

struct QuantileEncode {
  std::variant<kernels::SearchTree<float>, kernels::SearchTree<double>> tree;

  void Describe(Schema& s) {
    s.Doc(
         "Places each number in a known distribution: q is the share of the "
         "boundaries that are at most X, and 0 for NaN.")
        .Input("X", "", kNoGradient)
        .Input("boundaries", "[n], in rising order.", kValue)
        .Output("Y", "[..., 2]: q and its square.", kNoGradient)
        .NoGradient("it is a step function");
  }

  void Prepare(Shapes& s) {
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
    if (s.type() == DType::kFloat32) {
      tree = kernels::MakeSearchTree(s.context(), s.value(1).values<float>());
    } else {
      tree = kernels::MakeSearchTree(s.context(), s.value(1).values<double>());
    }
    s.SetOutput(0, s.input(0).Append(2));
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, In<T> boundaries, Out<T> y) const {
    constexpr int64_t kBlock = 256;
    const T total = T(boundaries.size());
    ParallelFor(ctx, x.size(), 4, [&](int64_t begin, int64_t end) {
      int64_t ranks[kBlock];
      for (; begin < end; begin += kBlock) {
        const int64_t count = std::min(kBlock, end - begin);
        kernels::CountAtMost(ctx, std::get<kernels::SearchTree<T>>(tree),
                             &x[begin], count, ranks);
        T* pairs = &y[2 * begin];
        for (int64_t i = 0; i < count; ++i) {
          const T q = T(ranks[i]) / total;
          pairs[2 * i] = q;
          pairs[2 * i + 1] = q * q;
        }
      }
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
    const auto sorted = [](int64_t count) {
      return Uniform({count}, -2, 2).Then([](Tensor& t) {
        std::ranges::sort(t.values<double>());
      });
    };
    s.Add("matrix",
          {Normal({s.Size(0, 3), s.Size(0, 40)}), sorted(s.Size(1, 70))});
    s.Add("deep tree", {Normal({300}), sorted(s.Size(1023, 1025))});
    s.Add("unsorted", {Normal({2}), Given({2}, {2, 1})}).Fails("must rise");
    s.Add("none", {Normal({2}), Normal({0})}).Fails("no boundaries");
  }
};

}  // namespace

void RegisterQuantileEncode(Registry& r) {
  r.AddReal<QuantileEncode>("QuantileEncode");
}

}  // namespace doppio::distribution
