#ifndef DOPPIO_WORKSPACE_TRAIN_MODEL_OUTPUT_H_
#define DOPPIO_WORKSPACE_TRAIN_MODEL_OUTPUT_H_

#include <optional>
#include <string>
#include <vector>

#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/transform/convert.h"
#include "doppio/workspace/transform/tuned_onnx.h"

namespace doppio::train {

// The file that a trained model goes to, with its adapters merged in: an
// archive of its parameters, or an .onnx.
class ModelOutput {
 public:
  // Throws now if the model cannot be written so. `source` is the file that the
  // net was loaded from, or "". A net that is not from an .onnx is exported,
  // and its inputs are like the workspace's `batch` blobs, with any number of
  // rows.
  ModelOutput(const Workspace& workspace, NetDef net, std::string path,
              const std::string& source, const std::vector<std::string>& batch);

  // Once, with the weights as they are then.
  void Write(const Workspace& workspace);

 private:
  NetDef net_;
  std::string path_;
  std::optional<transform::TunedOnnx> tuned_;
  ExportOptions exported_;
};

// An archive of the tensors and of the workspace's notes, such as class names.
void WriteWithNotes(const std::string& path, NamedTensors tensors,
                    const Workspace& workspace);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_MODEL_OUTPUT_H_
