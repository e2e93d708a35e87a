// What each ONNX operator does with a stored tensor among its inputs.

#ifndef DOPPIO_WORKSPACE_ONNX_OPERATOR_ROLES_H_
#define DOPPIO_WORKSPACE_ONNX_OPERATOR_ROLES_H_

#include <vector>

#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio::onnx {

struct OperatorRole {
  enum Kind {
    kOther,
    kExtents,  // It reads only shapes.
    kMoves,    // It rearranges or converts its first input.
    kMaps,     // An elementwise function through which weights are defined.
    kRoot,
    // From here on, a weight may be made from any of the inputs.
    kJoins,
    kAdds,
    kSubtracts,
    kMultiplies,
    kDivides,
    // These are layers.
    kLooksUp,
    kProduct,
    kLayer,
    kNormalizes,
  };
  Kind kind = kOther;
  std::vector<int> weights = {};  // Its inputs that are weights.
};

const OperatorRole& RoleOfOperator(const file::Node& node);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_OPERATOR_ROLES_H_
