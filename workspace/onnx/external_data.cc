#include "doppio/workspace/onnx/external_data.h"

#include <filesystem>
#include <set>

#include "doppio/core/error.h"
#include "doppio/workspace/onnx/model_file.h"

namespace doppio {

std::vector<std::string> ExternalDataFiles(const std::string& onnx_path) {
  onnx::file::Model model;
  InContext(onnx_path, [&] { onnx::ReadModel(onnx_path, model); });
  std::set<std::string> files;
  const auto add = [&](const onnx::file::Tensor& tensor) {
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location")
        files.insert(std::filesystem::path(onnx_path).parent_path() /
                     entry.value());
    }
  };
  for (const auto& tensor : model.graph().initializer()) add(tensor);
  for (const auto& node : model.graph().node()) {
    for (const auto& attribute : node.attribute()) add(attribute.t());
  }
  return {files.begin(), files.end()};
}

}  // namespace doppio
