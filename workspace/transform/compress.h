// Replacing a trained fully connected layer with a tensor train.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_COMPRESS_H_
#define DOPPIO_WORKSPACE_TRANSFORM_COMPRESS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

struct CompressOptions {
  // The output or the weights of a Dense, FC or FCTransposed. By default the
  // layer with the most weights.
  std::string layer;
  // Factors of the layer's widths. Where absent, they are chosen.
  std::vector<int64_t> inp_sizes, out_sizes;
  // The most that each inner rank may be, or one number for all.
  std::vector<int64_t> ranks;
  double tolerance = 0;
  // Blobs fed to the net. With any, the whole net is compared too.
  std::vector<std::string> inputs;
  NetOptions net;
};

struct Compression {
  // Something before and after.
  struct Change {
    std::string what;
    double before, after;
  };

  NetDef net;
  NamedTensors parameters;  // All that the new net reads.
  std::string layer;
  std::vector<int64_t> inp_sizes, out_sizes, tt_ranks;
  std::vector<Change> sizes, nanoseconds;
  // Relative, in the Frobenius norm. The second is the worst output's.
  double weight_error = 0;
  std::optional<double> output_error;
};

// `workspace` holds the net's parameters, and stays as it is.
DOPPIO_EXPORT Compression Compress(const NetDef& net,
                                   const Workspace& workspace,
                                   const CompressOptions& options);

DOPPIO_EXPORT std::string CompressionAsText(const Compression& compression);
DOPPIO_EXPORT std::string CompressionAsJson(const Compression& compression);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRANSFORM_COMPRESS_H_
