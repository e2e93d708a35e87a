#include "doppio/operators/kernels/cuda/bodies/rows.h"

#include "doppio/operators/kernels/cuda/queue.h"

namespace doppio::kernels::cuda {
namespace {

template <class T>
class Rows final : public RowKernels<T> {
 public:
  explicit Rows(Queue& queue) : queue_(queue) {}

  void Softmax(int64_t rows, int64_t columns, bool logarithm, const T* x,
               T* y) override {
    if (columns > 0)
      queue_.ForTeams(rows, columns, SoftmaxRow<T>{columns, logarithm, x, y});
  }

  void PickLabels(const Labels& labels, const T* x, T* y) override {
    queue_.ForEach(labels.rows, PickLabel<T>{labels, x, y});
  }

  void PickLabelsGradient(const Labels& labels, const T* dy, T* dx) override {
    queue_.Zero(dx, labels.rows * labels.classes * sizeof(T));
    queue_.ForEach(labels.rows, PlaceAtLabel<T>{labels, dy, dx});
  }

  void Accuracy(const Labels& labels, int64_t top_k, const T* x,
                T* accuracy) override {
    if (labels.rows == 0) {
      const T nan = std::numeric_limits<T>::quiet_NaN();
      return queue_.elements().Fill(kDTypeOf<T>, &nan, accuracy, 1);
    }
    const DeviceScratch<T> hits(&queue_, labels.rows);
    queue_.ForEach(labels.rows, MarkHit<T>{labels, top_k, x, hits.data()});
    queue_.elements().Reduce({{labels.rows}, 1}, Reducer::kSum, kDTypeOf<T>,
                             hits.data(), accuracy, true, false);
  }

  void EnforceFinite(const T* x, int64_t count, Fault* fault) override {
    queue_.ForEach(count, CheckFinite<T>{x, fault});
  }

  void Dropout(Random random, double ratio, T scale, const T* x, T* y,
               bool* mask, int64_t count) override {
    queue_.ForEach(count,
                   DropElement<T>{nullptr, random, ratio, scale, x, y, mask});
  }

  void DropoutGradient(T scale, const T* dy, const bool* mask, T* dx,
                       int64_t count) override {
    queue_.ForEach(count, DropElement<T>{mask, {}, 0, scale, dy, dx, nullptr});
  }

 private:
  Queue& queue_;
};

}  // namespace

void AddRowKernels(Queue& queue) {
  queue.Set<RowKernels<float>>(std::make_unique<Rows<float>>(queue));
  queue.Set<RowKernels<double>>(std::make_unique<Rows<double>>(queue));
}

}  // namespace doppio::kernels::cuda
