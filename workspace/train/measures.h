// The numbers that Fit reports.

#ifndef DOPPIO_WORKSPACE_TRAIN_MEASURES_H_
#define DOPPIO_WORKSPACE_TRAIN_MEASURES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/workspace/net.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/fit.h"
#include "doppio/workspace/train/loss.h"

namespace doppio::train {

// The options for a net that gives all that Means reads.
NetOptions WithCount(NetOptions options, const NetWithLoss& objective);

// Of blobs with one element, over batches that are weighted by their rows. A
// standard loss and its accuracy are weighted by the labels that count.
class Means {
 public:
  Means(const std::vector<std::string>& names, const NetWithLoss& objective);

  void Add(const Workspace& workspace, int64_t rows);
  // Takes in the batches of the other ranks.
  void Pool();
  // Appends the means, and starts anew.
  void MoveTo(std::vector<double>& row);

 private:
  struct Measure {
    std::string blob, weight;  // The latter is empty for the rows.
  };

  std::vector<Measure> measures_;
  std::vector<double> sums_;  // For each: of its terms, and of their weights.
};

// Measures the training's outputs on held-out data. The ranks of a job take
// its batches in turn.
class Validation {
 public:
  Validation(const Workspace& trained, const NetWithLoss& objective,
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
