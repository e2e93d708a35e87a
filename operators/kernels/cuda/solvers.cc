// Matrices that fit a block's shared memory go to our own kernels, and larger
// ones to cuSOLVER and cuBLAS.

#include "doppio/operators/kernels/cholesky.h"
#include "doppio/operators/kernels/cuda/bodies/triangles.h"
#include "doppio/operators/kernels/cuda/libraries.h"
#include "doppio/operators/kernels/cuda/lu_factors.h"
#include "doppio/operators/kernels/matrix_parts.h"
#include "doppio/operators/kernels/solve.h"

namespace doppio::kernels::cuda {
namespace {

// Up to this order, a thread solves for a column.
constexpr int kSmallSystem = 32;

// Both the libraries and our kernels index a matrix with an int.
int OrderOf(int64_t n) {
  Narrow(n * n);
  return static_cast<int>(n);
}

// The batched routines are for many matrices, or small ones.
bool SuitsBatch(int64_t count, int64_t n) {
  return count > 1 && n <= 128 * count;
}

template <class T>
class Solvers final : public CholeskyKernels<T>, public SolveKernels<T> {
 public:
  using R = RealOf<T>;

  explicit Solvers(Queue& queue) : queue_(queue) {}

  void Cholesky(Squares size, const Shape& batch, const T* a, T* l,
                const CholeskyFailures<T>& failures) override {
    const int n = OrderOf(size.n);
    const bool small = n == 0 || SharedBytes(n) <= kMostSharedBytes;
    const DeviceScratch<int32_t> codes(&queue_, size.count);
    const DeviceScratch<R> amounts(&queue_, size.count);
    const DeviceScratch<int32_t> reported(&queue_, small ? 0 : size.count);
    if (!small) FactorByLibrary(size, a, l, reported.data());
    int32_t* const info = failures.info ? failures.info : codes.data();
    R* const added = failures.added ? failures.added : amounts.data();
    queue_.ForTeams(
        size.count, ThreadsFor(n),
        FactorMatrix<P>{n, AsPortable(a), AsPortable(l),
                        small ? nullptr : reported.data(), failures.jitter,
                        failures.max_jitter, info, added},
        small ? SharedBytes(n) : 0);
    if (failures.info) return;
    Fault* const fault = queue_.Watch([&batch](const Fault& found) {
      FailToFactor(batch, found.index, found.value, found.amount);
    });
    queue_.ForEach(size.count, ReportFailure<R>{info, added, fault});
  }

  void LogDet(Squares size, const Shape& batch, const T* a, R* y,
              T* l) override {
    const DeviceScratch<T> own(&queue_, l ? 0 : Elements(size));
    if (!l) l = own.data();
    Cholesky(size, batch, a, l, {});
    queue_.ForTeams(size.count, size.n,
                    LogOfDeterminant<P>{OrderOf(size.n), AsPortable(l), y});
  }

  void CholeskyGradient(Squares size, const T* l, const T* dl, T* da) override {
    if (GradientOfSmall(size, l, dl, da)) return;
    // dA = L^-H H L^-1 / 2, where H is Hermitian with the lower triangle of L^H
    // dL.
    const int64_t n = size.n;
    const DeviceScratch<T> factor(&queue_, Elements(size)),
        slope(&queue_, Elements(size));
    KeepLower(size, l, factor.data());
    KeepLower(size, dl, slope.data());
    ExactGemm<T>(queue_,
                 {Matrix<const T>{factor.data(), n, n}.t(),
                  {slope.data(), n, n},
                  {da, n, n}},
                 {size.count, n * n, n * n, n * n}, {.a = true});
    MakeHermitian(size, 0.5, da);
    DivideOnBothSides(size, l, da);
  }

  void CholeskyInverse(Squares size, const T* l, T* y) override {
    if (GradientOfSmall(size, l, nullptr, y)) return;
    queue_.family<MatrixPartKernels<T>>().Eye({size.count, size.n, size.n}, y);
    DivideOnBothSides(size, l, y);
  }

  void TriangularSolve(const Systems& s, TriangleForm form, const T* a,
                       const T* b, T* x) override {
    if (s.n == 0 || s.m == 0) return;
    const int64_t count = s.batch.size();
    const Loops a_sources = Sources(s.batch, s.a_batch),
                b_sources = Sources(s.batch, s.b_batch);
    if (s.n <= kSmallSystem) {
      return queue_.ForEach(
          count * s.m,
          SubstituteColumn<P>{OrderOf(s.n), s.m, form, a_sources, b_sources,
                              AsPortable(a), AsPortable(b), AsPortable(x)});
    }
    if (b != x) {
      MoveMatrices(queue_, {count, s.n, s.m}, Order::kSame, b, x,
                   CopyForm::kPlain, b_sources);
    }
    Substitute({count, s.n, s.m}, Side::kLeft, form, a, a_sources, x);
  }

  // The pivots must be rows of A, as on the CPU, or a matrix could be singular
  // on one device alone. So A is made column-major, and then B must be too.
  void MatrixSolve(const Systems& s, bool adjoint, const T* a, const T* b, T* x,
                   int32_t* info) override {
    const int64_t count = s.batch.size();
    if (count == 0 || (!info && s.m == 0)) return;
    if (s.n == 0) {
      if (info) queue_.Zero(info, count * sizeof(int32_t));
      return;
    }
    queue_.ForbidRecording();
    Narrow(s.n * s.m);
    const DeviceScratch<T> columns(&queue_, count * s.n * s.m);
    const DeviceScratch<int32_t> own_codes(&queue_, count);
    int32_t* const codes = info ? info : own_codes.data();
    if (b) {
      MoveMatrices(queue_, {count, s.m, s.n}, Order::kTransposed, b,
                   columns.data(), CopyForm::kPlain,
                   Sources(s.batch, s.b_batch));
    } else {
      queue_.family<MatrixPartKernels<T>>().Eye({count, s.n, s.n},
                                                columns.data());
    }
    // The batched routine needs a copy of A for each system.
    const int64_t at_once = s.n <= 128 ? count : 1;
    LuFactors<T> lu(queue_, at_once, OrderOf(s.n));
    for (int64_t i = 0; i < count; i += at_once) {
      if (i == 0 || s.AOffset(i) != s.AOffset(i - 1)) {
        lu.Factor(a + s.AOffset(i), Sources(s.batch, s.a_batch));
      }
      lu.Solve(adjoint, Narrow(s.m), columns.data() + s.XOffset(i), codes + i);
    }
    if (!info) {
      Fault* const fault = queue_.Watch(
          [&s](const Fault& found) { FailAsSingular(s, found.index); });
      queue_.ForEach(count, ReportFailure<R>{codes, nullptr, fault});
    }
    MoveMatrices(queue_, {count, s.n, s.m}, Order::kTransposed, columns.data(),
                 x);
  }

 private:
  using P = Portable<T>;
  using L = Library<T>;
  enum class Side { kLeft, kRight };  // Of X, on which A stands.
  static constexpr cublasOperation_t kAdjoint =
      kIsComplex<T> ? CUBLAS_OP_C : CUBLAS_OP_T;

  static int64_t Elements(Squares size) { return size.count * size.n * size.n; }
  static int64_t SharedBytes(int n) {
    return int64_t{n} * SharedStride(n) * sizeof(T);
  }

  // A thread for each row, and more to load a larger matrix.
  static int64_t ThreadsFor(int n) { return n <= kWarp ? n : 2 * n; }

  void KeepLower(Squares size, const T* from, T* to) {
    queue_.family<MatrixPartKernels<T>>().BandPart({size.count, size.n, size.n},
                                                   -1, 0, from, to);
  }
  void MakeHermitian(Squares size, R scale, T* a) {
    queue_.ForEach(Elements(size), Mirror<P>{size.n, scale, AsPortable(a)});
  }

  // The library's upper mode would spare the two transposes, but is reported to
  // take twice as long as its lower one.
  void FactorByLibrary(Squares size, const T* a, T* l, int32_t* info) {
    queue_.ForbidRecording();
    const cusolverDnHandle_t solver = queue_.handles().Solver();
    constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;
    const int n = OrderOf(size.n);
    const Matrices all = {size.count, n, n};
    const DeviceScratch<T> columns(&queue_, Elements(size));
    MoveMatrices(queue_, all, Order::kTransposed, a, columns.data(),
                 CopyForm::kUpperFactor);
    if (SuitsBatch(size.count, n)) {
      const Pointers<T> matrices(queue_, size.count, columns.data(), n * n);
      InBatches(size.count, [&](int64_t first, int count) {
        DOPPIO_CALL(L::potrf_batched, solver, kLower, n, matrices.From(first),
                    n, info + first, count);
      });
    } else {
      auto* const first = ForLibrary(columns.data());
      int room = 0;
      DOPPIO_CALL(L::potrf_size, solver, kLower, n, first, n, &room);
      const DeviceScratch<T> workspace(&queue_, std::max(room, 1));
      for (int64_t i = 0; i < size.count; ++i) {
        DOPPIO_CALL(L::potrf, solver, kLower, n, first + i * n * n, n,
                    ForLibrary(workspace.data()), room, info + i);
      }
    }
    MoveMatrices(queue_, all, Order::kTransposed, columns.data(), l,
                 CopyForm::kLowerFactor);
  }

  bool GradientOfSmall(Squares size, const T* l, const T* dl, T* da) {
    const int n = OrderOf(size.n);
    if (n == 0) return true;
    if (2 * SharedBytes(n) > kMostSharedBytes) return false;
    queue_.ForTeams(
        size.count, ThreadsFor(n),
        FactorGradient<P>{n, AsPortable(l), AsPortable(dl), AsPortable(da)},
        2 * SharedBytes(n));
    return true;
  }

  // A Hermitian X becomes L^-H X L^-1.
  void DivideOnBothSides(Squares size, const T* l, T* x) {
    const Matrices all = {size.count, size.n, size.n};
    Substitute(all, Side::kLeft, {.adjoint = true}, l, InOrder(), x);
    Substitute(all, Side::kRight, {}, l, InOrder(), x);
    MakeHermitian(size, 1, x);
  }

  // In place. Transposing the system swaps the sides and the triangles.
  void Substitute(Matrices size, Side side, TriangleForm form, const T* a,
                  const Loops& a_sources, T* x) {
    const cublasHandle_t blas = queue_.handles().Blas();
    const auto mode =
        side == Side::kLeft ? CUBLAS_SIDE_RIGHT : CUBLAS_SIDE_LEFT;
    const auto fill =
        form.lower ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER;
    const cublasOperation_t operation = form.adjoint ? kAdjoint : CUBLAS_OP_N;
    const int rows = Narrow(size.rows), cols = Narrow(size.cols);
    const int n = OrderOf(side == Side::kLeft ? rows : cols);
    const int64_t step = size.rows * size.cols;
    alignas(16) const T one = 1;
    // The batched routine has failed on more right-hand sides than a grid
    // holds.
    if (SuitsBatch(size.count, n) && cols <= kLargestBatch) {
      const Pointers<T> triangles(queue_, size.count, a, n * n, a_sources);
      const Pointers<T> unknowns(queue_, size.count, x, step);
      return InBatches(size.count, [&](int64_t first, int count) {
        DOPPIO_CALL(L::trsm_batched, blas, mode, fill, operation,
                    CUBLAS_DIAG_NON_UNIT, cols, rows, ForLibrary(&one),
                    triangles.From(first), n, unknowns.From(first), cols,
                    count);
      });
    }
    for (int64_t i = 0; i < size.count; ++i) {
      DOPPIO_CALL(L::trsm, blas, mode, fill, operation, CUBLAS_DIAG_NON_UNIT,
                  cols, rows, ForLibrary(&one),
                  ForLibrary(a + a_sources.Offset(i) * n * n), n,
                  ForLibrary(x + i * step), cols);
    }
  }

  Queue& queue_;
};

template <class... T>
void AddSolvers(Queue& queue) {
  (queue.Set<CholeskyKernels<T>, SolveKernels<T>>(
       std::make_shared<Solvers<T>>(queue)),
   ...);
}

}  // namespace

void AddSolverKernels(Queue& queue) {
  AddSolvers<float, double, Complex64, Complex128>(queue);
}

}  // namespace doppio::kernels::cuda
