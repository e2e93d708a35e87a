// Exporting a net to ONNX, and converting between the other formats.

#include "doppio/proto/doppio.pb.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/transform/convert.h"

namespace doppio::python {

void BindExport(nb::module_& m) {
  using nb::literals::operator""_a;
  m.def(
      "export_onnx",
      [](const LockedWorkspace& workspace, NetDef net,
         const std::optional<Path>& path, const NameOrNames& outputs,
         const NamedShapes& inputs,
         const std::map<std::string, std::string>& metadata)
          -> std::optional<nb::bytes> {
        ExportOptions options = {
            .outputs = Listed(outputs),
            .metadata = {metadata.begin(), metadata.end()}};
        for (const std::string& item : ShapeItems(inputs))
          options.inputs.push_back(ParseExportInput(item));
        const std::string bytes = workspace.Read([&](const Workspace& w) {
          if (!path) return ExportOnnxBytes(w, net, options);
          ExportOnnx(w, net, *path, options);
          return std::string();
        });
        if (path) return std::nullopt;
        return nb::bytes(bytes.data(), bytes.size());
      },
      "workspace"_a, "net"_a, "path"_a = nb::none(), nb::kw_only(),
      "outputs"_a = nb::tuple(), "inputs"_a = nb::dict(),
      "metadata"_a = nb::dict(),
      "Writes the net's inference form and its weights as an ONNX model, or "
      "returns its bytes if there is no path. `inputs` maps names to shapes "
      "such as (None, 784) or \"?x?:int64\".");
  m.def(
      "convert",
      [](const Path& source, const Path& output,
         const std::optional<Path>& weights_output) {
        DOPPIO_ENFORCE(
            output.extension() != ".onnx",
            "to write {}, load the model and call doppio.export_onnx",
            output.string());
        return WithoutGil([&](ReleasedGil&) {
          return ConvertModel(source, {output, weights_output.value_or("")});
        });
      },
      "source"_a, "output"_a, "weights_output"_a = nb::none(),
      "Rewrites a net, a plan or an ONNX model as a .pbtxt or a .pb, and an "
      "ONNX model's weights as an archive. Returns the types of the operators "
      "in it that Doppio lacks.");
}

}  // namespace doppio::python
