// Gu and Eisenstat's divide and conquer. Without its middle row, a bidiagonal
// matrix falls into two. Their decompositions turn the whole into a diagonal
// matrix d with one dense row z, whose singular values s are the roots of
//
//   1 + sum of z[i]^2 / (d[i]^2 - s^2) = 0.
//
// Eigen's BDCSVD is not used because in 3.4 its deflation goes wrong where
// values repeat or vanish, as they do in sparse matrices.

#include "doppio/operators/kernels/eigen/bidiagonal_svd.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

namespace doppio::kernels::eigen {
namespace {

using Eigen::ArrayXd;
using Eigen::MatrixXd;
using Columns = std::vector<int64_t>;

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// The root in (0, gap) of c - near / x + far / (gap - x).
double RootBetweenPoles(double c, double near, double far, double gap) {
  const double b = c * gap + near + far;
  const double root = std::sqrt(std::max(b * b - 4 * c * near * gap, 0.0));
  return b > 0 ? 2 * near * gap / (b + root) : (b - root) / (2 * c);
}

// Returns the root s above d[j], and fills gaps[i] with d[i]^2 - s^2. The
// unknown is the distance x from s^2 to the nearer pole, so that the gaps keep
// all their digits. d ascends strictly from 0, and `weights` are z^2.
double SecularRoot(const ArrayXd& d, const ArrayXd& weights, int64_t j,
                   Eigen::Ref<ArrayXd> gaps) {
  constexpr int kFastSteps = 16, kMostSteps = 200;
  const int64_t below = j + 1, above = d.size() - below;
  const double total = weights.sum();
  const double gap =
      above > 0 ? (d[j + 1] - d[j]) * (d[j + 1] + d[j]) : 2 * total;
  const bool from_above =
      above > 0 &&
      1 + (weights / ((d - d[j]) * (d + d[j]) - gap / 2)).sum() < 0;
  const int64_t pole = j + from_above;
  const double side = from_above ? -1 : 1;
  double low = weights[pole] / (2 + 4 * total / gap), high = gap / 2, x = high;
  for (int step = 0;; ++step) {
    gaps = (d - d[pole]) * (d + d[pole]) - side * x;
    double sums[2] = {}, slopes[2] = {};  // Of the poles below, and above.
    for (const int part : {0, 1}) {
      double sum = 0, slope = 0;
      const int64_t end = part ? d.size() : below;
      const double *const w = weights.data(), *const g = gaps.data();
#pragma omp simd reduction(+ : sum, slope)
      for (int64_t i = part ? below : 0; i < end; ++i) {
        const double inverse = 1 / g[i];
        sum += w[i] * inverse;
        slope += w[i] * inverse * inverse;
      }
      sums[part] = sum;
      slopes[part] = slope;
    }
    const double f = side * (1 + sums[0] + sums[1]);  // It rises with x.
    if (f < 0) {
      low = x;
    } else {
      high = x;
    }
    if (std::abs(f) <= 4 * kEpsilon * (1 - sums[0] + sums[1]) ||
        high - low <= 2 * kEpsilon * high || step == kMostSteps) {
      return std::sqrt(d[pole] * d[pole] + side * x);
    }
    // Each side's poles are replaced by one with the same value and slope.
    const double near = slopes[from_above], far = slopes[!from_above];
    const double rest = gap - x;
    x = RootBetweenPoles(f + near * x - far * rest, near * x * x,
                         far * rest * rest, gap);
    if (!(x > low && x < high) || (step >= kFastSteps && step % 2 == 0)) {
      x = std::sqrt(low) * std::sqrt(high);
    }
  }
}

// The decomposition of diag(d) with z as its first row.
Singular<double> ArrowSvd(const ArrayXd& d, ArrayXd z, bool left_vectors) {
  const int64_t m = d.size();
  const ArrayXd weights = z.square();
  Singular<double> svd = {.v = MatrixXd(m, m), .values = Eigen::VectorXd(m)};
  // The z for which the roots found are exact gives orthogonal vectors.
  ArrayXd squares = ArrayXd::Ones(m);
  for (int64_t j = 0; j < m; ++j) {
    Eigen::Map<ArrayXd> gaps(&svd.v(0, j), m);
    svd.values[j] = SecularRoot(d, weights, j, gaps);
    for (int64_t i = 0; i < m && j + 1 < m; ++i) {
      const double other = d[i > j ? j : j + 1];
      squares[i] *= gaps[i] / ((d[i] - other) * (d[i] + other));
    }
    if (j + 1 == m) squares *= -gaps;
  }
  for (int64_t i = 0; i < m; ++i)
    z[i] = std::copysign(std::sqrt(squares[i]), z[i]);
  if (left_vectors) svd.u.resize(m, m);
  for (int64_t j = 0; j < m; ++j) {
    svd.v.col(j) = z / svd.v.col(j).array();
    if (left_vectors) {
      svd.u.col(j) = d * svd.v.col(j).array();
      svd.u(0, j) = -1;
      svd.u.col(j).normalize();
    }
    svd.v.col(j).normalize();
  }
  return svd;
}

// Multiplies some columns of `rows` by `factor`. About half of them are zero in
// these rows, and are left out.
void MixColumns(Eigen::Ref<MatrixXd> rows, const Columns& columns,
                const MatrixXd& factor) {
  const int64_t m = std::ssize(columns);
  MatrixXd left(rows.rows(), m), right(m, m);
  int64_t count = 0;
  for (int64_t i = 0; i < m; ++i) {
    if (rows.col(columns[i]).isZero(0)) continue;
    left.col(count) = rows.col(columns[i]);
    right.col(count++) = factor.row(i);
  }
  const MatrixXd product =
      left.leftCols(count) * right.leftCols(count).transpose();
  for (int64_t i = 0; i < m; ++i) rows.col(columns[i]) = product.col(i);
}

// A block is the rows [begin, end) and the columns [begin, end]. Once it is
// solved, its values are in no order, and its last column of V spans its null
// space. The whole matrix gets a last column of zeros.
class DivideAndConquer {
 public:
  DivideAndConquer(const Eigen::VectorXd& diagonal,
                   const Eigen::VectorXd& above, bool vectors)
      : n_(diagonal.size()),
        vectors_(vectors),
        values_(diagonal),
        above_(Eigen::VectorXd::Zero(n_)),
        z_(n_ + 1),
        edges_(MatrixXd::Ones(2, n_ + 1)) {
    above_.head(above.size()) = above;
    if (!vectors) return;
    u_.setIdentity(n_, n_);
    v_.setIdentity(n_ + 1, n_ + 1);
  }

  Singular<double> Solve() {
    SolveBlock(0, n_);
    const Columns order = Ascending(0, n_);
    const int64_t size = vectors_ ? n_ : 0;
    Singular<double> svd = {MatrixXd(size, size), MatrixXd(size, size),
                            Eigen::VectorXd(n_)};
    for (int64_t j = 0; j < n_; ++j) {
      const int64_t from = order[n_ - 1 - j];
      svd.values[j] = values_[from];
      if (!vectors_) continue;
      svd.u.col(j) = u_.col(from);
      svd.v.col(j) = v_.col(from).head(n_);
    }
    return svd;
  }

 private:
  struct Block {
    int64_t begin, middle, end;
  };

  Columns Ascending(int64_t begin, int64_t end) const {
    Columns order(end - begin);
    std::iota(order.begin(), order.end(), begin);
    std::ranges::sort(order, {}, [&](int64_t j) { return values_[j]; });
    return order;
  }

  void SolveBlock(int64_t begin, int64_t end) {
    if (begin == end) return;
    const int64_t middle = (begin + end) / 2;
    SolveBlock(begin, middle);
    SolveBlock(middle + 1, end);
    Merge({begin, middle, end});
  }

  // Rotates two columns so that z[from] becomes 0. Those of U turn too if the
  // two values are equal.
  void Rotate(const Block& block, int64_t from, int64_t to, bool equal) {
    if (z_[from] == 0) return;
    const double length = std::hypot(z_[from], z_[to]);
    const double c = z_[to] / length, s = z_[from] / length;
    z_[to] = length;
    const auto rotate = [&](MatrixXd& a, int64_t first, int64_t last) {
      for (int64_t i = first; i <= last; ++i) {
        const double x = a(i, to), y = a(i, from);
        a(i, to) = c * x + s * y;
        a(i, from) = c * y - s * x;
      }
    };
    rotate(edges_, 0, 1);
    if (vectors_) rotate(v_, block.begin, block.end);
    if (vectors_ && equal) rotate(u_, block.begin, block.end - 1);
  }

  // Returns the columns that are left for the secular equation: the middle one,
  // and then those whose z is not negligible and whose values are distinct.
  Columns Deflate(const Block& block, double scale) {
    Columns kept = {block.middle};
    for (const int64_t j : Ascending(block.begin, block.end)) {
      if (j == block.middle || std::abs(z_[j]) <= kNegligible) continue;
      if (kept.size() > 1 &&
          (values_[j] - values_[kept.back()]) / scale <= kNegligible) {
        Rotate(block, kept.back(), j, true);
        kept.pop_back();
      }
      kept.push_back(j);
    }
    return kept;
  }

  void Merge(const Block& block) {
    const auto [begin, middle, end] = block;
    const double alpha = values_[middle], beta = above_[middle];
    values_[middle] = 0;
    const double largest =
        std::max({std::abs(alpha), std::abs(beta),
                  values_.segment(begin, end - begin).maxCoeff()});
    const double scale = largest > 0 ? largest : 1;
    for (int64_t j = begin; j <= end; ++j) {
      double& inner = edges_(j <= middle ? 1 : 0, j);
      z_[j] = (j <= middle ? alpha : beta) / scale * inner;
      // Any less would be denormal before long, and too coarse to rotate by.
      if (std::abs(z_[j]) < kEpsilon * kEpsilon) z_[j] = 0;
      inner = 0;
    }
    Rotate(block, end, middle, false);
    if (largest == 0) return;

    const Columns kept = Deflate(block, scale);
    const int64_t m = std::ssize(kept);
    ArrayXd d(m), z(m);
    for (int64_t i = 0; i < m; ++i) {
      d[i] = values_[kept[i]] / scale;
      z[i] = z_[kept[i]];
    }
    // The first pole must have a weight, and be apart from the second.
    if (m > 1 && std::abs(z[0]) < kNegligible) z[0] = kNegligible;
    if (m > 1) d[1] = std::max(d[1], kNegligible / 2);
    const Singular<double> arrow =
        m > 1 ? ArrowSvd(d, z, vectors_)
              : Singular<double>{MatrixXd::Constant(1, 1, z[0] < 0 ? -1 : 1),
                                 MatrixXd::Ones(1, 1), z.abs()};
    for (int64_t i = 0; i < m; ++i) values_[kept[i]] = arrow.values[i] * scale;
    MixColumns(edges_, kept, arrow.v);
    if (!vectors_) return;
    MixColumns(u_.middleRows(begin, middle + 1 - begin), kept, arrow.u);
    MixColumns(u_.middleRows(middle + 1, end - middle - 1), kept, arrow.u);
    MixColumns(v_.middleRows(begin, middle + 1 - begin), kept, arrow.v);
    MixColumns(v_.middleRows(middle + 1, end - middle), kept, arrow.v);
  }

  // As a share of a block's largest entry.
  static constexpr double kNegligible = 4 * kEpsilon;

  const int64_t n_;
  const bool vectors_;
  // In rows that are not yet merged, the values are the diagonal itself.
  Eigen::VectorXd values_, above_, z_;
  // The first and last rows of each block's V, which are all that z needs.
  MatrixXd edges_;
  MatrixXd u_, v_;
};

}  // namespace

Singular<double> BidiagonalSvd(const Eigen::VectorXd& diagonal,
                               const Eigen::VectorXd& above, bool vectors) {
  return DivideAndConquer(diagonal, above, vectors).Solve();
}

}  // namespace doppio::kernels::eigen
