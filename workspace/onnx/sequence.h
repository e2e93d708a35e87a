// Lists of tensors. A net has no such type, so the importer keeps each as
// tensors, in the cheapest of three forms.

#ifndef DOPPIO_WORKSPACE_ONNX_SEQUENCE_H_
#define DOPPIO_WORKSPACE_ONNX_SEQUENCE_H_

#include <variant>

#include "doppio/workspace/onnx/imported_graph.h"

namespace doppio::onnx {

// The parts of a tensor between the places `bounds` on an axis.
struct CutTensor {
  RankedValue whole, bounds;
  int64_t axis;
  bool keeps_axis;
};

// Any list, as a loop can carry it: all elements as a vector, and for each
// tensor a row of kMaxRank extents, which ends in ones.
struct PackedList {
  RankedValue elements, extents;
};

// Its value has the tensors' type and rank, or kNoRank if it has held none.
struct Sequence {
  static constexpr int kNoRank = -1;
  std::variant<RankedValues, CutTensor, PackedList> form;
  int declared_rank = kNoRank;  // Of the tensors that it will hold.
  // If it was made by appending: the list before that, and the new tensor.
  RankedValue shorter = nullptr, appended = nullptr;
  // If a loop has filled it: its tensors along a new first axis. A run fails
  // if it needs this and their shapes differ.
  RankedValue stacked = nullptr;
};

PackedList Packed(RankedValue sequence);

// `list`, which is known to be `initial` followed by the rows of a tensor.
RankedValue WithRows(RankedValue list, RankedValue initial, RankedValue rows);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_SEQUENCE_H_
