#include "doppio/workspace/transform/quantize.h"

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"

DEFINE_int32(bits, 8, "For each weight: 8 or 4.");
DEFINE_int64(block_size, 32, "The weights that share a scale: 16 to 256.");
DEFINE_bool(exact_activations, false,
            "Do not round the products' inputs to 8 bits.");
DEFINE_string(keep, "", "Weights to leave as they are: lm_head.*,pos.");

namespace doppio::cli {
namespace {

int Quantize(const Operands& operands) {
  DOPPIO_ENFORCE(!FLAGS_output.empty(), "`doppio quantize` needs --output");
  CheckOutputs(operands[0], Extension(FLAGS_output) == ".onnx" ? Content::kModel
                                                               : Content::kNet);
  const Quantization report =
      QuantizeModel(operands[0], {.bits = FLAGS_bits,
                                  .block_size = FLAGS_block_size,
                                  .exact_activations = FLAGS_exact_activations,
                                  .keep = SplitList(FLAGS_keep),
                                  .output = FLAGS_output,
                                  .weights_output = FLAGS_output_params,
                                  .weights_option = "--output-params",
                                  .load = LoadOptionsFromFlags(),
                                  .net = OptionsFromFlags()});
  fmt::print("{}", FLAGS_json ? QuantizationAsJson(report)
                              : PrintableLines(QuantizationAsText(report)));
  return 0;
}

const Registration kQuantize({
    .name = "quantize",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Stores the weights of products and tables in 8 or 4 bits.",
    .example = "doppio quantize model.onnx --bits 8 --input x.npz --output "
               "model_q8.onnx",
    .flags = {"bits", "block_size", "exact_activations", "keep", "params",
              "init",
              "input: Blobs on which to compare the two models: a.npz,X=x.npy.",
              "fetch", "output: An .onnx for an .onnx, or else a net.",
              "output_params", "json", "device", "threads"},
    .run = Quantize,
});

}  // namespace
}  // namespace doppio::cli
