// What the bodies of kernels are written with. A body is a struct that holds
// its arguments, and compiles for the GPU and for the host. It has one of
//
//   void operator()(int64_t i) const;               // A thread does item i.
//   void operator()(const Team&, int64_t i) const;  // A team does item i.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_PORTABLE_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_PORTABLE_H_

#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#define DOPPIO_PORTABLE __host__ __device__
#else
#define DOPPIO_PORTABLE
#endif

// Unrolling keeps a small array in registers, and lets loads overlap.
#ifdef __CUDA_ARCH__
#define DOPPIO_UNROLL _Pragma("unroll 8")
#else
#define DOPPIO_UNROLL
#endif

namespace doppio::kernels::cuda {

// Laid out like std::complex, whose arithmetic is the host's alone.
template <class R>
struct Complex {
  Complex() = default;
  DOPPIO_PORTABLE Complex(R real, R imaginary = 0) : re(real), im(imaginary) {}

  friend DOPPIO_PORTABLE bool operator==(Complex a, Complex b) {
    return a.re == b.re && a.im == b.im;
  }
  friend DOPPIO_PORTABLE Complex operator-(Complex a) { return {-a.re, -a.im}; }
  friend DOPPIO_PORTABLE Complex operator+(Complex a, Complex b) {
    return {a.re + b.re, a.im + b.im};
  }
  friend DOPPIO_PORTABLE Complex operator-(Complex a, Complex b) {
    return {a.re - b.re, a.im - b.im};
  }
  friend DOPPIO_PORTABLE Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  friend DOPPIO_PORTABLE Complex operator*(Complex a, R b) {
    return {a.re * b, a.im * b};
  }
  friend DOPPIO_PORTABLE Complex operator/(Complex a, R b) {
    return {a.re / b, a.im / b};
  }
  // Smith's method, in which no square overflows.
  friend DOPPIO_PORTABLE Complex operator/(Complex a, Complex b) {
    if (b.im == 0) return a / b.re;
    if (std::abs(b.re) < std::abs(b.im)) {
      a = {a.im, -a.re};
      b = {b.im, -b.re};
    }
    const R ratio = b.im / b.re;
    return Complex(a.re + a.im * ratio, a.im - a.re * ratio) /
           (b.re + b.im * ratio);
  }

  R re, im;
};

template <class T>
struct Parts {
  using Real = T;
  using Portable = T;
};
template <class R>
struct Parts<Complex<R>> {
  using Real = R;
};
template <class R>
struct Parts<std::complex<R>> {
  using Portable = Complex<R>;
};
template <class T>
using Real = typename Parts<T>::Real;
// The type that bodies use for the element type T.
template <class T>
using Portable = typename Parts<T>::Portable;

template <class T>
Portable<T>* AsPortable(T* data) {
  return reinterpret_cast<Portable<T>*>(data);
}
template <class T>
const Portable<T>* AsPortable(const T* data) {
  return reinterpret_cast<const Portable<T>*>(data);
}

template <class T>
DOPPIO_PORTABLE T Conj(T x) {
  if constexpr (!std::is_same_v<T, Real<T>>) x.im = -x.im;
  return x;
}
template <class T>
DOPPIO_PORTABLE Real<T> RealPart(T x) {
  if constexpr (std::is_same_v<T, Real<T>>) {
    return x;
  } else {
    return x.re;
  }
}

// The type in which arithmetic on T is done: integers wrap around.
template <class T>
using Wrapping =
    typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                std::type_identity<T>>::type;

// These keep a NaN.
template <class T>
DOPPIO_PORTABLE T Max(T a, T b) {
  return b > a || b != b ? b : a;
}
template <class T>
DOPPIO_PORTABLE T Min(T a, T b) {
  return b < a || b != b ? b : a;
}

template <class T>
DOPPIO_PORTABLE T Sigmoid(T x) {
  const T e = std::exp(-std::abs(x));
  return (x < 0 ? e : 1) / (1 + e);
}

// Whether `bad(i)` holds, and for no earlier item. All items together look at
// each one at most twice.
template <class Bad>
DOPPIO_PORTABLE bool IsFirst(int64_t i, const Bad& bad) {
  if (!bad(i)) return false;
  while (--i >= 0) {
    if (bad(i)) return false;
  }
  return true;
}

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_PORTABLE_H_
