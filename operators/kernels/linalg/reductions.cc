// During a panel the matrix is A - X Y^H, where X and Y gain two columns for
// each column that is reduced (Dongarra, Hammarling and Sorensen, 1989). So A
// is only read, in products with vectors, until one matrix product ends the
// panel.

#include "doppio/operators/kernels/linalg/reductions.h"

#include <algorithm>

#include "doppio/operators/kernels/complex_gemm.h"

namespace doppio::kernels {
namespace {

// Threads meet once or twice for each column, which a smaller matrix does not
// repay. They take strips of columns in turn, and always the same ones, which
// therefore stay in their caches.
constexpr int64_t kLeastSharedBytes = 256 << 10, kStrip = 3 * kColumnBlock;

// The matrix that is left during one panel. Rows and columns count from the
// panel's first, and X and Y are zero in those that are finished.
template <class T>
class Remainder {
 public:
  // `bytes` are those that a product with a vector reads.
  Remainder(const Context& ctx, const Matrix<T>& whole, int64_t first,
            int64_t bytes)
      : a(Corner(whole, first, first)),
        x(a.rows, 2 * std::min(kPanel, a.cols)),
        y(a.cols, x.cols),
        ctx_(bytes < kLeastSharedBytes ? ctx.OneThread() : ctx),
        kernels_(ColumnKernelsFor<T>(ctx)),
        first_(first),
        partial_sums_(a.rows, ctx_.threads) {}

  // Brings A's column j up to date, given the first `count` columns of X and Y.
  void UpdateColumn(int64_t j, int64_t count) const {
    SubtractLine(x, y, j, count, &a(0, j));
  }
  // The same for the conjugate of row j.
  void UpdateRow(int64_t j, int64_t count, T* row) const {
    SubtractLine(y, x, j, count, row);
  }

  // sum -= P Q^H v, where those are X and Y in either order. Leaves Q^H v in
  // `products`.
  void Correct(const Matrix<T>& p, const Matrix<T>& q, int64_t count,
               const T* v, T* products, T* sum) const {
    kernels_.dots(Block(q, 0, 0, q.rows, count), v, products);
    kernels_.add(Block(p, 0, 0, p.rows, count), -1, products, sum);
  }

  // Calls body(begin, end) on strips that cover the columns from `left`
  // on.
  template <class Body>
  void ForStrips(int64_t left, const Body& body) const {
    ForRanges(ctx_, ctx_.threads, 1, kLeastParallelNanoseconds,
              [&](int64_t share, int64_t last) {
                for (; share < last; ++share) ForStripsOf(share, left, body);
              });
  }

  // The same, where body(begin, end, sum) adds a strip's terms to a vector as
  // long as A's columns.
  template <class Body>
  void SumStrips(int64_t left, T* sum, const Body& body) const {
    ForRanges(ctx_, ctx_.threads, 1, kLeastParallelNanoseconds,
              [&](int64_t share, int64_t last) {
                for (; share < last; ++share) {
                  T* const own = share == 0 ? sum : &partial_sums_(0, share);
                  std::fill_n(own, a.rows, T(0));
                  ForStripsOf(share, left, [&](int64_t begin, int64_t end) {
                    body(begin, end, own);
                  });
                }
              });
    for (int share = 1; share < ctx_.threads; ++share) {
      const T one = 1;
      kernels_.add(Block<T>(partial_sums_, 0, share, a.rows, 1), 1, &one, sum);
    }
  }

  // Ends a whole panel. With `lower`, a strip begins on the diagonal.
  void Update(bool lower) const {
    ForStrips(kPanel, [&](int64_t begin, int64_t end) {
      const int64_t top = lower ? begin : kPanel;
      GemmOfAnyType<T>(
          ctx_.OneThread(),
          {Corner<T>(x, top, 0), Block<T>(y, begin, 0, end - begin, y.cols).t(),
           Block(a, top, begin, a.rows - top, end - begin), -1, 1},
          {.b = true});
    });
  }

  const Matrix<T> a;
  const Columns<T> x, y;

 private:
  void SubtractLine(const Matrix<T>& p, const Matrix<T>& q, int64_t j,
                    int64_t count, T* line) const {
    T factors[2 * kPanel];
    for (int64_t k = 0; k < count; ++k) factors[k] = Conjugate(q(j, k));
    kernels_.add(Block(p, 0, 0, p.rows, count), -1, factors, line);
  }

  template <class Body>
  void ForStripsOf(int64_t share, int64_t left, const Body& body) const {
    for (int64_t strip = (first_ + left) / kStrip;
         strip * kStrip < first_ + a.cols; ++strip) {
      if (strip % ctx_.threads != share) continue;
      const int64_t begin = strip * kStrip - first_;
      body(std::max(begin, left), std::min(begin + kStrip, a.cols));
    }
  }

  const Context ctx_;
  const ColumnKernels<T>& kernels_;
  const int64_t first_;
  const Columns<T> partial_sums_;
};

}  // namespace

// H^H A H = A - v w^H - w v^H, where p = tau A v and w = p - tau (p^H v) v / 2.
// X holds each v and w, and Y holds them in the other order.
template <class T>
void Tridiagonalize(const Context& ctx, const Matrix<T>& whole,
                    Reflectors<T>& q, double* diagonal, double* beside) {
  const ColumnKernels<T>& kernels = ColumnKernelsFor<T>(ctx);
  for (int64_t first = 0; first < whole.rows; first += kPanel) {
    const int64_t n = whole.rows - first;
    const Remainder<T> rest(ctx, whole, first, n * n / 2 * sizeof(T));
    const Matrix<T>& a = rest.a;
    for (int64_t j = 0; j < std::min(kPanel, n); ++j) {
      T *const v = &a(0, j), *const w = &rest.x(0, 2 * j + 1);
      rest.UpdateColumn(j, 2 * j);
      diagonal[first + j] = std::real(v[j]);
      if (j + 1 == n) return;
      beside[first + j] = q.Make(first + j, first + j + 1);
      rest.SumStrips(j + 1, w, [&](int64_t begin, int64_t end, T* sum) {
        while (begin < end) {
          const int64_t top = begin - begin % kColumnBlock;
          const int64_t next = std::min(end, top + kColumnBlock);
          kernels.add_hermitian(Block(a, top, begin, n - top, next - begin),
                                begin - top, v + top, sum + top);
          begin = next;
        }
      });
      T products[2 * kPanel], factor;
      rest.Correct(rest.x, rest.y, 2 * j, v, products, w);
      q.Join(first + j, products + 1, 2);
      kernels.scale(n, q.tau(first + j), false, w, w);
      kernels.dots({w, n, 1, 1, n}, v, &factor);
      factor *= q.tau(first + j);
      kernels.add({v, n, 1, 1, n}, -0.5, &factor, w);
      std::fill_n(w, j + 1, T(0));
      std::copy_n(v, n, &rest.x(0, 2 * j));
      std::copy_n(w, n, &rest.y(0, 2 * j));
      std::copy_n(v, n, &rest.y(0, 2 * j + 1));
    }
    rest.Update(true);
  }
}

// From the left, H^H A = A - v (tau A^H v)^H. From the right, A H = A - (tau A
// u) u^H.
template <class T>
void Bidiagonalize(const Context& ctx, const Matrix<T>& whole, Reflectors<T>& q,
                   const Matrix<T>& right, Reflectors<T>& p, double* diagonal,
                   double* beside) {
  const ColumnKernels<T>& kernels = ColumnKernelsFor<T>(ctx);
  for (int64_t first = 0; first < whole.cols; first += kPanel) {
    const int64_t m = whole.rows - first, n = whole.cols - first;
    const Remainder<T> rest(ctx, whole, first, m * n / 2 * sizeof(T));
    const Matrix<T>& a = rest.a;
    for (int64_t j = 0; j < std::min(kPanel, n); ++j) {
      const int64_t at = first + j;
      T* const v = &a(0, j);
      rest.UpdateColumn(j, 2 * j);
      diagonal[at] = q.Make(at, at);
      std::copy_n(v, m, &rest.x(0, 2 * j));
      T *const y = &rest.y(0, 2 * j), products[2 * kPanel];
      T* const u = j + 1 < n ? &right(first, at) : nullptr;
      std::fill_n(y, j + 1, T(0));
      rest.ForStrips(j + 1, [&](int64_t begin, int64_t end) {
        kernels.dots(Block(a, 0, begin, m, end - begin), v, y + begin);
        for (int64_t k = begin; k < end; ++k) u[k] = Conjugate(a(j, k));
      });
      rest.Correct(rest.y, rest.x, 2 * j, v, products, y);
      q.Join(at, products, 2);
      if (j + 1 == n) return;
      kernels.scale(n, q.tau(at), false, y, y);
      std::fill_n(y, j + 1, T(0));

      std::fill_n(u, j + 1, T(0));
      rest.UpdateRow(j, 2 * j + 1, u);
      beside[at] = p.Make(at, at + 1);
      std::copy_n(u, n, &rest.y(0, 2 * j + 1));
      T* const x = &rest.x(0, 2 * j + 1);
      rest.SumStrips(j + 1, x, [&](int64_t begin, int64_t end, T* sum) {
        kernels.add(Block(a, 0, begin, m, end - begin), 1, u + begin, sum);
      });
      rest.Correct(rest.x, rest.y, 2 * j + 1, u, products, x);
      p.Join(at, products + 1, 2);
      kernels.scale(m, p.tau(at), false, x, x);
      std::fill_n(x, j + 1, T(0));
    }
    rest.Update(false);
  }
}

#define DOPPIO_INSTANTIATE(T)                             \
  template decltype(Tridiagonalize<T>) Tridiagonalize<T>; \
  template decltype(Bidiagonalize<T>) Bidiagonalize<T>;
DOPPIO_FOR_REAL_AND_COMPLEX(DOPPIO_INSTANTIATE)
#undef DOPPIO_INSTANTIATE

}  // namespace doppio::kernels
