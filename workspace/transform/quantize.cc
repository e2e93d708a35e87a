#include "doppio/workspace/transform/quantize.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/inspect/benchmark.h"
#include "doppio/workspace/io/json.h"
#include "doppio/workspace/onnx/external_data.h"
#include "doppio/workspace/transform/quantize_formats.h"
#include "doppio/workspace/transform/relative_error.h"
#include "doppio/workspace/transform/weight_quantizer.h"

namespace doppio {
namespace {

void CheckQuantizedOutputs(const std::string& path,
                           const QuantizeOptions& options) {
  if (Extension(options.output) == ".onnx") {
    DOPPIO_ENFORCE(Extension(path) == ".onnx",
                   "only an .onnx can become an .onnx, and {} is none", path);
    DOPPIO_ENFORCE(options.weights_output.empty(),
                   "{} is for a net; {} holds its own weights",
                   options.weights_option, options.output);
    DOPPIO_ENFORCE(options.load.weights.empty() && options.load.init.empty(),
                   "{} would hold the weights of {}, so no others can be given",
                   options.output, path);
    return;
  }
  DOPPIO_ENFORCE(IsNetFile(options.output),
                 "the output must be an .onnx, .pbtxt, .prototxt or .pb, got "
                 "\"{}\"",
                 options.output);
  DOPPIO_ENFORCE(IsArchive(options.weights_output),
                 "{} holds no weights; give an archive as {}, such as "
                 "weights.npz",
                 options.output, options.weights_option);
}

// What a model makes of the inputs.
struct Trial {
  NamedTensors outputs;
  double nanoseconds = 0;
};

// Without inputs it only makes sure that the net is valid.
Trial TryModel(const Workspace& weights, const NetDef& def,
               const NamedTensors& inputs, const QuantizeOptions& options) {
  Workspace workspace(&weights);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : inputs) {
    workspace.Feed(name, tensor);
    names.push_back(name);
  }
  NetOptions net_options = options.net;
  net_options.outputs =
      options.load.outputs.empty() ? DefaultOutputs(def) : options.load.outputs;
  NetDef inference = InferenceByDefault(def);
  if (inputs.empty()) {
    for (const std::string& name : BlobsRead(def))
      inference.add_external_input(name);
  }
  Net net(workspace, inference, net_options);
  Trial trial;
  if (inputs.empty()) return trial;
  net.Run();
  for (const std::string& name : net_options.outputs)
    trial.outputs.emplace_back(name, workspace.Fetch(name));
  trial.nanoseconds = TimeRuns(net, workspace, names).median_ns;
  return trial;
}

std::optional<double> SameArgmax(const Tensor& exact, const Tensor& rough) {
  if (!IsFloat(exact.dtype()) || exact.shape() != rough.shape() ||
      exact.size() == 0 || exact.shape().rank() == 0 || exact.shape()[-1] == 1)
    return std::nullopt;
  const Tensor a = exact.Cast(DType::kFloat64), b = rough.Cast(DType::kFloat64);
  const int64_t width = a.shape()[-1], rows = a.size() / width;
  const auto argmax = [&](const Tensor& scores, int64_t row) {
    const auto all = scores.values<double>().subspan(row * width, width);
    return std::ranges::max_element(all) - all.begin();
  };
  double same = 0;
  for (int64_t row = 0; row < rows; ++row)
    same += argmax(a, row) == argmax(b, row);
  return same / rows;
}

void CompareTrials(const Trial& before, const Trial& after,
                   Quantization& report) {
  if (before.outputs.empty()) return;
  report.nanoseconds = {before.nanoseconds, after.nanoseconds};
  for (size_t i = 0; i < before.outputs.size(); ++i) {
    const auto& [name, exact] = before.outputs[i];
    const Tensor& rough = after.outputs.at(i).second;
    report.outputs.push_back({name, transform::RelativeError(exact, rough),
                              SameArgmax(exact, rough)});
  }
}

double BytesOfWeights(const NetDef& net, const Workspace& workspace) {
  double bytes = 0;
  for (const std::string& name : BlobsRead(net)) {
    const Blob* const blob = workspace.FindBlob(name);
    if (blob && blob->is_tensor() && blob->is_parameter())
      bytes += blob->type().bytes();
  }
  return bytes;
}

// Each may replace its older self, and neither is of use without the other. So
// both are whole on the disk before either takes its name.
void WriteNetAndWeights(const NetAndWeights& model,
                        const QuantizeOptions& options) {
  ReplaceFile(options.output, [&](const std::string& temporary) {
    FillTemporary(temporary, {Extension(options.output) == ".pb"
                                  ? model.net.SerializeAsString()
                                  : NetAsText(model.net)});
    WriteTensors(options.weights_output, model.weights);
  });
}

std::string BytesAsText(double bytes) {
  for (const char* unit : {"B", "kB", "MB"}) {
    if (bytes < 999.5) return fmt::format("{:.3g} {}", bytes, unit);
    bytes /= 1000;
  }
  return fmt::format("{:.3g} GB", bytes);
}

}  // namespace

Quantization QuantizeModel(const std::string& path,
                           const QuantizeOptions& options) {
  transform::WeightQuantizer::Check(options);
  CheckQuantizedOutputs(path, options);
  std::optional<Workspace> weights(std::in_place);
  const NetDef net = LoadModel(*weights, path, options.load);
  NamedTensors inputs;
  for (const std::string& name : FedInputs(*weights))
    inputs.emplace_back(name, weights->Fetch(name));
  const Trial before = TryModel(*weights, net, inputs, options);

  Quantization report;
  const auto try_new = [&](const NetDef& quantized) {
    InContext("the quantized model", [&] {
      CompareTrials(before, TryModel(*weights, quantized, inputs, options),
                    report);
    });
  };
  if (Extension(options.output) == ".onnx") {
    weights.emplace();
    const std::string bytes = InContext(
        path, [&] { return transform::QuantizeOnnx(path, options, report); });
    try_new(LoadModelFromBytes(*weights, bytes));
    report.bytes = {1.0 * FileSize(path), 1.0 * bytes.size()};
    for (const std::string& data : ExternalDataFiles(path))
      report.bytes.before += FileSize(data);
    WriteFile(options.output, {bytes});
  } else {
    const NetAndWeights model = InContext(path, [&] {
      return transform::QuantizeNet(net, *weights, options, report);
    });
    report.bytes.before = BytesOfWeights(net, *weights);
    weights.emplace();
    for (const auto& [name, tensor] : model.weights)
      weights->FeedParameter(name, tensor);
    report.bytes.after = BytesOfWeights(model.net, *weights);
    try_new(model.net);
    WriteNetAndWeights(model, options);
  }
  return report;
}

std::string QuantizationAsText(const Quantization& q) {
  const auto counted = [](int64_t count, const char* noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  };
  std::string text = fmt::format(
      "The weights of {} and {} now have {} bits, with a relative error of "
      "{:.3g}.\n\n{:<8}{:>12}{:>12}{:>10}\n",
      counted(q.products, "product"), counted(q.tables, "table"), q.bits,
      q.weight_error, "", "before", "after", "ratio");
  const auto add = [&](const char* what, Quantization::Change change,
                       std::string (*as_text)(double)) {
    text += fmt::format("{:<8}{:>12}{:>12}{:>10.3g}\n", what,
                        as_text(change.before), as_text(change.after),
                        change.after / change.before);
  };
  add("size", q.bytes, BytesAsText);
  if (!q.nanoseconds)
    return text + "\nGive inputs to see the speed and the outputs' error.\n";
  add("time", *q.nanoseconds, DurationAsText);

  // A decoder gives two outputs for each layer of its KV cache.
  constexpr size_t kMostShown = 4;
  std::vector<Quantization::Output> shown = q.outputs;
  if (shown.size() > kMostShown + 1) {
    shown[kMostShown] = *std::max_element(
        shown.begin() + kMostShown, shown.end(),
        [](const auto& a, const auto& b) { return a.error < b.error; });
    shown[kMostShown].name +=
        fmt::format(", the worst of {} more", shown.size() - kMostShown);
    shown.resize(kMostShown + 1);
  }
  text += "\nrelative error   same argmax   output\n";
  for (const auto& [name, error, same] : shown) {
    text += fmt::format("{:>14.3g}{:>14}   {}\n", error,
                        same ? fmt::format("{:.1f}%", 100 * *same) : "", name);
  }
  return text;
}

std::string QuantizationAsJson(const Quantization& q) {
  const auto pair = [](const Quantization::Change& change) {
    return Json::Object()
        .Set("before", std::llround(change.before))
        .Set("after", std::llround(change.after));
  };
  Json json = Json::Object();
  json.Set("bits", q.bits)
      .Set("products", q.products)
      .Set("tables", q.tables)
      .Set("weight_error", q.weight_error)
      .Set("bytes", pair(q.bytes));
  if (!q.nanoseconds) return json.ToString();
  Json outputs = Json::List();
  for (const auto& [name, error, same] : q.outputs) {
    Json output = Json::Object().Set("name", name).Set("error", error);
    if (same) output.Set("same_argmax", *same);
    outputs.Add(output);
  }
  return json.Set("median_ns", pair(*q.nanoseconds))
      .Set("outputs", outputs)
      .ToString();
}

}  // namespace doppio
