// cuBLAS and cuSOLVER, from their manuals: column-major, with pivots from 1.

#include <cublas_v2.h>
#include <cusolverDn.h>
#include <span>

#include <algorithm>
#include <cmath>
#include <complex>
#include <vector>

#include "doppio/core/dtype.h"
#include "doppio/tests/cuda/emulator/machine.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
};
struct cusolverDnContext {
  cudaStream_t stream = nullptr;
};

namespace doppio::emulator {
namespace {

constexpr int kMostBatch = 65535;
// What the emulator asks for as workspace, for order n.
int Room(int n) { return 3 * n; }

template <class T>
T Adjoined(T x, bool conjugate = true) {
  if constexpr (kIsComplex<T>) return conjugate ? std::conj(x) : x;
  return x;
}

template <class T>
struct Columns {
  Columns(const void* first, int rows, int cols, int leading)
      : data(static_cast<T*>(const_cast<void*>(first))),
        rows(rows),
        cols(cols),
        leading(leading) {
    EMULATOR_REQUIRE(rows > 0 && cols > 0 && leading >= rows);
    EMULATOR_REQUIRE(
        IsOnDevice(data, ((cols - 1) * int64_t{leading} + rows) * sizeof(T)));
    EMULATOR_REQUIRE(reinterpret_cast<uintptr_t>(data) % sizeof(T) == 0);
  }
  T& operator()(int64_t i, int64_t j) const { return data[i + j * leading]; }
  T Of(cublasOperation_t op, int i, int j) const {
    return op == CUBLAS_OP_N ? (*this)(i, j)
                             : Adjoined((*this)(j, i), op == CUBLAS_OP_C);
  }
  bool Overlaps(const Columns& other) const {
    return data <= &other(other.rows - 1, other.cols - 1) &&
           other.data <= &(*this)(rows - 1, cols - 1);
  }

  T* data;
  int rows, cols, leading;
};

// The matrix that is `rows` by `cols` after the operation.
template <class T>
Columns<T> Operand(const T* data, cublasOperation_t op, int rows, int cols,
                   int leading) {
  return op == CUBLAS_OP_N ? Columns<T>(data, rows, cols, leading)
                           : Columns<T>(data, cols, rows, leading);
}

cublasStatus_t Submit(cublasHandle_t blas, std::function<void()> work) {
  EMULATOR_REQUIRE(blas->has_workspace);
  Enqueue(blas->stream, std::move(work));
  return CUBLAS_STATUS_SUCCESS;
}
cusolverStatus_t Submit(cusolverDnHandle_t solver, std::function<void()> work) {
  EMULATOR_REQUIRE(!IsCapturing(solver->stream));
  Enqueue(solver->stream, std::move(work));
  return CUSOLVER_STATUS_SUCCESS;
}

struct Factor {
  cublasOperation_t op;
  const void* data;
  int leading;
  int64_t step;
};

template <class T>
std::function<void()> Gemm(int m, int n, int k, const void* alpha_given,
                           Factor a, Factor b, const void* beta_given, Factor c,
                           int count) {
  const T alpha = *static_cast<const T*>(alpha_given),
          beta = *static_cast<const T*>(beta_given);
  return [=] {
    for (int i = 0; i < count; ++i) {
      const auto at = [&](const Factor& f, int rows, int cols) {
        return Operand(static_cast<const T*>(f.data) + i * f.step, f.op, rows,
                       cols, f.leading);
      };
      const Columns<T> left = at(a, m, k), right = at(b, k, n),
                       result = at(c, m, n);
      EMULATOR_REQUIRE(!result.Overlaps(left) && !result.Overlaps(right));
      std::vector<T> dense(int64_t{m} * k), sums(m);
      for (int p = 0; p < k; ++p) {
        for (int row = 0; row < m; ++row)
          dense[int64_t{p} * m + row] = left.Of(a.op, row, p);
      }
      for (int col = 0; col < n; ++col) {
        std::ranges::fill(sums, T(0));
        for (int p = 0; p < k; ++p) {
          const T factor = right.Of(b.op, p, col),
                  *column = &dense[int64_t{p} * m];
          for (int row = 0; row < m; ++row) sums[row] += column[row] * factor;
        }
        for (int row = 0; row < m; ++row) {
          const T sum = alpha == T(1) ? sums[row] : alpha * sums[row];
          result(row, col) = beta == T(0) ? sum : sum + beta * result(row, col);
        }
      }
    }
  };
}

struct Triangle {
  cublasSideMode_t side;
  cublasFillMode_t fill;
  cublasOperation_t op;
  cublasDiagType_t diagonal;
};

// op(A) X = B or X op(A) = B, in place.
template <class T>
void Trsm(Triangle form, const void* triangle, int leading,
          const Columns<T>& x) {
  const bool left = form.side == CUBLAS_SIDE_LEFT;
  const int n = left ? x.rows : x.cols, systems = left ? x.cols : x.rows;
  const Columns<T> a(triangle, n, n, leading);
  EMULATOR_REQUIRE(!a.Overlaps(x));
  const bool lower =
      (form.fill == CUBLAS_FILL_MODE_LOWER) == (form.op == CUBLAS_OP_N);
  const int64_t along = left ? 1 : x.leading, across = left ? x.leading : 1;
  for (int step = 0; step < n; ++step) {
    const int i = lower == left ? step : n - 1 - step,
              first = lower == left ? 0 : i + 1;
    T* const unknown = x.data + i * along;
    for (int k = first; k < first + step; ++k) {
      const T factor = left ? a.Of(form.op, i, k) : a.Of(form.op, k, i),
              *known = x.data + k * along;
      for (int s = 0; s < systems; ++s)
        unknown[s * across] -= factor * known[s * across];
    }
    for (int s = 0; form.diagonal == CUBLAS_DIAG_NON_UNIT && s < systems; ++s)
      unknown[s * across] /= a.Of(form.op, i, i);
  }
}

// It lets a NaN pass, and spoils the triangle that it does not read.
template <class T>
int Potrf(cublasFillMode_t fill, const Columns<T>& a) {
  EMULATOR_REQUIRE(fill == CUBLAS_FILL_MODE_LOWER);
  for (int j = 0; j < a.cols; ++j) {
    for (int k = 0; k < j; ++k) {
      a(k, j) = 77;
      for (int i = j; i < a.rows; ++i) a(i, j) -= a(i, k) * Adjoined(a(j, k));
    }
    if (std::real(a(j, j)) <= 0) return j + 1;
    const auto root = std::sqrt(std::real(a(j, j)));
    for (int i = j; i < a.rows; ++i) a(i, j) = i == j ? root : a(i, j) / root;
  }
  return 0;
}

template <class T>
int Getrf(const Columns<T>& a, int* pivots) {
  const int n = a.rows;
  EMULATOR_REQUIRE(a.cols == n && IsOnDevice(pivots, n * sizeof(int)));
  int info = 0;
  for (int k = 0; k < n; ++k) {
    int best = k;
    for (int i = k; i < n; ++i) {
      if (std::abs(a(i, k)) > std::abs(a(best, k))) best = i;
    }
    pivots[k] = best + 1;
    for (int j = 0; j < n; ++j) std::swap(a(k, j), a(best, j));
    if (a(k, k) == T(0) && info == 0) info = k + 1;
    for (int i = k + 1; i < n; ++i) a(i, k) /= a(k, k);
    for (int j = k + 1; j < n; ++j) {
      for (int i = k + 1; i < n; ++i) a(i, j) -= a(i, k) * a(k, j);
    }
  }
  return info;
}

template <class T>
void Getrs(cublasOperation_t op, const void* lu, int leading, const int* pivots,
           const Columns<T>& x) {
  const bool plain = op == CUBLAS_OP_N;
  const auto swap = [&](int i) {
    for (int j = 0; j < x.cols; ++j) std::swap(x(i, j), x(pivots[i] - 1, j));
  };
  const Triangle l = {CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, op,
                      CUBLAS_DIAG_UNIT},
                 u = {CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER, op,
                      CUBLAS_DIAG_NON_UNIT};
  for (int i = 0; plain && i < x.rows; ++i) swap(i);
  Trsm(plain ? l : u, lu, leading, x);
  Trsm(plain ? u : l, lu, leading, x);
  for (int i = x.rows - 1; !plain && i >= 0; --i) swap(i);
}

// An array of pointers or numbers, one for each matrix of a batch.
template <class Item>
void RequireBatch(const Item* array, int count) {
  EMULATOR_REQUIRE(count > 0 && count <= kMostBatch);
  EMULATOR_REQUIRE(IsOnDevice(array, std::span(array, count).size_bytes()));
}

}  // namespace

#define DOPPIO_ROUTINES(T, X, E)                                              \
  cublasStatus_t cublas##X##trsm_v2(                                          \
      cublasHandle_t blas, cublasSideMode_t side, cublasFillMode_t fill,      \
      cublasOperation_t op, cublasDiagType_t diagonal, int m, int n,          \
      const E* alpha, const E* a, int lda, E* b, int ldb) {                   \
    EMULATOR_REQUIRE(*reinterpret_cast<const T*>(alpha) == T(1));             \
    return Submit(blas, [=] {                                                 \
      Trsm<T>({side, fill, op, diagonal}, a, lda, {b, m, n, ldb});            \
    });                                                                       \
  }                                                                           \
  cublasStatus_t cublas##X##trsmBatched(                                      \
      cublasHandle_t blas, cublasSideMode_t side, cublasFillMode_t fill,      \
      cublasOperation_t op, cublasDiagType_t diagonal, int m, int n,          \
      const E* alpha, const E* const a[], int lda, E* const b[], int ldb,     \
      int count) {                                                            \
    EMULATOR_REQUIRE(*reinterpret_cast<const T*>(alpha) == T(1));             \
    RequireBatch(a, count), RequireBatch(b, count);                           \
    return Submit(blas, [=] {                                                 \
      for (int i = 0; i < count; ++i)                                         \
        Trsm<T>({side, fill, op, diagonal}, a[i], lda, {b[i], m, n, ldb});    \
    });                                                                       \
  }                                                                           \
  cublasStatus_t cublas##X##getrfBatched(cublasHandle_t blas, int n,          \
                                         E* const a[], int lda, int* pivots,  \
                                         int* info, int count) {              \
    RequireBatch(a, count), RequireBatch(info, count);                        \
    return Submit(blas, [=] {                                                 \
      for (int i = 0; i < count; ++i)                                         \
        info[i] = Getrf<T>({a[i], n, n, lda}, pivots + i * n);                \
    });                                                                       \
  }                                                                           \
  cublasStatus_t cublas##X##getrsBatched(                                     \
      cublasHandle_t blas, cublasOperation_t op, int n, int m,                \
      const E* const a[], int lda, const int* pivots, E* const b[], int ldb,  \
      int* host_info, int count) {                                            \
    RequireBatch(a, count), RequireBatch(b, count);                           \
    *host_info = 0;                                                           \
    return Submit(blas, [=] {                                                 \
      for (int i = 0; i < count; ++i)                                         \
        Getrs<T>(op, a[i], lda, pivots + i * n, {b[i], n, m, ldb});           \
    });                                                                       \
  }                                                                           \
  cusolverStatus_t cusolverDn##X##potrf_bufferSize(                           \
      cusolverDnHandle_t, cublasFillMode_t, int n, E*, int, int* room) {      \
    *room = Room(n);                                                          \
    return CUSOLVER_STATUS_SUCCESS;                                           \
  }                                                                           \
  cusolverStatus_t cusolverDn##X##potrf(                                      \
      cusolverDnHandle_t solver, cublasFillMode_t fill, int n, E* a, int lda, \
      E* workspace, int room, int* info) {                                    \
    EMULATOR_REQUIRE(room >= Room(n) &&                                       \
                     IsOnDevice(workspace, room * sizeof(E)));                \
    RequireBatch(info, 1);                                                    \
    return Submit(solver, [=] {                                               \
      std::fill_n(workspace, room, E());                                      \
      *info = Potrf<T>(fill, {a, n, n, lda});                                 \
    });                                                                       \
  }                                                                           \
  cusolverStatus_t cusolverDn##X##potrfBatched(                               \
      cusolverDnHandle_t solver, cublasFillMode_t fill, int n, E* a[],        \
      int lda, int* info, int count) {                                        \
    RequireBatch(a, count), RequireBatch(info, count);                        \
    return Submit(solver, [=] {                                               \
      for (int i = 0; i < count; ++i)                                         \
        info[i] = Potrf<T>(fill, {a[i], n, n, lda});                          \
    });                                                                       \
  }                                                                           \
  cusolverStatus_t cusolverDn##X##getrf_bufferSize(                           \
      cusolverDnHandle_t, int, int n, E*, int, int* room) {                   \
    *room = Room(n);                                                          \
    return CUSOLVER_STATUS_SUCCESS;                                           \
  }                                                                           \
  cusolverStatus_t cusolverDn##X##getrf(cusolverDnHandle_t solver, int m,     \
                                        int n, E* a, int lda, E* workspace,   \
                                        int* pivots, int* info) {             \
    EMULATOR_REQUIRE(IsOnDevice(workspace, Room(n) * sizeof(E)));             \
    RequireBatch(info, 1);                                                    \
    return Submit(solver, [=] {                                               \
      std::fill_n(workspace, Room(n), E());                                   \
      *info = Getrf<T>({a, m, n, lda}, pivots);                               \
    });                                                                       \
  }                                                                           \
  cusolverStatus_t cusolverDn##X##getrs(                                      \
      cusolverDnHandle_t solver, cublasOperation_t op, int n, int m,          \
      const E* a, int lda, const int* pivots, E* b, int ldb, int* info) {     \
    RequireBatch(info, 1);                                                    \
    return Submit(solver, [=] {                                               \
      Getrs<T>(op, a, lda, pivots, {b, n, m, ldb});                           \
      *info = 0;                                                              \
    });                                                                       \
  }

extern "C" {

DOPPIO_ROUTINES(float, S, float)
DOPPIO_ROUTINES(double, D, double)
DOPPIO_ROUTINES(Complex64, C, cuComplex)
DOPPIO_ROUTINES(Complex128, Z, cuDoubleComplex)

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t blas, cublasOperation_t op_a, cublasOperation_t op_b, int m,
    int n, int k, const void* alpha, const void* a, cudaDataType type, int lda,
    long long a_step, const void* b, cudaDataType b_type, int ldb,
    long long b_step, const void* beta, void* c, cudaDataType c_type, int ldc,
    long long c_step, int count, cublasComputeType_t compute,
    cublasGemmAlgo_t /*algorithm*/) {
  const bool wide = type == CUDA_R_64F || type == CUDA_C_64F,
             tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  EMULATOR_REQUIRE(b_type == type && c_type == type);
  EMULATOR_REQUIRE(wide ? compute == CUBLAS_COMPUTE_64F
                        : compute == CUBLAS_COMPUTE_32F || tf32);
  EMULATOR_REQUIRE(count > 0 && count <= kMostBatch);
  // The results follow one another, or lie side by side.
  EMULATOR_REQUIRE(count == 1 || c_step >= int64_t{ldc} * (n - 1) + m ||
                   (c_step >= m && (count - 1) * c_step + m <= ldc));
  TheControls().tf32_calls += tf32;
  const auto gemm = type == CUDA_R_32F   ? Gemm<float>
                    : type == CUDA_R_64F ? Gemm<double>
                    : wide               ? Gemm<Complex128>
                                         : Gemm<Complex64>;
  return Submit(
      blas, gemm(m, n, k, alpha, {op_a, a, lda, a_step}, {op_b, b, ldb, b_step},
                 beta, {CUBLAS_OP_N, c, ldc, c_step}, count));
}

cublasStatus_t cublasGemmEx(cublasHandle_t blas, cublasOperation_t op_a,
                            cublasOperation_t op_b, int m, int n, int k,
                            const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta,
                            void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(blas, op_a, op_b, m, n, k, alpha, a, a_type,
                                    lda, 0, b, b_type, ldb, 0, beta, c, c_type,
                                    ldc, 0, 1, compute, algorithm);
}

cublasStatus_t cublasCreate(cublasHandle_t* blas) {
  *blas = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetStream(cublasHandle_t blas, cudaStream_t stream) {
  *blas = {stream, false};
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetWorkspace(cublasHandle_t blas, void* data,
                                  size_t bytes) {
  EMULATOR_REQUIRE(IsOnDevice(data, bytes) &&
                   reinterpret_cast<uintptr_t>(data) % 256 == 0);
  blas->has_workspace = true;
  return CUBLAS_STATUS_SUCCESS;
}
const char* cublasGetStatusString(cublasStatus_t) {
  return "an emulated error";
}

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* solver) {
  *solver = new cusolverDnContext;
  return CUSOLVER_STATUS_SUCCESS;
}
cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t solver,
                                     cudaStream_t stream) {
  solver->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace doppio::emulator
