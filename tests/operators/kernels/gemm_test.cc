// The operands hold small integers, so that every sum is exact in any order.

#include "doppio/operators/kernels/gemm.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "doppio/operators/kernels/gram.h"
#include "fmt/format.h"

namespace doppio::kernels {
namespace {

// Matrices with NaN in the gaps between their rows. They end where a page that
// may not be touched begins.
template <class T>
class Fenced {
 public:
  Fenced(int64_t count, int64_t rows, int64_t cols, bool transposed, int gap,
         std::mt19937& random) {
    const int64_t lines = transposed ? cols : rows;
    const int64_t stride = (transposed ? rows : cols) + gap;
    step_ = std::max<int64_t>(1, lines * stride);
    size_ = rows * cols * count == 0 ? 0 : count * step_ - gap;
    const int64_t page = getpagesize();
    bytes_ = (size_ * sizeof(T) / page + 2) * page;
    pages_ = static_cast<char*>(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages_ + bytes_ - page, page, PROT_NONE);
    T* data = reinterpret_cast<T*>(pages_ + bytes_ - page) - size_;
    first_ = transposed ? Matrix<T>{data, rows, cols, 1, stride}
                        : Matrix<T>{data, rows, cols, stride, 1};
    for (int64_t e = 0; e < size_; ++e) {
      data[e] = e % stride < stride - gap ? static_cast<int>(random() % 7) - 3
                                          : std::numeric_limits<T>::quiet_NaN();
    }
  }
  ~Fenced() { munmap(pages_, bytes_); }
  Fenced(const Fenced&) = delete;

  T* data() const { return first_.data; }
  int64_t size() const { return size_; }
  int64_t step() const { return step_; }
  const Matrix<T>& out() const { return first_; }
  Matrix<const T> in() const {
    return {data(), first_.rows, first_.cols, first_.row_stride,
            first_.col_stride};
  }

 private:
  char* pages_;
  int64_t bytes_, size_, step_;
  Matrix<T> first_{};
};

double Activate(Activation activation, double x) {
  switch (activation) {
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kTanh:
      return std::tanh(x);
    case Activation::kSigmoid:
      return 1 / (1 + std::exp(-x));
    default:
      return x;
  }
}

// What C's whole memory should hold afterwards.
template <class T>
std::vector<T> Expected(const Product<T>& p, const Batch& batch, int64_t size) {
  std::vector<T> want(p.c.data, p.c.data + size);
  const bool summed = batch.c_step == 0;
  for (int64_t out = 0; out < (summed ? 1 : batch.count); ++out) {
    for (int64_t i = 0; i < p.c.rows; ++i) {
      for (int64_t j = 0; j < p.c.cols; ++j) {
        double x = 0;
        for (int64_t e = out; e < (summed ? batch.count : out + 1); ++e) {
          const T* a = p.a.data + e * batch.a_step + i * p.a.row_stride;
          const T* b = p.b.data + e * batch.b_step + j * p.b.col_stride;
          for (int64_t k = 0; k < p.a.cols; ++k) {
            x += a[k * p.a.col_stride] * b[k * p.b.row_stride];
          }
        }
        T& c = want[out * batch.c_step + (&p.c(i, j) - p.c.data)];
        x = p.alpha * x + (p.beta == 0 ? 0 : p.beta * c) +
            (p.bias ? p.bias[j] : 0) + (p.row_bias ? p.row_bias[i] : 0);
        c = Activate(p.activation, x);
      }
    }
  }
  return want;
}

enum class Form { kPlain, kPacked, kEach, kSharedA, kSharedB, kSummed };

// Draws the layouts and the epilogue, and tries every device.
template <class T>
void Check(Form form, int64_t m, int64_t k, int64_t n, std::mt19937& random,
           int64_t count = 1) {
  const auto coin = [&] { return random() % 2 == 1; };
  const int gap = coin() ? 0 : 3;
  const Fenced<T> a(form == Form::kSharedA ? 1 : count, m, k, coin(), gap,
                    random);
  const Fenced<T> b(form == Form::kSharedB ? 1 : count, k, n, coin(), gap,
                    random);
  const Fenced<T> c(form == Form::kSummed ? 1 : count, m, n,
                    form != Form::kPacked && coin() && coin(), gap, random);
  const Fenced<T> bias(1, 1, n, false, 0, random);
  const Fenced<T> row_bias(1, 1, m, false, 0, random);
  Product<T> p{a.in(), b.in(), c.out()};
  if (coin()) {
    p.alpha = coin() ? 1 : -0.25;
    p.beta = coin() ? 0 : coin() ? 1 : 0.5;
    p.bias = coin() ? bias.data() : nullptr;
    p.row_bias = coin() ? row_bias.data() : nullptr;
    p.activation = static_cast<Activation::Kind>(random() % 4);
  }
  if (count * m * k * n > 0 && coin()) {
    a.out()(random() % m, random() % k) = INFINITY;
    b.out()(random() % k, random() % n) = coin() ? -INFINITY : NAN;
  }
  if (p.beta == 0) std::fill_n(c.data(), c.size(), NAN);
  const Batch batch{count, form == Form::kSharedA ? 0 : a.step(),
                    form == Form::kSharedB ? 0 : b.step(),
                    form == Form::kSummed ? 0 : c.step()};
  const std::vector<T> before(c.data(), c.data() + c.size());
  const std::vector<T> want = Expected(p, batch, c.size());
  const double tolerance = p.activation < Activation::kTanh
                               ? 0
                               : 4 * std::numeric_limits<T>::epsilon();
  for (const Device* device : Devices()) {
    const Context ctx{device, static_cast<int>(1 + random() % 4)};
    std::ranges::copy(before, c.data());
    if (form == Form::kPacked) {
      const Fenced<T> packed(1, 1, PackedSize<T>(ctx, k, n), false, 0, random);
      Pack(ctx, b.in(), packed.data());
      p.b.data = nullptr;
      p.packed_b = packed.data();
      Gemm(ctx, p);
    } else if (form == Form::kPlain) {
      Gemm(ctx, p);
    } else {
      BatchGemm(ctx, p, batch);
    }
    for (int64_t e = 0; e < c.size(); ++e) {
      const T got = c.data()[e];
      if (got == want[e] || std::abs(got - want[e]) <= tolerance ||
          (std::isnan(got) && std::isnan(want[e]))) {
        continue;
      }
      FAIL() << fmt::format(
          "{}x{}x{} on {} with {} threads: [{}] is {}, not {}", m, k, n,
          device->name, ctx.threads, e, got, want[e]);
    }
  }
}

template <class T>
class GemmTest : public testing::Test {
 protected:
  std::mt19937 random_;
};
using RealTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(GemmTest, RealTypes);

TYPED_TEST(GemmTest, EveryTinySize) {
  for (const Form form : {Form::kEach, Form::kSharedA, Form::kSharedB}) {
    for (const int64_t m : {1, 2, 3, 5, 6, 8, 16, 17, 40}) {
      for (int64_t k = 1; k <= 9; ++k) {
        for (int64_t n = 1; n <= 9; ++n)
          Check<TypeParam>(form, m, k, n, this->random_,
                           (m + k + n) % 4 == 0 ? 65 : 1 + (m + k) % 3);
      }
    }
    Check<TypeParam>(form, 6, 3, 6, this->random_, 9001);
  }
}

TYPED_TEST(GemmTest, EveryTileEdge) {
  for (const Form form : {Form::kPlain, Form::kPacked}) {
    for (const int m : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 17}) {
      for (const int n :
           {0, 1, 2, 3, 4, 7, 8, 10, 16, 17, 32, 41, 64, 65, 83, 149}) {
        for (const int k : {0, 1, 3, 16, 37, 130}) {
          Check<TypeParam>(form, m, k, n, this->random_);
        }
      }
    }
  }
}

TYPED_TEST(GemmTest, EveryBlockEdge) {
  const int sizes[][3] = {{1, 1100, 300}, {11, 530, 150}, {3, 40, 2200},
                          {410, 9, 140},  {900, 300, 2},  {27, 1100, 70},
                          {2, 70000, 3},  {200, 3, 1100}, {210, 140, 70}};
  for (const auto& [m, k, n] : sizes) {
    for (int draw = 0; draw < 8; ++draw) {
      Check<TypeParam>(draw < 6 ? Form::kPlain : Form::kPacked, m, k, n,
                       this->random_);
    }
  }
}

TYPED_TEST(GemmTest, Batches) {
  std::mt19937& random = this->random_;
  for (const Form form :
       {Form::kEach, Form::kSharedA, Form::kSharedB, Form::kSummed}) {
    for (int draw = 0; draw < (form == Form::kSharedA ? 1500 : 300); ++draw) {
      const int m = random() % 34, k = random() % 12,
                n = random() % (draw % 2 ? 9 : 40);
      Check<TypeParam>(form, m, k, n, random, random() % 14);
    }
    for (int draw = 0; draw < 6; ++draw) {
      Check<TypeParam>(form, 19, 7, 5, random, 1003);
      Check<TypeParam>(form, 50, 270, 36, random, 5);
    }
  }
}

TYPED_TEST(GemmTest, LongProductsAreTheSameInSlices) {
  using T = TypeParam;
  const int sizes[][3] = {{1300, 530, 40}, {30, 600, 1100}, {810, 70, 600}};
  for (const auto& [m, k, n] : sizes) {
    for (const int form : {0, 1, 2, 3}) {
      const Fenced<T> a(1, m, k, form == 1, 0, this->random_);
      const Fenced<T> b(1, k, n, form == 2, 0, this->random_);
      std::vector<T> packed(PackedSize<T>({}, k, n));
      Pack<T>({}, b.in(), packed.data());
      const auto product = [&, m = m, n = n](int threads) {
        std::vector<T> c(m * n, 1);
        Gemm<T>({.threads = threads},
                {.a = a.in(),
                 .b = b.in(),
                 .c = {c.data(), m, n},
                 .beta = 1,
                 .packed_b = form == 3 ? packed.data() : nullptr});
        return c;
      };
      const std::vector<T> want = product(1);
      for (const int threads : {2, 3, 8}) EXPECT_TRUE(product(threads) == want);
    }
  }
}

TYPED_TEST(GemmTest, FewRowsAreTheSameEachTime) {
  using T = TypeParam;
  constexpr int64_t kRows = 11, kDepth = 600, kCols = 330;
  const Fenced<T> a(1, kRows, kDepth, false, 0, this->random_);
  const Fenced<T> b(1, kDepth, kCols, false, 0, this->random_);
  std::vector<T> packed(PackedSize<T>({}, kDepth, kCols)), want(kRows * kCols);
  Pack<T>({}, b.in(), packed.data());
  Gemm<T>({}, {a.in(), b.in(), {want.data(), kRows, kCols}});
  for (const int threads : {1, 1, 1, 2, 2, 8, 8}) {
    std::vector<T> c(want.size(), NAN);
    Gemm<T>({.threads = threads}, {.a = a.in(),
                                   .b = b.in(),
                                   .c = {c.data(), kRows, kCols},
                                   .packed_b = packed.data()});
    EXPECT_TRUE(c == want);
  }
}

TYPED_TEST(GemmTest, GramIsTheProduct) {
  using T = TypeParam;
  const int sizes[][2] = {{0, 5},    {3, 0},     {1, 1},    {7, 17},  {900, 3},
                          {700, 25}, {600, 130}, {40, 400}, {3, 1100}};
  for (const auto& [m, n] : sizes) {
    const Fenced<T> x(1, m, n, m == 7 || m == 40, 1, this->random_);
    const Fenced<T> got(1, n, n, false, 0, this->random_);
    std::vector<T> want(n * n);
    Gemm<T>({}, {x.in().t(), x.in(), {want.data(), n, n}, 0.5});
    for (const Device* device : Devices()) {
      for (const int threads : {1, 2, 5}) {
        std::fill_n(got.data(), got.size(), NAN);
        internal::RealGram<T>({device, threads}, x.in(), 0.5, got.data());
        EXPECT_TRUE(std::equal(want.begin(), want.end(), got.data()))
            << m << "x" << n << " on " << device->name << ", " << threads;
      }
    }
  }
}

}  // namespace
}  // namespace doppio::kernels
