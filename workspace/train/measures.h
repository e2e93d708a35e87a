// The numbers that Fit reports.

#ifndef DOPPIO_WORKSPACE_TRAIN_MEASURES_H_
#define DOPPIO_WORKSPACE_TRAIN_MEASURES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/workspace/net.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/fit.h"

namespace doppio::train {

// Of blobs with one element, over batches that are weighted by their rows.
class Means {
 public:
  explicit Means(std::vector<std::string> names);

  void Add(const Workspace& workspace, int64_t rows);
  // Takes in the batches of the other ranks.
  void Pool();
  // Appends the means, and starts anew.
  void MoveTo(std::vector<double>& row);

 private:
  std::vector<std::string> names_;
  std::vector<double> sums_;  // The last is that of the weights.
};

// Measures the training's outputs on held-out data. The ranks of a job take
// its batches in turn.
class Validation {
 public:
  Validation(const Workspace& trained, const NetDef& def,
             const FitOptions& options, Batches batches);

  void AppendTo(std::vector<double>& row);

 private:
  std::string place_;  // For errors.
  Means means_;
  Batches batches_;
  Workspace workspace_;
  Net net_;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_MEASURES_H_
