#include "doppio/workspace/train/model_output.h"

#include <set>
#include <utility>

#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/model_notes.h"
#include "doppio/workspace/train/checkpoint.h"
#include "doppio/workspace/transform/fine_tuning.h"

namespace doppio::train {

ModelOutput::ModelOutput(const Workspace& workspace, NetDef net,
                         std::string path, const std::string& source,
                         const std::vector<std::string>& batch)
    : net_(std::move(net)), path_(std::move(path)) {
  if (Extension(path_) != ".onnx") return;
  if (Extension(source) == ".onnx") {
    tuned_.emplace(workspace, net_, source);
    return;
  }
  std::set<std::string_view> declared;
  for (const Declaration& port : net_.declaration())
    declared.insert(port.name());
  for (const std::string& name : batch) {
    if (declared.contains(name) || !workspace.Has(name)) continue;
    const auto& [dtype, shape] = workspace.GetBlob(name).type();
    ExportInput& input = exported_.inputs.emplace_back(
        ExportInput{name, dtype, {shape.begin(), shape.end()}});
    if (shape.rank() > 0) input.extents[0] = -1;
  }
  InContext(path_, [&] { ExportOnnxBytes(workspace, net_, exported_); });
}

void ModelOutput::Write(const Workspace& workspace) {
  Workspace merged(&workspace);
  const NetDef net = MergeLora(merged, net_);
  if (tuned_) return tuned_->Write(merged, net, path_);
  if (Extension(path_) == ".onnx") {
    exported_.metadata = io::NotesAsText(workspace);
    return ExportOnnx(merged, net, path_, exported_);
  }
  std::set<std::string> gone;
  for (const WeightDef& weight : net_.weight()) gone.insert(weight.name());
  for (const WeightDef& weight : net.weight()) gone.erase(weight.name());
  NamedTensors parameters = FetchParameters(merged);
  std::erase_if(parameters,
                [&](const auto& entry) { return gone.contains(entry.first); });
  WriteWithNotes(path_, std::move(parameters), workspace);
}

void WriteWithNotes(const std::string& path, NamedTensors tensors,
                    const Workspace& workspace) {
  for (const std::string& name : workspace.Names()) {
    if (io::IsNote(name)) tensors.emplace_back(name, workspace.Fetch(name));
  }
  WriteTensors(path, tensors);
}

}  // namespace doppio::train
