#include "doppio/operators/kernels/cuda/bodies/elements.h"

#include <algorithm>
#include <cstring>

#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/kernels/cuda/bodies/formula.h"
#include "doppio/operators/kernels/cuda/queue.h"
#include "doppio/operators/kernels/formula/program.h"
#include "doppio/operators/kernels/random.h"
#include "doppio/operators/kernels/reduce.h"

namespace doppio::kernels::cuda {
namespace {

template <class Body>
void VisitSize(int64_t bytes, const Body& body) {
  if (bytes == 1) return body(uint8_t());
  if (bytes == 4) return body(uint32_t());
  if (bytes == 8) return body(uint64_t());
  body(TwoWords());
}

// A complex type counts as the type of its parts.
template <class Body>
void VisitParts(DType type, const Body& body) {
  if (type == DType::kInt32) return body(int32_t());
  if (type == DType::kInt64) return body(int64_t());
  if (type == DType::kFloat32 || type == DType::kComplex64) return body(0.0F);
  body(0.0);
}

class Elements final : public CopyKernels,
                       public FormulaKernels,
                       public RandomKernels,
                       public ReductionKernels {
 public:
  using Pass = ReductionPlan::Pass;

  explicit Elements(Queue& queue) : queue_(queue) {}

  void Copy(const CopyPlan& plan, const void* from, void* to) override {
    if (plan.size == 0) return;
    Loops sources, targets;
    const auto add = [&](const CopyAxis& axis) {
      sources.Add(axis.extent, axis.from_stride);
      targets.Add(axis.extent, axis.to_stride);
    };
    add(plan.column);
    add(plan.row);
    std::for_each(plan.outer.rbegin(), plan.outer.rend(), add);
    VisitSize(plan.element_bytes, [&]<class T>(T) {
      queue_.ForEach(
          plan.size,
          CopyElement<T>{static_cast<const T*>(from) + plan.from_offset,
                         static_cast<T*>(to) + plan.to_offset, sources,
                         targets});
    });
  }

  void Fill(DType type, const void* value, void* to, int64_t count) override {
    VisitSize(SizeOf(type), [&]<class T>(T element) {
      std::memcpy(&element, value, sizeof(T));
      queue_.ForEach(count, FillElement<T>{static_cast<T*>(to), element});
    });
  }

  void Cast(DType from_type, const void* from, DType to_type, void* to,
            int64_t count) override {
    queue_.ForEach(count, CastElement{from_type, to_type, from, to});
  }

  void Evaluate(const FormulaProgram& program, Each<AnyIn> inputs,
                Each<AnyOut> outputs) override {
    FlatFormula formula = program.flat();
    if (formula.size == 0) return;
    for (int i = 0; i < inputs.size(); ++i) formula.inputs[i] = inputs[i].raw();
    for (int k = 0; k < outputs.size(); ++k)
      formula.outputs[k] = outputs[k].raw();
    VisitDType(formula.dtype, [&]<class T>(T) {
      using Element = std::conditional_t<sizeof(T) == 1, uint8_t, Portable<T>>;
      queue_.ForEach(formula.size, EvaluateFormula<Element>{formula});
    });
  }

  void Draw(Random random, bool gaussian, double a, double b, DType type,
            void* y, int64_t count) override {
    VisitParts(type, [&]<class T>(T most) {
      if constexpr (std::is_floating_point_v<T>)
        most = std::nextafter(static_cast<T>(b), static_cast<T>(a));
      queue_.ForEach(count, DrawElement<T>{random, gaussian, a, b, most,
                                           static_cast<T*>(y)});
    });
  }

  void Dropout(Random random, double ratio, double scale, DType type,
               const void* x, void* y, bool* mask, int64_t count) override {
    Drop(nullptr, random, ratio, scale, type, x, y, mask, count);
  }

  void DropoutGradient(double scale, DType type, const void* dy,
                       const bool* mask, void* dx, int64_t count) override {
    Drop(mask, {}, 0, scale, type, dy, dx, nullptr, count);
  }

  void Reduce(const ReductionPlan& plan, Reducer reducer, DType type,
              const void* x, void* y, bool average, bool root) override {
    if (plan.results == 0) return;
    const int64_t divisor = average ? std::max<int64_t>(plan.terms, 1) : 1;
    VisitParts(type, [&]<class T>(T) {
      ReduceFrom<T>(plan, 0, PassOf(plan, 0, type),
                    {.reducer = reducer,
                     .x = static_cast<const T*>(x),
                     .y = static_cast<T*>(y),
                     .divisor = static_cast<T>(divisor),
                     .root = root},
                    type);
    });
  }

  void FindExtremes(const Pass& pass, bool largest, DType type, const void* x,
                    int64_t* positions) override {
    VisitParts(type, [&]<class T>(T) {
      queue_.ForEach(pass.outer * pass.inner,
                     FindExtreme<T>{pass.length, pass.inner, largest,
                                    static_cast<const T*>(x), positions});
    });
  }

  void Spread(const ReductionPlan& plan, DType type, const void* y, void* x,
              bool average) override {
    if (plan.results == 0 || plan.terms == 0) return;
    SpreadTo(plan, 0, type, y, x, average ? plan.terms : 1);
  }

 private:
  // If no mask is `given`, one is drawn.
  void Drop(const bool* given, Random random, double ratio, double scale,
            DType type, const void* x, void* y, bool* mask, int64_t count) {
    VisitParts(type, [&]<class T>(T) {
      if constexpr (std::is_floating_point_v<T>) {
        queue_.ForEach(
            count,
            DropElement<T>{given, random, ratio, static_cast<T>(scale),
                           static_cast<const T*>(x), static_cast<T*>(y), mask});
      }
    });
  }

  static Pass PassOf(const ReductionPlan& plan, int i, DType type) {
    Pass pass = plan.passes[i];
    if (IsComplex(type)) pass.inner *= 2;
    return pass;
  }

  // Does `pass`, which is what is left of the i-th, and those after it. Of
  // `whole`, all is given but the sizes.
  template <class T>
  void ReduceFrom(const ReductionPlan& plan, int i, const Pass& pass,
                  ReduceParts<T> whole, DType type) {
    // Short runs keep the rounding small, and give many threads work.
    constexpr int64_t kLongestRun = 64;
    const int64_t parts =
        std::max<int64_t>(CeilDiv(pass.length, kLongestRun), 1);
    const int64_t items = pass.outer * parts * pass.inner;
    whole.length = pass.length;
    whole.inner = pass.inner;
    whole.parts = parts;
    if (parts == 1 && i + 1 == plan.count) return queue_.ForEach(items, whole);
    const DeviceScratch<T> partial(&queue_, items);
    queue_.ForEach(items,
                   ReduceParts<T>{pass.length, pass.inner, parts, whole.reducer,
                                  whole.x, partial.data(), 1, false});
    whole.reducer = Combiner(whole.reducer);
    whole.x = partial.data();
    if (parts > 1) {
      ReduceFrom(plan, i, {pass.outer, parts, pass.inner}, whole, type);
    } else {
      ReduceFrom(plan, i + 1, PassOf(plan, i + 1, type), whole, type);
    }
  }

  // Gives `x` what the i-th pass would read.
  void SpreadTo(const ReductionPlan& plan, int i, DType type, const void* y,
                void* x, int64_t divisor) {
    const Pass pass = PassOf(plan, i, type);
    const bool last = i + 1 == plan.count;
    VisitParts(type, [&]<class T>(T) {
      if constexpr (std::is_floating_point_v<T>) {
        const DeviceScratch<T> between(&queue_,
                                       last ? 0 : pass.outer * pass.inner);
        if (!last) SpreadTo(plan, i + 1, type, y, between.data(), 1);
        queue_.ForEach(
            pass.outer * pass.length * pass.inner,
            SpreadElement<T>{pass.length, pass.inner,
                             last ? static_cast<const T*>(y) : between.data(),
                             static_cast<T*>(x), static_cast<T>(divisor)});
      }
    });
  }

  Queue& queue_;
};

}  // namespace

void AddElementKernels(Queue& queue) {
  queue.Set<CopyKernels, FormulaKernels, RandomKernels, ReductionKernels>(
      std::make_shared<Elements>(queue));
}

}  // namespace doppio::kernels::cuda
