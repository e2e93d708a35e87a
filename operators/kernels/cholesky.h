// Cholesky factorization of a batch of matrices, in float, double, Complex64
// and Complex128. Matrices are row-major and follow one another without gaps.
// Only lower triangles are read, and no matrix's values reach another's result.

#ifndef DOPPIO_OPERATORS_KERNELS_CHOLESKY_H_
#define DOPPIO_OPERATORS_KERNELS_CHOLESKY_H_

#include <cmath>
#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/core/error.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/dispatch.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels {

// `count` matrices of n by n.
struct Squares {
  int64_t count = 0, n = 0;
};

// What Cholesky does about a matrix that is not positive definite. The operator
// Cholesky defines each of these. The pointers may be null.
template <class T>
struct CholeskyFailures {
  double jitter = 0, max_jitter = 0;
  int32_t* info = nullptr;
  RealOf<T>* added = nullptr;
};

namespace cpu {
template <class T>
void Cholesky(const Context& ctx, Squares size, const Shape& batch, const T* a,
              T* l, const CholeskyFailures<T>& failures);
template <class T>
void LogDet(const Context& ctx, Squares size, const Shape& batch, const T* a,
            RealOf<T>* y, T* l);
template <class T>
void CholeskyGradient(const Context& ctx, Squares size, const T* l, const T* dl,
                      T* da);
template <class T>
void CholeskyInverse(const Context& ctx, Squares size, const T* l, T* y);

// One try at A = L L^H. `a` may be `l`. Returns whether every pivot was
// positive and finite. A matrix's first bad pivot leaves the first entry of its
// diagonal that is not positive and finite.
template <class T>
[[nodiscard]] bool TryCholesky(const Context& ctx, Squares size, const T* a,
                               T* l);

// One try at CholeskyUpdate, which leaves the same mark of a failure.
template <class T>
void TryCholeskyUpdate(const Context& ctx, const Systems& systems,
                       bool downdate, const T* l, const T* x, T* updated);
}  // namespace cpu

template <class T>
class CholeskyKernels {
 public:
  virtual ~CholeskyKernels() = default;
  virtual void Cholesky(Squares size, const Shape& batch, const T* a, T* l,
                        const CholeskyFailures<T>& failures) = 0;
  virtual void LogDet(Squares size, const Shape& batch, const T* a,
                      RealOf<T>* y, T* l) = 0;
  virtual void CholeskyGradient(Squares size, const T* l, const T* dl,
                                T* da) = 0;
  virtual void CholeskyInverse(Squares size, const T* l, T* y) = 0;
};

// A = L L^H, with zeros above L's diagonal. Without jitter `a` may be `l`.
// Throws if a matrix is not positive definite, unless there is `info`. The
// message gives its place in `batch`, which must live until the run ends.
template <class T>
void Cholesky(const Context& ctx, Squares size, const Shape& batch, const T* a,
              T* l, const CholeskyFailures<T>& failures) {
  Dispatch(ctx, cpu::Cholesky<T>, &CholeskyKernels<T>::Cholesky, size, batch, a,
           l, failures);
}

// y = log det A. `l` gets the factors, or is null. Throws as Cholesky does.
template <class T>
void LogDet(const Context& ctx, Squares size, const Shape& batch, const T* a,
            RealOf<T>* y, T* l) {
  Dispatch(ctx, cpu::LogDet<T>, &CholeskyKernels<T>::LogDet, size, batch, a, y,
           l);
}

// dA = (S + S^H) / 2, exactly Hermitian, where S = L^-H Phi(L^H dL) L^-1 and
// Phi keeps the lower triangle and halves the diagonal. `dl` may be `da`.
template <class T>
void CholeskyGradient(const Context& ctx, Squares size, const T* l, const T* dl,
                      T* da) {
  Dispatch(ctx, cpu::CholeskyGradient<T>, &CholeskyKernels<T>::CholeskyGradient,
           size, l, dl, da);
}

// Y = (L L^H)^-1, exactly Hermitian.
template <class T>
void CholeskyInverse(const Context& ctx, Squares size, const T* l, T* y) {
  Dispatch(ctx, cpu::CholeskyInverse<T>, &CholeskyKernels<T>::CholeskyInverse,
           size, l, y);
}

// The factor of L L^H + X X^H, or of L L^H - X X^H, on the CPU. L and X are the
// operands of `systems`. It fails as Cholesky does.
template <class T>
void CholeskyUpdate(const Context& ctx, const Systems& systems, bool downdate,
                    const T* l, const T* x, T* updated, int32_t* info);

// Rounded down to a power of two, the mean of the diagonal is constant near
// almost every matrix, so that the jitter has no part in the gradient.
inline double JitterScale(double mean) {
  return mean > 0 && std::isfinite(mean) ? std::ldexp(1, std::ilogb(mean)) : 0;
}

[[noreturn]] inline void FailToFactor(const Shape& batch, int64_t index,
                                      int64_t minor, double jitter = 0) {
  Fail(ErrorCode::kSingular,
       "Cholesky decomposition was not successful: in {}, the leading minor of "
       "order {} is not positive definite{}",
       NameOfMatrix(batch, index), minor,
       jitter > 0
           ? fmt::format(", even with {:g} added to the diagonal", jitter)
           : "");
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_CHOLESKY_H_
