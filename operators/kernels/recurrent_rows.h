// How both passes of a recurrent layer divide their work.
//
// Rows of the batch do not depend on each other. So each thread takes a group
// of them through all the steps, and neither waits for another thread nor reads
// what that writes. It takes the steps a block at a time: what does not depend
// on the state is one large product for the block, which stays in the cache.

#ifndef DOPPIO_OPERATORS_KERNELS_RECURRENT_ROWS_H_
#define DOPPIO_OPERATORS_KERNELS_RECURRENT_ROWS_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>

#include "doppio/core/parallel.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/recurrent.h"

namespace doppio::kernels {

// Into how many groups to cut `count` rows. With one, the threads share each
// product instead, which is better if a few rows meet weights beyond the cache.
template <class T>
int64_t CountGroups(const Context& ctx, const RecurrentSizes& size,
                    int64_t count) {
  constexpr int64_t kUnitsPerRow = 32;
  const double nanoseconds =
      (10 + 0.003 * sizeof(T) * size.width() * (size.hidden + size.features)) *
      size.steps * count;
  const bool enough_rows = StaysCached<T>(size.width() * size.hidden) ||
                           count / ctx.threads >= size.hidden / kUnitsPerRow;
  return enough_rows && WorthThreads(ctx, nanoseconds)
             ? std::min<int64_t>(ctx.threads, count)
             : 1;
}

// Calls body(context, team) for each group, whose rows are the team's share.
template <class Body>
void ForGroups(const Context& ctx, int64_t groups, const Body& body) {
  if (groups == 1) return body(ctx, Team{});
  ParallelFor(ctx, groups, kLeastParallelNanoseconds,
              [&](int64_t begin, int64_t end) {
                for (int64_t g = begin; g < end; ++g) {
                  body(ctx.OneThread(),
                       Team{static_cast<int>(g), static_cast<int>(groups)});
                }
              });
}

// Some rows of the batch in one direction, and where their data lies. They are
// numbered from the longest to the shortest, so that those that are running at
// any step come first. Only for local variables.
class RowGroup {
 public:
  // The rows from `begin` up to `end`, of which there must be some.
  RowGroup(const RecurrentSizes& size, const int64_t* lengths, int64_t d,
           int64_t begin, int64_t end)
      : size_(size),
        lengths_(lengths),
        d_(d),
        begin_(begin),
        rows_(end - begin),
        order_(rows_) {
    std::iota(order_.data(), order_.data() + rows_, begin);
    if (!lengths) return;
    std::sort(order_.data(), order_.data() + rows_, [&](int64_t a, int64_t b) {
      return std::pair(lengths[b], a) < std::pair(lengths[a], b);
    });
  }

  int64_t direction() const { return d_; }
  int64_t rows() const { return rows_; }
  int64_t StepsPerBlock() const {
    constexpr int64_t kBlockRows = 144;
    return std::min(CeilDiv(kBlockRows, rows_), size_.steps);
  }

  // The step that comes k-th in this direction.
  int64_t Step(int64_t k) const {
    return size_.is_reversed(d_) ? size_.steps - 1 - k : k;
  }
  bool IsRunning(int64_t t, int64_t i) const {
    return t >= 0 && t < (lengths_ ? lengths_[order_[i]] : size_.steps);
  }
  int64_t CountRunning(int64_t t) const {
    int64_t count = rows_;
    while (count > 0 && !IsRunning(t, count - 1)) --count;
    return count;
  }

  // The offsets of row i at step t.
  int64_t InX(int64_t t, int64_t i) const { return XOffset(t, order_[i]); }
  int64_t InY(int64_t t, int64_t i) const { return YOffset(t, order_[i]); }
  int64_t InSaved(int64_t t, int64_t i) const {
    return SavedOffset(t, order_[i]);
  }
  int64_t InState(int64_t i) const {
    return (d_ * size_.batch + order_[i]) * size_.hidden;
  }

  // The memory of all the rows at the k-th step, to fetch ahead. It is empty if
  // there is no such step or tensor.
  template <class T>
  std::span<const T> AllOfX(const T* x, int64_t k) const {
    return AllRows(x, k, &RowGroup::XOffset, size_.features);
  }
  template <class T>
  std::span<const T> AllOfY(const T* y, int64_t k) const {
    return AllRows(y, k, &RowGroup::YOffset, size_.hidden);
  }
  template <class T>
  std::span<const T> AllOfSaved(const T* saved, int64_t k) const {
    return AllRows(saved, k, &RowGroup::SavedOffset, size_.saved_width());
  }

  // Between a state of the whole batch, which may be null, and the group's own
  // [rows, hidden]. Null reads as zeros.
  template <class T>
  void ReadState(const T* whole, T* own) const {
    if (!whole) std::fill_n(own, rows_ * size_.hidden, T(0));
    for (int64_t i = 0; whole && i < rows_; ++i) {
      std::copy_n(whole + InState(i), size_.hidden, own + i * size_.hidden);
    }
  }
  template <class T>
  void WriteState(const T* own, T* whole) const {
    for (int64_t i = 0; whole && i < rows_; ++i) {
      std::copy_n(own + i * size_.hidden, size_.hidden, whole + InState(i));
    }
  }

 private:
  int64_t XOffset(int64_t t, int64_t row) const {
    return (t * size_.batch + row) * size_.features;
  }
  int64_t YOffset(int64_t t, int64_t row) const {
    return ((t * size_.batch + row) * size_.directions() + d_) * size_.hidden;
  }
  int64_t SavedOffset(int64_t t, int64_t row) const {
    return ((d_ * size_.steps + t) * size_.batch + row) * size_.saved_width();
  }
  template <class T, class Offset>
  std::span<const T> AllRows(const T* data, int64_t k, Offset offset,
                             int64_t width) const {
    if (!data || k < 0 || k >= size_.steps) return {};
    return {data + (this->*offset)(Step(k), begin_),
            data + (this->*offset)(Step(k), begin_ + rows_ - 1) + width};
  }

  const RecurrentSizes size_;
  const int64_t* const lengths_;
  const int64_t d_, begin_, rows_;
  const Scratch<int64_t> order_;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_RECURRENT_ROWS_H_
