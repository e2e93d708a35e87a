#include "doppio/operators/kernels/panel.h"

#include <algorithm>

#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/panel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "doppio/operators/kernels/cpu/panel_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE::image {
namespace {

// A last vector with only a few columns would be mostly padding. Where A's rows
// or steps lie side by side, those columns are done in pairs, with the vectors
// running along A instead, in pieces.

constexpr int kPair = 2, kAtOnce = 4, kMostPieces = 128;

// The length of the piece that begins at offsets[first].
template <class T>
int64_t PieceAt(std::span<const int64_t> offsets, int64_t first) {
  const int64_t most =
      std::min<int64_t>(kLanes<T>, std::ssize(offsets) - first);
  int64_t length = std::min<int64_t>(most, 1);
  while (length < most && offsets[first + length] == offsets[first] + length) {
    ++length;
  }
  return length;
}

// Whether pieces pay for that many columns. A piece is seldom aligned, and
// with its two multiply-adds costs about as much as four.
template <class T>
bool PiecesPay(std::span<const int64_t> offsets, int64_t cols, int64_t most) {
  most = std::min(most, std::ssize(offsets) / (4 * gemm::CeilDiv(cols, kPair)));
  for (int64_t i = 0; i < std::ssize(offsets); i += PieceAt<T>(offsets, i)) {
    if (--most < 0) return false;
  }
  return true;
}

template <class T>
HWY_INLINE void StoreOne(const PanelProduct<T>& p, int64_t row, int64_t col,
                         T sum) {
  if (col >= p.cols) return;
  const int64_t at = row * p.c_stride + col;
  const Epilogue<T>& e = p.epilogue;
  if (e.scale) sum *= e.scale[col];
  if (e.bias) sum += e.bias[col];
  if (e.residual) sum += e.residual[at];
  p.c[at] = e.activation == Activation::kRelu && sum < 0 ? 0 : sum;
}

template <class T>
void PairAlongSteps(const PanelProduct<T>& p, int64_t stride, int64_t col) {
  const Tag<T> d;
  struct Piece {
    HWY_ALIGN T weights[kPair][kLanes<T>];
    int64_t offset, length;
  } pieces[kMostPieces];
  Piece* end = pieces;
  for (int64_t k = 0; k < std::ssize(p.steps); ++end) {
    const int64_t length = PieceAt<T>(p.steps, k);
    *end = {{}, p.steps[k], length};
    for (int lane = 0; lane < length; ++lane, ++k) {
      for (int j = 0; j < kPair; ++j) {
        end->weights[j][lane] = p.panel[k * stride + col + j];
      }
    }
  }
  const int64_t rows = std::ssize(p.rows);
  for (int64_t first = 0; first < rows; first += kAtOnce) {
    const T* a[kAtOnce];
    DOPPIO_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      a[i] = p.a + p.rows[std::min(first + i, rows - 1)];
    }
    Vector<T> sums[kAtOnce][kPair];
    gemm::SetZero<T>(sums);
    for (const Piece* piece = pieces; piece != end; ++piece) {
      const FirstLanes<T> lanes(piece->length);
      DOPPIO_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const Vector<T> v = lanes.Load(a[i] + piece->offset);
        DOPPIO_UNROLL
        for (int j = 0; j < kPair; ++j) {
          sums[i][j] =
              hn::MulAdd(v, hn::Load(d, piece->weights[j]), sums[i][j]);
        }
      }
    }
    DOPPIO_UNROLL
    for (int e = 0; e < kAtOnce * kPair; ++e) {
      const int i = e / kPair, j = e % kPair;
      if (first + i >= rows) break;
      StoreOne(p, first + i, col + j,
               hn::GetLane(hn::SumOfLanes(d, sums[i][j])));
    }
  }
}

template <class T>
void PairAlongRows(const PanelProduct<T>& p, int64_t stride, int64_t col) {
  const Tag<T> d;
  const int64_t rows = std::ssize(p.rows);
  for (int64_t starts[kAtOnce + 1] = {}; starts[0] < rows;
       starts[0] = starts[kAtOnce]) {
    const T* a[kAtOnce];
    DOPPIO_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      starts[i + 1] = starts[i] + PieceAt<T>(p.rows, starts[i]);
      a[i] = p.a + p.rows[std::min(starts[i], rows - 1)];
    }
    Vector<T> sums[kAtOnce][kPair];
    gemm::SetZero<T>(sums);
    const T* b = p.panel + col;
    for (const int64_t step : p.steps) {
      DOPPIO_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const Vector<T> v =
            FirstLanes<T>(starts[i + 1] - starts[i]).Load(a[i] + step);
        DOPPIO_UNROLL
        for (int j = 0; j < kPair; ++j) {
          sums[i][j] = hn::MulAdd(v, hn::Set(d, b[j]), sums[i][j]);
        }
      }
      b += stride;
    }
    DOPPIO_UNROLL
    for (int e = 0; e < kAtOnce * kPair; ++e) {
      const int i = e / kPair, j = e % kPair;
      T lanes[kLanes<T>];
      hn::StoreU(sums[i][j], d, lanes);
      for (int64_t row = starts[i]; row < starts[i + 1]; ++row) {
        StoreOne(p, row, col + j, lanes[row - starts[i]]);
      }
    }
  }
}

template <class T>
void Multiply(const PanelProduct<T>& p) {
  const int64_t stride = gemm::RoundUp(p.cols, kLanes<T>);
  PanelProduct<T> tiled = p;
  // Pieces are set up or stored one element at a time, which pays only if the
  // other side is long.
  const int64_t rest = p.cols % kLanes<T>;
  if (rest > 0 &&
      std::min(std::ssize(p.rows), std::ssize(p.steps)) >= 16 * rest) {
    // Adding up the lanes of a pair costs about as much as ten pieces.
    const int64_t affordable =
        std::ssize(p.steps) / (4 * gemm::CeilDiv(rest, kPair)) - 10;
    const bool along_steps =
        PiecesPay<T>(p.steps, rest, std::min<int64_t>(affordable, kMostPieces));
    if (along_steps || PiecesPay<T>(p.rows, rest, std::ssize(p.rows))) {
      tiled.cols -= rest;
    }
    for (int64_t col = tiled.cols; col < p.cols; col += kPair) {
      if (along_steps) {
        PairAlongSteps(p, stride, col);
      } else {
        PairAlongRows(p, stride, col);
      }
    }
  }
  if (tiled.cols > 0) MultiplyTiles(tiled, stride);
}

template <class T>
void PackPanel(const Matrix<const T>& b, T* panel) {
  gemm::PackRows<T>(b, panel, gemm::RoundUp(b.cols, kLanes<T>));
}

template <class T>
PanelKernels<T> Kernels() {
  return {kLanes<T>, gemm::kTileVectors * kLanes<T>, PackPanel<T>, Multiply<T>,
          ApplyActivation<T>};
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE::image
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

template <class T>
PanelKernels<T> PanelKernels<T>::For(const Context& ctx) {
  return DOPPIO_FOR_DEVICE(ctx, image::Kernels<T>)();
}

template struct PanelKernels<float>;
template struct PanelKernels<double>;

}  // namespace doppio::kernels
#endif
