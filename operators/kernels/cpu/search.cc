// clang-format off
#include "doppio/operators/kernels/cpu/targets.h"
#define HWY_TARGET_INCLUDE "doppio/operators/kernels/cpu/search.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

#include <algorithm>
#include <limits>

#include "doppio/operators/kernels/search.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
size_t NodeSize() {
  return 2 * hn::Lanes(hn::ScalableTag<T>());
}

// From how many of the level above are at most x, to how many of this one are.
template <class T>
void Descend(const T* level, const T* x, int64_t count, int64_t* ranks) {
  const hn::ScalableTag<T> d;
  for (int64_t i = 0; i < count; ++i) {
    const size_t first = ranks[i] * NodeSize<T>();
    const auto key = hn::Set(d, x[i]);
    ranks[i] = static_cast<int64_t>(
        first + hn::CountTrue(d, hn::Le(hn::LoadU(d, level + first), key)) +
        hn::CountTrue(d,
                      hn::Le(hn::LoadU(d, level + first + hn::Lanes(d)), key)));
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

// A level holds the last of each full node below it, then NaN, which is at most
// nothing, up to the end of a node that is not full.
template <class T>
SearchTree<T> MakeSearchTree(const Context& ctx, std::span<const T> sorted) {
  const size_t node = DOPPIO_FOR_DEVICE(ctx, NodeSize<T>)();
  SearchTree<T> tree;
  for (size_t step = 1; step <= sorted.size(); step *= node) {
    const size_t count = sorted.size() / step;
    std::vector<T>& level = tree.emplace_back(
        (count / node + 1) * node, std::numeric_limits<T>::quiet_NaN());
    for (size_t i = 0; i < count; ++i) level[i] = sorted[(i + 1) * step - 1];
  }
  std::ranges::reverse(tree);
  return tree;
}

template <class T>
void CountAtMost(const Context& ctx, const SearchTree<T>& tree, const T* x,
                 int64_t count, int64_t* ranks) {
  std::fill_n(ranks, count, 0);
  for (const std::vector<T>& level : tree)
    DOPPIO_FOR_DEVICE(ctx, Descend<T>)(level.data(), x, count, ranks);
}

template SearchTree<float> MakeSearchTree(const Context&,
                                          std::span<const float>);
template SearchTree<double> MakeSearchTree(const Context&,
                                           std::span<const double>);
template void CountAtMost(const Context&, const SearchTree<float>&,
                          const float*, int64_t, int64_t*);
template void CountAtMost(const Context&, const SearchTree<double>&,
                          const double*, int64_t, int64_t*);

}  // namespace doppio::kernels
#endif
