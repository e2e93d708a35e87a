#include "doppio/workspace/transform/convert.h"

#include <cstdio>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"

namespace doppio::cli {
namespace {

int Convert(const Operands& operands) {
  DOPPIO_ENFORCE(!FLAGS_output.empty(), "`doppio convert` needs --output");
  CheckOutputs(operands[0], Content::kNet);
  const std::vector<std::string> unknown =
      ConvertModel(operands[0], {.output = FLAGS_output,
                                 .weights_output = FLAGS_output_params,
                                 .weights_option = "--output-params"});
  if (!unknown.empty()) {
    fmt::print(stderr,
               "doppio: {} is written, but needs operators that Doppio lacks: "
               "{}\n",
               FLAGS_output, Printable(Join(unknown)));
  }
  return 0;
}

const Registration kConvert({
    .name = "convert",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Writes a net, a plan or an ONNX model as text or binary.",
    .example = "doppio convert predict_net.pb --output predict_net.pbtxt",
    .flags = {"output: A .pbtxt or .prototxt for text, or a .pb.",
              "output_params"},
    .run = Convert,
});

}  // namespace
}  // namespace doppio::cli
