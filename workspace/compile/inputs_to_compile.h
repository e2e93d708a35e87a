// CompileOptions::inputs from what a user says of them. It is inline because
// only the program and the Python package need it.

#ifndef DOPPIO_WORKSPACE_COMPILE_INPUTS_TO_COMPILE_H_
#define DOPPIO_WORKSPACE_COMPILE_INPUTS_TO_COMPILE_H_

#include <optional>
#include <string>
#include <vector>

#include "doppio/proto/defs.h"
#include "doppio/workspace/compile/compile.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/train/loss.h"

namespace doppio {

// Those of `items`, such as "x=1x32", in that order. Without any, the blobs
// that have been fed, in the order in which the net reads them.
inline std::vector<CompiledPort> InputsToCompile(
    const Workspace& workspace, const NetDef& net,
    const std::vector<std::string>& items,
    const std::optional<TrainingOptions>& training) {
  NamedTypes types = inspect::ParseTypes(items, net);
  std::vector<std::string> order;
  for (const std::string& item : items) {
    const std::string name = item.substr(0, item.rfind('='));
    order.push_back(name);
    // An example gives the type that the item leaves out.
    if (types.contains(name) && workspace.Has(name) &&
        item.find(':', name.size()) == item.npos)
      types[name].dtype = workspace.GetBlob(name).type().dtype;
  }
  for (const std::string& name :
       items.empty() ? FedInputs(workspace) : std::vector<std::string>())
    types[name] = workspace.GetBlob(name).type();
  order.insert(order.end(), net.external_input().begin(),
               net.external_input().end());
  const std::vector<std::string> read =
      BlobsRead(training ? AddLoss(workspace, net, training->loss).net : net);
  order.insert(order.end(), read.begin(), read.end());
  std::vector<CompiledPort> inputs;
  for (const std::string& name : order) {
    if (const auto type = types.extract(name))
      inputs.push_back({name, type.mapped()});
  }
  return inputs;
}

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_COMPILE_INPUTS_TO_COMPILE_H_
