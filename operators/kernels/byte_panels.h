// What the products of quantised numbers share. Their weights are packed in
// panels that are two vectors wide, with four bytes of one column in each
// 32-bit lane, which is what the CPUs' dot products of bytes take.

#ifndef DOPPIO_OPERATORS_KERNELS_BYTE_PANELS_H_
#define DOPPIO_OPERATORS_KERNELS_BYTE_PANELS_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/parallel.h"

namespace doppio::kernels {

// Whether one instruction adds four products of bytes to each lane: VNNI on
// x86, and the dot product extension on Arm.
bool HasByteDot(const Device& device);

// The part of a product's result that one thread computes.
struct PanelShare {
  // Cuts the rows and the panels so that the slowest thread ends soonest.
  // `row_cost` is that of getting an element of the input ready, and
  // `panel_cost` that of a row of a panel, in multiples of their product's.
  PanelShare(const Team& team, int64_t rows, int64_t panels, double row_cost,
             double panel_cost);

  bool empty() const {
    return first_row == end_row || first_panel == end_panel;
  }

  int64_t first_row, end_row, first_panel, end_panel;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_BYTE_PANELS_H_
