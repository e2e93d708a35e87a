// A KV cache is [..., position, feature], so each new position moves all heads
// but the first. A session therefore keeps it as [position, ..., feature],
// which grows in place, and which attention reads where it lies.

#ifndef DOPPIO_WORKSPACE_SERVING_CACHE_LAYOUT_H_
#define DOPPIO_WORKSPACE_SERVING_CACHE_LAYOUT_H_

#include <string>

#include "doppio/core/tensor.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio::serving {

// The rank of `input` if `concat` extends it as a KV cache on a CPU, or else 0.
int RankOfCache(const Graph& graph, const Node& concat,
                const std::string& input, const Device* device);

// The operator that gives the net's own form of the stored one.
OperatorDef AsWritten(const std::string& stored, const std::string& name,
                      int rank);
// Adds operators that do the work of `concat` by extending `state` to `next`.
void AddAppending(const OperatorDef& concat, const std::string& state,
                  const std::string& next, int rank, NetDef& net);

// Between the two forms. They allocate only if `to` is too small.
Shape WrittenShape(const Shape& stored);
void StoreCache(const Tensor& written, Tensor& to);
void RestoreCache(const Tensor& stored, Tensor& to);

}  // namespace doppio::serving

#endif  // DOPPIO_WORKSPACE_SERVING_CACHE_LAYOUT_H_
