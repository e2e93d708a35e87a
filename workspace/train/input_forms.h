// The types and shapes in which a net takes its data.

#ifndef DOPPIO_WORKSPACE_TRAIN_INPUT_FORMS_H_
#define DOPPIO_WORKSPACE_TRAIN_INPUT_FORMS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

// Null if the net does not declare the blob's type.
const Declaration* DeclarationOf(const NetDef& net, const std::string& name);

// The first extent, if the net declares one for any of these inputs.
std::optional<int64_t> FixedBatchSize(const NetDef& net,
                                      const std::vector<std::string>& inputs);

struct InputForms {
  std::string name;
  std::vector<TensorType> choices;  // In order of preference.
  size_t chosen = 0;
};

// Chooses the forms with which most operators accept their inputs. Of those it
// takes the ones that need the least memory, so that [n] and [n, 1] do not
// broadcast to [n, n].
void ChooseForms(const Workspace& workspace, const NetDef& net,
                 std::vector<InputForms>& inputs);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_INPUT_FORMS_H_
