// Follows each stored tensor to its readers, to tell a layer's weights from the
// statistics, scales and masks that are stored just like them.

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "doppio/workspace/onnx/operator_roles.h"
#include "doppio/workspace/onnx/stored_weights.h"
#include "doppio/workspace/onnx/torch_notes.h"

namespace doppio::onnx {
namespace {

bool IsStoredFloat(const file::Tensor& proto) {
  try {
    return IsFloat(ElementType(proto.data_type()));
  } catch (const Error&) {
    return false;  // The importer reports it.
  }
}

// What is known of a value.
struct Flow {
  enum Stage {
    kStatic,  // The elements of the model's inputs have no part in it.
    kInput,   // They have, but it has passed no layer.
    kHidden,
    kUnbiased,    // A layer's output, to which a bias may yet be added.
    kSpread,      // Such as a standard deviation, or its reciprocal.
    kNormalized,  // Divided by a spread.
    kScores,      // A product of two computed values, as in attention.
  };
  Stage stage = kStatic;
  // Of a static value: the tensors that it is made from, and the one that it
  // is.
  std::vector<int> sources = {};
  int stored = -1;
  int layer = -1;  // The weight of the last layer before it.
  std::vector<int> operands = {};
  bool feeds_layer = false;
};

class RoleFinder {
 public:
  RoleFinder(const file::Model& model, const Functions& functions,
             TensorReader& tensors)
      : model_(model), functions_(functions), tensors_(tensors) {}

  std::vector<StoredWeight> Find() {
    Scope scope;
    for (const file::ValueInfo& input : model_.graph().input()) {
      scope.flows[input.name()] = Add({Flow::kInput});
      if (model_.ir_version() >= 4) may_be_fed_.insert(input.name());
    }
    Visit(model_.graph(), scope);
    for (size_t i = flows_.size(); i-- > 0;) {
      for (const int operand : flows_[i].operands)
        flows_[operand].feeds_layer |= flows_[i].feeds_layer;
    }
    for (const auto& [weights, result, role] : between_layers_) {
      if (flows_[result].feeds_layer) Assign(weights, role);
    }
    return std::move(weights_);
  }

 private:
  using Role = StoredWeight::Role;
  static constexpr int kAbsent = 0;  // The flow of an input that is left out.

  struct Scope {
    int Find(std::string_view name) const {
      const auto found = flows.find(name);
      if (found != flows.end()) return found->second;
      return outer ? outer->Find(name) : kAbsent;
    }

    const Scope* outer = nullptr;
    const file::Graph* graph = nullptr;  // Null within a function.
    std::unordered_map<std::string_view, int> flows = {};
  };

  int Add(Flow flow) {
    flows_.push_back(std::move(flow));
    return static_cast<int>(flows_.size()) - 1;
  }

  int AddStored(StoredWeight weight) {
    const int index = static_cast<int>(weights_.size());
    weights_.push_back(std::move(weight));
    return Add({.sources = {index}, .stored = index});
  }

  void Assign(const std::vector<int>& weights, Role role) {
    for (const int i : weights)
      weights_[i].role = std::max(weights_[i].role, role);
  }

  void Visit(const file::Graph& graph, Scope& scope) {
    const bool is_in_function = scope.outer && !scope.outer->graph;
    if (!is_in_function) scope.graph = &graph;
    for (const file::Tensor& proto : graph.initializer()) {
      scope.flows[proto.name()] =
          scope.graph && IsStoredFloat(proto)
              ? AddStored(
                    {StoredWeight::kInitializer, &proto, &graph, proto.name()})
              : kAbsent;
    }
    for (const auto* list : {&graph.value_info(), &graph.input()}) {
      for (const file::ValueInfo& info : *list) ReadMark(info, scope);
    }
    for (const file::Tensor& proto : graph.initializer())
      ReadMark(proto, scope);
    for (const file::Node& node : graph.node()) Visit(node, scope);
  }

  template <class Described>
  void ReadMark(const Described& info, const Scope& scope) {
    for (const file::Entry& entry : info.metadata_props()) {
      if (entry.key() != "pkg.torch.export.graph_signature.InputSpec.kind")
        continue;
      const int stored = flows_[scope.Find(info.name())].stored;
      if (stored < 0) continue;
      weights_[stored].mark = entry.value() == "PARAMETER"
                                  ? StoredWeight::kParameter
                                  : StoredWeight::kBuffer;
    }
  }

  void Visit(const file::Node& node, Scope& scope) {
    std::vector<int> inputs;
    for (const std::string& name : node.input())
      inputs.push_back(scope.Find(name));
    const file::Function* const function = functions_.Find(node);
    int result = function ? kAbsent : StoredBy(node, inputs, scope);
    if (result == kAbsent && scope.graph) NoteReader(node, inputs);
    if (function) return Call(*function, node, inputs, scope);
    if (result == kAbsent) {
      for (const file::Attribute& attribute : node.attribute()) {
        if (attribute.has_g()) VisitSubgraph(attribute.g(), inputs, scope);
      }
      result = Follow(node, inputs);
    }
    for (const std::string& name : node.output()) {
      if (!name.empty()) scope.flows[name] = result;
    }
  }

  void Call(const file::Function& function, const file::Node& call,
            const std::vector<int>& inputs, Scope& scope) {
    Scope own;
    for (int i = 0; i < std::min(function.input_size(), call.input_size()); ++i)
      own.flows[function.input(i)] = inputs[i];
    for (const file::Node& node : function.node()) Visit(node, own);
    for (int i = 0; i < std::min(function.output_size(), call.output_size());
         ++i)
      scope.flows[call.output(i)] = own.Find(function.output(i));
  }

  // Its outputs join the inputs of the node that holds it.
  void VisitSubgraph(const file::Graph& graph, std::vector<int>& inputs,
                     const Scope& scope) {
    Scope own = {&scope};
    const int given = Add({.stage = Flow::kHidden, .operands = inputs});
    for (const file::ValueInfo& input : graph.input())
      own.flows[input.name()] = given;
    Visit(graph, own);
    for (const file::ValueInfo& output : graph.output())
      inputs.push_back(own.Find(output.name()));
  }

  bool MayBeMerged(int weight) const {
    return weight >= 0 && weights_[weight].tensor->dims_size() > 0 &&
           !may_be_fed_.contains(weights_[weight].name);
  }

  // The tensor that a Constant or an Identity stands for, if there is one.
  int StoredBy(const file::Node& node, const std::vector<int>& inputs,
               const Scope& scope) {
    if (!scope.graph || node.output_size() != 1) return kAbsent;
    const std::string type = FullType(node);
    if (type == "Constant" && node.attribute_size() == 1) {
      const file::Tensor& proto = node.attribute(0).t();
      if (proto.dims_size() == 0 || !IsStoredFloat(proto)) return kAbsent;
      return AddStored({StoredWeight::kConstant, &proto, scope.graph,
                        node.output(0), &node});
    }
    if (type != "Identity" || inputs.size() != 1) return kAbsent;
    const int source = flows_[inputs[0]].stored;
    if (!MayBeMerged(source)) return kAbsent;
    return AddStored({StoredWeight::kIdentity, weights_[source].tensor,
                      scope.graph, node.output(0), &node, source});
  }

  // Some exporters store one tensor for all that are equal, as new biases and
  // gains are. Each layer gets its own again, and one that is applied twice
  // keeps the same. Without torch.export's notes, only a vector of equal
  // elements is taken to have been merged.
  void NoteReader(const file::Node& node, std::vector<int>& inputs) {
    int layer = LastLayer(inputs);
    for (const int input : inputs) {
      const std::vector<int>& sources = flows_[input].sources;
      if (!sources.empty() && !IsVector(*weights_[sources[0]].tensor))
        layer = sources[0];
    }
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const int source = flows_[inputs[i]].stored;
      if (source < 0) continue;
      const TorchNotes notes(node);
      const bool is_named = !notes.parameters.empty(),
                 is_bias = i == 2 || node.op_type() == "Add";
      const std::string reader =
          !is_named ? fmt::format("{} {} {}", layer, node.op_type(), i)
          : is_bias ? notes.parameters.back()
                    : notes.parameters.front();
      const auto [share, is_new] =
          shares_.try_emplace({source, reader}, inputs[i]);
      const StoredWeight first = {
          weights_[source].form, weights_[source].tensor,
          weights_[source].graph, weights_[source].name};
      if (is_new && !weights_[source].readers.empty() && MayBeMerged(source) &&
          (is_named ? IsSmall(*first.tensor)
                    : IsUniformVector(*first.tensor, tensors_))) {
        share->second = AddStored({StoredWeight::kShare, first.tensor,
                                   first.graph, first.name, nullptr, source});
        if (notes.has_call && !is_named &&
            RoleOfOperator(node).kind == OperatorRole::kNormalizes)
          weights_.back().mark = StoredWeight::kBuffer;  // The layer has none.
      }
      inputs[i] = share->second;
      StoredWeight& weight = weights_[flows_[inputs[i]].stored];
      weight.readers.emplace_back(&node, i);
      if (is_named && !notes.module.empty() && weight.readers.size() == 1 &&
          (IsNumbered(weight) || weight.form == StoredWeight::kShare)) {
        weight.alias = notes.module + (is_bias ? ".bias" : ".weight");
        named_by_module_.insert(weight.alias);
      }
    }
  }

  // torch.export merges tensors of up to 1024 elements.
  static bool IsSmall(const file::Tensor& proto) {
    double size = 1;
    for (const int64_t extent : proto.dims())
      size *= static_cast<double>(extent);
    return size <= 1024;
  }

  int LastLayer(const std::vector<int>& inputs) const {
    int latest = kAbsent;
    for (const int input : inputs) {
      if (flows_[input].layer >= 0) latest = std::max(latest, input);
    }
    return flows_[latest].layer;
  }

  int Follow(const file::Node& node, const std::vector<int>& inputs) {
    using enum OperatorRole::Kind;
    const OperatorRole& role = RoleOfOperator(node);
    if (role.kind == kExtents || inputs.empty()) return kAbsent;
    Flow result = {.layer = LastLayer(inputs), .operands = inputs};
    std::vector<Flow::Stage> computed;
    for (const int input : inputs) {
      const Flow& flow = flows_[input];
      if (flow.stage != Flow::kStatic) computed.push_back(flow.stage);
      // A weight is made from few tensors, and a long sum must stay cheap.
      const bool passes =
          role.kind >= kJoins || (role.kind != kOther && input == inputs[0]);
      if (passes && result.sources.size() < 64) {
        result.sources.insert(result.sources.end(), flow.sources.begin(),
                              flow.sources.end());
      }
    }
    for (const Flow::Stage stage : computed)
      result.stage = std::max(result.stage, std::min(stage, Flow::kHidden));
    if (role.kind >= kLooksUp) {
      FollowLayer(node, role, computed.size(), result);
    } else if (!computed.empty()) {
      FollowArithmetic(role.kind, computed, result);
    }
    if (result.stage != Flow::kStatic) result.sources.clear();
    return Add(std::move(result));
  }

  void FollowLayer(const file::Node& node, const OperatorRole& role,
                   size_t num_computed, Flow& result) {
    using enum OperatorRole::Kind;
    const std::vector<int>& inputs = result.operands;
    bool has_weight = false;
    for (const int port : role.weights) {
      if (port >= std::ssize(inputs)) break;
      for (const int i : flows_[inputs[port]].sources) {
        // Frequencies times positions, or a lookup in a list of numbers.
        const bool needs_matrix = port == 0 || node.op_type() == "Einsum";
        const bool is_vector = IsVector(*weights_[i].tensor);
        if (needs_matrix && is_vector &&
            (role.kind != kLooksUp || weights_[i].tensor->dims_size() < 2))
          continue;
        Assign({i}, role.kind == kNormalizes ? StoredWeight::kOfNormalization
                    : role.kind == kLooksUp  ? StoredWeight::kTable
                                             : StoredWeight::kOfLayer);
        if (!std::exchange(has_weight, true) &&
            weights_[i].tensor->dims_size() > 1)
          result.layer = i;
        if (port == 1) AliasAfterNode(weights_[i], node.name());
      }
    }
    if (role.kind == kLooksUp) {
      if (has_weight && num_computed > 0) result.stage = Flow::kHidden;
      return;
    }
    if (role.kind == kProduct && !has_weight && num_computed != 1) {
      result.stage = num_computed == 0 ? Flow::kStatic : Flow::kScores;
      result.sources.clear();
      return;
    }
    const size_t bias = role.weights.size() == 1 ? role.weights[0] : 2;
    const bool has_bias = bias < inputs.size() && inputs[bias] != kAbsent;
    result.stage = role.kind == kNormalizes ? Flow::kNormalized
                   : has_bias               ? Flow::kHidden
                                            : Flow::kUnbiased;
    result.feeds_layer = true;
  }

  void FollowArithmetic(OperatorRole::Kind kind,
                        const std::vector<Flow::Stage>& computed,
                        Flow& result) {
    using enum OperatorRole::Kind;
    const Flow::Stage stage = computed[0];
    if (kind == kRoot) {
      result.stage = Flow::kSpread;
    } else if (computed.size() > 1) {
      if ((kind == kMultiplies || kind == kDivides) &&
          std::ranges::count(computed, Flow::kSpread) > 0)
        result.stage = Flow::kNormalized;
      // A layer with an adapter beside it.
      if (kind == kAdds &&
          std::ranges::count(computed, Flow::kUnbiased) == std::ssize(computed))
        result.stage = Flow::kUnbiased;
    } else if (kind == kMoves || stage == Flow::kScores ||
               (stage == Flow::kSpread && kind != kOther)) {
      result.stage = stage;
    }
    const bool adds =
        kind == kAdds || (kind == kSubtracts &&
                          flows_[result.operands[0]].stage == Flow::kStatic);
    if ((!adds && kind != kMultiplies && kind != kJoins) ||
        stage == Flow::kInput || stage == Flow::kScores)
      return;

    // A layer of one output has a bias of one element. Any other single number
    // is a scale or an epsilon.
    const bool is_bias = adds && stage == Flow::kUnbiased;
    const bool has_one_output =
        is_bias && result.layer >= 0 &&
        std::ranges::count(weights_[result.layer].tensor->dims(), 1) > 0;
    const bool is_gain = kind == kMultiplies &&
                         (stage == Flow::kNormalized || stage == Flow::kSpread);
    std::vector<int> weights = result.sources;
    std::erase_if(weights, [&](int i) {
      const file::Tensor& proto = *weights_[i].tensor;
      const bool is_single =
          std::ranges::count(proto.dims(), 1) == proto.dims_size();
      return (is_single && !has_one_output) ||
             (kind == kMultiplies && !is_gain && !IsVector(proto));
    });
    if (weights.empty()) return;
    const Role role = IsVector(*weights_[weights[0]].tensor)
                          ? StoredWeight::kOfLayer
                          : StoredWeight::kTable;
    if (is_bias || is_gain || (adds && stage == Flow::kNormalized)) {
      Assign(weights, role);
      if (is_gain) result.stage = stage;  // A shift may follow.
      if (is_bias && result.layer >= 0)
        AliasAfterBias(weights_[result.layer], weights_[weights[0]].name);
    } else {
      // After the last layer they undo a standardisation, or place boxes.
      between_layers_.emplace_back(std::move(weights), flows_.size(), role);
    }
  }

  // PyTorch's exporters transpose a Linear's weight, and number the result.
  static bool IsNumbered(const StoredWeight& weight) {
    return weight.name.starts_with("onnx::") || weight.name.starts_with("val_");
  }

  // "/encoder/fc/MatMul" gives "encoder.fc.weight".
  static void AliasAfterNode(StoredWeight& weight, const std::string& node) {
    const size_t end = node.rfind('/');
    if (!IsNumbered(weight) || !node.starts_with('/') || end == 0) return;
    weight.alias = node.substr(1, end) + "weight";
    std::ranges::replace(weight.alias, '/', '.');
  }

  void AliasAfterBias(StoredWeight& weight, const std::string& bias) const {
    if (IsNumbered(weight) && bias.ends_with(".bias") &&
        !named_by_module_.contains(weight.alias))
      weight.alias = bias.substr(0, bias.size() - 4) + "weight";
  }

  const file::Model& model_;
  const Functions& functions_;
  TensorReader& tensors_;
  std::set<std::string_view> may_be_fed_;
  std::vector<StoredWeight> weights_;
  std::vector<Flow> flows_ = {Flow()};  // Each comes after its operands.
  // By source and kind of reader: the flow that it reads.
  std::map<std::pair<int, std::string>, int> shares_;
  std::set<std::string> named_by_module_;  // Aliases.
  // Weights that have a role if the flow that they go into feeds a layer.
  std::vector<std::tuple<std::vector<int>, size_t, Role>> between_layers_;
};

}  // namespace

std::vector<StoredWeight> ListStoredWeights(const file::Model& model,
                                            const Functions& functions,
                                            TensorReader& tensors) {
  return RoleFinder(model, functions, tensors).Find();
}

}  // namespace doppio::onnx
