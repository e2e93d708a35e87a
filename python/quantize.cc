// Quantising and exporting a model.

#include "doppio/workspace/transform/quantize.h"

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

}  // namespace

void BindQuantize(nb::module_& m) {
  BindExport(m);
  using nb::literals::operator""_a;
  using Report = nb::typed<nb::dict, nb::str, nb::any>;
  m.def(
      "quantize",
      [](const Path& net, const Path& output, int bits, int64_t block_size,
         bool exact_activations, const NameOrNames& keep,
         const std::optional<Files>& weights,
         const std::optional<Path>& weights_output,
         const std::optional<Files>& inputs, int threads) {
        const Files none = std::vector<Path>();
        const QuantizeOptions options = {
            .bits = bits,
            .block_size = block_size,
            .exact_activations = exact_activations,
            .keep = Listed(keep),
            .output = output,
            .weights_output = weights_output.value_or(""),
            .load = {.weights = TensorFiles(weights.value_or(none)),
                     .inputs = TensorFiles(inputs.value_or(none)),
                     .threads = threads},
            .net = {.threads = threads}};
        const std::string json = WithoutGil([&](ReleasedGil&) {
          return QuantizationAsJson(QuantizeModel(net, options));
        });
        return nb::cast<Report>(
            nb::module_::import_("json").attr("loads")(json));
      },
      "net"_a, "output"_a, nb::kw_only(), "bits"_a = 8, "block_size"_a = 32,
      "exact_activations"_a = false, "keep"_a = nb::tuple(),
      "weights"_a = nb::none(), "weights_output"_a = nb::none(),
      "inputs"_a = nb::none(), "threads"_a = 0,
      "Writes the model with 8-bit or 4-bit weights, and returns what `doppio "
      "quantize --json` prints. `weights` and `inputs` are files.");
}

}  // namespace doppio::python
