#include "doppio/operators/kernels/cuda/bodies/elements.h"

#include <algorithm>
#include <cstring>

#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/kernels/cuda/copies.h"
#include "doppio/operators/kernels/cuda/element_types.h"
#include "doppio/operators/kernels/cuda/formula.h"
#include "doppio/operators/kernels/formula/program.h"
#include "doppio/operators/kernels/random.h"

namespace doppio::kernels::cuda {
namespace {

class Elements final : public CopyKernels,
                       public FormulaKernels,
                       public RandomKernels {
 public:
  explicit Elements(Queue& queue) : queue_(queue) {}

  void Copy(const CopyPlan& plan, const void* from, void* to) override {
    if (plan.size == 0) return;
    CopyAxis row = plan.row, column = plan.column;
    // The way back of a transpose is dense the other way round.
    if (row.to_stride == 1 && column.to_stride != 1 && row.extent > 1)
      std::swap(row, column);
    Loops sources, targets;
    std::for_each(plan.outer.rbegin(), plan.outer.rend(), [&](CopyAxis axis) {
      sources.Add(axis.extent, axis.from_stride);
      targets.Add(axis.extent, axis.to_stride);
    });
    VisitSize(plan.element_bytes, [&]<class T>(T) {
      CopyMatrices<T>(queue_, plan.size / row.extent / column.extent,
                      {static_cast<const T*>(from) + plan.from_offset,
                       static_cast<T*>(to) + plan.to_offset,
                       row.extent,
                       column.extent,
                       {row.from_stride, row.to_stride},
                       {column.from_stride, column.to_stride},
                       CopyForm::kPlain,
                       sources,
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
      if constexpr (!IsNarrow(kDTypeOf<T>))
        QueueFormula<Element>(queue_, formula);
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

 private:
  // If no mask is `given`, one is drawn.
  void Drop(const bool* given, Random random, double ratio, double scale,
            DType type, const void* x, void* y, bool* mask, int64_t count) {
    VisitRealParts(type, [&]<class T>(T) {
      queue_.ForEach(
          count,
          DropElement<T>{given, random, ratio, static_cast<T>(scale),
                         static_cast<const T*>(x), static_cast<T*>(y), mask});
    });
  }

  Queue& queue_;
};

}  // namespace

void AddElementKernels(Queue& queue) {
  queue.Set<CopyKernels, FormulaKernels, RandomKernels>(
      std::make_shared<Elements>(queue));
}

}  // namespace doppio::kernels::cuda
