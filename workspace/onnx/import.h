// ONNX models, translated to Doppio's operators. See docs/onnx.md.

#ifndef DOPPIO_WORKSPACE_ONNX_IMPORT_H_
#define DOPPIO_WORKSPACE_ONNX_IMPORT_H_

#include <string>
#include <string_view>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {

struct NetAndWeights {
  NetDef net;
  // For Workspace::FeedParameter, but for the notes (io/model_notes.h).
  NamedTensors weights;
};

// Throws one Error with all that cannot be translated. External data must lie
// in the file's folder or below it. `threads` read the weights; 0 is all the
// cores that the process may use.
DOPPIO_EXPORT NetAndWeights ReadOnnx(const std::string& path, int threads = 0);

// The same for a file's bytes, which cannot have external data.
DOPPIO_EXPORT NetAndWeights ParseOnnx(std::string_view bytes);

// Throws if the model has weights of its own and no place for one of these. A
// misnamed one would leave the model's own in use, unnoticed.
DOPPIO_EXPORT void EnforceTakesWeights(const NetAndWeights& model,
                                       const NamedTensors& weights);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_ONNX_IMPORT_H_
