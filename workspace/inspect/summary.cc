#include "doppio/workspace/inspect/summary.h"

#include <algorithm>
#include <array>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/inspect/annotation.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/inspect/net_shapes.h"
#include "doppio/workspace/inspect/short_name.h"
#include "doppio/workspace/io/json.h"

namespace doppio {
namespace {

// "12,345"
std::string Grouped(int64_t number) {
  std::string text = std::to_string(number);
  for (auto i = std::ssize(text) - 3; i > 0; i -= 3) text.insert(i, 1, ',');
  return text;
}

bool IsLearnt(const Node& node, size_t input) {
  if (node.works_on_blobs() && !node.control) return false;
  return !node.InputIs(input, kNoGradient) &&
         !node.InputIs(input, kRunningStatistic);
}

// Counts each parameter once a row, and once in all.
class ParameterCounter {
 public:
  explicit ParameterCounter(const inspect::NetShapes& shapes)
      : shapes_(shapes), last_row_(shapes.types.size(), -1) {}

  void Count(const Node& node, int64_t index, Summary::Row& row) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      if (!input || !shapes_.is_parameter[input.id] ||
          last_row_[input.id] == index)
        continue;
      const TensorType& type = *shapes_.types[input.id];
      if (!IsFloat(type.dtype) || !IsLearnt(node, i)) continue;
      int64_t& count =
          last_row_[input.id] < 0 ? row.parameters : row.shared_parameters;
      count += type.shape.size();
      last_row_[input.id] = index;
    }
  }

 private:
  const inspect::NetShapes& shapes_;
  std::vector<int64_t> last_row_;
};

std::vector<Summary::Row> RowsOf(const inspect::NetShapes& shapes,
                                 bool lists_devices, bool counts_parameters) {
  const NetDef& net = *shapes.graph.source;
  std::vector<Summary::Row> rows;
  ParameterCounter counter(shapes);
  for (int i = 0; i < net.op_size(); ++i) {
    const OperatorDef& def = net.op(i);
    const Node& node = shapes.graph.nodes[i];
    const std::string layer = inspect::LayerType(def);
    if (layer.empty() || i == 0 || def.name() != net.op(i - 1).name() ||
        layer != inspect::LayerType(net.op(i - 1))) {
      rows.push_back({def.name().empty() && def.output_size() > 0
                          ? def.output(0)
                          : def.name(),
                      layer.empty() ? def.type() : layer});
    }
    Summary::Row& row = rows.back();
    const auto result = std::ranges::find_if(
        node.outputs, [](Value output) { return output.id >= 0; });
    row.shape.reset();
    if (result != node.outputs.end() && shapes.types[result->id])
      row.shape = shapes.types[result->id]->shape;
    if (lists_devices)
      row.devices.insert(shapes.devices[i].begin(), shapes.devices[i].end());
    if (counts_parameters) counter.Count(node, std::ssize(rows), row);
    DOPPIO_ENFORCE(shapes.multiply_adds[i] < 0x1p63,
                   "{} has too many multiply-adds to count",
                   shapes.graph.Place(node));
    row.multiply_adds = CheckedAdd(
        row.multiply_adds, static_cast<int64_t>(shapes.multiply_adds[i]));
    for (const inspect::NetShapes& region : shapes.regions[i]) {
      std::ranges::move(RowsOf(region, lists_devices, false),
                        std::back_inserter(row.inner));
    }
  }
  // The plain numbers of expressions.
  std::erase_if(rows, [](const Summary::Row& row) {
    return row.type == "GivenTensorFill" &&
           row.name.starts_with("given_tensor_fill.");
  });
  return rows;
}

// Calls visit(row, depth) for each row, and then for those within it.
template <class Visit>
void ForEachRow(const std::vector<Summary::Row>& rows, const Visit& visit,
                int depth = 0) {
  for (const Summary::Row& row : rows) {
    visit(row, depth);
    ForEachRow(row.inner, visit, depth + 1);
  }
}

Json RowsAsJson(const std::vector<Summary::Row>& rows) {
  Json list = Json::List();
  for (const Summary::Row& row : rows) {
    Json item = Json::Object().Set("name", row.name).Set("type", row.type);
    if (row.shape) item.Set("shape", Json::ListOf(*row.shape));
    if (!row.devices.empty()) item.Set("devices", Json::ListOf(row.devices));
    if (!row.inner.empty()) item.Set("inner", RowsAsJson(row.inner));
    list.Add(item.Set("parameters", row.parameters)
                 .Set("shared_parameters", row.shared_parameters)
                 .Set("multiply_adds", row.multiply_adds));
  }
  return list;
}

}  // namespace

Summary Summarize(const NetDef& net, const Workspace& workspace,
                  const NamedTypes& stand_ins, const Device* device) {
  const inspect::NetShapes shapes = inspect::InferShapes(
      net, workspace, stand_ins, device ? *device : CpuDevice());
  inspect::EnforceNoneMissing(shapes.missing, net);
  Summary summary = {.layers = RowsOf(shapes, device != nullptr, true),
                     .peak_activation_bytes = shapes.peak_bytes};
  for (const Summary::Row& row : summary.layers) {
    summary.parameters += row.parameters;
    summary.multiply_adds =
        CheckedAdd(summary.multiply_adds, row.multiply_adds);
  }
  return summary;
}

std::string Summary::ToString() const {
  constexpr int kColumns = 6, kFirstNumber = 3;
  const bool placed = std::ranges::any_of(
      layers, [](const Row& row) { return !row.devices.empty(); });
  const int shown = placed ? kColumns : kColumns - 1;
  using Line = std::array<std::string, kColumns>;
  std::vector<Line> lines = {{"Layer", "Type", "Output shape", "Parameters",
                              "Multiply-adds", "Device"},
                             {}};
  bool has_inner = false, has_unknown = false;
  ForEachRow(layers, [&](const Row& row, int depth) {
    has_inner |= depth > 0;
    has_unknown |= !row.shape;
    std::string count = Grouped(row.parameters);
    if (row.shared_parameters > 0) {
      count = fmt::format("{}({} shared)", row.parameters ? count + " " : "",
                          Grouped(row.shared_parameters));
    }
    lines.push_back(
        {std::string(2 * static_cast<size_t>(depth), ' ') +
             inspect::ShortName(row.name),
         inspect::ShortName(row.type), row.shape ? row.shape->ToString() : "?",
         count, Grouped(row.multiply_adds),
         Join(std::vector(row.devices.begin(), row.devices.end()))});
  });
  lines.emplace_back();
  lines.push_back(
      {"Total", "", "", Grouped(parameters), Grouped(multiply_adds)});

  const auto width = [](const std::string& cell) {
    return std::ranges::count_if(cell, inspect::StartsCharacter);
  };
  std::array<int64_t, kColumns> widths = {};
  for (const Line& line : lines) {
    for (int c = 0; c < kColumns; ++c)
      widths[c] = std::max<int64_t>(widths[c], width(line[c]));
  }
  std::string text;
  for (const Line& line : lines) {
    for (int c = 0; c < shown; ++c) {
      const std::string gap(widths[c] - width(line[c]),
                            line == Line() ? '-' : ' ');
      text += c < kFirstNumber ? line[c] + gap : gap + line[c];
      text += c + 1 < shown ? "  " : "\n";
    }
  }
  text += fmt::format("Peak activation memory: {} bytes\n",
                      Grouped(peak_activation_bytes));
  if (has_inner)
    text += "Indented rows are one step, or the branches, of the row above.\n";
  if (has_unknown)
    text += "Only a run can tell a shape marked ?, and the work in its row.\n";
  return text;
}

std::string Summary::ToJson() const {
  return Json::Object()
      .Set("layers", RowsAsJson(layers))
      .Set("parameters", parameters)
      .Set("multiply_adds", multiply_adds)
      .Set("peak_activation_bytes", peak_activation_bytes)
      .ToString();
}

}  // namespace doppio
