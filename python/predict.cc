// A model's outputs for a whole dataset, and the forms that a dataset takes.

#include "doppio/workspace/train/predict.h"

#include <utility>

#include "doppio/core/error.h"
#include "doppio/python/bindings.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;

using PredictedColumns = nb::typed<nb::dict, nb::str, nb::any>;

PredictedColumns PredictAll(const LockedWorkspace& workspace, NetDef net,
                            const Data& data, const NameOrNames& outputs,
                            const NameOrNames& ids, int64_t batch_size,
                            const std::optional<Path>& output,
                            const DeviceName& device, int threads) {
  Borrowed arrays;
  PredictOptions options = {
      .data = ToDataset(data, arrays),
      .net = {Listed(outputs), DeviceOrDefault(device), threads},
      .batch_size = batch_size,
      .ids = Listed(ids),
      .output = output.value_or("")};
  Predictions all = workspace.Read(
      [&](const Workspace& w) { return Predict(w, net, std::move(options)); });
  PredictedColumns columns;
  for (const auto& [name, cells] : all.text) columns[name.c_str()] = cells;
  for (auto& [name, tensor] : all.tensors)
    columns[name.c_str()] = ToArray(std::move(tensor));
  return columns;
}

}  // namespace

Dataset ToDataset(const Data& data, Borrowed& arrays) {
  if (const auto* one = std::get_if<0>(&data)) return {TensorFiles(*one)};
  // nanobind takes a list for a mapping, and an open .npz for a list.
  const nb::object given = nb::cast(data);
  if (!nb::isinstance(
          given, nb::module_::import_("collections.abc").attr("Mapping"))) {
    std::vector<Path> paths;
    DOPPIO_ENFORCE(nb::try_cast(given, paths),
                   "data is a file, a list of files, or a dict from names to "
                   "arrays or files");
    return {TensorFiles(paths)};
  }
  Dataset dataset;
  for (const nb::handle item : given.attr("items")()) {
    const auto name = nb::cast<std::string>(item[0]);
    const nb::object value = item[1];
    if (Path path; nb::try_cast(value, path)) {
      dataset.files.push_back({name, path});
    } else {
      dataset.tensors.emplace_back(
          name, InContext(name, [&] { return arrays.View(value); }));
    }
  }
  return dataset;
}

void BindPredict(nb::module_& m) {
  m.def("predict", PredictAll, "workspace"_a, "net"_a, "data"_a, nb::kw_only(),
        "outputs"_a = nb::tuple(), "ids"_a = nb::tuple(),
        "batch_size"_a = PredictOptions().batch_size, "output"_a = nb::none(),
        "device"_a = nb::none(), "threads"_a = 0,
        "Runs the net's inference form in batches, as `doppio predict` does. "
        "`data` is as for `fit`. Returns a table's ids and the predicted "
        "classes as lists of text, and the outputs as arrays. With `output` "
        "they go to that file instead.");
}

}  // namespace doppio::python
