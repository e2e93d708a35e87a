// How PackFilters lays out a convolution's filters, unless it is depthwise.

#ifndef DOPPIO_OPERATORS_KERNELS_FILTER_PANELS_H_
#define DOPPIO_OPERATORS_KERNELS_FILTER_PANELS_H_

#include <algorithm>
#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/shape.h"
#include "doppio/operators/kernels/convolution.h"
#include "doppio/operators/kernels/panel.h"

namespace doppio::kernels {

// The filters of each group are cut into panels. A panel is [taps, channels,
// stride], of which the first `cols` in each row are filters and the rest 0.
template <class T>
class FilterPanels {
 public:
  struct Panel {
    int64_t group, filter, cols;
    int64_t offset, stride;
  };

  FilterPanels(const Context& ctx, const Convolution& conv)
      : kernels(PanelKernels<T>::For(ctx)),
        width(WidthFor(conv.group_filters())),
        filters_(conv.group_filters()),
        depth_(conv.depth()),
        groups_(conv.groups),
        per_group_(CeilDiv(filters_, width)),
        group_size_(CheckedMul(RoundUp(filters_, kernels.lanes), depth_)) {}

  int64_t count() const { return groups_ * per_group_; }
  int64_t size() const { return CheckedMul(groups_, group_size_); }

  Panel operator[](int64_t i) const {
    const int64_t group = groups_ == 1 ? 0 : i / per_group_;
    const int64_t first = (i - group * per_group_) * width;
    const int64_t cols = std::min(width, filters_ - first);
    return {group, group * filters_ + first, cols,
            group * group_size_ + first * depth_,
            cols == width ? width : RoundUp(cols, kernels.lanes)};
  }

  const PanelKernels<T> kernels;
  const int64_t width;

 private:
  // A panel of one vector is slow, so five are cut as three and two.
  int64_t WidthFor(int64_t filters) const {
    const int64_t vectors = CeilDiv(filters, kernels.lanes);
    const bool narrower =
        kernels.width == 4 * kernels.lanes && (vectors == 5 || vectors == 9);
    return kernels.width - narrower * kernels.lanes;
  }

  const int64_t filters_, depth_, groups_, per_group_, group_size_;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_FILTER_PANELS_H_
