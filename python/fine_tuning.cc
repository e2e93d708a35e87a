// Losses by name, adapters, new output layers, and the tuned model's file.

#include "doppio/workspace/transform/fine_tuning.h"

#include "doppio/python/bindings.h"
#include "doppio/workspace/train/loss.h"

namespace doppio::python {

void BindFineTuning(nb::module_& m) {
  using nb::literals::operator""_a;
  nb::class_<NetWithLoss>(m, "NetWithLoss",
                          "From `add_loss`. Its strings name blobs, or are ''.")
      .def_ro("net", &NetWithLoss::net)
      .def_ro("loss", &NetWithLoss::loss)
      .def_ro("accuracy", &NetWithLoss::accuracy)
      .def_ro("count", &NetWithLoss::count);
  m.def(
      "add_loss",
      [](const LockedWorkspace& workspace, NetDef net,
         const std::string& loss) {
        return workspace.Read(
            [&](const Workspace& w) { return AddLoss(w, net, loss); });
      },
      "workspace"_a, "net"_a, "loss"_a,
      "Appends a standard loss, such as 'cross_entropy(logits, labels)'. `fit` "
      "and `Trainer` do so themselves.");
  m.def(
      "replace_output_layer",
      [](LockedWorkspace& workspace, NetDef net, const std::string& scores,
         int64_t classes, int64_t seed) {
        return workspace.Write([&](Workspace& w) {
          return ReplaceOutputLayer(w, net, scores, classes, seed);
        });
      },
      "workspace"_a, "net"_a, "scores"_a, "classes"_a, nb::kw_only(),
      "seed"_a = 0,
      "Gives the last layer before the blob `scores` random weights for so "
      "many classes, and returns the new net.");
  m.def(
      "add_lora",
      [](LockedWorkspace& workspace, NetDef net, int64_t rank,
         const NameOrNames& layers, const NameOrNames& skip, int64_t seed) {
        const LoraOptions options = {rank, Listed(layers), Listed(skip), seed};
        return workspace.Write(
            [&](Workspace& w) { return AddLora(w, net, options); });
      },
      "workspace"_a, "net"_a, "rank"_a = LoraOptions().rank, nb::kw_only(),
      "layers"_a = nb::tuple(), "skip"_a = nb::tuple(), "seed"_a = 0,
      "Returns the net with an adapter on each dense layer, or on those whose "
      "weights fit the patterns `layers`. Only adapters are then trained.");
  m.def(
      "merge_lora",
      [](LockedWorkspace& workspace, NetDef net) {
        return workspace.Write([&](Workspace& w) { return MergeLora(w, net); });
      },
      "workspace"_a, "net"_a,
      "Adds the adapters into the float weights, and returns the net without "
      "them.");
  m.def(
      "fetch_adapters",
      [](const LockedWorkspace& workspace, NetDef net,
         const Names& also_trained) {
        return ToArrays(workspace.Read([&](const Workspace& w) {
          return FetchAdapters(w, net, also_trained);
        }));
      },
      "workspace"_a, "net"_a, "also_trained"_a = Names(),
      "The adapters, a new output layer, and the other weights named.");
  m.def(
      "save_tuned_onnx",
      [](const LockedWorkspace& workspace, NetDef net, const Path& source,
         const Path& path) {
        workspace.Read(
            [&](const Workspace& w) { SaveTunedOnnx(w, net, source, path); });
      },
      "workspace"_a, "net"_a, "source"_a, "path"_a,
      "Writes the ONNX file `source`, which the net was loaded from, with the "
      "workspace's weights and the adapters merged in.");
}

}  // namespace doppio::python
