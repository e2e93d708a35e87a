// A net as a table and as a picture.

#include <nanobind/stl/set.h>

#include "doppio/proto/doppio.pb.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/inspect/summary.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;

struct Drawing {
  void Write(const Path& path) const {
    WithoutGil([&](ReleasedGil&) { WriteDrawing(path, dot); });
  }

  std::string dot;
};

void BindSummary(nb::module_& m) {
  using Row = Summary::Row;
  nb::class_<Summary> summary(m, "Summary", "It prints as a table.");
  nb::class_<Row>(summary, "Layer")
      .def_ro("name", &Row::name)
      .def_ro("type", &Row::type)
      .def_prop_ro(
          "shape",
          [](const Row& row) -> std::optional<std::vector<int64_t>> {
            if (!row.shape) return {};
            return std::vector<int64_t>(row.shape->begin(), row.shape->end());
          },
          "None if only a run can tell.")
      .def_ro("parameters", &Row::parameters)
      .def_ro("shared_parameters", &Row::shared_parameters,
              "Those that an earlier layer has counted.")
      .def_ro("multiply_adds", &Row::multiply_adds)
      .def_ro("devices", &Row::devices,
              "If a device was asked about, those that would do the work.")
      .def_ro("inner", &Row::inner,
              "The operators of a Scan, a While or an If.")
      .def("__repr__", [](nb::handle row) {
        return nb::str("Layer({0.name!r}, {0.type!r}, {0.shape})").format(row);
      });
  summary.def_ro("layers", &Summary::layers)
      .def_ro("parameters", &Summary::parameters)
      .def_ro("multiply_adds", &Summary::multiply_adds)
      .def_ro("peak_activation_bytes", &Summary::peak_activation_bytes)
      .def("__str__", &Summary::ToString)
      .def("_repr_html_", [](nb::handle self) {
        return nb::str(Notebook().attr("summary_table")(self));
      });
  PrintAs(summary, &Summary::ToString);
}

void BindDrawing(nb::module_& m) {
  nb::class_<Drawing>(m, "Drawing", "From `draw`. A notebook shows it.")
      .def_ro("dot", &Drawing::dot, "In Graphviz's language.")
      .def("write", &Drawing::Write, "path"_a,
           "To a .dot or a .gv, or by way of Graphviz to an .svg.")
      .def("__repr__", [](const Drawing& self) { return self.dot; })
      .def(
          "_repr_mimebundle_",
          [](const Drawing& self, const nb::kwargs&) {
            return Notebook().attr("drawing_bundle")(self.dot);
          },
          "options"_a);
  m.def(
      "draw",
      [](const LockedWorkspace& workspace, NetDef net,
         const std::optional<Path>& path, const NamedShapes& shapes) {
        const NamedTypes types = inspect::ParseTypes(ShapeItems(shapes), net);
        Drawing drawing = {workspace.Read(
            [&](const Workspace& w) { return NetAsDot(net, w, types); })};
        if (path) drawing.Write(*path);
        return drawing;
      },
      "workspace"_a, "net"_a, "path"_a = nb::none(), nb::kw_only(),
      "shapes"_a = nb::dict(),
      "Draws a net with its weights and shapes, and writes that to `path` if "
      "there is one. `shapes` are as for Workspace.summarize.");
}

}  // namespace

void BindInspection(nb::module_& m) {
  BindSummary(m);
  BindDrawing(m);
}

}  // namespace doppio::python
