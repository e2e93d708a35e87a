// What the bodies of kernels are written with. A body is a struct that holds
// its arguments, and compiles for the GPU and for the host. It has one of
//
//   void operator()(int64_t i) const;               // A thread does item i.
//   void operator()(const Team&, int64_t i) const;  // A block does item i.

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

namespace doppio::kernels::cuda {

inline constexpr int kMostThreads = 256;  // In a block.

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

// Where item i of a nest of loops lies.
struct Loops {
  DOPPIO_PORTABLE int64_t Offset(int64_t i) const {
    int64_t offset = 0;
    for (int k = 0; k + 1 < count; ++k) {
      offset += i % extents[k] * strides[k];
      i /= extents[k];
    }
    return count > 0 ? offset + i * strides[count - 1] : 0;
  }
  // Adds a loop around the others.
  void Add(int64_t extent, int64_t stride) {
    if (extent == 1) return;
    if (count > 0 && stride == extents[count - 1] * strides[count - 1]) {
      extents[count - 1] *= extent;
    } else {
      extents[count] = extent;
      strides[count++] = stride;
    }
  }

  static constexpr int kMost = 24;  // A tiling has two for each axis.
  int count = 0;
  int64_t extents[kMost] = {}, strides[kMost] = {};
};

// Whoever runs a Team on the host defines this.
void HostBarrier();

// One thread of a block. All must reach the same calls, and write to memory
// only inside ForEach; then no two race unless two items of one ForEach do.
struct Team {
  template <class Index, class Body>
  DOPPIO_PORTABLE void ForEach(Index count, const Body& body) const {
    Barrier();
    for (int64_t i = lane; i < count; i += size) body(static_cast<Index>(i));
    Barrier();
  }

  // Gives every thread the combination of `start` and all term(i).
  template <class T, class Term, class Combine>
  DOPPIO_PORTABLE T Reduce(int64_t count, T start, const Term& term,
                           const Combine& combine) const {
    static_assert(sizeof(T) <= sizeof(double));
    // Runs of limited length keep the rounding of a long sum small.
    const int64_t run = int64_t{128} * size;
    T own = start;
    for (int64_t first = lane; first < count; first += run) {
      T part = start;
      for (int64_t i = first; i < Min(count, first + run); i += size)
        part = combine(part, term(i));
      own = combine(own, part);
    }
    T* const all = static_cast<T*>(partials);
    ForEach(size, [&](int i) { all[i] = own; });
    for (int left = size; left > 1; left = (left + 1) / 2) {
      ForEach(left / 2, [&](int i) {
        all[i] = combine(all[i], all[i + (left + 1) / 2]);
      });
    }
    return all[0];
  }
  template <class T, class Term>
  DOPPIO_PORTABLE T Sum(int64_t count, const Term& term) const {
    return Reduce(count, T{0}, term, [](T a, T b) { return a + b; });
  }

  DOPPIO_PORTABLE static void Barrier() {
#ifdef __CUDA_ARCH__
    __syncthreads();
#else
    HostBarrier();
#endif
  }

  int lane, size;
  void* partials;  // A double for each thread.
  void* shared;    // As much as the launch asked for.
};

template <class Body>
inline constexpr bool kTakesTeam =
    std::is_invocable_v<const Body&, const Team&, int64_t>;

// All that one thread does in a launch of `count` items.
template <class Body>
DOPPIO_PORTABLE void RunThread(const Body& body, int64_t count, int64_t block,
                               int64_t blocks, const Team& team) {
  if constexpr (kTakesTeam<Body>) {
    for (int64_t i = block; i < count; i += blocks) body(team, i);
  } else {
    const int64_t step = blocks * team.size;
    for (int64_t i = block * team.size + team.lane; i < count; i += step)
      body(i);
  }
}

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_BODIES_PORTABLE_H_
