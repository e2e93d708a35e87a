// LSTM, GRU and RNN. Doppio's operators take ONNX's weights as they are.

#include <algorithm>
#include <locale>
#include <string>
#include <vector>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

using Names = std::vector<std::string>;

// Exporters differ in the case of an activation's name.
std::string InLowerCase(std::string name) {
  for (char& c : name) c = std::tolower(c, std::locale::classic());
  return name;
}

Names Repeated(const Names& names, int64_t times) {
  Names all;
  while (times-- > 0) all.insert(all.end(), names.begin(), names.end());
  return all;
}

struct RecurrentCall {
  std::string type;
  Arguments args;
};

// The operator with a kernel if it can do the work, and otherwise Recurrence.
// `usual` holds the default activations of one direction.
RecurrentCall ChooseRecurrent(SourceNode& n, const std::string& type,
                              const Names& usual, int64_t directions,
                              bool has_peepholes) {
  Arguments args, options;
  if (type == "GRU") {
    args.Set({"linear_before_reset", n.Int("linear_before_reset", 0) != 0});
  }
  if (type == "LSTM" && n.Int("input_forget", 0)) {
    options.Set({"input_forget", 1});
  }
  if (n.Has("clip")) options.Set({"clip", n.Float("clip")});
  Names names = Repeated(usual, directions);
  if (n.Has("activations")) {
    names = n.StringList("activations");
    std::ranges::transform(names, names.begin(), InLowerCase);
    // An RNN's default has two, even for one direction.
    if (type == "RNN" && names.size() == 2) names.resize(directions);
  }
  const bool is_relu = type == "RNN" && names == Repeated({"relu"}, directions);
  const bool is_usual = is_relu || names == Repeated(usual, directions);
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (is_usual) {
      n.Ignore(name);  // Those activations have no parameters.
    } else if (n.Has(name)) {
      const std::vector<float> values = n.FloatList(name);
      options.Set({name, std::vector<double>(values.begin(), values.end())});
    }
  }
  if (is_usual && options.empty() && !has_peepholes) {
    return {type, is_relu ? args.With({"activation", "relu"}) : args};
  }
  for (const Argument& option : options) args.Set(option);
  args.Set({"cell", InLowerCase(type)});
  return {"Recurrence", args.With({"activations", names})};
}

// From [steps, batch, directions * hidden] to [steps, batch, directions,
// hidden], or with the directions before the batch.
RankedValue SeparateDirections(RankedValue y, int64_t directions,
                               int64_t axis) {
  if (directions == 1) return ExpandDims(y, {axis});
  const RankedType half = {y->dtype, 3};
  return Op("Concat", y->graph->Emit("Split", {y}, {{"axis", 2}}, {half, half}),
            {{"axis", axis}, {"add_axis", 1}}, {y->dtype, 4});
}

RankedValues RecurrentLayer(SourceNode& n, const std::string& type,
                            const Names& usual) {
  const std::string direction =
      n.Choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const int64_t layout = n.Int("layout", 0);
  DOPPIO_ENFORCE(layout == 0 || layout == 1, "layout must be 0 or 1, got {}",
                 layout);
  const auto swap_batch = [&](RankedValue x) {
    if (x) EnforceRank(x, 3, 3);
    return x && layout ? Transpose(x, {1, 0, 2}) : x;
  };
  n.Ignore("output_sequence");  // It only said whether Y may be left out.
  const RankedValue r = n.Input(2);
  EnforceRank(r, 3, 3);
  if (n.Has("hidden_size")) {
    const int64_t hidden = n.Int("hidden_size");
    DOPPIO_ENFORCE(!r->tensor || r->tensor->shape()[2] == hidden,
                   "hidden_size is {}, but R is {}", hidden,
                   r->tensor->shape());
  }
  RankedValues inputs = {
      swap_batch(n.Input(0)), n.Input(1),    r,
      n.Optional(3),          n.Optional(4), swap_batch(n.Optional(5))};
  const bool lstm = type == "LSTM";
  if (lstm) inputs.push_back(swap_batch(n.Optional(6)));
  const RankedValue peepholes = lstm ? n.Optional(7) : nullptr;
  if (peepholes) inputs.push_back(peepholes);
  const RecurrentCall call =
      ChooseRecurrent(n, type, usual, directions, peepholes != nullptr);
  RankedValues results = n.graph().Emit(
      call.type, inputs, call.args.With({"direction", direction}),
      std::vector<RankedType>(lstm ? 3 : 2, {inputs[0]->dtype, 3}));
  std::ranges::transform(results, results.begin(), swap_batch);
  results[0] = SeparateDirections(results[0], directions, layout ? 2 : 1);
  return results;
}

}  // namespace

void AddRecurrent(Translations& table) {
  const auto add = [&](const std::string& type, const Names& usual) {
    table.Add(type,
              [=](SourceNode& n) { return RecurrentLayer(n, type, usual); });
  };
  add("GRU", {"sigmoid", "tanh"});
  add("LSTM", {"sigmoid", "tanh", "tanh"});
  add("RNN", {"tanh"});
}

}  // namespace doppio::onnx
