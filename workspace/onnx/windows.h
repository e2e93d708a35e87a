// What other translations share with convolution and pooling.

#ifndef DOPPIO_WORKSPACE_ONNX_WINDOWS_H_
#define DOPPIO_WORKSPACE_ONNX_WINDOWS_H_

#include <cstddef>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

// Conv and AveragePool with the node's attributes, on other values than its
// inputs. x has the rank of the first input, and w the shape of the input
// numbered `weights`. The bias may be null.
RankedValue Convolved(SourceNode& n, RankedValue x, RankedValue w,
                      size_t weights, RankedValue bias);
RankedValue AveragePooled(SourceNode& n, RankedValue x);

// An attribute of `count` numbers from `least` to 2^31 - 1. By default they are
// all `least`.
Ints WindowList(SourceNode& n, const char* name, int64_t count, int64_t least);

// From matrices [windows, taps] of places along each axis, one such matrix for
// the whole image: the sums of the places, each times its axis's step. Windows
// and taps both count with the last axis fastest.
RankedValue JoinTaps(const RankedValues& places, const RankedValues& steps);

// How far apart neighbours lie along each axis of an image with these extents.
RankedValues StepsOf(const RankedValues& extents);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_WINDOWS_H_
