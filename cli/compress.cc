#include "doppio/workspace/transform/compress.h"

#include <charconv>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/proto/net_file.h"

DEFINE_string(layer, "", "The layer's output or weights, if not the largest.");
DEFINE_string(ranks, "", "The most for each inner rank, or for all: 8.");
DEFINE_double(tolerance, 0, "The relative error to allow in the weights.");
DEFINE_string(inp_sizes, "", "Factors of the input's width: 7,8,14.");
DEFINE_string(out_sizes, "", "Factors of the output's width, as many.");

namespace doppio::cli {
namespace {

std::vector<int64_t> ParseSizes(const char* flag, const std::string& list) {
  std::vector<int64_t> sizes;
  for (const std::string& item : SplitList(list)) {
    const char* end = item.data() + item.size();
    const auto read = std::from_chars(item.data(), end, sizes.emplace_back());
    DOPPIO_ENFORCE(read.ptr == end && sizes.back() > 0,
                   "--{} takes positive integers, got \"{}\"", flag, item);
  }
  return sizes;
}

int CompressLayer(const Operands& operands) {
  DOPPIO_ENFORCE(!FLAGS_ranks.empty() || WasGiven("tolerance"),
                 "`doppio compress` needs --ranks or --tolerance");
  DOPPIO_ENFORCE(FLAGS_output.empty() == FLAGS_output_params.empty(),
                 "--output and --output-params go together");
  DOPPIO_ENFORCE(FLAGS_output.empty() || (IsNetFile(FLAGS_output) &&
                                          IsArchive(FLAGS_output_params)),
                 "--output must be a net and --output-params an archive, such "
                 "as tt.pbtxt and tt.npz, got {} and {}",
                 FLAGS_output, FLAGS_output_params);
  CheckOutputs(operands[0], Content::kNet);
  Workspace workspace;
  const NetDef net = LoadModel(workspace, operands[0], LoadOptionsFromFlags());
  CompressOptions options{.layer = FLAGS_layer,
                          .inp_sizes = ParseSizes("inp-sizes", FLAGS_inp_sizes),
                          .out_sizes = ParseSizes("out-sizes", FLAGS_out_sizes),
                          .ranks = ParseSizes("ranks", FLAGS_ranks),
                          .tolerance = FLAGS_tolerance,
                          .inputs = FedInputs(workspace),
                          .net = OptionsFromFlags()};
  options.net.outputs = OutputNames(net);
  const Compression result = Compress(net, workspace, options);
  if (!FLAGS_output.empty()) {
    WriteTensors(FLAGS_output_params, result.parameters);
    WriteNet(FLAGS_output, result.net);
  }
  fmt::print("{}", FLAGS_json ? CompressionAsJson(result)
                              : PrintableLines(CompressionAsText(result)));
  return 0;
}

const Registration kCompress({
    .name = "compress",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Replaces a trained Dense or FC layer with a tensor train.",
    .example = "doppio compress mlp.pbtxt --params w.npz --ranks 8 --output "
               "tt.pbtxt --output-params tt.npz",
    .flags = {"params", "init", "layer", "ranks", "tolerance", "inp_sizes",
              "out_sizes",
              "input: Blobs on which to compare the two nets: X=x.npy.",
              "fetch", "output: Where the new net goes.", "output_params",
              "json", "device", "threads"},
    .run = CompressLayer,
});

}  // namespace
}  // namespace doppio::cli
