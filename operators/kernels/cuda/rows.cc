#include "doppio/operators/kernels/cuda/bodies/rows.h"

#include "doppio/operators/kernels/classification.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/kernels/cuda/formula.h"
#include "doppio/operators/kernels/reduce.h"
#include "doppio/operators/kernels/statistics.h"

namespace doppio::kernels::cuda {
namespace {

template <class T>
class Rows final : public ClassificationKernels<T>,
                   public SequenceKernels<T>,
                   public StatisticsKernels<T> {
 public:
  explicit Rows(Queue& queue) : queue_(queue) {}

  void Softmax(int64_t rows, int64_t columns, bool logarithm, const T* x,
               T* y) override {
    if (columns == 0) return;
    queue_.ForTeams(rows, ThreadsFor(rows, columns),
                    SoftmaxRow<T>{columns, logarithm, x, y});
  }

  void SoftmaxGradient(int64_t rows, int64_t columns, bool logarithm,
                       const T* y, const T* dy, T* dx) override {
    if (columns == 0) return;
    queue_.ForTeams(rows, ThreadsFor(rows, columns),
                    SoftmaxGradientRow<T>{columns, logarithm, y, dy, dx});
  }

  void PickLabels(const Labels& labels, const T* x, T* y) override {
    queue_.ForEach(labels.rows, PickLabel<T>{Watch(labels), x, y});
  }

  void PickLabelsGradient(const Labels& labels, const T* dy, T* dx) override {
    queue_.Zero(dx, labels.rows * labels.classes * sizeof(T));
    queue_.ForEach(labels.rows, PlaceAtLabel<T>{Watch(labels), dy, dx});
  }

  void Accuracy(const Labels& labels, int64_t top_k, const T* x,
                T* accuracy) override {
    if (labels.rows == 0) {
      const T nan = std::numeric_limits<T>::quiet_NaN();
      return queue_.family<CopyKernels>().Fill(kDTypeOf<T>, &nan, accuracy, 1);
    }
    const DeviceScratch<T> hits(&queue_, labels.rows);
    queue_.ForEach(labels.rows,
                   MarkHit<T>{Watch(labels), top_k, x, hits.data()});
    Average({{labels.rows}, 1}, Reducer::kSum, hits.data(), accuracy);
  }

  void MaskSteps(const SequenceLengths& lengths, T* mask) override {
    const auto raise = [steps = lengths.steps](const Fault& fault) {
      FailOnLength(fault.value, fault.index, steps);
    };
    queue_.ForEach(
        std::max<int64_t>(lengths.steps, 1) * lengths.batch,
        MaskStep<T>{lengths, lengths.data ? queue_.Watch(raise) : nullptr,
                    mask});
  }

  void MomentsAbout(const MomentsPlan& plan, const T* x, const T* center,
                    T* first, T* second) override {
    FlatFormula formula = plan.subtraction();
    const DeviceScratch<T> deviations(&queue_, formula.size);
    formula.inputs[0] = x;
    formula.inputs[1] = center;
    formula.outputs[0] = deviations.data();
    QueueFormula<T>(queue_, formula);
    Average(plan.reduction(), Reducer::kSum, deviations.data(), first);
    Average(plan.reduction(), Reducer::kSumSquares, deviations.data(), second);
  }

  void EnforceFinite(const T* x, int64_t count) override {
    Fault* const fault = queue_.Watch([](const Fault&) { FailAsNotFinite(); });
    queue_.ForEach(count, CheckFinite<T>{x, fault});
  }

 private:
  // A warp needs no barriers, so it takes a whole row if there are enough rows
  // to fill the GPU that way.
  static int64_t ThreadsFor(int64_t rows, int64_t columns) {
    const int64_t longest_run = rows >= 1024 ? 32 : 4;
    return std::max(std::min<int64_t>(columns, kWarp),
                    CeilDiv(columns, longest_run));
  }

  WatchedLabels Watch(const Labels& labels) {
    return {labels,
            queue_.Watch([classes = labels.classes](const Fault& fault) {
              FailOnLabel(fault.value, fault.index, classes);
            })};
  }

  void Average(const ReductionPlan& plan, Reducer reducer, const T* x, T* y) {
    queue_.family<ReductionKernels>().Reduce(plan, reducer, kDTypeOf<T>, x, y,
                                             true, false);
  }

  Queue& queue_;
};

template <class T>
void AddRows(Queue& queue) {
  queue.Set<ClassificationKernels<T>, SequenceKernels<T>, StatisticsKernels<T>>(
      std::make_shared<Rows<T>>(queue));
}

}  // namespace

void AddRowKernels(Queue& queue) {
  AddRows<float>(queue);
  AddRows<double>(queue);
}

}  // namespace doppio::kernels::cuda
