// A vector of real or complex numbers, so that one kernel serves four types.
// The real and the imaginary parts have a vector each.

#if defined(DOPPIO_OPERATORS_KERNELS_CPU_NUMBERS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_KERNELS_CPU_NUMBERS_INL_H_
#undef DOPPIO_OPERATORS_KERNELS_CPU_NUMBERS_INL_H_
#else
#define DOPPIO_OPERATORS_KERNELS_CPU_NUMBERS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <complex>
#include <cstdint>
#include <limits>

#include "doppio/core/dtype.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/cpu/linalg_lanes-inl.h"

// For a loop whose copies would only take room.
#define DOPPIO_KEEP_LOOP _Pragma("GCC unroll 1")

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::linalg {

template <class T>
using Reals = Vector<RealOf<T>>;
template <class T>
using Choice = hn::Mask<Tag<RealOf<T>>>;
template <class T>
inline constexpr int kNumbers = kLanes<RealOf<T>>;

template <class T>
struct Numbers {
  Reals<T> part[kPartsOf<T>];
};

template <class T>
HWY_INLINE Reals<T> Splat(RealOf<T> x) {
  return hn::Set(Tag<RealOf<T>>(), x);
}

// The imaginary parts are dropped if T is real.
template <class T>
HWY_INLINE Numbers<T> FromParts(Reals<T> re, [[maybe_unused]] Reals<T> im) {
  if constexpr (kIsComplex<T>) {
    return {{re, im}};
  } else {
    return {{re}};
  }
}
template <class T>
HWY_INLINE Numbers<T> FromReals(Reals<T> re) {
  return FromParts<T>(re, Splat<T>(0));
}
template <class T>
HWY_INLINE Numbers<T> Broadcast(T x) {
  return FromParts<T>(Splat<T>(std::real(x)), Splat<T>(std::imag(x)));
}

template <class T>
HWY_INLINE Reals<T> Re(Numbers<T> x) {
  return x.part[0];
}
template <class T>
HWY_INLINE Reals<T> Im([[maybe_unused]] Numbers<T> x) {
  if constexpr (kIsComplex<T>) return x.part[1];
  return Splat<T>(0);
}
template <class T>
HWY_INLINE Numbers<T> Conj(Numbers<T> x) {
  return FromParts<T>(Re(x), hn::Neg(Im(x)));
}

template <class T>
HWY_INLINE Numbers<T> Add(Numbers<T> x, Numbers<T> y) {
  return FromParts<T>(Re(x) + Re(y), Im(x) + Im(y));
}
template <class T>
HWY_INLINE Numbers<T> Scaled(Numbers<T> x, Reals<T> factor) {
  return FromParts<T>(Re(x) * factor, Im(x) * factor);
}
template <class T>
HWY_INLINE Numbers<T> Select(Choice<T> first, Numbers<T> x, Numbers<T> y) {
  return FromParts<T>(hn::IfThenElse(first, Re(x), Re(y)),
                      hn::IfThenElse(first, Im(x), Im(y)));
}
template <class T>
HWY_INLINE void SwapIf(Choice<T> swap, Numbers<T>& x, Numbers<T>& y) {
  const Numbers<T> old = x;
  x = Select(swap, y, x);
  y = Select(swap, old, y);
}

template <bool kAdd, class V>
HWY_INLINE V AddOrSubtract(V x, V y, V sum) {
  return kAdd ? hn::MulAdd(x, y, sum) : hn::NegMulAdd(x, y, sum);
}

// sum + x y or sum - x y, where x may be conjugated first.
template <bool kAdd, bool kConjugate, class T>
HWY_INLINE Numbers<T> Accumulated(Numbers<T> x, Numbers<T> y, Numbers<T> sum) {
  const Reals<T> re = AddOrSubtract<kAdd>(Re(x), Re(y), Re(sum));
  if constexpr (!kIsComplex<T>) return FromReals<T>(re);
  const Reals<T> im = AddOrSubtract<kAdd>(Re(x), Im(y), Im(sum));
  return FromParts<T>(AddOrSubtract < kAdd == kConjugate > (Im(x), Im(y), re),
                      AddOrSubtract < kAdd != kConjugate > (Im(x), Re(y), im));
}
template <class T>
HWY_INLINE Numbers<T> MulAdd(Numbers<T> x, Numbers<T> y, Numbers<T> sum) {
  return Accumulated<true, false>(x, y, sum);
}
template <class T>
HWY_INLINE Numbers<T> NegMulAdd(Numbers<T> x, Numbers<T> y, Numbers<T> sum) {
  return Accumulated<false, false>(x, y, sum);
}
template <class T>
HWY_INLINE Numbers<T> ConjMulAdd(Numbers<T> x, Numbers<T> y, Numbers<T> sum) {
  return Accumulated<true, true>(x, y, sum);
}
template <class T>
HWY_INLINE Numbers<T> NegConjMulAdd(Numbers<T> x, Numbers<T> y,
                                    Numbers<T> sum) {
  return Accumulated<false, true>(x, y, sum);
}
template <class T>
HWY_INLINE Numbers<T> Mul(Numbers<T> x, Numbers<T> y) {
  if constexpr (!kIsComplex<T>) return Scaled(y, Re(x));
  return FromParts<T>(hn::NegMulAdd(Im(x), Im(y), Re(x) * Re(y)),
                      hn::MulAdd(Im(x), Re(y), Re(x) * Im(y)));
}

// |x|^2
template <class T>
HWY_INLINE Reals<T> Norm(Numbers<T> x) {
  if constexpr (!kIsComplex<T>) return Re(x) * Re(x);
  return hn::MulAdd(Im(x), Im(x), Re(x) * Re(x));
}
// The larger of the parts' magnitudes.
template <class T>
HWY_INLINE Reals<T> Size(Numbers<T> x) {
  if constexpr (!kIsComplex<T>) return hn::Abs(Re(x));
  return hn::Max(hn::Abs(Re(x)), hn::Abs(Im(x)));
}

// Rounds a magnitude down to a power of two that has a reciprocal.
template <class T>
HWY_INLINE Reals<T> PowerBelow(Reals<T> x) {
  using Limits = std::numeric_limits<RealOf<T>>;
  const Reals<T> power = hn::And(x, Splat<T>(Limits::infinity()));
  return hn::Min(hn::Max(power, Splat<T>(Limits::min())),
                 Splat<T>(1 / Limits::min()));
}

// No square overflows or vanishes on the way.
template <class T>
HWY_INLINE Numbers<T> Reciprocal(Numbers<T> x) {
  const Reals<T> one = Splat<T>(1);
  if constexpr (!kIsComplex<T>) return FromReals<T>(one / Re(x));
  const Reals<T> scale = one / PowerBelow<T>(Size(x));
  const Numbers<T> unit = Scaled(x, scale);
  return Scaled(Scaled(Conj(unit), one / Norm(unit)), scale);
}

// Finds how large numbers are, and whether all are finite.
template <class T>
struct Range {
  HWY_INLINE Range() : largest(Splat<T>(0)), poison(Splat<T>(0)) {}

  HWY_INLINE void Add(Numbers<T> x) {
    largest = hn::Max(largest, Size(x));
    for (const Reals<T> part : x.part) poison += part - part;
  }

  Reals<T> largest;
  Reals<T> poison;  // 0, or NaN. Adding it to a result passes that on.
};

// The first `count` numbers at an address, of 1 to kNumbers. The others load as
// zero. Complex numbers come in an order of their own, which Store undoes.
template <class T>
class FirstNumbers {
 public:
  using R = RealOf<T>;

  HWY_INLINE explicit FirstNumbers(int64_t count)
      : low_(std::min<int64_t>(count * kPartsOf<T>, kLanes<R>)),
        high_(std::max<int64_t>(count * kPartsOf<T> - kLanes<R>, 0)) {}

  HWY_INLINE Numbers<T> Load(const T* from) const {
    const R* const parts = reinterpret_cast<const R*>(from);
    if constexpr (!kIsComplex<T>) return FromReals<T>(low_.Load(parts));
    return Crossed(
        FromParts<T>(low_.Load(parts), high_.Load(parts + kLanes<R>)));
  }

  HWY_INLINE void Store(Numbers<T> x, T* to) const {
    R* const parts = reinterpret_cast<R*>(to);
    if constexpr (kIsComplex<T>) {
      x = Crossed(x);
      high_.Store(Im(x), parts + kLanes<R>);
    }
    low_.Store(Re(x), parts);
  }

  // Exchanges the odd lanes of the first vector with the even ones of the
  // second.
  static HWY_INLINE Numbers<T> Crossed(Numbers<T> x) {
#if HWY_TARGET != HWY_SCALAR
    const Tag<R> d;
    x = FromParts<T>(hn::OddEven(hn::Reverse2(d, Im(x)), Re(x)),
                     hn::OddEven(Im(x), hn::Reverse2(d, Re(x))));
#endif
    return x;
  }

 private:
  FirstLanes<R> low_, high_;
};

// The same for a whole vector, which needs no masks.
template <class T>
struct AllNumbers {
  using R = RealOf<T>;

  HWY_INLINE Numbers<T> Load(const T* from) const {
    const R* const parts = reinterpret_cast<const R*>(from);
    const Reals<T> low = hn::LoadU(Tag<R>(), parts);
    if constexpr (!kIsComplex<T>) return FromReals<T>(low);
    return FirstNumbers<T>::Crossed(
        FromParts<T>(low, hn::LoadU(Tag<R>(), parts + kLanes<R>)));
  }

  HWY_INLINE void Store(Numbers<T> x, T* to) const {
    R* const parts = reinterpret_cast<R*>(to);
    if constexpr (kIsComplex<T>) {
      x = FirstNumbers<T>::Crossed(x);
      hn::StoreU(Im(x), Tag<R>(), parts + kLanes<R>);
    }
    hn::StoreU(Re(x), Tag<R>(), parts);
  }
};

// Calls body(i, lanes) for each vector of [begin, end).
template <class T, class Body>
HWY_INLINE void ForNumbers(int64_t begin, int64_t end, const Body& body) {
  for (; begin + kNumbers<T> <= end; begin += kNumbers<T>) {
    body(begin, AllNumbers<T>());
  }
  if (kNumbers<T> > 1 && begin < end) body(begin, FirstNumbers<T>(end - begin));
}

template <class T>
using LaneMatrix = Matrix<Numbers<T>>;

// Room for a group of matrices of `size` elements, one in each lane.
template <class T>
class LaneArray {
 public:
  using R = RealOf<T>;

  HWY_INLINE explicit LaneArray(int64_t size)
      : size_(size), vectors_(GroupVectors<R>(size * kPartsOf<T>)) {}

  HWY_INLINE Numbers<T>* data() const {
    return reinterpret_cast<Numbers<T>*>(vectors_.data());
  }
  HWY_INLINE Numbers<T>& operator[](int64_t i) const { return data()[i]; }

  // The matrices [first, end) of a batch, or as many as there are lanes.
  HWY_INLINE void Load(const T* batch, int64_t first, int64_t end) const {
    LoadMatrices(reinterpret_cast<const R*>(batch + first * size_), end - first,
                 size_ * kPartsOf<T>, vectors_.data());
  }
  // The same where matrix i lies offset(i) elements into the batch.
  template <class Offset>
  HWY_INLINE void Load(const T* batch, int64_t first, int64_t end,
                       const Offset& offset) const {
    const Group<R> group(first, end - first,
                         [&](int64_t i) { return offset(i) * kPartsOf<T>; });
    LoadGroup(reinterpret_cast<const R*>(batch), group, size_ * kPartsOf<T>,
              vectors_.data());
  }
  // Does nothing if `batch` is null.
  HWY_INLINE void Store(T* batch, int64_t first, int64_t end) const {
    if (!batch) return;
    StoreMatrices(vectors_.data(), end - first, size_ * kPartsOf<T>,
                  reinterpret_cast<R*>(batch + first * size_));
  }

 private:
  int64_t size_;
  Scratch<Vector<R>> vectors_;
};

}  // namespace doppio::kernels::HWY_NAMESPACE::linalg
HWY_AFTER_NAMESPACE();

#endif  // DOPPIO_OPERATORS_KERNELS_CPU_NUMBERS_INL_H_
