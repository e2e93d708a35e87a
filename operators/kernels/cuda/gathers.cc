#include "doppio/operators/kernels/cuda/bodies/gathers.h"

#include <algorithm>
#include <bit>

#include "doppio/operators/kernels/cuda/element_types.h"
#include "doppio/operators/kernels/cuda/queue.h"

namespace doppio::kernels::cuda {
namespace {

class Gathers final : public GatherKernels,
                      public SparseUpdateKernels<float>,
                      public SparseUpdateKernels<double> {
 public:
  explicit Gathers(Queue& queue) : queue_(queue) {}

  void Gather(const TableLookup& lookup, const RowIndices& indices, DType type,
              const void* table, void* y) override {
    const int64_t size = lookup.outer * lookup.count * lookup.width;
    VisitSize(SizeOf(type), [&]<class T>(T) {
      queue_.ForEach(
          std::max(size, indices.size),
          GatherElement<T>{Watch(lookup, indices), lookup.match_outer,
                           lookup.count, lookup.width, size,
                           static_cast<const T*>(table), static_cast<T*>(y)});
    });
  }

  void ScatterAdd(const TableLookup& lookup, const RowIndices& indices,
                  DType type, const void* values, const void* start,
                  void* y) override {
    const int64_t bytes =
        lookup.outer * lookup.extent * lookup.width * SizeOf(type);
    if (!start) queue_.Zero(y, bytes);
    if (start && start != y) queue_.Transfer(start, y, bytes);
    TableLookup parts = lookup;
    if (IsComplex(type)) parts.width *= 2;
    VisitRealParts(type, [&]<class T>(T) {
      ForTerms(parts, indices, static_cast<const T*>(values),
               [&](const RowTerms<T>& terms) {
                 return AddToRow<T>{terms, static_cast<T*>(y)};
               });
    });
  }

  void UpdateRows(const RowIndices& indices,
                  const SparseStep<float>& step) override {
    Update(indices, step);
  }
  void UpdateRows(const RowIndices& indices,
                  const SparseStep<double>& step) override {
    Update(indices, step);
  }

 private:
  template <class T>
  void Update(const RowIndices& indices, const SparseStep<T>& step) {
    const DeviceScratch<T> rate(&queue_, 1);
    queue_.ForEach(1, FindRate<T>{step, rate.data()});
    ForTerms({1, step.extent, indices.size, step.width}, indices,
             step.gradients, [&](const RowTerms<T>& terms) {
               return StepOfRow<T>{terms, step, rate.data()};
             });
  }

  // Queues the body that make(terms) gives, for each element of `values`.
  template <class T, class Make>
  void ForTerms(const TableLookup& lookup, const RowIndices& indices,
                const T* values, const Make& make) {
    if (indices.size == 0) return;
    const int64_t columns =
        (lookup.match_outer ? 1 : lookup.outer) * lookup.width;
    const int64_t stretches = CeilDiv(indices.size, RowTerms<T>::kStretch);
    const DeviceScratch<uint64_t> keys(&queue_, indices.size);
    const DeviceScratch<T> sums(&queue_, stretches * columns);
    const RowTerms<T> terms = {SortRows(lookup, indices, keys.data()),
                               lookup.width, stretches, values, sums.data()};
    if (stretches > 1) queue_.ForEach(stretches * columns, terms);
    queue_.ForEach(indices.size * columns, make(terms));
  }

  WatchedIndices Watch(const TableLookup& lookup, const RowIndices& indices) {
    return {indices, lookup.extent,
            queue_.Watch([extent = lookup.extent](const Fault& fault) {
              FailOnIndex(fault.value, fault.index, extent);
            })};
  }

  RowKeys SortRows(const TableLookup& lookup, const RowIndices& indices,
                   uint64_t* sorted) {
    const auto bits_of = [](int64_t n) {
      return static_cast<int>(std::bit_width<uint64_t>(n));
    };
    const int size = Narrow(indices.size);
    const int64_t rows =
        CheckedMul(lookup.match_outer ? lookup.outer : 1, lookup.extent);
    const int bits = bits_of(rows) + bits_of(size);
    DOPPIO_ENFORCE(bits < 64, "{} indices into {} rows are too many for CUDA",
                   size, rows);
    const DeviceScratch<uint64_t> unsorted(&queue_, size);
    RowKeys keys = {unsorted.data(), bits_of(size), rows, size};
    queue_.ForEach(size,
                   MakeRowKey{Watch(lookup, indices), lookup.count, keys});
    const cudaStream_t stream = queue_.handles().stream();
    size_t bytes = 0;
    DOPPIO_CALL(SortKeys, stream, nullptr, bytes, keys.keys, sorted, size,
                bits);
    const DeviceScratch<char> workspace(&queue_, static_cast<int64_t>(bytes));
    DOPPIO_CALL(SortKeys, stream, workspace.data(), bytes, keys.keys, sorted,
                size, bits);
    keys.keys = sorted;
    return keys;
  }

  Queue& queue_;
};

}  // namespace

void AddGatherKernels(Queue& queue) {
  queue.Set<GatherKernels, SparseUpdateKernels<float>,
            SparseUpdateKernels<double>>(std::make_shared<Gathers>(queue));
}

}  // namespace doppio::kernels::cuda
