#include "doppio/workspace/passes/rewriter.h"

#include <algorithm>
#include <utility>

#include "doppio/core/internal/log.h"

namespace doppio::passes {

Rewriter::Rewriter(Graph& graph, Inference& inference, ShapeProgram& program,
                   Values results)
    : graph_(graph),
      inference_(inference),
      program_(program),
      results_(std::move(results)),
      uses_(graph) {}

bool Rewriter::Run(void (*pass)(Rewriter&)) {
  num_nodes_ = static_cast<int>(graph_.nodes.size());
  erased_.assign(num_nodes_, false);
  added_.clear();
  changed_ = false;
  pass(*this);
  graph_.origin = -1;
  if (!changed_) return false;
  PutInOrder();
  RemoveDeadNodes(graph_, results_, Edges::kElements);
  uses_ = UseLists(graph_);
  return true;
}

void Rewriter::PutInOrder() {
  std::ranges::sort(added_);
  std::vector<Node> nodes;
  nodes.reserve(std::ranges::count(erased_, false));
  const auto take = [&](int n) {
    if (!erased_[n]) nodes.push_back(std::move(graph_.nodes[n]));
  };
  auto added = added_.begin();
  for (int n = 0; n < num_nodes_; ++n) {
    for (; added != added_.end() && added->first == n; ++added)
      take(added->second);
    take(n);
  }
  graph_.nodes = std::move(nodes);
}

void Rewriter::MoveTo(int n) {
  visited_ = n;
  graph_.origin = node(n).origin;
}

bool Rewriter::IsComputed(Value value) const {
  const ValueInfo& info = inference_[value];
  return !info.source && (info.varies || !info.pattern.is_constant);
}

bool Rewriter::Computes(int n) const {
  return node(n).has_effects() ||
         std::ranges::any_of(node(n).outputs, [&](Value output) {
           return output && pattern(output).view_of == ShapePattern::kWritten &&
                  !pattern(output).is_constant;
         });
}

std::vector<bool> Rewriter::FromInputs() const {
  Values inputs;
  for (int id = 0; id < graph_.num_values(); ++id) {
    if (inference_[{id}].source) inputs.push_back({id});
  }
  return Descendants(graph_, inputs, Edges::kElements);
}

std::vector<bool> Rewriter::MadeFromShapes() const {
  std::vector<bool> made = FromInputs();
  for (int id = 0; id < graph_.num_values(); ++id)
    made[id] =
        !made[id] && inference_[{id}].varies && pattern({id}).is_constant;
  return made;
}

bool Rewriter::OnSameDevice(int a, int b) const {
  return prepared(a).context.device == prepared(b).context.device;
}

int Rewriter::SoleReader(Value value) const {
  if (is_result(value)) return -1;
  int reader = -1;
  for (const auto [user, input] : uses_.UsesOf(value)) {
    if (!node(user).Reads(input)) continue;
    if (reader >= 0 && reader != user) return -1;
    reader = user;
  }
  return reader;
}

// Folding comes after the passes, so that it spares what they remove.
const Blob* Rewriter::Evaluate(Value value, int depth, std::deque<Blob>& held) {
  constexpr int kDeepest = 5, kLongest = 1 << 20;
  const ValueInfo info = inference_[value];
  if (info.varies || !info.folds || info.type->shape.size() > kLongest)
    return nullptr;
  if (info.blob) {
    inference_.Assume(value);
    return info.blob;
  }
  const int n = uses_.producer(value);
  if (n < 0 || depth == kDeepest || node(n).inputs.size() > 3) return nullptr;
  const Values& inputs = node(n).inputs;
  if (info.pattern.view_of >= 0)
    return Evaluate(inputs[info.pattern.view_of], depth + 1, held);
  std::vector<const Blob*> blobs(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!node(n).Reads(i)) continue;
    blobs[i] = Evaluate(inputs[i], depth + 1, held);
    if (!blobs[i]) return nullptr;
  }
  Values lent;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (blobs[i] && !inference_[inputs[i]].blob)
      inference_.SetFolded(lent.emplace_back(inputs[i]), blobs[i]);
  }
  std::vector<Tensor> results;
  try {
    results = inference_.Compute(program_.parsed(node(n)), inputs);
  } catch (Error& error) {
    error.AddContext(graph_.Place(node(n)));
    throw;
  }
  for (const Value input : lent) inference_.SetFolded(input, nullptr);
  const Values& outputs = node(n).outputs;
  held.emplace_back().mutable_tensor() =
      std::move(results[std::ranges::find(outputs, value) - outputs.begin()]);
  return &held.back();
}

std::optional<std::vector<double>> Rewriter::ElementsOf(Value value) {
  std::deque<Blob> held;
  const Blob* const blob =
      IsComplex(pattern(value).dtype) ? nullptr : Evaluate(value, 0, held);
  if (!blob) return std::nullopt;
  return blob->tensor()
      .To(HostMemory())
      .Cast(DType::kFloat64)
      .ToVector<double>();
}

std::optional<double> Rewriter::NumberOf(Value value) {
  if (pattern(value).long_axes != 0) return std::nullopt;
  const std::optional<std::vector<double>> elements = ElementsOf(value);
  return elements ? std::optional(elements->front()) : std::nullopt;
}

const kernels::Expression* Rewriter::ExpressionOf(int n) {
  const auto is_not_written = [&](Value v) {
    return v && pattern(v).view_of != ShapePattern::kWritten;
  };
  if (node(n).type() != "Formula" ||
      std::ranges::any_of(node(n).outputs, is_not_written)) {
    return nullptr;
  }
  const ParsedOperator* const op = &program_.parsed(node(n));
  auto found = expressions_.find(op);
  if (found == expressions_.end())
    found =
        expressions_
            .emplace(op, kernels::Expression::Parse(node(n).Text("formula")))
            .first;
  return &found->second;
}

std::optional<kernels::Function> Rewriter::FunctionOf(int n) {
  const kernels::Expression* const e = ExpressionOf(n);
  if (!e || !Computes(n) || e->results.size() != 1) return std::nullopt;
  const kernels::Term& term = (*e)[e->results[0]];
  constexpr int kInputs[] = {0, 1, 2};
  const std::span<const int> operands = term.operands();
  if (std::ssize(operands) != e->num_inputs() ||
      !std::is_permutation(operands.begin(), operands.end(), kInputs)) {
    return std::nullopt;
  }
  return term.function;
}

std::optional<Node> Rewriter::Apply(const AnyEquivalenceRule& rule,
                                    int n) const {
  if (!rule) return std::nullopt;
  Node result = node(n);
  std::vector<int> ranks;
  for (const Value input : result.inputs)
    ranks.push_back(input ? pattern(input).rank : 0);
  std::optional<Equivalent> equivalent =
      rule(program_.parsed(result).object.get(), result.args, ranks);
  if (!equivalent) return std::nullopt;
  result.args = std::move(equivalent->args);
  if (equivalent->type.empty()) return result;
  result.kind = graph_.registry->Find(equivalent->type);
  if (!result.kind || std::ranges::count(result.kind->types,
                                         pattern(result.inputs[0]).dtype) == 0)
    return std::nullopt;
  return result;
}

void Rewriter::InferLastNode() {
  const int n = static_cast<int>(graph_.nodes.size()) - 1;
  try {
    program_.Append(graph_.nodes[n]);
  } catch (Error& error) {
    error.AddContext(graph_.Place(node(n)));
    throw;
  }
  uses_.Add(n);
  erased_.push_back(false);
  added_.emplace_back(visited_, n);
  changed_ = true;
}

Values Rewriter::Append(std::string_view type, const Values& inputs,
                        const Arguments& args, int count) {
  Values outputs = graph_.Op(type, inputs, args, count);
  InferLastNode();
  return outputs;
}

void Rewriter::Add(Node node) {
  graph_.nodes.push_back(std::move(node));
  InferLastNode();
}

bool Rewriter::AddIfItFits(Node node) {
  try {
    Add(std::move(node));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kOutOfMemory) throw;
    graph_.nodes.pop_back();
    return false;
  }
  return true;
}

void Rewriter::Erase(int n) {
  uses_.Remove(n);
  erased_[n] = changed_ = true;
}

void Rewriter::ReplaceUses(Value from, Value to) {
  for (const auto [user, input] : uses_.UsesOf(from)) {
    graph_.nodes[user].inputs[input] = to;
    uses_.Reconnect(user, input, from);
    changed_ = true;
  }
}

void Rewriter::LogFusion(int n, int other, std::string_view refusal) const {
  if (refusal.empty()) {
    DOPPIO_LOG("fused {} with {}", graph_.Place(node(n)),
               graph_.Place(node(other)));
  } else {
    DOPPIO_LOG("did not fuse {} with {}: {}", graph_.Place(node(n)),
               graph_.Place(node(other)), refusal);
  }
}

}  // namespace doppio::passes
