#include "doppio/workspace/train/loss.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inspect/net_shapes.h"

namespace doppio {
namespace {

constexpr std::string_view kLosses[] = {"cross_entropy", "binary_cross_entropy",
                                        "mse", "l1"};

// name(scores, labels, option=number, ...)
struct LossCall {
  std::optional<int64_t> Option(const std::string& key) const {
    const auto found = options.find(key);
    return found == options.end() ? std::nullopt : std::optional(found->second);
  }

  std::string name;
  std::vector<std::string> blobs = {};
  std::map<std::string, int64_t> options = {};
};

std::string Trimmed(std::string_view text) {
  const size_t first = std::min(text.find_first_not_of(' '), text.size());
  return std::string(
      text.substr(first, text.find_last_not_of(' ') + 1 - first));
}

LossCall ParseLoss(const std::string& text) {
  const size_t open = text.find('(');
  LossCall call = {Trimmed(text.substr(0, open))};
  const std::vector<std::string> names(std::begin(kLosses), std::end(kLosses));
  DOPPIO_ENFORCE(std::ranges::count(names, call.name) > 0, ErrorCode::kNotFound,
                 "the standard losses are {}, not \"{}\"{}", Join(names),
                 call.name, Suggestion(call.name, names));
  std::vector<std::string> keys = {"ignore"};
  if (call.name == "cross_entropy") keys = {"ignore", "shift", "axis", "soft"};
  std::string rest = Trimmed(text.substr(open + 1));
  DOPPIO_ENFORCE(rest.ends_with(')'), "it lacks its closing parenthesis");
  rest.back() = ',';
  for (size_t at = 0; at < rest.size(); at = rest.find(',', at) + 1) {
    const std::string item = Trimmed(rest.substr(at, rest.find(',', at) - at));
    const size_t equals = item.find('=');
    if (call.blobs.size() < 2 || equals == std::string::npos) {
      call.blobs.push_back(item);
      continue;
    }
    const std::string key = Trimmed(item.substr(0, equals)),
                      value = Trimmed(item.substr(equals + 1));
    DOPPIO_ENFORCE(std::ranges::count(keys, key) > 0,
                   "{} has no option \"{}\", only {}", call.name, key,
                   Join(keys));
    DOPPIO_ENFORCE(!call.Option(key), "{} is given twice", key);
    const char* const end = value.data() + value.size();
    const auto [last, error] =
        std::from_chars(value.data(), end, call.options[key]);
    DOPPIO_ENFORCE(error == std::errc() && last == end,
                   "{} must be a whole number, got \"{}\"", key, value);
  }
  DOPPIO_ENFORCE(call.blobs.size() == 2 && !call.blobs[0].empty() &&
                     !call.blobs[1].empty(),
                 "{} takes two blobs: the model's output, and the labels",
                 call.name);
  return call;
}

// The extents of one row, but for those of 1.
std::vector<int64_t> RowExtents(const Shape& shape) {
  std::vector<int64_t> extents(shape.begin() + 1, shape.end());
  std::erase(extents, 1);
  return extents;
}

bool SumsToOne(const Tensor& labels, const Shape& shape, int axis) {
  const Tensor numbers = labels.Cast(DType::kFloat64);
  const int64_t inner = shape.From(axis + 1).size(),
                block = shape[axis] * inner;
  std::vector<double> sums(shape.Without(axis).size());
  for (int64_t i = 0; i < numbers.size(); ++i)
    sums[i / block * inner + i % inner] += numbers.data<double>()[i];
  return std::ranges::all_of(
      sums, [](double sum) { return std::abs(sum - 1) < 0.01; });
}

// Gives `axis` and `soft` the values that a batch calls for.
void ChooseByBatch(const Workspace& workspace, const NetDef& net,
                   LossCall& call) {
  const Blob* const blob = workspace.FindBlob(call.blobs[1]);
  if (!blob || !blob->is_tensor()) return;
  const Shape labels = blob->type().shape;
  const inspect::NetShapes shapes =
      inspect::InferShapes(net, workspace, {}, CpuDevice());
  const auto& type = shapes.types[shapes.graph.Last(call.blobs[0]).id];
  if (!type || type->shape.rank() < 2 || labels.rank() == 0) return;
  const Shape& scores = type->shape;
  const auto labels_fit = [&](const Shape& shape) {
    return labels[0] == shape[0] && RowExtents(labels) == RowExtents(shape);
  };
  if (scores[-1] == 1 && scores[1] > 1) call.options.try_emplace("axis", 1);
  if (labels_fit(scores) && (scores[-1] > 1 || scores[1] > 1))
    call.options.try_emplace("soft", 1);

  if (call.Option("soft").value_or(0) == 0) {
    if (!call.Option("axis") && !call.Option("shift") && scores.rank() > 2 &&
        scores[1] > 1 && labels_fit(scores.Without(1))) {
      DOPPIO_ENFORCE(!labels_fit(scores.First(-1)),
                     "with scores of {} and labels of {}, the classes may lie "
                     "along either axis; give axis=1 or axis=-1",
                     scores, labels);
      call.options["axis"] = 1;
    }
    DOPPIO_ENFORCE(call.Option("axis") != 1 || labels_fit(scores.Without(1)),
                   "scores of {} have their classes along axis 1, so the "
                   "labels must be {}, got {}",
                   scores, scores.Without(1), labels);
  } else if (!call.Option("axis") && labels_fit(scores) && scores.rank() > 2 &&
             scores[1] > 1) {
    const Tensor numbers = workspace.Fetch(call.blobs[1]);
    if (SumsToOne(numbers, scores, scores.rank() - 1)) return;
    DOPPIO_ENFORCE(SumsToOne(numbers, scores, 1),
                   "labels of {} must be probabilities, but they sum to 1 "
                   "along neither axis 1 nor the last; give axis=1 or axis=-1",
                   labels);
    call.options["axis"] = 1;
  }
}

class LossWriter {
 public:
  LossWriter(Graph& graph, const LossCall& call)
      : g_(graph),
        call_(call),
        scores_(graph.Last(call.blobs[0])),
        labels_(graph.Read(call.blobs[1])) {}

  // The last two may be missing.
  struct Results {
    Value loss, accuracy, weights;
  };

  Results Write() {
    if (call_.name == "cross_entropy") return CrossEntropy();
    const bool is_binary = call_.name == "binary_cross_entropy";
    const Value y = is_binary ? LogitsFor("Sigmoid") : scores_;
    Value t = WideLike(g_.Op("AsTargets", {labels_, y}), y);
    Value weights;
    if (const std::optional<int64_t> ignore = call_.Option("ignore")) {
      weights = g_.Formula(fmt::format("t -> t == {} ? 0 : 1", *ignore), {t});
      t = g_.Op("Mul", {t, weights});
    }
    if (!is_binary) {
      return {Mean(g_.Formula(call_.name == "mse" ? "y, t -> (y - t) * (y - t)"
                                                  : "y, t -> abs(y - t)",
                              {y, t}),
                   weights),
              {},
              weights};
    }
    t = Probabilities(t);
    // That operator averages over the last axis.
    const auto alone = [&](Value x) {
      return weights ? g_.Op("Reshape", {x}, {{"shape", {-1, 1}}}) : x;
    };
    const Value terms =
        g_.Op("SigmoidCrossEntropyWithLogits", {alone(y), alone(t)});
    return {Mean(weights ? g_.Op("ResizeLike", {terms, y}) : terms, weights),
            Mean(g_.Formula("y, t -> (y > 0) == (t > 0.5) ? 1 : 0", {y, t}),
                 weights),
            weights};
  }

  bool has_logits() const { return has_logits_; }

 private:
  // x, in the type in which arithmetic on `like` is done.
  Value WideLike(Value x, Value like) {
    return g_.Op("CastLike", {x, g_.Formula("x -> 2 * x", {like})});
  }

  Value Probabilities(Value x) {
    const auto bound = [&](int value) {
      return g_.Op(
          "CastLike",
          {g_.Op("ConstantFill", {}, {{"shape", {1}}, {"value", value}}), x});
    };
    return g_.Op("EnforceRange", {x, bound(0), bound(1)},
                 {{"what", "each label of " + call_.name}});
  }

  // Many models end by turning their scores into probabilities, which they may
  // then rearrange. These are the scores for a loss that applies `activation`.
  Value LogitsFor(std::string_view activation) {
    constexpr std::string_view kMoves[] = {"Transpose", "Gather", "Slice",
                                           "Split"};
    const std::vector<int> producers = Producers(g_);
    std::vector<std::pair<Node, Value>> moves;  // Each with its result.
    for (Value x = scores_; producers[x.id] >= 0;) {
      const Node node = g_.nodes[producers[x.id]];
      if (node.type() == activation) return Moved(node.inputs[0], moves);
      if (node.type() == "Sigmoid")
        return g_.Formula("p -> log(max(p, 1e-30))",
                          {WideLike(scores_, scores_)});
      if (node.type() == "Softmax") {
        return g_.Formula("p -> log(max(p, 1e-30)) - log(max(1 - p, 1e-30))",
                          {WideLike(scores_, scores_)});
      }
      if (node.schema().reshapes || std::ranges::count(kMoves, node.type())) {
        moves.emplace_back(node, x);
      } else if (node.type() != "Cast") {
        break;
      }
      x = node.inputs[0];
    }
    has_logits_ = true;
    return scores_;
  }

  Value Moved(Value x, const std::vector<std::pair<Node, Value>>& moves) {
    for (size_t i = moves.size(); i-- > 0;) {
      const auto& [node, result] = moves[i];
      Values inputs = node.inputs;
      inputs[0] = x;
      x = g_.Op(
          node.type(), inputs, node.args,
          static_cast<int>(
              node.outputs.size()))[std::ranges::find(node.outputs, result) -
                                    node.outputs.begin()];
    }
    return x;
  }

  Value Mean(Value terms, Value weights) {
    if (!weights) return g_.Op("ReduceMean", {terms}, {{"keepdims", 0}});
    return g_.Formula(
        "sum, count -> sum / max(count, 1)",
        {g_.Op("SumElements",
               {g_.Formula("w, x -> w == 0 ? 0 : x", {weights, terms})}),
         g_.Op("SumElements", {weights})});
  }

  // [batch, classes, ...] becomes [batch, the rest, classes].
  Value WithClassesLast(Value x) {
    return g_.Op("Transpose", {g_.Op("Reshape", {x}, {{"shape", {0, 0, -1}}})},
                 {{"axes", {0, 2, 1}}});
  }

  Results CrossEntropy() {
    const int64_t axis = call_.Option("axis").value_or(-1);
    const bool is_soft = call_.Option("soft").value_or(0) != 0;
    DOPPIO_ENFORCE(axis == 1 || axis == -1, "axis must be 1 or -1, got {}",
                   axis);
    DOPPIO_ENFORCE(
        !is_soft || (!call_.Option("ignore") && !call_.Option("shift")),
        "labels that are probabilities cannot be ignored or shifted");
    Value scores = LogitsFor("Softmax"), labels = labels_;
    if (is_soft) labels = g_.Op("AsTargets", {labels, scores});
    if (axis == 1) {
      scores = WithClassesLast(scores);
      labels = is_soft ? WithClassesLast(labels) : g_.Op("Flatten", {labels});
    }
    const auto as_rows = [&](Value x) {
      return g_.Op("Flatten", {x}, {{"axis", -1}});
    };
    const auto best = [&](Value x) {
      return g_.Op("ArgMax", {x}, {{"axis", 1}, {"keepdims", 0}});
    };
    const Value rows = as_rows(scores);
    Values targets;
    if (is_soft) {
      targets = {Probabilities(WideLike(as_rows(labels), rows)), {}};
    } else {
      targets = g_.Op("ClassLabels", {scores, labels},
                      {{"ignore", call_.Option("ignore").value_or(-100)},
                       {"shift", call_.Option("shift").value_or(0)}},
                      2);
    }
    // This comes first, so that the loss may overwrite the scores.
    const Value is_right =
        g_.Op("EQ", {best(rows), is_soft ? best(targets[0]) : targets[0]});
    Values inputs = {rows, targets[0]};
    if (!is_soft) inputs.push_back(targets[1]);
    const Value loss =
        g_.Op("SoftmaxWithLoss", inputs, {{"label_prob", is_soft}}, 2)[1];
    return {loss, Mean(g_.Op("CastLike", {is_right, loss}), targets[1]),
            targets[1]};
  }

  Graph& g_;
  const LossCall& call_;
  const Value scores_, labels_;
  bool has_logits_ = false;
};

}  // namespace

NetWithLoss AddLoss(const Workspace& workspace, const NetDef& net,
                    const std::string& loss) {
  const bool is_call = loss.find('(') != std::string::npos;
  if (!is_call && std::ranges::count(kLosses, loss) == 0) return {net, loss};
  Graph graph = ToGraph(net, workspace.registry());
  if (graph.Last(loss)) return {net, loss};
  DOPPIO_ENFORCE(is_call, ErrorCode::kNotFound,
                 "the net has no blob \"{0}\"; the standard loss is written "
                 "as \"{0}(scores, labels)\", with the names of those blobs",
                 loss);
  const LossCall call = InContext(fmt::format("the loss \"{}\"", loss), [&] {
    LossCall parsed = ParseLoss(loss);
    DOPPIO_ENFORCE(graph.Last(parsed.blobs[0]), ErrorCode::kNotFound,
                   "the net has no blob \"{}\"{}; it gives {}", parsed.blobs[0],
                   Suggestion(parsed.blobs[0], graph.names),
                   Join(DefaultOutputs(net)));
    DOPPIO_ENFORCE(parsed.blobs[0] != parsed.blobs[1],
                   "it compares a blob with itself; give the labels a name of "
                   "their own");
    if (parsed.name == "cross_entropy") ChooseByBatch(workspace, net, parsed);
    return parsed;
  });
  const bool knows_labels = static_cast<bool>(graph.Last(call.blobs[1]));
  LossWriter writer(graph, call);
  const auto [mean, accuracy, weights] = writer.Write();
  const Value count = weights ? graph.Op("SumElements", {weights}) : Value();

  const auto name = [&](Value value, const std::string& stem) {
    if (!value) return std::string();
    std::string free = stem;
    while (graph.Last(free)) free = call.name + "/" + free;
    graph.last[free] = value;
    return graph.names[value.id] = free;
  };
  NetWithLoss result = {.loss = name(mean, "loss"),
                        .accuracy = name(accuracy, "accuracy"),
                        .count = name(count, "labels counted"),
                        .scores = call.blobs[0],
                        .labels = call.blobs[1],
                        .has_logits = writer.has_logits()};
  result.net = ToNetDef(graph);
  if (!knows_labels && net.external_input_size() > 0 &&
      std::ranges::count(net.external_input(), result.labels) == 0)
    result.net.add_external_input(result.labels);
  return result;
}

}  // namespace doppio
