// Finding many numbers in one sorted list.

#ifndef DOPPIO_OPERATORS_KERNELS_SEARCH_H_
#define DOPPIO_OPERATORS_KERNELS_SEARCH_H_

#include <cstdint>
#include <span>
#include <vector>

#include "doppio/core/context.h"

namespace doppio::kernels {

// The list as a tree whose nodes are two of one host device's vectors, so that
// 999 floats take two steps with AVX-512. The root's level comes first.
template <class T>
using SearchTree = std::vector<std::vector<T>>;

// For float and double.
template <class T>
SearchTree<T> MakeSearchTree(const Context& ctx, std::span<const T> sorted);

// For each x, how many of the list are at most it. On the calling thread.
template <class T>
void CountAtMost(const Context& ctx, const SearchTree<T>& tree, const T* x,
                 int64_t count, int64_t* ranks);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_SEARCH_H_
