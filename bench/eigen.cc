// The benchmark's small matrices as a C++ programmer would do them with Eigen:
// in sizes that are fixed when compiling, and with the batch shared among the
// threads. peers.py loads it.

#include <Eigen/Dense>
#include <cstdint>
#include <string_view>

namespace {

struct Work {
  std::string_view name;  // Of Doppio's operator.
  int64_t batch, n, repeats;
  const void *a, *b;
  void* y;
};

template <class Body>
void ForEachMatrix(const Work& work, const Body& body) {
  for (int64_t repeat = 0; repeat < work.repeats; ++repeat) {
    if (work.batch == 1) {
      body(0);
    } else {
#pragma omp parallel for
      for (int64_t i = 0; i < work.batch; ++i) body(i);
    }
    asm volatile("" : : : "memory");  // So that each repeat is computed.
  }
}

template <class T, int kSize>
void Run(const Work& work) {
  using Matrix = Eigen::Matrix<T, kSize, kSize, Eigen::RowMajor>;
  using Vector = Eigen::Matrix<T, kSize, 1>;
  const int64_t n = work.n;
  const auto matrix = [n](const void* data, int64_t i) {
    return Eigen::Map<Matrix>(
        static_cast<T*>(const_cast<void*>(data)) + i * n * n, n, n);
  };
  const auto vector = [n](const void* data, int64_t i) {
    return Eigen::Map<Vector>(static_cast<T*>(const_cast<void*>(data)) + i * n,
                              n);
  };
  if (work.name == "Cholesky") {
    ForEachMatrix(work, [&](int64_t i) {
      matrix(work.y, i) = Eigen::LLT<Matrix>(matrix(work.a, i)).matrixL();
    });
  } else if (work.name == "CholeskyGradient") {
    ForEachMatrix(work, [&](int64_t i) {
      const Matrix l = matrix(work.a, i);
      const auto lower = l.template triangularView<Eigen::Lower>();
      Matrix s = l.transpose() * matrix(work.b, i);
      s.template triangularView<Eigen::StrictlyUpper>().setZero();
      s.diagonal() /= 2;
      lower.transpose().solveInPlace(s);
      lower.template solveInPlace<Eigen::OnTheRight>(s);
      matrix(work.y, i) = (s + s.transpose()) / 2;
    });
  } else if (work.name == "TriangularSolve") {
    ForEachMatrix(work, [&](int64_t i) {
      vector(work.y, i) =
          matrix(work.a, i).template triangularView<Eigen::Lower>().solve(
              vector(work.b, i));
    });
  } else {
    ForEachMatrix(work, [&](int64_t i) {
      vector(work.y, i) = Eigen::PartialPivLU<Matrix>(matrix(work.a, i))
                              .solve(vector(work.b, i));
    });
  }
}

}  // namespace

// A solve has one right side.
extern "C" void RunEigen(const char* name, bool is_double, int64_t batch,
                         int64_t n, int64_t repeats, const void* a,
                         const void* b, void* y) {
  const Work work = {name, batch, n, repeats, a, b, y};
  if (is_double)
    return n == 6 ? Run<double, 6>(work) : Run<double, Eigen::Dynamic>(work);
  if (n == 3) return Run<float, 3>(work);
  if (n == 4) return Run<float, 4>(work);
  if (n == 6) return Run<float, 6>(work);
  if (n == 8) return Run<float, 8>(work);
  Run<float, Eigen::Dynamic>(work);
}
