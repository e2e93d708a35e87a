// The rules for the types of a loop's ports, wherever it is inferred or run.

#ifndef DOPPIO_WORKSPACE_GRAPH_LOOP_TYPES_H_
#define DOPPIO_WORKSPACE_GRAPH_LOOP_TYPES_H_

#include <cstdint>
#include <span>

#include "doppio/core/tensor.h"
#include "doppio/workspace/graph/region.h"

namespace doppio {

// The length of a Scan's sequences. Throws unless they all have the same.
int64_t NumberOfSteps(const ControlFlow& flow,
                      std::span<const TensorType* const> sequences);

// What the regions see of an input: for a sequence, one row.
TensorType TypeInBody(const ControlFlow& flow, int input,
                      const TensorType& type);

// Throws if a step has changed the type or shape of a carried value.
void EnforceCarriedType(const ControlFlow& flow, int carried,
                        const TensorType& before, const TensorType& after);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_LOOP_TYPES_H_
