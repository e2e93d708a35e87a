#include <algorithm>

#include "doppio/core/parallel.h"
#include "doppio/operators/kernels/classification.h"
#include "doppio/operators/kernels/indices.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {
namespace {

inline int64_t LabelAt(const Labels& labels, int64_t row) {
  const int64_t label = IndexAt(labels.data, labels.wide, row);
  if (label < 0 || label >= labels.classes)
    FailOnLabel(label, row, labels.classes);
  return label;
}

}  // namespace

template <class T>
void cpu::PickLabels(const Context& ctx, const Labels& labels, const T* x,
                     T* y) {
  const Launch launch(ctx);
  for (int64_t i = 0; i < labels.rows; ++i)
    y[i] = x[i * labels.classes + LabelAt(labels, i)];
}

template <class T>
void cpu::PickLabelsGradient(const Context& ctx, const Labels& labels,
                             const T* dy, T* dx) {
  const Launch launch(ctx);
  const int64_t classes = labels.classes;
  ParallelFor(ctx, labels.rows, 2 + 0.05 * classes,
              [&](int64_t begin, int64_t end) {
                std::fill(dx + begin * classes, dx + end * classes, T(0));
                for (int64_t i = begin; i < end; ++i)
                  dx[i * classes + LabelAt(labels, i)] = dy[i];
              });
}

template <class T>
void cpu::Accuracy(const Context& ctx, const Labels& labels, int64_t top_k,
                   const T* x, T* accuracy) {
  const Launch launch(ctx);
  const int64_t classes = labels.classes;
  int64_t right = 0;
  for (int64_t i = 0; i < labels.rows; ++i) {
    const T* row = x + i * classes;
    const int64_t label = LabelAt(labels, i);
    int64_t beaten = 0;
    for (int64_t j = 0; j < label; ++j) beaten += row[j] < row[label];
    for (int64_t j = label; j < classes; ++j) beaten += row[j] <= row[label];
    right += beaten > 0 && classes - beaten < top_k;
  }
  *accuracy = T(right) / T(labels.rows);
}

#define DOPPIO_INSTANTIATE(T)                                               \
  template decltype(cpu::PickLabels<T>) cpu::PickLabels<T>;                 \
  template decltype(cpu::PickLabelsGradient<T>) cpu::PickLabelsGradient<T>; \
  template decltype(cpu::Accuracy<T>) cpu::Accuracy<T>;
DOPPIO_INSTANTIATE(float)
DOPPIO_INSTANTIATE(double)

}  // namespace doppio::kernels
