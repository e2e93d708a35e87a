#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_LU_FACTORS_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_LU_FACTORS_H_

#include "doppio/operators/kernels/cuda/bodies/lu.h"
#include "doppio/operators/kernels/cuda/libraries.h"

namespace doppio::kernels::cuda {

// The LU factors of `count` matrices of order n: from cuSOLVER for one, and
// from cuBLAS for more. It holds scratch, so it must be a local variable.
template <class T>
class LuFactors {
 public:
  LuFactors(Queue& queue, int64_t count, int n)
      : queue_(queue),
        count_(count),
        n_(n),
        matrices_(&queue, count * n * n),
        factors_(&queue, count * n * n),
        scales_(&queue, count * 2 * n),
        scalings_(&queue, count),
        pivots_(&queue, count * n),
        codes_(&queue, count) {}

  // Takes row-major matrices, the i-th from sources.Offset(i).
  void Factor(const T* a, const Loops& sources) {
    MoveMatrices(queue_, {count_, n_, n_}, Order::kTransposed, a,
                 factors_.data(), CopyForm::kPlain, sources);
    Equilibrate();
    queue_.Transfer(factors_.data(), matrices_.data(),
                    count_ * n_ * n_ * sizeof(T));
    Decompose();
    Judge();
  }

  // Solves in place for m columns each, which are column-major. `codes` gets 1
  // for a singular matrix, whose solution is NaN, and 0 for the others.
  void Solve(bool adjoint, int m, T* x, int32_t* codes) {
    queue_.Transfer(codes_.data(), codes, count_ * sizeof(int32_t));
    if (m == 0) return;
    const int64_t size = int64_t{n_} * m;
    const auto scale = [&](bool as_rows) {
      queue_.ForEach(count_ * size,
                     ScaleElement<P>{n_, m, scales_.data() + (as_rows ? 0 : n_),
                                     nullptr, AsPortable(x)});
    };
    scale(!adjoint);
    const DeviceScratch<T> residual(&queue_, count_ * size);
    P* const r = AsPortable(residual.data());
    queue_.Transfer(x, residual.data(), count_ * size * sizeof(T));
    Substitute(adjoint, pivots_.data(), m, x);
    queue_.ForEach(
        count_ * size,
        ResidualElement<P>{n_, m, adjoint, scalings_.data(),
                           AsPortable(matrices_.data()), AsPortable(x), r});
    Substitute(adjoint, pivots_.data(), m, residual.data());
    queue_.ForEach(count_ * size, CorrectElement<P>{r, AsPortable(x)});
    scale(adjoint);
    queue_.ForEach(count_ * size,
                   RejectSolution<P>{size, codes, AsPortable(x)});
  }

 private:
  using P = Portable<T>;
  using R = RealOf<T>;
  using L = Library<T>;

  P* factors() const { return AsPortable(factors_.data()); }

  void Equilibrate() {
    const int64_t lines = count_ * 2 * n_;
    const DeviceScratch<R> largest(&queue_, lines);
    queue_.ForEach(lines, LargestOfLine<P>{n_, factors(), largest.data()});
    queue_.ForTeams(
        count_, 2 * n_,
        ChooseScaling<P>{n_, factors(), largest.data(), scalings_.data()});
    queue_.ForEach(lines, ScaleOfLine<P>{n_, factors(), largest.data(),
                                         scalings_.data(), scales_.data()});
    queue_.ForEach(count_ * n_ * n_,
                   ScaleElement<P>{n_, n_, scales_.data(), scales_.data() + n_,
                                   factors()});
  }

  void Decompose() {
    if (count_ > 1) {
      const cublasHandle_t blas = queue_.handles().Blas();
      const Pointers<T> matrices(queue_, count_, factors_.data(), n_ * n_);
      return InBatches(count_, [&](int64_t first, int now) {
        DOPPIO_CALL(L::getrf_batched, blas, n_, matrices.From(first), n_,
                    pivots_.data() + first * n_, codes_.data() + first, now);
      });
    }
    const cusolverDnHandle_t solver = queue_.handles().Solver();
    auto* const lu = ForLibrary(factors_.data());
    int room = 0;
    DOPPIO_CALL(L::getrf_size, solver, n_, n_, lu, n_, &room);
    const DeviceScratch<T> workspace(&queue_, std::max(room, 1));
    DOPPIO_CALL(L::getrf, solver, n_, n_, lu, n_, ForLibrary(workspace.data()),
                pivots_.data(), codes_.data());
  }

  void Judge() {
    const int64_t size = count_ * n_;
    const DeviceScratch<T> right(&queue_, size), left(&queue_, size);
    const DeviceScratch<int32_t> in_place(&queue_, size);
    const DeviceScratch<R> parts(&queue_, size);
    P *const x = AsPortable(right.data()), *const y = AsPortable(left.data());
    queue_.ForEach(size, StartProbe<P>{n_, x, in_place.data()});
    Substitute(false, in_place.data(), 1, right.data());
    queue_.ForTeams(count_, n_, NormalizeProbe<P>{n_, x, y});
    Substitute(true, in_place.data(), 1, left.data());
    queue_.ForEach(size, NoiseOfPivot<P>{n_, factors(), x, y, parts.data()});
    queue_.ForTeams(count_, n_,
                    JudgeFactors<P>{n_, NoiseMargin<R>(n_), x, parts.data(),
                                    scalings_.data(), codes_.data()});
  }

  void Substitute(bool adjoint, const int32_t* pivots, int m, T* x) {
    const cublasOperation_t operation = !adjoint        ? CUBLAS_OP_N
                                        : kIsComplex<T> ? CUBLAS_OP_C
                                                        : CUBLAS_OP_T;
    if (count_ == 1) {
      const DeviceScratch<int32_t> unread(&queue_, 1);
      DOPPIO_CALL(L::getrs, queue_.handles().Solver(), operation, n_, m,
                  ForLibrary(factors_.data()), n_, pivots, ForLibrary(x), n_,
                  unread.data());
      return;
    }
    const cublasHandle_t blas = queue_.handles().Blas();
    const Pointers<T> matrices(queue_, count_, factors_.data(), n_ * n_);
    const Pointers<T> unknowns(queue_, count_, x, int64_t{n_} * m);
    InBatches(count_, [&](int64_t first, int now) {
      int refused = 0;  // This one is on the host.
      DOPPIO_CALL(L::getrs_batched, blas, operation, n_, m,
                  matrices.From(first), n_, pivots + first * n_,
                  unknowns.From(first), n_, &refused, now);
      DOPPIO_ENFORCE(refused == 0, "cuBLAS: getrsBatched refused argument {}",
                     -refused);
    });
  }

  Queue& queue_;
  const int64_t count_;
  const int n_;
  const DeviceScratch<T> matrices_, factors_;  // Both of the scaled ones.
  const DeviceScratch<R> scales_;              // By line.
  const DeviceScratch<Scaling> scalings_;
  const DeviceScratch<int32_t> pivots_, codes_;
};

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_LU_FACTORS_H_
