#include "doppio/operators/kernels/reduce.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

using Pass = ReductionPlan::Pass;

// A complex tensor is a real one with a last axis of two.
int64_t Parts(DType type) { return IsComplex(type) ? 2 : 1; }
DType PartType(DType type) {
  return type == DType::kComplex64    ? DType::kFloat32
         : type == DType::kComplex128 ? DType::kFloat64
                                      : type;
}

// Two buffers for the results between passes, which use them in turn.
class Intermediates {
 public:
  Intermediates(const ReductionPlan& plan, DType type)
      : first_(Bytes(plan, 0, type)), room_(first_ + Bytes(plan, 1, type)) {}
  void* After(int pass) const { return room_.data() + pass % 2 * first_; }

 private:
  static int64_t Bytes(const ReductionPlan& plan, int i, DType type) {
    if (i + 1 >= plan.count) return 0;
    return RoundUp(plan.passes[i].outer * plan.passes[i].inner * SizeOf(type),
                   64);
  }

  int64_t first_;
  Scratch<std::byte> room_;
};

template <class T>
void Finish(void* data, int64_t count, T divisor, bool root) {
  T* const y = static_cast<T*>(data);
  for (int64_t i = 0; i < count; ++i) y[i] /= divisor;
  for (int64_t i = 0; root && i < count; ++i) y[i] = std::sqrt(y[i]);
}

template <class T>
void SpreadPass(const Context& ctx, const Pass& pass, const void* from,
                void* to, T divisor) {
  const auto [outer, length, inner] = pass;
  ParallelFor(ctx, outer * length, 0.2 * inner, [&](int64_t row, int64_t end) {
    while (row < end) {
      const int64_t rows = std::min(length - row % length, end - row);
      const T* y = static_cast<const T*>(from) + row / length * inner;
      T* x = static_cast<T*>(to) + row * inner;
      for (int64_t j = 0; j < inner; ++j) x[j] = y[j] / divisor;
      // Doubles what is there, for as long as the source stays in the cache.
      for (int64_t done = inner, source = inner; done < rows * inner;) {
        const int64_t now = std::min(source, rows * inner - done);
        std::copy_n(x, now, x + done);
        done += now;
        if (done <= 2048) source = done;
      }
      row += rows;
    }
  });
}

}  // namespace

ReductionPlan::ReductionPlan(const Shape& shape, AxisSet axes) {
  // Runs that are kept and runs that are reduced take turns.
  int64_t runs[Shape::kMaxRank + 1] = {1};
  int last = 0;
  for (int i = 0; i < shape.rank(); ++i) {
    const int reduced = static_cast<int>(axes >> i & 1);
    int64_t& total = reduced ? terms : results;
    total = CheckedMul(total, shape[i]);
    if (shape[i] == 1 || shape.size() == 0) continue;
    if (last % 2 != reduced) runs[++last] = 1;
    runs[last] *= shape[i];
  }
  if (last == 0) passes[count++] = {1, terms, results};
  // The longest run goes first, which leaves the least for the others.
  while (count < (last + 1) / 2) {
    int longest = 1;
    for (int i = 3; i <= last; i += 2) {
      if (runs[i] >= runs[longest]) longest = i;
    }
    Pass& pass = passes[count++] = {1, runs[longest], 1};
    runs[longest] = 1;
    for (int i = 0; i < longest; ++i) pass.outer *= runs[i];
    for (int i = longest + 1; i <= last; ++i) pass.inner *= runs[i];
  }
}

void cpu::Reduce(const Context& ctx, const ReductionPlan& plan, Reducer reducer,
                 DType type, const void* x, void* y, bool average, bool root) {
  const Launch launch(ctx);
  const Intermediates between(plan, type);
  for (int i = 0; i < plan.count; ++i) {
    Pass pass = plan.passes[i];
    pass.inner *= Parts(type);
    void* const to = i + 1 < plan.count ? between.After(i) : y;
    internal::ReducePass(ctx, pass, i == 0 ? reducer : Combiner(reducer),
                         PartType(type), x, to);
    x = to;
  }
  if (!(average || root) || plan.terms == 0) return;
  const double terms = average ? static_cast<double>(plan.terms) : 1;
  if (PartType(type) == DType::kFloat32) {
    Finish(y, plan.results * Parts(type), static_cast<float>(terms), root);
  } else {
    Finish(y, plan.results * Parts(type), terms, root);
  }
}

void cpu::Spread(const Context& ctx, const ReductionPlan& plan, DType type,
                 const void* y, void* x, bool average) {
  if (plan.results == 0) return;
  const Launch launch(ctx);
  const Intermediates between(plan, type);
  for (int i = plan.count - 1; i >= 0; --i) {
    Pass pass = plan.passes[i];
    pass.inner *= Parts(type);
    void* const to = i > 0 ? between.After(i - 1) : x;
    const double divisor =
        average && i == 0 ? static_cast<double>(plan.terms) : 1;
    if (PartType(type) == DType::kFloat32) {
      SpreadPass(ctx, pass, y, to, static_cast<float>(divisor));
    } else {
      SpreadPass(ctx, pass, y, to, divisor);
    }
    y = to;
  }
}

}  // namespace doppio::kernels
