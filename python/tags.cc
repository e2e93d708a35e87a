// The layers and losses that K-FAC works with.

#include "doppio/workspace/kfac/tags.h"

#include <nanobind/stl/string_view.h>

#include "doppio/python/bindings.h"
#include "doppio/workspace/kfac/tags_text.h"

namespace doppio::python {

void BindTags(nb::module_& m) {
  using nb::literals::operator""_a;
  nb::class_<TaggedNet> tagged(m, "TaggedNet", "From `tag`.");
  nb::class_<CurvatureBlock>(tagged, "Layer",
                             "Parameters whose curvature is modelled together.")
      .def_prop_ro("kind", &CurvatureBlock::kind_name,
                   "'dense', 'conv2d', 'scale_and_shift' or 'generic'.")
      .def_ro("parameters", &CurvatureBlock::parameters, "The weight first.")
      .def_ro("factors", &CurvatureBlock::factors,
              "The orders of the input's Kronecker factor and the output's.")
      .def_ro("pieces", &CurvatureBlock::pieces,
              "How many layers the weight holds, such as a GRU's gates.")
      .def_ro("reason", &CurvatureBlock::reason, "Why it is generic, if it is.")
      .def("__repr__", [](nb::handle layer) {
        return nb::str("Layer({0.kind!r}, {0.parameters}, {0.factors})")
            .format(layer);
      });
  tagged.def_ro("net", &TaggedNet::net, "With the tags that it lacked.")
      .def_ro("layers", &TaggedNet::blocks)
      .def_prop_ro("loss_is_tagged", [](const TaggedNet& self) {
        return self.untagged_loss.empty();
      });
  PrintAs(tagged, TagsAsText);
  m.def(
      "tag",
      [](const LockedWorkspace& workspace, NetDef net, const std::string& loss,
         const NameOrNames& frozen, const NameOrNames& trained) {
        return workspace.Read([&](const Workspace& w) {
          return TagNet(net, w, loss, Listed(frozen), Listed(trained));
        });
      },
      "workspace"_a, "net"_a, "loss"_a, nb::kw_only(), "frozen"_a = nb::tuple(),
      "trained"_a = nb::tuple(),
      "Finds the layers and losses that K-FAC works with. A batch must have "
      "been fed.");
}

}  // namespace doppio::python
