#include "doppio/workspace/transform/compress.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/operators/tensor_train/train.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/inspect/benchmark.h"
#include "doppio/workspace/io/json.h"
#include "doppio/workspace/transform/relative_error.h"

namespace doppio {
namespace {

bool IsParameter(const Workspace& workspace, const std::string& name) {
  const Blob* blob = workspace.FindBlob(name);
  return blob && blob->is_tensor() && blob->is_parameter();
}

bool Writes(const NetDef& net, const std::string& name) {
  return std::ranges::any_of(net.op(), [&](const OperatorDef& op) {
    return std::ranges::count(op.output(), name) > 0;
  });
}

int FindLayer(const NetDef& net, const Workspace& workspace,
              const std::string& wanted) {
  std::vector<std::string> names;
  int found = -1;
  int64_t most = -1;
  for (int i = 0; i < net.op_size(); ++i) {
    const OperatorDef& op = net.op(i);
    if (op.type() != "Dense" && op.type() != "FC" &&
        op.type() != "FCTransposed") {
      continue;
    }
    names.insert(names.end(), {op.output(0), op.input(1)});
    if (wanted.empty()) {
      const int64_t size = IsParameter(workspace, op.input(1))
                               ? workspace.Get(op.input(1)).size()
                               : 0;
      if (size > most) {
        found = i;
        most = size;
      }
    } else if (op.output(0) == wanted || op.input(1) == wanted) {
      DOPPIO_ENFORCE(found < 0, "\"{}\" names two layers: operators {} and {}",
                     wanted, found, i);
      found = i;
    }
  }
  DOPPIO_ENFORCE(!names.empty(), "the net has no Dense or FC layer");
  DOPPIO_ENFORCE(found >= 0, ErrorCode::kNotFound,
                 "no layer has \"{}\" as output or weights{}", wanted,
                 Suggestion(wanted, names));
  return found;
}

int64_t IntegerArgument(const OperatorDef& op, const char* name,
                        int64_t preset) {
  const Arguments args = ArgumentsOf(op);
  const Argument* given = args.Find(name);
  return given && given->ints().size() == 1 ? given->ints()[0] : preset;
}

// The layer's weights as [in, out].
Tensor WeightMatrix(const OperatorDef& layer, Tensor w) {
  if (layer.type() == "Dense") {
    DOPPIO_ENFORCE(w.shape().rank() == 2, "\"{}\" must have 2 axes, but is {}",
                   layer.input(1), w.shape());
  }
  const int axis = w.shape().Axis(IntegerArgument(layer, "axis_w", 1));
  w.Reshape({w.shape().First(axis).size(), w.shape().From(axis).size()});
  DOPPIO_ENFORCE(w.size() > 0, "\"{}\" is empty", layer.input(1));
  if (layer.type() != "FC") return w;
  Workspace scratch;
  scratch.Feed("w", std::move(w));
  scratch.Run(MakeOperator("MatrixAdjoint", {"w"}, {"transposed"}));
  return scratch.Fetch("transposed");
}

// `count` factors of `width`, as even as they come, the largest last.
std::vector<int64_t> EvenFactors(int64_t width, size_t count) {
  std::vector<int64_t> primes, factors(count, 1);
  for (int64_t p = 2; p * p <= width; ++p) {
    for (; width % p == 0; width /= p) primes.push_back(p);
  }
  primes.push_back(width);
  std::ranges::sort(primes, std::greater());
  for (const int64_t p : primes) *std::ranges::min_element(factors) *= p;
  std::ranges::sort(factors);
  return factors;
}

// The arguments of TTSVD.
Arguments Limits(const Shape& w, const CompressOptions& options) {
  constexpr double kWeightsEachCore = 64;
  size_t cores = std::max(options.inp_sizes.size(), options.out_sizes.size());
  if (cores == 0 && options.ranks.size() > 1) cores = options.ranks.size() + 1;
  if (cores == 0) {
    cores = std::max<int64_t>(
        2, std::lround(std::log(w.size()) / std::log(kWeightsEachCore)));
  }
  const auto sizes = [&](const std::vector<int64_t>& given, int64_t width) {
    return given.empty() ? EvenFactors(width, cores) : given;
  };
  Arguments args = {{"inp_sizes", sizes(options.inp_sizes, w[0])},
                    {"out_sizes", sizes(options.out_sizes, w[1])},
                    {"tolerance", options.tolerance}};
  if (options.ranks.empty()) return args;
  std::vector<int64_t> ranks = options.ranks;
  if (ranks.size() == 1) ranks.assign(cores - 1, options.ranks[0]);
  DOPPIO_ENFORCE(ranks.size() == cores - 1,
                 "{} cores need one rank or {}, got {}", cores, cores - 1,
                 ranks.size());
  ranks.insert(ranks.begin(), 1);
  ranks.push_back(1);
  return args.With({"tt_ranks", ranks});
}

// `stem`, with a suffix if a blob has that name already.
std::string FreeName(const NetDef& net, const Workspace& workspace,
                     std::string stem) {
  const std::vector<std::string> read = BlobsRead(net);
  while (workspace.Has(stem) || Writes(net, stem) ||
         std::ranges::count(read, stem)) {
    stem += "_";
  }
  return stem;
}

// The net with `layer` in the place of operator `index`.
NetDef Replaced(const NetDef& old, int index, const OperatorDef& layer) {
  NetDef net = old;
  *net.mutable_op(index) = layer;
  if (old.external_input().empty()) return net;
  const std::vector<std::string> read = BlobsRead(net);
  net.clear_external_input();
  for (const std::string& name : old.external_input()) {
    if (std::ranges::count(read, name) ||
        std::ranges::count(old.external_output(), name) ||
        !std::ranges::count(old.op(index).input(), name)) {
      net.add_external_input(name);
    }
  }
  for (const std::string& name : {layer.input(1), layer.input(2)}) {
    if (!std::ranges::count(net.external_input(), name)) {
      net.add_external_input(name);
    }
  }
  return net;
}

// The least time of a few runs, in a child so that state is not changed.
double TimeNet(const Workspace& parent, const NetDef& def,
               const NetOptions& options) {
  constexpr double kBudgetNs = 1e8;
  Workspace workspace(&parent);
  Net net(workspace, def, options);
  const double rough = TimeRuns(net, workspace, {}, 3).least_ns;
  return TimeRuns(net, workspace, {}, 3 + std::lround(kBudgetNs / rough))
      .least_ns;
}

double TimeLayer(const Workspace& parent, OperatorDef layer,
                 const TensorType& x, NetOptions options) {
  Workspace workspace(&parent);
  const NetDef alone = MakeNet({layer});
  layer.set_input(0, FreeName(alone, parent, "x"));
  layer.set_output(0, FreeName(alone, parent, "y"));
  for (ArgumentDef& arg : *layer.mutable_arg()) {
    if (arg.name() == "axis") arg.set_i(1);
  }
  workspace.Feed(layer.input(0), Tensor::Zeros(x.dtype, x.shape));
  options.outputs = {layer.output(0)};
  return TimeNet(workspace, MakeNet({layer}), options);
}

double OutputError(const Workspace& parent, const NetDef& before,
                   const NetDef& after, const NetOptions& options) {
  Workspace exact(&parent), rough(&parent);
  exact.Run(before, options);
  rough.Run(after, options);
  double worst = 0;
  for (const std::string& name : options.outputs) {
    const double error =
        transform::RelativeError(exact.Fetch(name), rough.Fetch(name));
    if (std::isnan(error)) return NAN;
    worst = std::max(worst, error);
  }
  return worst;
}

}  // namespace

Compression Compress(const NetDef& net, const Workspace& workspace,
                     const CompressOptions& options) {
  Workspace both(&workspace);
  const Net valid(both, net, options.net);
  const int index = FindLayer(net, workspace, options.layer);
  const OperatorDef& dense = net.op(index);
  const bool has_bias = dense.input_size() > 2 && !dense.input(2).empty();
  for (int i = 1; i <= 1 + has_bias; ++i) {
    DOPPIO_ENFORCE(
        IsParameter(workspace, dense.input(i)) && !Writes(net, dense.input(i)),
        "the layer's \"{}\" must be a parameter that the net does not write",
        dense.input(i));
  }

  Workspace svd(workspace.registry());
  Tensor stored = workspace.Fetch(dense.input(1));
  if (IsNarrow(stored.dtype())) stored = stored.Cast(Widened(stored.dtype()));
  svd.Feed("W", WeightMatrix(dense, std::move(stored)));
  const TensorType w = svd.Get("W").type();
  const Arguments limits = Limits(w.shape, options);
  InContext(
      fmt::format("the layer takes {} to {} features", w.shape[0], w.shape[1]),
      [&] {
        svd.Run(
            MakeOperator("TTSVD", {"W"}, {"cores", "ranks", "error"}, limits));
      });
  const tensor_train::Train train{limits.Find("inp_sizes")->ints(),
                                  limits.Find("out_sizes")->ints(),
                                  svd.Get("ranks").ToVector<int64_t>()};

  const std::string cores = FreeName(net, both, dense.input(1) + "_cores");
  both.FeedParameter(cores, svd.Fetch("cores"));
  std::string bias = has_bias ? dense.input(2) : "";
  if (!has_bias || workspace.Get(bias).shape().rank() != 1) {
    Tensor flat =
        has_bias ? workspace.Fetch(bias) : Tensor::Zeros(w.dtype, {w.shape[1]});
    flat.Reshape({flat.size()});
    bias = FreeName(net, both, dense.input(1) + "_bias");
    both.FeedParameter(bias, std::move(flat));
  }
  Arguments args = train.ToArguments().With(
      {"axis",
       IntegerArgument(dense, "axis", dense.type() == "Dense" ? -1 : 1)});
  const Arguments old_args = ArgumentsOf(dense);
  if (const Argument* activation = old_args.Find("activation")) {
    args.Set(*activation);
  }
  OperatorDef layer = MakeOperator("TT", {dense.input(0), bias, cores},
                                   {dense.output(0)}, args);
  if (dense.has_name()) layer.set_name(dense.name());

  Compression result{.net = Replaced(net, index, layer),
                     .layer = dense.output(0),
                     .inp_sizes = train.inp_sizes,
                     .out_sizes = train.out_sizes,
                     .tt_ranks = train.tt_ranks};
  for (const std::string& name : BlobsRead(result.net)) {
    if (IsParameter(both, name)) {
      result.parameters.emplace_back(name, both.Fetch(name));
    }
  }
  const double weights = w.shape.size();
  result.sizes = {{"weights", weights, 1.0 * train.parameters()},
                  {"multiply_adds", weights, train.multiply_adds()}};
  result.weight_error = *svd.Get("error").Cast(DType::kFloat64).data<double>();
  for (const int64_t batch : {1, 64}) {
    const TensorType x{w.dtype, {batch, w.shape[0]}};
    result.nanoseconds.push_back({fmt::format("batch_{}", batch),
                                  TimeLayer(both, dense, x, options.net),
                                  TimeLayer(both, layer, x, options.net)});
  }
  if (!options.inputs.empty()) {
    const NetDef before = InferenceByDefault(net, both.registry()),
                 after = InferenceByDefault(result.net, both.registry());
    result.output_error = OutputError(both, before, after, options.net);
    result.nanoseconds.push_back({"whole_net",
                                  TimeNet(both, before, options.net),
                                  TimeNet(both, after, options.net)});
  }
  return result;
}

std::string CompressionAsText(const Compression& c) {
  std::string text = fmt::format(
      "{} is now TT with inp_sizes {}, out_sizes {} and tt_ranks {}.\n\n"
      "{:<16}{:>12}{:>12}{:>10}\n",
      c.layer, OpenExtentsAsText(c.inp_sizes), OpenExtentsAsText(c.out_sizes),
      OpenExtentsAsText(c.tt_ranks), "", "before", "after", "ratio");
  const auto add = [&](Compression::Change change, const std::string& before,
                       const std::string& after) {
    std::ranges::replace(change.what, '_', ' ');
    text += fmt::format("{:<16}{:>12}{:>12}{:>10.3g}\n", change.what, before,
                        after, change.after / change.before);
  };
  for (const Compression::Change& size : c.sizes) {
    add(size, fmt::format("{:.0f}", size.before),
        fmt::format("{:.0f}", size.after));
  }
  for (const Compression::Change& time : c.nanoseconds) {
    add(time, DurationAsText(time.before), DurationAsText(time.after));
  }
  text +=
      fmt::format("\nRelative error: {:.3g} in the weights", c.weight_error);
  if (c.output_error) {
    text += fmt::format(", {:.3g} in the outputs", *c.output_error);
  }
  return text + ".\n";
}

std::string CompressionAsJson(const Compression& c) {
  Json json = Json::Object();
  json.Set("layer", c.layer)
      .Set("inp_sizes", Json::ListOf(c.inp_sizes))
      .Set("out_sizes", Json::ListOf(c.out_sizes))
      .Set("tt_ranks", Json::ListOf(c.tt_ranks))
      .Set("weight_error", c.weight_error);
  if (c.output_error) json.Set("output_error", *c.output_error);
  const auto pair = [](const Compression::Change& change) {
    return Json::Object()
        .Set("before", std::llround(change.before))
        .Set("after", std::llround(change.after));
  };
  for (const Compression::Change& size : c.sizes)
    json.Set(size.what, pair(size));
  for (const Compression::Change& time : c.nanoseconds) {
    json.Set(time.what + "_ns", pair(time));
  }
  return json.ToString();
}

}  // namespace doppio
