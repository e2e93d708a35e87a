// Batches of linear systems, in float, double, Complex64 and Complex128.
// Matrices are row-major and follow one another without gaps.

#ifndef DOPPIO_OPERATORS_KERNELS_SOLVE_H_
#define DOPPIO_OPERATORS_KERNELS_SOLVE_H_

#include <cstdint>
#include <string>

#include "doppio/core/context.h"
#include "doppio/core/dtype.h"
#include "doppio/core/error.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/dispatch.h"

namespace doppio::kernels {

// The systems A X = B, where A is n by n and B and X are n by m. `batch` is the
// broadcast of the other two.
struct Systems {
  Shape batch, a_batch, b_batch;
  int64_t n = 0, m = 0;

  // Where the operands of the i-th system begin.
  int64_t AOffset(int64_t i) const { return Source(a_batch, i) * n * n; }
  int64_t BOffset(int64_t i) const { return Source(b_batch, i) * n * m; }
  int64_t XOffset(int64_t i) const { return i * n * m; }

 private:
  int64_t Source(const Shape& operand, int64_t i) const {
    if (operand.size() == batch.size()) return i;
    int64_t source = 0;
    for (int64_t axis = -1, stride = 1; stride < operand.size(); --axis) {
      if (operand[axis] > 1) source += i % batch[axis] * stride;
      i /= batch[axis];
      stride *= operand[axis];
    }
    return source;
  }
};

// Which triangle of A is read, and whether the system's matrix is its adjoint.
struct TriangleForm {
  bool lower = true, adjoint = false;
};

namespace cpu {
template <class T>
void TriangularSolve(const Context& ctx, const Systems& systems,
                     TriangleForm form, const T* a, const T* b, T* x);
template <class T>
void MatrixSolve(const Context& ctx, const Systems& systems, bool adjoint,
                 const T* a, const T* b, T* x, int32_t* info);
}  // namespace cpu

template <class T>
class SolveKernels {
 public:
  virtual ~SolveKernels() = default;
  virtual void TriangularSolve(const Systems& systems, TriangleForm form,
                               const T* a, const T* b, T* x) = 0;
  virtual void MatrixSolve(const Systems& systems, bool adjoint, const T* a,
                           const T* b, T* x, int32_t* info) = 0;
};

// Solves by substitution. A zero on the diagonal gives infinities or NaN in
// that system alone. `b` may be `x` if it is not broadcast.
template <class T>
void TriangularSolve(const Context& ctx, const Systems& systems,
                     TriangleForm form, const T* a, const T* b, T* x) {
  Dispatch(ctx, cpu::TriangularSolve<T>, &SolveKernels<T>::TriangularSolve,
           systems, form, a, b, x);
}

// Solves A X = B, or A^H X = B, by LU with partial pivoting. A null `b` stands
// for the identity. Throws if a matrix is singular to working precision, as
// lu_condition.h defines it, unless there is `info`. That gets 1 for each such
// system, whose X is then NaN, and 0 for the others. `systems` must live until
// the run ends.
template <class T>
void MatrixSolve(const Context& ctx, const Systems& systems, bool adjoint,
                 const T* a, const T* b, T* x, int32_t* info = nullptr) {
  Dispatch(ctx, cpu::MatrixSolve<T>, &SolveKernels<T>::MatrixSolve, systems,
           adjoint, a, b, x, info);
}

// For a message: "the matrix" if it is alone, or else "matrix [1, 3]".
inline std::string NameOfMatrix(const Shape& batch, int64_t index) {
  if (batch.rank() == 0) return "the matrix";
  std::string place;
  for (int axis = batch.rank() - 1; axis >= 0; index /= batch[axis--]) {
    place = fmt::format("{}{}{}", axis ? ", " : "", index % batch[axis], place);
  }
  return "matrix [" + place + "]";
}

[[noreturn]] inline void FailAsSingular(const Systems& s, int64_t system) {
  Fail(ErrorCode::kSingular, "{} is singular to working precision",
       NameOfMatrix(s.a_batch, s.AOffset(system) / (s.n * s.n)));
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_SOLVE_H_
