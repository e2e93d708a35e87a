// The decompositions as LAPACK tests them: by residuals and orthogonality in
// the 1-norm, as multiples of n epsilon. It prints the figures of
// linear-algebra.md.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "doppio/tests/operators/linalg/hard_matrices.h"

namespace doppio::hard {
namespace {

constexpr double kMostError = 30;

struct Batch {
  int64_t count, m, n;
};

// Both sides of each change of method: lanes, one panel, several, and threads.
constexpr Batch kBatches[] = {
    {44, 1, 1},   {165, 2, 2},  {275, 3, 3},  {110, 4, 4},   {110, 6, 6},
    {55, 12, 12}, {33, 20, 20}, {22, 31, 31}, {22, 33, 33},  {11, 70, 70},
    {1, 3, 3},    {1, 9, 9},    {3, 17, 17},  {1, 130, 130}, {44, 5, 1},
    {44, 1, 4},   {66, 7, 3},   {66, 3, 8},   {22, 40, 9},   {11, 50, 35},
    {11, 34, 75}, {2, 300, 40}};

std::vector<const Device*> Processors() {
  std::vector<const Device*> devices;
  for (const Device* device : Devices()) {
    if (device->is_host()) devices.push_back(device);
  }
  return devices;
}

Tensor Wide(const Tensor& a) { return a.Cast(Widest(a.dtype())); }
Tensor One(const char* type, const std::vector<Tensor>& inputs,
           const Arguments& args = {}) {
  return Apply(type, inputs, {"Y"}, args)[0];
}
Tensor Adjoint(const Tensor& a) { return One("MatrixAdjoint", {a}); }

// The largest sum of a column's moduli, for each matrix. NaN stays.
std::vector<double> Norms(const Tensor& a) {
  const int64_t m = a.shape()[-2], n = a.shape()[-1];
  const std::vector<Complex128> entries = Entries(a);
  const Complex128* x = entries.data();
  std::vector<double> norms(a.shape()[0]);
  for (double& norm : norms) {
    for (int64_t j = 0; j < n; ++j) {
      double sum = 0;
      for (int64_t i = 0; i < m; ++i) sum += std::abs(x[i * n + j]);
      if (sum > norm || std::isnan(sum)) norm = sum;
    }
    x += m * n;
  }
  return norms;
}

class Accuracy : public testing::TestWithParam<DType> {
 protected:
  // Gives each batch of hard matrices to `test`, on each processor.
  template <class Test>
  void ForEachBatch(bool hermitian, const Test& test) {
    for (const Device* device : Processors()) {
      for (const Batch& batch : kBatches) {
        if (hermitian && batch.m != batch.n) continue;
        Try(*device, batch, hermitian, test);
      }
    }
#if !defined(__SANITIZE_ADDRESS__)  // There each would take minutes.
    // So large that threads share the reductions. Each type gets another kind.
    seed_ = 3 * (std::ranges::find(kMatrixTypes, GetParam()) - kMatrixTypes);
    Try(CpuDevice(), {1, 400, 400}, hermitian, test);
    if (!hermitian) Try(CpuDevice(), {1, 4500, 9}, hermitian, test);
#endif
  }

  std::vector<Tensor> Run(const char* type, const std::vector<Tensor>& inputs,
                          const std::vector<std::string>& outputs) const {
    return Apply(type, inputs, outputs, {}, *device_, 1 + seed_ % 3);
  }

  // Each norm of `errors`, over its scale, must be a small multiple of n
  // epsilon.
  void Expect(const std::string& what, const Tensor& errors,
              const std::vector<double>& scales) {
    const std::vector<double> norms = Norms(errors);
    const double least = IsSingle(GetParam()) ? 0x1p-126 : 0x1p-1022;
    for (size_t i = 0; i < norms.size(); ++i) {
      const double scale = scales.empty() ? 1 : std::max(scales[i], least);
      const double error = norms[i] / scale / (order_ * Epsilon(GetParam()));
      EXPECT_LE(error, kMostError) << what << " of kind " << KindOf(i, seed_);
      worst_[what] = std::max(worst_[what], error);
    }
  }
  void ExpectProduct(const Tensor& left, const Tensor& right, const Tensor& a) {
    Expect("residual", One("Sub", {Times(Wide(left), Wide(right)), Wide(a)}),
           Norms(a));
  }
  void ExpectOrthonormal(const Tensor& q) {
    const Tensor gram = Times(Wide(q), Wide(q), true);
    Expect("orthogonality", One("Sub", {gram, One("Eye", {gram})}), {});
  }

  void TearDown() override {
    std::string figures;
    for (const auto& [what, error] : worst_) {
      figures += fmt::format(", {} {:.2f}", what, error);
    }
    if (matrices_ == 0) return;
    fmt::print("{}: {} matrices{}\n",
               testing::UnitTest::GetInstance()->current_test_info()->name(),
               matrices_, figures);
  }

 private:
  template <class Test>
  void Try(const Device& device, const Batch& batch, bool hermitian,
           const Test& test) {
    SCOPED_TRACE(fmt::format("{} of {} by {} on {}", batch.count, batch.m,
                             batch.n, device.name));
    device_ = &device;
    order_ = std::max(batch.m, batch.n);
    matrices_ += batch.count;
    test(Matrices(GetParam(), batch.count, batch.m, batch.n, hermitian,
                  ++seed_));
  }

  const Device* device_ = nullptr;
  uint64_t seed_ = 0;
  int64_t order_ = 0, matrices_ = 0;
  std::map<std::string, double> worst_;
};

Tensor ScaledColumns(const Tensor& u, const Tensor& values) {
  const Tensor rows = One("ExpandDims", {values}, {{"dims", {1}}});
  return One("Mul", {Wide(u), rows.Cast(Widest(u.dtype()))});
}

void ExpectSorted(const Tensor& values, double direction) {
  const std::vector<double> x = values.Cast(DType::kFloat64).ToVector<double>();
  int64_t misplaced = 0;
  for (size_t e = 0; e < x.size(); ++e) {
    misplaced +=
        e % values.shape()[-1] > 0 && direction * x[e] < direction * x[e - 1];
    misplaced += direction < 0 && std::signbit(x[e]);
  }
  EXPECT_EQ(misplaced, 0);
}

// In each column, a real and positive entry is as large as any.
void ExpectPhasesFixed(const Tensor& u) {
  const int64_t m = u.shape()[-2], n = u.shape()[-1];
  const std::vector<Complex128> entries = Entries(u);
  int64_t wrong = 0;
  for (int64_t column = 0; column < u.shape()[0] * n; ++column) {
    double largest = 0, positive = 0;
    for (int64_t i = 0; i < m; ++i) {
      const Complex128 x = entries[(column / n * m + i) * n + column % n];
      largest = std::max(largest, std::abs(x));
      if (x.imag() == 0) positive = std::max(positive, x.real());
    }
    wrong += positive < largest * (1 - 4 * Epsilon(u.dtype()));
  }
  EXPECT_EQ(wrong, 0);
}

TEST_P(Accuracy, Eigh) {
  ForEachBatch(true, [&](const Tensor& a) {
    const std::vector<Tensor> f = Run("Eigh", {a}, {"W", "V"});
    ExpectProduct(ScaledColumns(f[1], f[0]), Adjoint(f[1]), a);
    ExpectOrthonormal(f[1]);
    ExpectSorted(f[0], 1);
    ExpectPhasesFixed(f[1]);
    EXPECT_TRUE(Entries(Run("Eigh", {a}, {"W"})[0]) == Entries(f[0]));
  });
}

TEST_P(Accuracy, Svd) {
  ForEachBatch(false, [&](const Tensor& a) {
    const std::vector<Tensor> f = Run("SVD", {a}, {"U", "S", "Vh"});
    ExpectProduct(ScaledColumns(f[0], f[1]), f[2], a);
    ExpectOrthonormal(f[0]);
    ExpectOrthonormal(Adjoint(f[2]));
    ExpectSorted(f[1], -1);
    ExpectPhasesFixed(f[0]);
    EXPECT_TRUE(Entries(Run("SVD", {a}, {"U", "S"})[1]) == Entries(f[1]));
  });
}

TEST_P(Accuracy, Qr) {
  ForEachBatch(false, [&](const Tensor& a) {
    const std::vector<Tensor> f = Run("QR", {a}, {"Q", "R"});
    ExpectProduct(f[0], One("MatrixBandPart", {f[1]}, {{"num_lower", 0}}), a);
    ExpectOrthonormal(f[0]);
    EXPECT_THAT(Norms(One("MatrixSetDiag",
                          {One("MatrixBandPart", {f[1]}, {{"num_upper", 0}}),
                           One("FillLike", {One("MatrixDiagPart", {f[1]})})})),
                testing::Each(0));
    EXPECT_TRUE(std::ranges::all_of(
        Entries(One("MatrixDiagPart", {f[1]})),
        [](Complex128 x) { return x.real() >= 0 && x.imag() == 0; }));
  });
}

// A system that has a solution must be solved, or else be called rank
// deficient.
TEST_P(Accuracy, LeastSquares) {
  int64_t solved = 0, refused = 0;
  ForEachBatch(false, [&](const Tensor& a) {
    const Tensor ones = Draw(
        {Uniform({a.shape()[-1], 1}, 0, 1.0 / a.shape()[-1])}, a.dtype())[0];
    const Tensor b = Times(a, ones);
    const std::vector<Tensor> f =
        Run("LeastSquares", {a, b}, {"X", "rest", "info"});
    std::vector<Complex128> errors =
        Entries(One("Sub", {Times(Wide(a), Wide(f[0])), Wide(b)}));
    std::vector<double> scales = Norms(a);
    const std::vector<double> sizes = Norms(f[0]);
    for (int64_t i = 0; i < std::ssize(scales); ++i) {
      const bool failed = f[2].data<int32_t>()[i] != 0;
      ++(failed ? refused : solved);
      EXPECT_EQ(std::isnan(sizes[i]), failed);
      scales[i] *= failed ? 1 : std::max(sizes[i], 1.0);
      if (failed) std::fill_n(&errors[i * b.shape()[1]], b.shape()[1], 0);
    }
    Expect("residual", Tensor::Of(b.shape(), errors), scales);
  });
  EXPECT_GT(solved, refused);
}

bool SameBits(const Tensor& a, const Tensor& b, int64_t index) {
  const int64_t bytes = a.bytes() / a.shape()[0];
  return std::memcmp(static_cast<const char*>(a.raw()) + index * bytes,
                     static_cast<const char*>(b.raw()) + index * bytes,
                     bytes) == 0;
}

// Not even the number of sweeps that a neighbour needs may show.
TEST_P(Accuracy, AMatrixThatIsNotFiniteDisturbsNoOther) {
  const std::map<std::string, std::vector<std::string>> outputs = {
      {"Eigh", {"W", "V"}},
      {"SVD", {"U", "S", "Vh"}},
      {"QR", {"Q", "R"}},
      {"SLogDet", {"sign", "log"}},
      {"MatrixExp", {"Y"}}};
  for (const Device* device : Processors()) {
    for (const auto& [count, n] :
         {std::pair{23, 2}, {23, 3}, {17, 7}, {3, 34}}) {
      const Tensor a = Matrices(GetParam(), count, n, n, true, 0);
      std::vector<Complex128> entries = Entries(a);
      for (int bad = 0; bad < count; bad += 2) {
        entries[(bad * n + n - 1) * n + bad % n] =
            bad % 4 == 0 ? NAN : INFINITY;
      }
      Tensor spoiled = Tensor::Of(a.shape(), entries);
      if (!IsComplex(a.dtype())) spoiled = One("Real", {spoiled});
      for (const auto& [type, names] : outputs) {
        SCOPED_TRACE(
            fmt::format("{} of order {} on {}", type, n, device->name));
        const auto clean = Apply(type.c_str(), {a}, names, {}, *device);
        const auto got =
            Apply(type.c_str(), {spoiled.Cast(a.dtype())}, names, {}, *device);
        for (size_t k = 0; k < names.size(); ++k) {
          const std::vector<Complex128> x = Entries(got[k]);
          for (int64_t i = 0, each = x.size() / count; i < count; ++i) {
            const auto is_nan = [](Complex128 z) {
              return std::isnan(z.real());
            };
            EXPECT_TRUE(i % 2 == 1 ? SameBits(got[k], clean[k], i)
                                   : std::all_of(&x[i * each],
                                                 &x[i * each] + each, is_nan))
                << names[k] << " of matrix " << i;
          }
        }
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Accuracy, testing::ValuesIn(kMatrixTypes),
                         [](const auto& info) {
                           return std::string(Name(info.param));
                         });

}  // namespace
}  // namespace doppio::hard
