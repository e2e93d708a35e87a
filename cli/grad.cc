#include <algorithm>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/backward.h"

DEFINE_string(of, "",
              "Results, each with its gradient's blob or none: Y:dY,Z.");
DEFINE_string(wrt, "", "Blobs, each with a name if not X_grad: X:dX,W.");

namespace doppio::cli {
namespace {

std::vector<GradientName> ParseNames(const std::string& list,
                                     const NetDef& net) {
  // A blob's own name may hold a colon.
  const auto is_blob = [&net](const std::string& name) {
    return std::ranges::any_of(net.op(), [&](const OperatorDef& op) {
      return std::ranges::count(op.input(), name) ||
             std::ranges::count(op.output(), name);
    });
  };
  std::vector<GradientName> names;
  for (const std::string& item : SplitList(list)) {
    size_t colon = item.rfind(':');
    if (colon != std::string::npos && is_blob(item)) colon = std::string::npos;
    names.push_back({item.substr(0, colon),
                     colon == std::string::npos ? "" : item.substr(colon + 1)});
  }
  return names;
}

int WriteBackwardPass(const Operands& operands) {
  DOPPIO_ENFORCE(!FLAGS_of.empty() && !FLAGS_wrt.empty(),
                 "`doppio grad` needs --of and --wrt");
  CheckOutputs(operands[0], Content::kNet);
  Workspace workspace;
  const NetDef net = LoadModel(workspace, operands[0]);
  const NetDef both = WithBackwardPass(net, ParseNames(FLAGS_of, net),
                                       ParseNames(FLAGS_wrt, net));
  if (FLAGS_output.empty()) {
    Print("{}", NetAsText(both));
  } else {
    WriteNet(FLAGS_output, both);
  }
  return 0;
}

const Registration kGrad({
    .name = "grad",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Writes a net followed by its backward pass.",
    .example = "doppio grad mlp.pbtxt --of loss --wrt W,b --output both.pbtxt",
    .flags = {"of", "wrt", "output: Where the net goes, if not printed."},
    .run = WriteBackwardPass,
});

}  // namespace
}  // namespace doppio::cli
