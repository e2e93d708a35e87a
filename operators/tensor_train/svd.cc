// TT-SVD (Oseledets 2011, "Tensor-train decomposition").

#include <algorithm>
#include <cmath>
#include <numeric>

#include "doppio/core/internal/scratch_stack.h"
#include "doppio/core/operator.h"
#include "doppio/operators/kernels/decompositions.h"
#include "doppio/operators/linalg/plain_matrix.h"
#include "doppio/operators/tensor_train/train.h"

namespace doppio::tensor_train {
namespace {

// Where each index of one side falls when W's axes are ordered (i0, o0, i1, o1,
// ...). An element's place is the sum of its row's and its column's.
std::vector<int64_t> InterleavedOffsets(const Train& train, bool rows) {
  std::vector<int64_t> offsets = {0};
  int64_t stride = 1;
  for (int k = train.length() - 1; k >= 0; --k) {
    const int64_t in = train.inp_sizes[k], out = train.out_sizes[k];
    const size_t inner = offsets.size();
    for (int64_t i = 1; i < (rows ? in : out); ++i) {
      for (size_t j = 0; j < inner; ++j) {
        offsets.push_back(offsets[j] + i * stride * (rows ? out : 1));
      }
    }
    stride *= in * out;
  }
  return offsets;
}

// Puts core k in front of the earlier ones. It is the first columns of `u`,
// whose rows are (tt_ranks[k], ik, ok).
void PrependCore(const Train& train, int k, const kernels::Matrix<double>& u,
                 std::vector<double>& cores) {
  const int64_t in = train.inp_sizes[k], out = train.out_sizes[k],
                left = train.tt_ranks[k], right = train.tt_ranks[k + 1];
  auto to = cores.insert(cores.begin(), u.rows * right, 0);
  for (int64_t i = 0; i < in; ++i) {
    for (int64_t r = 0; r < right; ++r) {
      for (int64_t l = 0; l < left; ++l) {
        for (int64_t o = 0; o < out; ++o) *to++ = u((l * in + i) * out + o, r);
      }
    }
  }
}

struct TTSVD {
  Train limits;
  double tolerance = 0;

  void Describe(Schema& s) {
    s.Doc(
         "The cores for TT that approximate a matrix, by truncated SVDs from "
         "the first core to the last. The error is within sqrt(cores - 1) of "
         "the least that these ranks allow. With neither tt_ranks nor "
         "tolerance, the train is exact.")
        .Input("W", "[product of inp_sizes, product of out_sizes], finite.",
               kValue)
        .Output("cores", "Flat, as TT reads them.")
        .Output("ranks", "int64: the tt_ranks to give TT.")
        .Output("error", "A scalar: |W - train| / |W| in the Frobenius norm.")
        .Arg("inp_sizes", &limits.inp_sizes,
             "Factors of W's height, one for each core.")
        .Required()
        .Arg("out_sizes", &limits.out_sizes, "Factors of W's width, as many.")
        .Required()
        .Arg("tt_ranks", &limits.tt_ranks,
             "The most that each rank may be, with 1 at both ends.")
        .Arg("tolerance", &tolerance,
             "The ranks are cut further while the error stays within this.")
        .NoGradient("its ranks depend on the values");
  }

  Train WithLimits() const {
    Train train = limits;
    if (train.tt_ranks.empty()) {
      train.tt_ranks.assign(train.length() + 1, INT64_MAX);
      train.tt_ranks.front() = train.tt_ranks.back() = 1;
    }
    return train;
  }

  // Chooses rank k + 1 from descending singular values. Each cut may spend an
  // even share of the squared error that is still allowed.
  void Truncate(const std::vector<double>& values, double total, int k,
                Train& train, double& lost) const {
    const double allowed =
        (tolerance * tolerance * total - lost) / (train.length() - 1 - k);
    int64_t rank = std::ssize(values);
    double dropped = 0;
    for (; rank > 1; --rank) {
      const double more = dropped + values[rank - 1] * values[rank - 1];
      const bool affordable = tolerance > 0 && more <= allowed;
      if (rank <= train.tt_ranks[k + 1] && !affordable) break;
      dropped = more;
    }
    train.tt_ranks[k + 1] = rank;
    lost += dropped;
  }

  void Prepare(Shapes& s) {
    Train train = WithLimits();
    train.Check();
    DOPPIO_ENFORCE(tolerance >= 0 && tolerance < 1,
                   "tolerance must be at least 0 and below 1, got {:g}",
                   tolerance);
    const Shape matrix{train.inputs(), train.outputs()};
    DOPPIO_ENFORCE(s.input(0) == matrix,
                   "inp_sizes and out_sizes multiply to {}, but W is {}",
                   matrix, s.input(0));
    const DType dtype = s.dtype(0);
    DOPPIO_ENFORCE(dtype == DType::kFloat32 || dtype == DType::kFloat64,
                   "W must be float32 or float64, got {}", dtype);
    const Tensor w = s.value(0).Cast(DType::kFloat64);
    double largest = 0;
    for (const double x : w.values<double>()) {
      DOPPIO_ENFORCE(std::isfinite(x), ErrorCode::kNotFinite,
                     "W must be finite, but holds {}", x);
      largest = std::max(largest, std::abs(x));
    }
    // At this scale, sums of squares neither overflow nor vanish.
    const double scale = largest > 0 ? largest : 1;
    std::vector<double> rest(w.size()), cores;
    const double* from = w.data<double>();
    const std::vector<int64_t> columns = InterleavedOffsets(train, false);
    for (const int64_t row : InterleavedOffsets(train, true)) {
      for (const int64_t column : columns) rest[row + column] = *from++ / scale;
    }
    const double total =
        std::inner_product(rest.begin(), rest.end(), rest.begin(), 0.0);
    double lost = 0;
    const int last = train.length() - 1;
    for (int k = 0; k < last; ++k) {
      const int64_t rows =
          train.tt_ranks[k] * train.inp_sizes[k] * train.out_sizes[k];
      const int64_t cols = std::ssize(rest) / rows, most = std::min(rows, cols);
      std::vector<double> u(rows * most), values(most), vh(most * cols);
      const ScopedScratch scratch;
      kernels::Svd(Context{}, {1, rows, cols}, rest.data(), u.data(),
                   values.data(), vh.data());
      Truncate(values, total, k, train, lost);
      PrependCore(train, k, {u.data(), rows, most}, cores);
      rest.resize(train.tt_ranks[k + 1] * cols);
      for (size_t e = 0; e < rest.size(); ++e) {
        rest[e] = values[e / cols] * vh[e];
      }
    }
    for (double& x : rest) x *= scale;
    PrependCore(train, last, {rest.data(), std::ssize(rest), 1}, cores);
    s.SetOutputValue(0, Tensor::Of({std::ssize(cores)}, cores).Cast(dtype));
    s.SetOutputValue(1, Tensor::Of({last + 2}, train.tt_ranks));
    s.SetOutputValue(
        2, Tensor::Scalar(lost > 0 ? std::sqrt(lost / total) : 0).Cast(dtype));
  }

  // Each core's columns are the leading eigenvectors of M M', where M is what
  // is left of W with that core's indices moved to its rows.
  void Reference(In<double> w, Result<double> cores, Result<int64_t> ranks,
                 Result<double> error) const {
    Train train = WithLimits();
    std::vector<double> rest(w.data(), w.data() + w.size()), flat;
    const double total =
        std::inner_product(rest.begin(), rest.end(), rest.begin(), 0.0);
    double lost = 0;
    int64_t height = w.dim(0), width = w.dim(1);
    for (int k = 0; k < train.length(); ++k) {
      const int64_t in = train.inp_sizes[k], out = train.out_sizes[k];
      height /= in;
      width /= out;
      linalg::PlainMatrix m(train.tt_ranks[k] * in * out, height * width);
      for (int64_t e = 0; e < std::ssize(rest); ++e) {
        const int64_t row = e / (out * width), col = e % (out * width);
        m(row / height * out + col / width,
          row % height * width + col % width) = rest[e];
      }
      linalg::PlainMatrix u = m;
      if (k + 1 < train.length()) {
        linalg::PlainMatrix squares = m * m.Adjoint();
        const linalg::PlainMatrix vectors = squares.Diagonalize();
        const int64_t top = m.rows() - 1;
        const int64_t most =
            std::min({m.rows(), m.cols(), train.tt_ranks[k + 1]});
        const double share =
            (tolerance * tolerance * total - lost) / (train.length() - 1 - k);
        for (int64_t rank = 1;; ++rank) {
          double tail = 0;
          for (int64_t r = rank; r < std::min(m.rows(), m.cols()); ++r) {
            tail += std::abs(squares(top - r, top - r));
          }
          if (rank < most && (tolerance == 0 || tail > share)) continue;
          train.tt_ranks[k + 1] = rank;
          lost += tail;
          break;
        }
        u = linalg::PlainMatrix(m.rows(), train.tt_ranks[k + 1]);
        for (int64_t e = 0; e < u.rows() * u.cols(); ++e) {
          u(e / u.cols(), e % u.cols()) =
              vectors(e / u.cols(), top - e % u.cols());
        }
        m = u.Adjoint() * m;
        rest.resize(m.rows() * m.cols());
        for (int64_t e = 0; e < std::ssize(rest); ++e) {
          rest[e] = m(e / m.cols(), e % m.cols()).real();
        }
      }
      const int64_t left = train.tt_ranks[k], right = u.cols();
      for (int64_t e = u.rows() * right - 1; e >= 0; --e) {
        const int64_t l = e / out % left, r = e / out / left % right;
        const int64_t i = e / out / left / right;
        flat.insert(flat.begin(), u((l * in + i) * out + e % out, r).real());
      }
    }
    linalg::Assign(cores, Tensor::Of({std::ssize(flat)}, flat));
    linalg::Assign(ranks, Tensor::Of({train.length() + 1}, train.tt_ranks));
    linalg::Assign(error, Tensor::Scalar(std::sqrt(lost / total)));
  }

  void Examples(Samples& s) const {
    const Train t{{s.Size(1, 3), 2, s.Size(1, 3)},
                  {2, s.Size(1, 3), 2},
                  {1, s.Size(1, 3), s.Size(1, 5), 1}};
    const Sample w = Uniform({t.inputs(), t.outputs()}, -1, 1);
    const Arguments sizes = t.ToArguments().Without("tt_ranks");
    s.Add("by ranks", {w}, t.ToArguments());
    s.Add("by tolerance", {w}, sizes.With({"tolerance", 0.6}));
    s.Add("exact", {w}, sizes);
    s.Add("on paper", {Given({2, 2}, {3, 0, 0, 4})},
          Train{{2, 1}, {1, 2}, {1, 1, 1}}.ToArguments())
        .Gives({Given({4}, {0, 4, 0, 1}),
                Given({3}, {1, 1, 1}).As(DType::kInt64), Given({}, {0.6})});
    s.Add("other sizes", {Uniform({t.inputs(), 1}, -1, 1)}, sizes)
        .Fails("but W is");
    s.Add("tolerance of 1", {w}, sizes.With({"tolerance", 1.0}))
        .Fails("below 1");
  }
};

}  // namespace

void RegisterSvd(Registry& r) { r.AddReal<TTSVD>("TTSVD"); }

}  // namespace doppio::tensor_train
