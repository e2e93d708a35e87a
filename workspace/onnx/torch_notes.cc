#include "doppio/workspace/onnx/torch_notes.h"

namespace doppio::onnx {

TorchNotes::TorchNotes(const file::Node& node) {
  file::NodeMetadata notes;
  if (!notes.ParseFromString(node.unknown_fields())) return;
  for (const file::Entry& entry : notes.metadata_props()) {
    const std::string& text = entry.value();
    if (entry.key() == "pkg.torch.onnx.fx_node") {
      has_call = true;
      for (size_t at = text.find("%p_"); at != std::string::npos;
           at = text.find("%p_", at)) {
        const size_t begin = at + 1;
        at = text.find_first_of(",)] ", begin);
        parameters.push_back(text.substr(begin, at - begin));
      }
    } else if (entry.key() == "pkg.torch.onnx.name_scopes") {
      // ['', 'layers.1', 'layers.1.linear1', 'linear']
      const size_t end = text.rfind("', '");
      if (end == std::string::npos || end == 0) continue;
      const size_t begin = text.rfind('\'', end - 1) + 1;
      module = text.substr(begin, end - begin);
    }
  }
}

}  // namespace doppio::onnx
