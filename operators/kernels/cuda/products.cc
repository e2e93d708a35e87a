#include <algorithm>
#include <utility>

#include "doppio/operators/kernels/cuda/libraries.h"
#include "doppio/operators/kernels/gemm.h"
#include "doppio/operators/kernels/matrix_parts.h"
#include "doppio/operators/kernels/reduce.h"

namespace doppio::kernels::cuda {
namespace {

template <class T>
bool IsRowMajor(const Matrix<T>& m) {
  return m.col_stride == 1 && (m.rows == 1 || m.row_stride >= m.cols);
}

// How cuBLAS gets the transpose of a matrix. The stride of an axis of one
// element means nothing here, but cuBLAS checks it.
struct Transposed {
  template <class T>
  Transposed(const Matrix<T>& m, bool conjugate) {
    const bool plain = !conjugate && IsRowMajor(m);
    operation = plain ? CUBLAS_OP_N : conjugate ? CUBLAS_OP_C : CUBLAS_OP_T;
    leading = Narrow(plain ? std::max(m.row_stride, m.cols)
                           : std::max(m.col_stride, m.rows));
  }
  cublasOperation_t operation;
  int leading;
};

// A batch of products with vectors is one product of matrices.
template <class T>
void MergeVectors(Product<T>& p, Batch& batch) {
  if (batch.count < 2 || p.bias) return;
  if (batch.c_step == 0) {
    if (p.a.cols != 1 || p.a.row_stride != 1 || p.b.col_stride != 1 ||
        batch.a_step < p.a.rows || batch.b_step < p.b.cols)
      return;
    p.a.cols = p.b.rows = batch.count;
    p.a.col_stride = batch.a_step;
    p.b.row_stride = batch.b_step;
  } else {
    if (batch.a_step != 0 || p.b.cols != 1 || p.b.row_stride != 1 ||
        p.c.row_stride != 1 || batch.b_step < p.b.rows)
      return;
    p.b.cols = p.c.cols = batch.count;
    p.b.col_stride = batch.b_step;
    p.c.col_stride = batch.c_step;
  }
  batch = {1, 0, 0, 1};
}

template <class T>
class Multiplier {
 public:
  Multiplier(Queue& queue, bool tf32, Conjugates conjugates)
      : queue_(queue),
        compute_(tf32 && std::is_same_v<T, float> ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                  : Library<T>::kCompute),
        conjugates_(kIsComplex<T> ? conjugates : Conjugates()) {}

  void Run(Product<T> p, Batch batch) {
    if (p.c.rows == 0 || p.c.cols == 0) return;
    if (!conjugates_.a && !conjugates_.b) MergeVectors(p, batch);
    if (batch.c_step == 0) return SumOverBatch(p, batch);
    if (!IsRowMajor(p.c)) {
      p = {p.b.t(), p.a.t(),    p.c.t(),      p.alpha,
           p.beta,  p.row_bias, p.activation, p.bias};
      std::swap(batch.a_step, batch.b_step);
    }
    const bool empty = p.a.cols == 0;
    if (!empty) Multiply(p, batch);
    if (!empty && !p.bias && !p.row_bias && p.activation == Activation::kNone)
      return;
    const T factor = empty ? p.beta : T(1);
    queue_.ForEach(batch.count * p.c.rows * p.c.cols,
                   FinishProduct<Portable<T>>{
                       AsPortable(p.c.data), p.c.rows, p.c.cols, p.c.row_stride,
                       batch.c_step, *AsPortable(&factor), AsPortable(p.bias),
                       AsPortable(p.row_bias), p.activation});
  }

 private:
  // C' = B' A', where C is row-major.
  void Multiply(const Product<T>& p, const Batch& batch) {
    const Transposed a(p.a, conjugates_.a), b(p.b, conjugates_.b),
        c(p.c, false);
    constexpr cudaDataType kType = Library<T>::kType;
    const cublasHandle_t blas = queue_.handles().Blas();
    const int m = Narrow(p.c.cols), n = Narrow(p.c.rows), k = Narrow(p.a.cols);
    // cuBLAS reads a complex scalar as its own type, which is more aligned.
    alignas(16) const T alpha = p.alpha;
    alignas(16) const T beta = p.beta;
    if (batch.count == 1) {
      return DOPPIO_CALL(cublasGemmEx, blas, b.operation, a.operation, m, n, k,
                         &alpha, p.b.data, kType, b.leading, p.a.data, kType,
                         a.leading, &beta, p.c.data, kType, c.leading, compute_,
                         CUBLAS_GEMM_DEFAULT);
    }
    InBatches(batch.count, [&](int64_t first, int count) {
      DOPPIO_CALL(cublasGemmStridedBatchedEx, blas, b.operation, a.operation, m,
                  n, k, &alpha, p.b.data + first * batch.b_step, kType,
                  b.leading, batch.b_step, p.a.data + first * batch.a_step,
                  kType, a.leading, batch.a_step, &beta,
                  p.c.data + first * batch.c_step, kType, c.leading,
                  batch.c_step, count, compute_, CUBLAS_GEMM_DEFAULT);
    });
  }

  // The products are divided among partial sums, which are then added.
  void SumOverBatch(const Product<T>& p, const Batch& batch) {
    constexpr int64_t kMostElements = 16 << 20;
    const int64_t size = p.c.rows * p.c.cols;
    if (batch.count == 0 || p.a.cols == 0)
      return queue_.Zero(p.c.data, size * sizeof(T));
    const int64_t sums = std::clamp<int64_t>(
        kMostElements / size, 1, std::min(batch.count, kLargestBatch));
    const DeviceScratch<T> partial(&queue_, sums * size);
    InBatches(
        batch.count,
        [&](int64_t first, int count) {
          Product<T> part = p;
          part.a.data += first * batch.a_step;
          part.b.data += first * batch.b_step;
          part.c.data = partial.data();
          part.beta = first > 0;
          Run(part, {count, batch.a_step, batch.b_step, size});
        },
        sums);
    queue_.family<ReductionKernels>().Reduce({{sums, size}, 1}, Reducer::kSum,
                                             kDTypeOf<T>, partial.data(),
                                             p.c.data, false, false);
  }

  Queue& queue_;
  const cublasComputeType_t compute_;
  const Conjugates conjugates_;
};

template <class T>
class Products final : public ProductKernels<T>, public MatrixPartKernels<T> {
 public:
  explicit Products(Queue& queue) : queue_(queue) {}

  void Gemm(const Product<T>& product) override {
    BatchGemm(product, {1, 0, 0, 1});
  }

  void BatchGemm(const Product<T>& first, const Batch& batch) override {
    Multiplier<T>(queue_, queue_.allows_tf32(), {}).Run(first, batch);
  }

  void BroadcastGemm(const Product<T>& first, const NestedBatch& batch,
                     Conjugates conjugates) override {
    Multiplier<T> multiplier(queue_, queue_.allows_tf32(), conjugates);
    for (int64_t i = 0; i < batch.repeats; ++i)
      multiplier.Run(batch.At(first, i, 1), batch.loops[0]);
  }

  // Its result is usually factored, which TF32 could make fail.
  void Gram(Matrices size, RealOf<T> scale, const T* x, T* y) override {
    const auto [count, m, n] = size;
    if (count == 0 || n == 0) return;
    const Matrix<const T> matrix = {x, m, n};
    ExactGemm<T>(queue_, {matrix.t(), matrix, {y, n, n}},
                 {count, m * n, m * n, n * n}, {.a = true});
    queue_.ForEach(count * n * n, Mirror<P>{n, scale, AsPortable(y)});
  }

  void BandPart(Matrices size, int64_t lower, int64_t upper, const T* a,
                T* y) override {
    queue_.ForEach(Elements(size),
                   KeepBand<P>{size.rows, size.cols, lower, upper,
                               AsPortable(a), AsPortable(y)});
  }

  void SetDiag(Matrices size, const Systems& sources, const T* a, const T* d,
               T* y) override {
    queue_.ForEach(
        Elements(size),
        ReplaceDiagonal<P>{size.rows, size.cols,
                           Sources(sources.batch, sources.a_batch),
                           Sources(sources.batch, sources.b_batch),
                           AsPortable(a), AsPortable(d), AsPortable(y)});
  }

  void Adjoint(Matrices size, const T* a, T* y) override {
    MoveMatrices(queue_, {size.count, size.cols, size.rows}, Order::kTransposed,
                 a, y, CopyForm::kConjugate);
  }

  void Eye(Matrices size, T* y) override { BandPart(size, 0, 0, nullptr, y); }

 private:
  using P = Portable<T>;

  static int64_t Elements(Matrices size) {
    return size.count * size.rows * size.cols;
  }

  Queue& queue_;
};

template <class... T>
void AddFor(Queue& queue) {
  (queue.Set<ProductKernels<T>, MatrixPartKernels<T>>(
       std::make_shared<Products<T>>(queue)),
   ...);
}

}  // namespace

template <class T>
void ExactGemm(Queue& queue, const Product<T>& first, const Batch& batch,
               Conjugates conjugates) {
  Multiplier<T>(queue, false, conjugates).Run(first, batch);
}

template void ExactGemm(Queue&, const Product<float>&, const Batch&,
                        Conjugates);
template void ExactGemm(Queue&, const Product<double>&, const Batch&,
                        Conjugates);
template void ExactGemm(Queue&, const Product<Complex64>&, const Batch&,
                        Conjugates);
template void ExactGemm(Queue&, const Product<Complex128>&, const Batch&,
                        Conjugates);

void AddProductKernels(Queue& queue) {
  AddFor<float, double, Complex64, Complex128>(queue);
}

}  // namespace doppio::kernels::cuda
