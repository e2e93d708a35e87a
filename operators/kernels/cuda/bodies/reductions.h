// Reductions of [outer, length, inner] along its length.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_REDUCTIONS_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_REDUCTIONS_H_

#include "doppio/operators/kernels/cuda/bodies/indexing.h"
#include "doppio/operators/kernels/cuda/bodies/team.h"
#include "doppio/operators/kernels/reduce.h"

namespace doppio::kernels::cuda {

// Cuts the work into tiles, each of `width` neighbouring columns and one of
// `parts` stretches of the length. A tile has `depth` slots for each column,
// which take its rows in turn, so neighbouring threads read neighbouring
// elements. The results are [outer, parts, inner].
struct ColumnTiles {
  static constexpr int kMostSlots = 1024;
  static constexpr int kLoads = 4;  // That a thread has in flight.

  // A slot's value begins as `start`, and becomes add(value, element, row).
  // Calls store(place of a result, the combination of its slots).
  template <class T, class Slot, class Add, class Combine, class Store>
  DOPPIO_PORTABLE void Reduce(const Team& team, int64_t tile, const T* x,
                              Slot start, const Add& add,
                              const Combine& combine,
                              const Store& store) const {
    const int64_t line = tile / across, left = tile % across * width;
    const int64_t first = line % parts * stretch,
                  last = Min(first + stretch, length);
    const T* const corner = x + line / parts * length * inner + left;
    Slot* const slots = static_cast<Slot*>(team.shared);
    const auto columns = static_cast<int>(width);
    team.ForEach(columns * depth, [&](int slot) {
      const int column = slot % width;
      Slot value = start;
      const int64_t end = left + column < inner ? last : 0;
      for (int64_t row = first + slot / width; row < end;
           row += kLoads * depth) {
        T next[kLoads];
        DOPPIO_UNROLL
        for (int k = 0; k < kLoads; ++k) {
          const int64_t at = row + k * depth;
          next[k] = at < end ? corner[at * inner + column] : T(0);
        }
        DOPPIO_UNROLL
        for (int k = 0; k < kLoads; ++k) {
          if (row + k * depth < end)
            value = add(value, next[k], row + k * depth);
        }
      }
      slots[slot] = value;
    });
    team.Fold(slots, depth, columns, combine);
    team.ForEach(columns, [&](int column) {
      if (left + column < inner)
        store(line * inner + left + column, slots[column]);
    });
  }

  int64_t length, inner, stretch;
  Divisor parts, across, width;
  int depth;
};

template <class T>
struct ReduceTile {
  static constexpr int kMostThreads = ColumnTiles::kMostSlots;

  DOPPIO_PORTABLE void operator()(const Team& team, int64_t tile) const {
    using Limits = std::numeric_limits<T>;
    constexpr bool kReal = std::is_floating_point_v<T>;
    const auto run = [&](T start, const auto& term, const auto& combine) {
      tiles.Reduce(
          team, tile, x, start,
          [&](T total, T next, int64_t) { return combine(total, term(next)); },
          combine,
          [&](int64_t i, T result) {
            if constexpr (kReal) {
              result /= divisor;
              if (root) result = std::sqrt(result);
            }
            y[i] = result;
          });
    };
    const auto same = [](T a) { return a; };
    const auto add = [](T a, T b) {
      return T(Wrapping<T>(a) + Wrapping<T>(b));
    };
    if (reducer == Reducer::kMax) {
      run(kReal ? -Limits::infinity() : Limits::lowest(), same,
          [](T a, T b) { return Max(a, b); });
    } else if (reducer == Reducer::kMin) {
      run(kReal ? Limits::infinity() : Limits::max(), same,
          [](T a, T b) { return Min(a, b); });
    } else if (reducer == Reducer::kSum) {
      run(0, same, add);
    } else if constexpr (kReal) {
      const bool squares = reducer == Reducer::kSumSquares;
      run(0, [&](T a) { return squares ? a * a : std::abs(a); }, add);
    }
  }

  ColumnTiles tiles;
  Reducer reducer;
  const T* x;
  T* y;
  T divisor;
  bool root;
};

// Its tiles have one part.
template <class T>
struct FindExtreme {
  static constexpr int kMostThreads = ColumnTiles::kMostSlots;

  struct Candidate {
    T value;
    int64_t row;  // -1 for none.
  };

  DOPPIO_PORTABLE void operator()(const Team& team, int64_t tile) const {
    const auto better = [&](Candidate a, Candidate b) {
      if (a.row < 0 || b.row < 0) return a.row < 0 ? b : a;
      const bool second = a.row < b.row ? Outranks(b.value, a.value, largest)
                                        : !Outranks(a.value, b.value, largest);
      return second ? b : a;
    };
    tiles.Reduce(
        team, tile, x, Candidate{0, -1},
        [&](Candidate best, T next, int64_t row) {
          return better(best, {next, row});
        },
        better, [&](int64_t i, Candidate best) { positions[i] = best.row; });
  }

  ColumnTiles tiles;
  bool largest;
  const T* x;
  int64_t* positions;
};

template <class T>
struct SpreadElement {
  DOPPIO_PORTABLE void operator()(int64_t i) const {
    x[i] = y[i / inner / length * inner + i % inner] / divisor;
  }
  Divisor length, inner;
  const T* y;
  T* x;
  T divisor;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_REDUCTIONS_H_
