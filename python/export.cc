// Exporting a net to ONNX.

#include "doppio/proto/doppio.pb.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/transform/convert.h"

namespace doppio::python {
namespace {

// Text as for --shape, or extents with None or -1 where one is open.
using InputSpec =
    std::variant<std::string, std::vector<std::optional<int64_t>>>;

ExportInput AsExportInput(const std::string& name, const InputSpec& spec) {
  if (const auto* text = std::get_if<std::string>(&spec))
    return ParseExportInput(name + "=" + *text);
  ExportInput input = {name};
  for (const std::optional<int64_t> extent : std::get<1>(spec))
    input.extents.push_back(extent.value_or(-1));
  return input;
}

}  // namespace

void BindExport(nb::module_& m) {
  using nb::literals::operator""_a;
  m.def(
      "export_onnx",
      [](const LockedWorkspace& workspace, NetDef net,
         const std::optional<Path>& path, const NameOrNames& outputs,
         const nb::typed<nb::dict, nb::str, InputSpec>& inputs,
         const std::map<std::string, std::string>& metadata)
          -> std::optional<nb::bytes> {
        ExportOptions options = {
            .outputs = Listed(outputs),
            .metadata = {metadata.begin(), metadata.end()}};
        for (const auto [name, given] : inputs) {
          InputSpec spec;
          std::string text;
          if (!nb::try_cast(name, text) || !nb::try_cast(given, spec))
            throw nb::type_error("`inputs` must map names to shapes");
          options.inputs.push_back(AsExportInput(text, spec));
        }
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
}

}  // namespace doppio::python
