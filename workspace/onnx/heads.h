// What the translations of attention share. Tensors "by head" are
// [batch, head, position, feature], and masks broadcast to
// [batch, head, query, key]. A mask is null, or bool and true for a key that is
// seen, or else added to the scores.

#ifndef DOPPIO_WORKSPACE_ONNX_HEADS_H_
#define DOPPIO_WORKSPACE_ONNX_HEADS_H_

#include <string_view>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

// An attribute that counts heads, as a vector of one element.
RankedValue HeadCount(SourceNode& n, std::string_view attribute);
// [batch, position, heads * feature] by head, and the reverse.
RankedValue SplitHeads(RankedValue x, RankedValue heads);
RankedValue JoinHeads(RankedValue x);
// x after what a KV cache holds, if there is one. Both are by head.
RankedValue AfterCache(RankedValue past, RankedValue x);

// The rows of a table. A negative index is an error.
RankedValue TableRows(RankedValue table, RankedValue indices);
// x as int64. The run fails, naming `what`, unless it is within the bounds.
RankedValue InRange(RankedValue x, RankedValue least, RankedValue most,
                    std::string_view what);
// A vector with an element for each of the batch, as [batch, 1, 1, 1].
RankedValue PerSequence(RankedValue vector);
// x with `count` more places at the end of an axis, which hold `value`.
RankedValue Lengthened(RankedValue x, int64_t axis, RankedValue count,
                       RankedValue value);

// The mask that does the work of both.
RankedValue BothMasks(RankedValue a, RankedValue b);
// Hides the keys after each query. `past` keys come before the first query.
RankedValue CausalMask(RankedValue q, RankedValue k, RankedValue past);

// The operator Attention: its result, weights and scores.
RankedValues Attend(RankedValue q, RankedValue k, RankedValue v,
                    RankedValue mask, const Arguments& args);

// Turns the first `pairs` pairs of features, which are neighbours or else
// `pairs` apart. x is by head, and the angles are [batch, position, pair].
RankedValue Rotated(RankedValue x, RankedValue cos, RankedValue sin,
                    RankedValue pairs, bool interleaved);

// x as it was before any casts between floats. Patterns look through these,
// since a model in half precision has them around each operator.
RankedValue BeforeCasts(RankedValue x);

// ONNX Runtime's forms of attention, which AddTransformers includes.
void AddFusedAttention(Translations& table);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_HEADS_H_
