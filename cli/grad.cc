#include <algorithm>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/backward.h"

DEFINE_string(of, "",
              "Results, each with its gradient's blob or none: Y:dY,Z.");
DEFINE_string(wrt, "", "Blobs, each with a name if not X_grad: X:dX,W.");
DEFINE_bool(jacobian, false,
            "Gives the whole Jacobian of one result: its shape, then X's.");

namespace doppio::cli {
namespace {

std::vector<GradientName> ParseNames(const std::string& list,
                                     const NetDef& net) {
  // A blob's own name may hold a colon.
  const std::vector<std::string> read = BlobsRead(net);
  const auto is_blob = [&](const std::string& name) {
    return std::ranges::count(read, name) ||
           std::ranges::any_of(net.op(), [&](const OperatorDef& op) {
             return std::ranges::count(op.output(), name);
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
  const std::vector<GradientName> of = ParseNames(FLAGS_of, net),
                                  wrt = ParseNames(FLAGS_wrt, net);
  DOPPIO_ENFORCE(!FLAGS_jacobian || (of.size() == 1 && of[0].gradient.empty()),
                 "with --jacobian, --of takes one blob and no seed, got \"{}\"",
                 FLAGS_of);
  const NetDef both = FLAGS_jacobian ? WithJacobian(net, of[0].blob, wrt)
                                     : WithBackwardPass(net, of, wrt);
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
    .flags = {"of", "wrt", "jacobian",
              "output: Where the net goes, if not printed."},
    .run = WriteBackwardPass,
});

}  // namespace
}  // namespace doppio::cli
