#include "doppio/operators/kernels/random.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

template <class Body>
void VisitReal(DType type, const Body& body) {
  if (type == DType::kFloat32) return body(0.0F);
  body(0.0);
}

template <class T>
void DrawAs(const Context& ctx, Random random, bool gaussian, double a,
            double b, T* y, int64_t count) {
  const auto draw = [&](int64_t begin, int64_t end) {
    if constexpr (std::is_integral_v<T>) {
      const auto low = static_cast<int64_t>(a);
      const int64_t values = static_cast<int64_t>(b) - low + 1;
      for (int64_t i = begin; i < end; ++i) {
        y[i] = low + static_cast<int64_t>(random.Below(i, values));
      }
    } else if (gaussian) {
      for (int64_t i = begin; i < end; ++i) y[i] = a + b * random.Normal(i);
    } else {
      // Rounding must not reach the upper bound.
      const T most = std::nextafter(static_cast<T>(b), static_cast<T>(a));
      for (int64_t i = begin; i < end; ++i) {
        y[i] = std::min<T>(a + (b - a) * random.Uniform(i), most);
      }
    }
  };
  ParallelFor(ctx, count, gaussian ? 25 : 1.5, draw);
}

}  // namespace

void cpu::Draw(const Context& ctx, Random random, bool gaussian, double a,
               double b, DType type, void* y, int64_t count) {
  const Launch launch(ctx);
  const auto draw = [&]<class T>(T) {
    DrawAs(ctx, random, gaussian, a, b, static_cast<T*>(y), count);
  };
  if (type == DType::kInt32) return draw(int32_t());
  if (type == DType::kInt64) return draw(int64_t());
  VisitReal(type, draw);
}

void cpu::Dropout(const Context& ctx, Random random, double ratio, double scale,
                  DType type, const void* x, void* y, bool* mask,
                  int64_t count) {
  const Launch launch(ctx);
  VisitReal(type, [&]<class T>(T) {
    // A table, since no processor could predict a branch.
    const T factors[] = {0, static_cast<T>(scale)};
    ParallelFor(ctx, count, 1.5, [&](int64_t begin, int64_t end) {
      const T* from = static_cast<const T*>(x);
      T* to = static_cast<T*>(y);
      bool* kept = mask;
      for (int64_t i = begin; i < end; ++i) {
        const bool keep = random.Uniform(i) >= ratio;
        if (to) to[i] = from[i] * factors[keep];
        if (kept) kept[i] = keep;
      }
    });
  });
}

void cpu::DropoutGradient(const Context& ctx, double scale, DType type,
                          const void* dy, const bool* mask, void* dx,
                          int64_t count) {
  const Launch launch(ctx);
  VisitReal(type, [&]<class T>(T) {
    ParallelFor(ctx, count, 0.3, [&](int64_t begin, int64_t end) {
      const auto factor = static_cast<T>(scale);
      const T* from = static_cast<const T*>(dy);
      // The compiler vectorises bytes, but not bools.
      const auto* kept = reinterpret_cast<const uint8_t*>(mask);
      T* to = static_cast<T*>(dx);
#pragma omp simd
      for (int64_t i = begin; i < end; ++i)
        to[i] = from[i] * (kept[i] * factor);
    });
  });
}

}  // namespace doppio::kernels
