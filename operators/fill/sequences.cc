// Range and OneHot.

#include <algorithm>
#include <cmath>
#include <concepts>

#include "doppio/core/operator.h"

namespace doppio::fill {
namespace {

// The number of steps from `start` that stay short of `stop`.
int64_t Steps(int64_t start, int64_t stop, int64_t step) {
  const __int128_t distance = __int128_t{stop} - start;
  const __int128_t count = (distance + step - (step > 0 ? 1 : -1)) / step;
  DOPPIO_ENFORCE(count <= INT64_MAX, "the range from {} to {} is too long",
                 start, stop);
  return count > 0 ? static_cast<int64_t>(count) : 0;
}

// In T's own precision, as in Caffe2. A wider type would take the rounding of
// 0.1 and 1.1 for the start of one more step.
template <std::floating_point T>
int64_t Steps(T start, T stop, T step) {
  const T count = std::ceil((stop - start) / step);
  DOPPIO_ENFORCE(count < 0x1p62 && std::isfinite(start) && std::isfinite(step),
                 "there is no range from {} to {} in steps of {}", start, stop,
                 step);
  return count > 0 ? static_cast<int64_t>(count) : 0;
}

struct Range {
  void Describe(Schema& s) {
    s.Doc("start, start + step, ... up to but not including stop.")
        .Input("start", "If it is the only input, it is stop.", kValue)
        .Input("stop", "", kOptional | kValue)
        .Input("step", "1 by default.", kOptional | kValue)
        .Output("Y", "A vector of the inputs' type.")
        .NoGradient("its inputs decide a shape");
  }

  template <class T>
  static int64_t Length(const Shapes& s) {
    const auto number = [&](int i) {
      s.ExpectSize(i, 1);
      return s.value(i).Cast(kDTypeOf<T>).template data<T>()[0];
    };
    const T step = s.has_input(2) ? number(2) : 1;
    DOPPIO_ENFORCE(step != 0, "step must not be 0");
    return s.has_input(1) ? Steps(number(0), number(1), step)
                          : Steps(T{0}, number(0), step);
  }

  void Prepare(Shapes& s) {
    s.SetOutput(0, {s.type() == DType::kFloat32   ? Length<float>(s)
                    : s.type() == DType::kFloat64 ? Length<double>(s)
                                                  : Length<int64_t>(s)});
  }

  template <class T>
  void Run(In<T> start, In<T> stop, In<T> step, Out<T> y) const {
    using Wide = std::conditional_t<std::is_integral_v<T>, __int128_t, double>;
    const Wide first = stop.present() ? start[0] : 0;
    const Wide stride = step.present() ? step[0] : 1;
    for (int64_t i = 0; i < y.size(); ++i) {
      y[i] = static_cast<T>(first + static_cast<Wide>(i) * stride);
    }
  }

  template <class T>
  void Reference(In<T> start, In<T> stop, In<T> step, Result<T> y) const {
    const T end = stop.present() ? stop[0] : start[0];
    const T stride = step.present() ? step[0] : 1;
    std::vector<T> values;
    for (T x = stop.present() ? start[0] : 0; stride > 0 ? x < end : x > end;
         x += stride) {
      values.push_back(x);
    }
    y.Resize({std::ssize(values)});
    std::ranges::copy(values, y.data());
  }

  void Examples(Samples& s) const {
    const auto n = static_cast<double>(s.Size(0, 40));
    s.Add("stop", {Given({}, {n})});
    s.Add("down", {Given({}, {7}), Given({}, {0}), Given({}, {-3})})
        .Gives({Given({3}, {7, 4, 1})});
    s.Add("steps", {Given({}, {3}), Given({}, {n}), Given({}, {4})});
    s.Add("quarters", {Given({}, {-1}), Given({}, {n}), Given({}, {0.75})})
        .Only({DType::kFloat32, DType::kFloat64});
    s.Add("standing", {Given({}, {0}), Given({}, {1}), Given({}, {0})})
        .Fails("must not be 0");
  }
};

struct OneHot {
  void Describe(Schema& s) {
    s.Doc("A float32 row for each index: 1 at that index and 0 elsewhere.")
        .Input("indices", "[n]", kNoGradient)
        .Input("size", "The length of a row.", kValue)
        .Output("Y", "[n, size]");
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(0, 1);
    s.ExpectSize(1, 1);
    s.SetOutput(0, {s.input(0)[0], s.ints(1)[0]});
  }

  void Run(Indices indices, Indices /*size*/, Out<float> y) const {
    const int64_t width = y.dim(1);
    std::fill_n(y.data(), y.size(), 0.0F);
    for (int64_t i = 0; i < indices.size(); ++i) {
      DOPPIO_ENFORCE(indices[i] >= 0 && indices[i] < width,
                     ErrorCode::kOutOfRange,
                     "index {} at position {} is out of range [0, {})",
                     indices[i], i, width);
      y[i * width + indices[i]] = 1;
    }
  }

  void Reference(Indices indices, Indices size, Result<double> y) const {
    y.Resize({indices.size(), size[0]});
    for (int64_t i = 0; i < y.size(); ++i) {
      y[i] = indices[i / size[0]] == i % size[0];
    }
  }

  void Examples(Samples& s) const {
    const int64_t width = s.Size(1, 20);
    s.Add("on paper", {GivenIntegers({1, 0}), GivenIntegers({2})})
        .Gives({Given({2, 2}, {0, 1, 1, 0})});
    s.Add("rows", {Integers({s.Size(0, 9)}, 0, width), GivenIntegers({width})});
    s.Add("beyond", {GivenIntegers({2}), GivenIntegers({2})})
        .Fails("out of range");
  }
};

}  // namespace

void RegisterSequences(Registry& r) {
  r.Add<Range, float, double, int32_t, int64_t>("Range");
  r.Add<OneHot, int64_t>("OneHot");
}

}  // namespace doppio::fill
