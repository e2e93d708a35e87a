// What the translations of MatMul, Einsum and attention share.

#ifndef DOPPIO_WORKSPACE_ONNX_PRODUCTS_H_
#define DOPPIO_WORKSPACE_ONNX_PRODUCTS_H_

#include <functional>

#include "doppio/workspace/onnx/imported_graph.h"

namespace doppio::onnx {

// A product of integers, from one that takes float64. It multiplies digits of
// 16 bits, so it is exact for sums of up to 2^21 terms, and wraps around.
RankedValue IntegerProduct(
    RankedValue a, RankedValue b,
    const std::function<RankedValue(RankedValue, RankedValue)>& product);

// Null unless this is the last product of an attention that PyTorch exported.
RankedValue WeightedValues(RankedValue weights, RankedValue v);

// LayerNorm, if this is the last sum of one as PyTorch spells it before opset
// 17, and else null. A pass would find it too, but only after differentiation.
RankedValue AsLayerNorm(RankedValue scaled, RankedValue bias);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_PRODUCTS_H_
