// Small matrices go across the vector lanes, one matrix a lane: a group of them
// is an array with a vector for each element, and the arithmetic is that of one
// matrix. With a one-lane tag, the same code serves a matrix alone.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_LINALG_LANES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_LINALG_LANES_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_LINALG_LANES_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_LINALG_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "doppio/operators/kernels/balance.h"
#include "doppio/operators/kernels/cpu/gemm_pack-inl.h"

#define DOPPIO_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {

namespace hn = hwy::HWY_NAMESPACE;
using gemm::FirstLanes;
using gemm::kLanes;
using gemm::Tag;
using gemm::TransposeSquare;
using gemm::Vector;

// Every lane set to one of them.
template <class T>
HWY_INLINE Vector<T> SpreadLane(Vector<T> v, int64_t lane) {
  const hn::RebindToSigned<Tag<T>> indices;
  return hn::TableLookupLanes(
      v, hn::IndicesFromVec(Tag<T>(), hn::Set(indices, lane)));
}

template <class T>
using OneLane = hn::CappedTag<T, 1>;

// Each order up to this has code of its own, without loops.
inline constexpr int kMaxUnrolled = 8;

// Calls body(i) for i in [begin, end): unrolled if the order kN is known, and
// as a loop if it is 0.
template <int kN, class Body>
HWY_INLINE void For(int begin, int end, const Body& body) {
  if constexpr (kN > 0) {
    DOPPIO_UNROLL
    for (int i = 0; i < kN; ++i) {
      if (begin <= i && i < end) body(i);
    }
  } else {
    for (int i = begin; i < end; ++i) body(i);
  }
}

// Each of `count` terms of row i is m[i * n + k * m_step] * x[k * x_step].
template <class V>
struct Terms {
  const V* m;
  int n, m_step;
  const V* x;
  int x_step, count;
};

// For each i in [begin, end), calls finish(i, start(i) less the row's terms).
// Four rows at a time share the loads of x, and do not wait for each other.
template <int kN, int kRows = kN ? 1 : 4, class V, class Start, class Finish>
HWY_INLINE void ReduceRows(const Terms<V> t, int begin, int end,
                           const Start& start, const Finish& finish) {
  const int blocks = (end - begin) / kRows;
  For<kN>(0, blocks, [&](int block) DOPPIO_INLINE_LAMBDA {
    const int top = begin + block * kRows;
    V sums[kRows];
    For<kRows>(0, kRows,
               [&](int r) DOPPIO_INLINE_LAMBDA { sums[r] = start(top + r); });
    For<kN>(0, t.count, [&](int k) DOPPIO_INLINE_LAMBDA {
      const V factor = t.x[k * t.x_step];
      For<kRows>(0, kRows, [&](int r) DOPPIO_INLINE_LAMBDA {
        sums[r] =
            hn::NegMulAdd(t.m[(top + r) * t.n + k * t.m_step], factor, sums[r]);
      });
    });
    For<kRows>(0, kRows,
               [&](int r) DOPPIO_INLINE_LAMBDA { finish(top + r, sums[r]); });
  });
  if constexpr (kRows > 1) {
    ReduceRows<kN, kRows / 2>(t, begin + blocks * kRows, end, start, finish);
  }
}

// Where each lane's matrix begins. Lanes without a member repeat the last.
template <class T>
struct Group {
  template <class Offset>
  HWY_INLINE Group(int64_t first, int64_t members, const Offset& offset) {
    for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
      offsets[lane] = offset(first + std::min(lane, members - 1));
    }
  }
  // Of matrices that follow one another.
  HWY_INLINE static Group Packed(int64_t members, int64_t size) {
    return Group(0, members,
                 [size](int64_t i) DOPPIO_INLINE_LAMBDA { return i * size; });
  }

  int64_t offsets[kLanes<T>];
};

// Reads matrices of `size` elements. `to` has room for whole squares of
// vectors: GroupVectors(size).
template <class T>
HWY_NOINLINE void LoadGroup(const T* from, const Group<T>& group, int64_t size,
                            Vector<T>* HWY_RESTRICT to) {
  for (int64_t e = 0; e < size; e += kLanes<T>) {
    const FirstLanes<T> part(std::min<int64_t>(kLanes<T>, size - e));
    Vector<T> v[kLanes<T>];
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      v[i] = part.Load(from + e + group.offsets[i]);
    }
    TransposeSquare<T>(v);
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) to[e + i] = v[i];
  }
}

template <class T>
HWY_NOINLINE void StoreGroup(const Vector<T>* HWY_RESTRICT from,
                             const Group<T>& group, int64_t size, T* to) {
  for (int64_t e = 0; e < size; e += kLanes<T>) {
    const FirstLanes<T> part(std::min<int64_t>(kLanes<T>, size - e));
    Vector<T> v[kLanes<T>];
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) v[i] = from[e + i];
    TransposeSquare<T>(v);
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      part.Store(v[i], to + e + group.offsets[i]);
    }
  }
}

template <class T>
constexpr int64_t GroupVectors(int64_t size) {
  return gemm::RoundUp(size, kLanes<T>);
}

// The same for `members` matrices that follow one another, or as many as there
// are lanes. One matrix, or very small ones, would leave most of a square
// transpose idle.
template <class T>
HWY_NOINLINE void LoadMatrices(const T* from, int64_t members, int64_t size,
                               Vector<T>* HWY_RESTRICT to) {
  const Tag<T> d;
  if (kLanes<T> == 1 || members == 1) {
    for (int64_t e = 0; e < size; ++e) to[e] = hn::Set(d, from[e]);
  } else if (members >= kLanes<T> && size == 4) {
    hn::LoadInterleaved4(d, from, to[0], to[1], to[2], to[3]);
  } else {
    LoadGroup(from, Group<T>::Packed(members, size), size, to);
  }
}

template <class T>
HWY_NOINLINE void StoreMatrices(const Vector<T>* HWY_RESTRICT from,
                                int64_t members, int64_t size, T* to) {
  const Tag<T> d;
  const bool full = members >= kLanes<T>;
  if (kLanes<T> == 1 || members == 1) {
    for (int64_t e = 0; e < size; ++e) to[e] = hn::GetLane(from[e]);
  } else if (full && size == 1) {
    hn::StoreU(from[0], d, to);
  } else if (full && size == 2) {
    hn::StoreInterleaved2(from[0], from[1], d, to);
  } else if (full && size == 3) {
    hn::StoreInterleaved3(from[0], from[1], from[2], d, to);
  } else if (full && size == 4) {
    hn::StoreInterleaved4(from[0], from[1], from[2], from[3], d, to);
  } else {
    StoreGroup(from, Group<T>::Packed(members, size), size, to);
  }
}

// The same for a full group of order kN, where the smallest stay in registers.
template <int kN, class T>
HWY_INLINE void LoadFullGroup(const T* from, Vector<T>* to) {
  if constexpr (kN == 1) {
    to[0] = hn::LoadU(Tag<T>(), from);
  } else if constexpr (kN == 2) {
    hn::LoadInterleaved4(Tag<T>(), from, to[0], to[1], to[2], to[3]);
  } else {
    LoadGroup(from, Group<T>::Packed(kLanes<T>, kN * kN), kN * kN, to);
  }
}

template <int kN, class T>
HWY_INLINE void StoreFullGroup(const Vector<T>* from, T* to) {
  if constexpr (kN == 1) {
    hn::StoreU(from[0], Tag<T>(), to);
  } else if constexpr (kN == 2) {
    hn::StoreInterleaved4(from[0], from[1], from[2], from[3], Tag<T>(), to);
  } else {
    StoreGroup(from, Group<T>::Packed(kLanes<T>, kN * kN), kN * kN, to);
  }
}

// How many of `count` matrices go in groups. The last group may be part full,
// unless its members would be done sooner one by one.
template <class T>
constexpr int64_t CountInGroups(int64_t count) {
  if (kLanes<T> == 1) return 0;
  const int64_t rest = count % kLanes<T>;
  return 2 * rest > kLanes<T> ? count : count - rest;
}

// Calls groups(begin, end) on ranges of [0, count) that begin at a whole group.
template <class T, class Groups>
HWY_INLINE void ForGroups(const Context& ctx, int64_t count,
                          double nanoseconds_each, const Groups& groups) {
  ForRanges(ctx, count, kLanes<T>, nanoseconds_each, groups);
}

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_LINALG_LANES_INL_H_
