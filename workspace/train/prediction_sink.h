// Where Predict's batches go: into a file, to a callback, or into memory.

#ifndef DOPPIO_WORKSPACE_TRAIN_PREDICTION_SINK_H_
#define DOPPIO_WORKSPACE_TRAIN_PREDICTION_SINK_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "doppio/workspace/train/predict.h"

namespace doppio::train {

// One batch's part of an id, a predicted label or an output. All batches have
// the same fields, of the same types but for their rows.
struct PredictedField {
  std::string name;
  std::vector<std::string> text = {};     // A cell for each row, or else
  Tensor tensor = {};                     // at least as many rows as the batch.
  std::vector<std::string> classes = {};  // The names of the tensor's columns.
};

using AppendBatch =
    std::function<void(const std::vector<PredictedField>&, int64_t rows)>;

// Throws unless the path is empty or names a format that Deliver writes.
void CheckPredictionFormat(const std::string& path);

// `produce` appends batches of that many rows in all.
Predictions Deliver(const PredictOptions& options, int64_t rows,
                    const std::function<void(const AppendBatch&)>& produce);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_PREDICTION_SINK_H_
