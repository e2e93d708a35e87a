// Quantising a model.

#include "doppio/workspace/transform/quantize.h"

#include "doppio/proto/doppio.pb.h"
#include "doppio/python/bindings.h"

namespace doppio::python {

void BindQuantize(nb::module_& m) {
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
