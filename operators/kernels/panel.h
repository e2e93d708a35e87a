// The product behind convolution. Its left side is never laid out as a matrix:
// element (i, p) is a[rows[i] + steps[p]]. With the windows' corners as rows
// and the taps as steps that is a convolution, and the other way round the
// gradient of its filters.

#ifndef DOPPIO_OPERATORS_KERNELS_PANEL_H_
#define DOPPIO_OPERATORS_KERNELS_PANEL_H_

#include <cstdint>
#include <span>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/channels.h"
#include "doppio/operators/kernels/gemm.h"

namespace doppio::kernels {

// C = epilogue(A B), where B is a panel with a row for each step. Of the
// activations it applies only relu.
template <class T>
struct PanelProduct {
  const T* a;
  std::span<const int64_t> rows, steps;
  const T* panel;
  T* c;
  int64_t cols, c_stride;
  Epilogue<T> epilogue;
  // The steps come in runs of so many adjacent elements.
  int64_t run = 1;
  // What later products will use, to be brought into the cache meanwhile.
  std::span<const T> ahead[2];
};

// One device's routines. They use one thread, within the caller's Launch.
template <class T>
struct PanelKernels {
  static PanelKernels For(const Context& ctx);

  // A panel has at most `width` columns, and rows padded with zeros to a
  // multiple of `lanes`.
  int64_t lanes, width;
  void (*pack)(const Matrix<const T>& b, T* panel);
  void (*multiply)(const PanelProduct<T>& product);
  // Applies any other activation in place.
  void (*activate)(Activation activation, const Matrix<T>& c);
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_PANEL_H_
