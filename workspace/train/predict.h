// A model's outputs for all rows of a dataset. docs/tables.md is the guide.

#ifndef DOPPIO_WORKSPACE_TRAIN_PREDICT_H_
#define DOPPIO_WORKSPACE_TRAIN_PREDICT_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/train/batches.h"

namespace doppio {

using TextColumns =
    std::vector<std::pair<std::string, std::vector<std::string>>>;

struct PredictOptions {
  // What the outputs do not need, such as labels, is ignored.
  Dataset data;
  // Without `outputs` here, they are the net's own. Each must have a row for
  // each row of a batch.
  NetOptions net = {};
  // A net that declares its inputs' first extent gets that instead.
  int64_t batch_size = 64;
  // Columns or tensors of the data to pass through. By default a table's column
  // "id", if it has one.
  std::vector<std::string> ids = {};

  // A .csv, a .tsv or, for one output, a .npy, which are written a batch at a
  // time, or an archive. It is written whole or not at all.
  std::string output = {};
  // Without a file, this gets the text of a .csv, piece by piece. Without
  // either, the predictions are returned.
  std::function<void(std::string_view)> on_csv = {};
  // Called after each batch, with the rows that are done and those in all.
  std::function<void(int64_t done, int64_t rows)> on_batch = {};

  // How messages spell an option, such as "outputs".
  std::function<std::string(std::string_view)> option_name = {};
};

struct Predictions {
  int64_t rows = 0;
  // These two are empty if the predictions went elsewhere. The text is the ids
  // from tables, and the likeliest class for each label that the model was
  // trained on as text.
  TextColumns text = {};
  NamedTensors tensors = {};  // The other ids, and the outputs.
};

// Runs the net's inference form on each batch, and joins the outputs along
// their first axis. The workspace holds the weights, and the inputs that are
// the same for all batches. It is only read, so several threads may share it.
// Callbacks run on the calling thread. If one of them or an InterruptHook
// throws, no file is written.
DOPPIO_EXPORT Predictions Predict(const Workspace& workspace, const NetDef& net,
                                  PredictOptions options);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_PREDICT_H_
