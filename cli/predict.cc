#include "doppio/workspace/train/predict.h"

#include <utility>

#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/cli/progress.h"

DECLARE_string(data);
DECLARE_int64(batch);

namespace doppio::cli {
namespace {

int PredictRows(const Operands& operands) {
  CheckOutputs(operands[0], Content::kOther);
  ProgressDisplay display;
  PredictOptions options = {
      .data = {ListedFiles(FLAGS_data)},
      .net = OptionsFromFlags(),
      .batch_size = FLAGS_batch,
      .ids = ListedColumns(FLAGS_id),
      .output = FLAGS_output,
      .on_csv = [](std::string_view text) { Print("{}", text); },
      .option_name = FlagOfOption};
  options.net.outputs = SplitList(FLAGS_fetch);
  if (!FLAGS_output.empty()) {
    options.on_batch = [&](int64_t done, int64_t rows) {
      display.ShowBar("row", done, rows);
    };
  }
  Workspace workspace;
  const NetDef net = LoadModel(workspace, operands[0], LoadOptionsFromFlags());
  Predict(workspace, net, std::move(options));
  return 0;
}

const Registration kPredict({
    .name = "predict",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Runs a model on data of any size, and joins its outputs.",
    .example = "doppio predict mlp.pbtxt --params w.npz --data new.csv "
               "--output predictions.csv",
    .flags = {"data", "params", "init",
              "input: Blobs that are the same for all batches.", "fetch",
              "id: Columns or tensors to pass through; by default \"id\".",
              "output: A .csv, .tsv, .npz, or .npy for one output.",
              "batch: Rows in a batch.", "seed", "device", "threads",
              "optimize"},
    .run = PredictRows,
});

}  // namespace
}  // namespace doppio::cli
