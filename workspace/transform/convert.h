// Rewriting a model in another format.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_CONVERT_H_
#define DOPPIO_WORKSPACE_TRANSFORM_CONVERT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/builtins.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

struct ConvertOptions {
  // A .pbtxt or .prototxt for text, or a .pb. It may be the file that is read.
  std::string output;
  // An archive for an ONNX model's weights. It is needed if there are any.
  std::string weights_output = {};
  // How errors spell that option, for a host that has its own name for it.
  std::string weights_option = "weights_output";
};

// Writes a net, a plan or an ONNX model, without running it. Returns the types
// of its operators that the registry lacks, sorted. They are no error, because
// text is where such a net can be mended.
DOPPIO_EXPORT std::vector<std::string> ConvertModel(
    const std::string& path, const ConvertOptions& options,
    const Registry& registry = DefaultRegistry());

// An input of an exported model.
struct ExportInput {
  std::string name;
  // By default what the net declares, or that of the workspace's blob. Failing
  // both it is float32, or float64 beside such weights, or int64 or bool where
  // the net takes no floats.
  std::optional<DType> dtype = {};
  std::vector<int64_t> extents = {};  // -1 for one that stays open.
};

// From text such as "x=?x784", "ids=?x?:int64" and, for a scalar, "t=".
DOPPIO_EXPORT ExportInput ParseExportInput(const std::string& text);

struct ExportOptions {
  // By default the net's external_output, or its last operator's outputs.
  std::vector<std::string> outputs = {};
  // Beside those that the net declares, or in their place. Any other blob that
  // the net reads is stored as a weight. If there are none of either kind, the
  // inputs are the blobs that are not parameters, in their present shapes. An
  // input that the outputs do not need is left out.
  std::vector<ExportInput> inputs = {};
  // The model's metadata_props.
  std::vector<std::pair<std::string, std::string>> metadata = {};
};

// Writes the inference form of a net, with its weights, as an ONNX model: see
// docs/export.md. Throws one Error with all that ONNX cannot express, and then
// leaves the file as it was.
DOPPIO_EXPORT void ExportOnnx(const Workspace& workspace, const NetDef& net,
                              const std::string& path,
                              const ExportOptions& options = {});

// The same, but returns what the file would hold.
DOPPIO_EXPORT std::string ExportOnnxBytes(const Workspace& workspace,
                                          const NetDef& net,
                                          const ExportOptions& options = {});

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRANSFORM_CONVERT_H_
