#ifndef DOPPIO_OPERATORS_TENSOR_TRAIN_TRAIN_H_
#define DOPPIO_OPERATORS_TENSOR_TRAIN_TRAIN_H_

#include <cstdint>
#include <vector>

#include "doppio/core/schema.h"
#include "doppio/operators/tensor_train/contraction.h"

namespace doppio::tensor_train {

// The sizes of a matrix in tensor-train form:
//
//   W[(i0, i1, ...), (o0, o1, ...)] = G0[i0, o0] G1[i1, o1] ...
//
// where Gk[ik, ok] is tt_ranks[k] by tt_ranks[k + 1]. One flat tensor holds the
// cores, the last first, each as [ik, tt_ranks[k + 1], tt_ranks[k], ok].
struct Train {
  std::vector<int64_t> inp_sizes, out_sizes, tt_ranks;

  void Describe(Schema& s);
  Arguments ToArguments() const;

  // Throws unless the lists fit each other. The rest may assume that they do.
  void Check() const;

  int length() const { return static_cast<int>(inp_sizes.size()); }
  int64_t inputs() const;
  int64_t outputs() const;
  int64_t parameters() const;
  double multiply_adds() const;  // For one row.

  // The product with W, as a contraction with each core in the order stored.
  // None needs a transpose: each result is the next one's B as it lies.
  std::vector<Contraction> Steps() const;
};

}  // namespace doppio::tensor_train

#endif  // DOPPIO_OPERATORS_TENSOR_TRAIN_TRAIN_H_
