// Replacing a trained layer with a tensor train.

#include "doppio/workspace/transform/compress.h"

#include <nanobind/stl/pair.h>

#include <utility>

#include "doppio/proto/defs.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/load.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;
using Sizes = std::vector<int64_t>;

template <class Number>
std::map<std::string, std::pair<Number, Number>> BeforeAndAfter(
    const std::vector<Compression::Change>& changes) {
  std::map<std::string, std::pair<Number, Number>> pairs;
  for (const auto& [what, before, after] : changes)
    pairs[what] = {static_cast<Number>(before), static_cast<Number>(after)};
  return pairs;
}

Compression CompressLayer(const LockedWorkspace& workspace, NetDef net,
                          const std::variant<int64_t, Sizes>& ranks,
                          std::optional<double> tolerance,
                          const std::string& layer, const Sizes& inp_sizes,
                          const Sizes& out_sizes, const NameOrNames& outputs,
                          const DeviceName& device, int threads) {
  const auto* rank = std::get_if<int64_t>(&ranks);
  CompressOptions options = {
      .layer = layer,
      .inp_sizes = inp_sizes,
      .out_sizes = out_sizes,
      .ranks = rank ? Sizes{*rank} : std::get<Sizes>(ranks),
      .tolerance = tolerance.value_or(0),
      .net = {Listed(outputs), DeviceOrDefault(device), threads}};
  DOPPIO_ENFORCE(!options.ranks.empty() || tolerance,
                 "`compress` needs `ranks` or `tolerance`");
  if (options.net.outputs.empty()) options.net.outputs = DefaultOutputs(net);
  return workspace.Read([&](const Workspace& w) {
    const Names read = BlobsRead(net);
    for (const std::string& name : FedInputs(w)) {
      if (IsListed(read, name)) options.inputs.push_back(name);
    }
    // Without data only the weights are compared, so a net's inputs may be
    // missing.
    for (const std::string& name : read) {
      if (!w.Has(name) && !IsListed(net.external_input(), name))
        net.add_external_input(name);
    }
    return Compress(net, w, options);
  });
}

}  // namespace

void BindCompress(nb::module_& m) {
  nb::class_<Compression> result(m, "Compression", "From `compress`.");
  result.def_ro("net", &Compression::net, "The new net.")
      .def_prop_ro(
          "parameters",
          [](const Compression& self) { return ToArrays(self.parameters); },
          "Copies of all the weights that the new net reads.")
      .def_ro("layer", &Compression::layer, "Its output.")
      .def_ro("inp_sizes", &Compression::inp_sizes)
      .def_ro("out_sizes", &Compression::out_sizes)
      .def_ro("tt_ranks", &Compression::tt_ranks)
      .def_prop_ro(
          "sizes",
          [](const Compression& self) {
            return BeforeAndAfter<int64_t>(self.sizes);
          },
          "The layer's 'weights' and 'multiply_adds', before and after.")
      .def_prop_ro(
          "times_ns",
          [](const Compression& self) {
            return BeforeAndAfter<double>(self.nanoseconds);
          },
          "For 'batch_1', 'batch_64' and 'whole_net', before and after.")
      .def_ro("weight_error", &Compression::weight_error,
              "Relative, in the Frobenius norm.")
      .def_ro("output_error", &Compression::output_error,
              "The same for the worst output. None if no input was fed.");
  PrintAs(result, CompressionAsText);
  m.def("compress", CompressLayer, "workspace"_a, "net"_a, nb::kw_only(),
        "ranks"_a = nb::tuple(), "tolerance"_a = nb::none(), "layer"_a = "",
        "inp_sizes"_a = nb::tuple(), "out_sizes"_a = nb::tuple(),
        "outputs"_a = nb::tuple(), "device"_a = nb::none(), "threads"_a = 0,
        "Replaces a Dense or FC layer, by default the largest, with a tensor "
        "train within `ranks` or a relative `tolerance`. If the net's inputs "
        "have been fed, it compares the two nets on them. The workspace stays "
        "as it is.");
}

}  // namespace doppio::python
