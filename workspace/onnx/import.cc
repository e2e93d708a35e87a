#include "doppio/workspace/onnx/import.h"

#include <google/protobuf/arena.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "doppio/core/internal/text.h"
#include "doppio/core/sys/page_heap.h"
#include "doppio/core/sys/thread_pool.h"
#include "doppio/workspace/io/model_notes.h"
#include "doppio/workspace/onnx/functions.h"
#include "doppio/workspace/onnx/imported_weights.h"
#include "doppio/workspace/onnx/model_file.h"
#include "doppio/workspace/onnx/tensors.h"
#include "doppio/workspace/onnx/translate_node.h"

namespace doppio {
namespace onnx {
namespace {

constexpr int64_t kNewestOpset = 26;
// Of those that go into the place or the name of all that a node expands to.
constexpr size_t kLongestRepeatedName = 256;

// 0 if there is none for the standard domain.
template <class OperatorSets>
int64_t OpsetOf(const OperatorSets& sets) {
  for (const auto& set : sets) {
    if (!FullType(set.domain(), "").empty()) continue;
    DOPPIO_ENFORCE(set.version() >= 1 && set.version() <= kNewestOpset,
                   "its opset is {}, and the newest that Doppio knows is {}",
                   set.version(), kNewestOpset);
    return set.version();
  }
  return 0;
}

const file::ValueInfo::TensorType& TensorTypeOf(const file::ValueInfo& port) {
  DOPPIO_ENFORCE(port.type().has_tensor_type(), "only tensors are supported");
  return port.type().tensor_type();
}

class Importer {
 public:
  Importer(file::Model& model, TensorReader& tensors)
      : model_(model),
        graph_(*model.mutable_graph()),
        functions_(model),
        context_{OpsetOf(model.opset_import()), tensors},
        weights_(model, functions_, tensors, context_.graph) {
    context_.translate = std::bind_front(&Importer::TranslateSubgraph, this);
  }

  NetAndWeights Import() {
    ListUnsupported();
    ReadDeclarations(graph_);
    ReadInitializers();
    const std::vector<std::string> inputs = ReadInputs();
    for (const auto& [name, value] : values_) names_.insert(name);
    for (const file::Node& node : graph_.node())
      names_.insert(node.output().begin(), node.output().end());
    TranslateNodes(graph_);
    const auto outputs = ReadOutputs();
    mistakes_.ThrowIfAny();

    NetAndWeights result = context_.graph.Finish(outputs, std::move(names_));
    if (!graph_.name().empty()) result.net.set_name(graph_.name());
    for (const std::string& name : inputs) result.net.add_external_input(name);
    for (const auto& [name, tensor] : result.weights)
      result.net.add_external_input(name);
    Declare(result.net);
    weights_.Describe(result);
    for (const file::Entry& entry : model_.metadata_props()) {
      if (!io::IsNote(entry.key())) continue;
      const std::string& text = entry.value();
      result.weights.emplace_back(
          entry.key(),
          Tensor::Of<uint8_t>({std::ssize(text)}, {text.begin(), text.end()}));
    }
    return result;
  }

 private:
  // Of the inputs and outputs whose shapes the file gives.
  void Declare(NetDef& net) const {
    std::set<std::string> seen;
    for (const auto* ports : {&graph_.input(), &graph_.output()}) {
      for (const file::ValueInfo& port : *ports) {
        const auto extents = context_.declared.find(port.name());
        const RankedValue value = Lookup(port.name());
        if (extents == context_.declared.end() || value->rank_varies ||
            (ports == &graph_.input() && value->tensor) ||
            !seen.insert(port.name()).second)
          continue;
        Declaration& declared = *net.add_declaration();
        declared.set_name(port.name());
        declared.set_data_type(
            static_cast<TensorProto::DataType>(ToDataType(value->dtype)));
        declared.mutable_dims()->Add(extents->second.begin(),
                                     extents->second.end());
      }
    }
  }

  void Try(const std::string& place, const std::function<void()>& body) {
    try {
      body();
    } catch (const Error& error) {
      context_.graph.EnforceNotTooLarge();  // That ends the import.
      mistakes_.Add(outer_place_ + place,
                    error.code() == kLack ? Error(error.what()) : error);
    }
  }

  void Define(const std::string& name, RankedValue value) {
    DOPPIO_ENFORCE(!name.empty(), "it has no name");
    DOPPIO_ENFORCE(values_.emplace(name, value).second,
                   "\"{}\" is defined twice", name);
    if (!value || !value->name.empty()) return;
    // What a function or a known branch computes lands in the graph around it.
    if (outer_place_.empty() || value->is_weight ||
        (calls_ == 0 && names_.insert(name).second))
      value->name = name;
  }

  // All weights are the whole net's, and two subgraphs may share a name.
  void NameWeight(RankedValue weight, const std::string& name) {
    int& number = suffixes_.try_emplace(name, 1).first->second;
    weight->name = name;
    while (!names_.insert(weight->name).second)
      weight->name = fmt::format("{}/{}", name, ++number);
  }

  RankedValue Lookup(const std::string& name) const {
    const auto found = values_.find(name);
    DOPPIO_ENFORCE(found != values_.end(), "nothing before it defines \"{}\"",
                   name);
    return found->second;
  }

  void ListUnsupported() {
    std::set<std::string> types;
    for (const file::Node* node : functions_.used_nodes()) {
      if (!functions_.Find(*node) && !AllTranslations().Find(FullType(*node)))
        types.insert(FullType(*node));
    }
    if (!types.empty()) {
      mistakes_.Add("these operators are not supported: " +
                    Join({types.begin(), types.end()}));
    }
  }

  void ReadDeclarations(const file::Graph& graph) {
    for (const auto* list :
         {&graph.value_info(), &graph.output(), &graph.input()}) {
      for (const file::ValueInfo& info : *list) {
        if (info.type().tensor_type().has_shape())
          context_.declared[info.name()] =
              DeclaredExtents(info.type().tensor_type());
      }
    }
  }

  void ReadInitializers() {
    DOPPIO_ENFORCE(graph_.sparse_initializer().empty(),
                   "sparse initializers are not supported");
    // From version 4 on, an initializer that is an input too is a default.
    std::set<std::string> defaults;
    if (model_.ir_version() >= 4) {
      for (const file::ValueInfo& input : graph_.input())
        defaults.insert(input.name());
    }
    for (file::Tensor& proto : *graph_.mutable_initializer()) {
      ReadInitializer(proto, defaults.contains(proto.name()));
      std::string().swap(*proto.mutable_raw_data());
    }
  }

  void ReadInitializer(const file::Tensor& proto, bool is_default) {
    const std::string& name = proto.name();
    Try(fmt::format("initializer \"{}\"", name), [&] {
      Define(name, weights_.Initializer(proto, is_default));
      values_[name]->is_input = is_default;
    });
    values_.emplace(name, nullptr);
  }

  // The names that a subgraph defines are its own, and hide those outside.
  class Scope {
   public:
    Scope(Importer& importer, const file::Graph& graph, std::string_view name)
        : importer_(importer), outer_place_(importer.outer_place_) {
      importer.outer_place_ += fmt::format("{}: {:.{}}: ", importer.place_,
                                           name, kLongestRepeatedName);
      for (const auto& input : graph.input()) Hide(input.name());
      for (const auto& tensor : graph.initializer()) Hide(tensor.name());
      for (const file::Node& node : graph.node()) {
        for (const std::string& output : node.output()) Hide(output);
      }
    }
    ~Scope() {
      for (const std::string& name : names_) {
        importer_.values_.erase(name);
        importer_.context_.declared.erase(name);
      }
      importer_.values_.merge(values_);
      importer_.context_.declared.merge(declared_);
      importer_.outer_place_.swap(outer_place_);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    void Hide(const std::string& name) {
      names_.push_back(name);
      values_.insert(importer_.values_.extract(name));
      declared_.insert(importer_.context_.declared.extract(name));
    }

    Importer& importer_;
    std::string outer_place_;
    std::vector<std::string> names_;
    std::unordered_map<std::string, RankedValue> values_;
    std::map<std::string, Ints> declared_;
  };

  // What a call sets aside.
  class Frame {
   public:
    Frame(Importer& importer, int64_t opset)
        : importer_(importer),
          opset_(opset > 0 ? opset : importer.context_.opset),
          outer_place_(importer.outer_place_ + importer.place_ + ": ") {
      Swap();
      ++importer.calls_;
    }
    ~Frame() {
      Swap();
      --importer_.calls_;
    }
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;

   private:
    void Swap() {
      std::swap(importer_.context_.opset, opset_);
      importer_.outer_place_.swap(outer_place_);
      importer_.values_.swap(values_);
      importer_.context_.declared.swap(declared_);
    }

    Importer& importer_;
    int64_t opset_;
    std::string outer_place_;
    std::unordered_map<std::string, RankedValue> values_;
    std::map<std::string, Ints> declared_;
  };

  RankedValues TranslateSubgraph(const file::Graph& graph,
                                 const RankedValues& inputs,
                                 std::string_view name) {
    DOPPIO_ENFORCE(graph.input_size() == std::ssize(inputs),
                   "{} has {} inputs, but gets {}", name, graph.input_size(),
                   inputs.size());
    DOPPIO_ENFORCE(!graph.output().empty(), "{} has no outputs", name);
    DOPPIO_ENFORCE(graph.sparse_initializer().empty(),
                   "sparse initializers are not supported");
    const std::string place = place_;
    visited_->insert(&graph);
    const Scope scope(*this, graph, name);
    ReadDeclarations(graph);
    for (int i = 0; i < graph.input_size(); ++i)
      Define(graph.input(i).name(), inputs[i]);
    for (const file::Tensor& proto : graph.initializer()) {
      ReadInitializer(proto, false);
      const RankedValue value = values_[proto.name()];
      if (value && value->is_weight) NameWeight(value, proto.name());
    }
    TranslateNodes(graph);
    place_ = place;
    RankedValues outputs;
    for (const file::ValueInfo& output : graph.output()) {
      DOPPIO_ENFORCE(outputs.emplace_back(Lookup(output.name())),
                     "its {} cannot be translated", name);
    }
    return outputs;
  }

  std::vector<std::string> ReadInputs() {
    std::vector<std::string> names;
    for (const file::ValueInfo& input : graph_.input()) {
      if (values_.contains(input.name())) continue;
      Try(fmt::format("input \"{}\"", input.name()), [&] {
        const auto& type = TensorTypeOf(input);
        const DType dtype = ElementType(type.elem_type());
        DOPPIO_ENFORCE(type.has_shape(), "its rank must be declared");
        const RankedValue value =
            context_.graph.Input({dtype, type.shape().dim_size()});
        value->is_input = true;
        value->declared = DeclaredExtents(type);
        Define(input.name(), value);
      });
      values_.emplace(input.name(), nullptr);
      names.push_back(input.name());
    }
    return names;
  }

  void TranslateNodes(const file::Graph& graph) {
    for (int i = 0; i < graph.node_size(); ++i) Translate(graph.node(i), i);
  }

  void Translate(const file::Node& node, int index) {
    const std::string label =
        node.name().empty()
            ? ""
            : fmt::format(" \"{:.{}}\"", node.name(), kLongestRepeatedName);
    const std::string place = place_ = fmt::format(
        "node {} {:.{}}{}", index, node.op_type(), kLongestRepeatedName, label);
    std::set<const file::Graph*> visited;
    auto* const outer_visited = std::exchange(visited_, &visited);
    bool is_translated = false;
    Try(place, [&] {
      DOPPIO_ENFORCE(node.output_size() > 0, "it has no outputs");
      RankedValues inputs;
      for (const std::string& name : node.input()) {
        const RankedValue own = weights_.ShareOf(
            node, inputs.size(), std::bind_front(&Importer::NameWeight, this));
        inputs.push_back(own || name.empty() ? own : Lookup(name));
      }
      if (const RankedValue weight = weights_.OutputOf(node)) {
        Define(node.output(0), weight);
        if (!outer_place_.empty()) NameWeight(weight, node.output(0));
        return;
      }
      if (calls_ == 0 && node.output(0).size() <= kLongestRepeatedName)
        context_.graph.SetStem(node.output(0));
      const file::Function* const function = functions_.Find(node);
      const RankedValues results = function
                                       ? Call(*function, node, inputs)
                                       : TranslateNode(node, inputs, context_);
      for (int i = 0;
           i < std::min<int64_t>(node.output_size(), std::ssize(results));
           ++i) {
        if (!node.output(i).empty()) Define(node.output(i), results[i]);
      }
      is_translated = !results.empty();
    });
    // What its subgraphs lack belongs in the same error.
    for (const file::Attribute& attribute : node.attribute()) {
      const file::Graph& graph = attribute.g();
      if (is_translated || !attribute.has_g() || visited.contains(&graph))
        continue;
      place_ = place;
      try {
        TranslateSubgraph(graph, RankedValues(graph.input_size()),
                          attribute.name());
      } catch (const Error&) {
        context_.graph.EnforceNotTooLarge();
        continue;  // Its outputs depend on the inputs that it did not get.
      }
    }
    visited_ = outer_visited;
    for (const std::string& name : node.output())
      values_.emplace(name, nullptr);
  }

  // A function sees no names but its own.
  RankedValues Call(const file::Function& function, const file::Node& call,
                    const RankedValues& inputs) {
    DOPPIO_ENFORCE(call.input_size() <= function.input_size() &&
                       call.output_size() <= function.output_size(),
                   "the function has only {} inputs and {} outputs",
                   function.input_size(), function.output_size());
    const file::Graph body = functions_.Body(function, call);
    const Frame frame(*this, OpsetOf(function.opset_import()));
    for (int i = 0; i < call.input_size(); ++i) {
      if (!call.input(i).empty()) Define(function.input(i), inputs[i]);
    }
    TranslateNodes(body);
    RankedValues outputs;
    for (int i = 0; i < call.output_size(); ++i)
      outputs.push_back(call.output(i).empty() ? nullptr
                                               : Lookup(function.output(i)));
    return outputs;
  }

  std::vector<std::pair<std::string, RankedValue>> ReadOutputs() {
    DOPPIO_ENFORCE(!graph_.output().empty(), "it has no outputs");
    std::vector<std::pair<std::string, RankedValue>> outputs;
    std::set<std::string> seen;
    for (const file::ValueInfo& output : graph_.output()) {
      if (!seen.insert(output.name()).second) continue;
      Try(fmt::format("output \"{}\"", output.name()), [&] {
        DOPPIO_ENFORCE(!output.name().empty(), "it has no name");
        const RankedValue value = Lookup(output.name());
        // ZipMap gives a tensor in place of its maps.
        if (output.has_type() &&
            !output.type().sequence_type().elem_type().has_map_type())
          ElementType(TensorTypeOf(output).elem_type());
        DOPPIO_ENFORCE(!value || !value->sequence,
                       "only tensors are supported");
        outputs.emplace_back(output.name(), value);
      });
    }
    return outputs;
  }

  const file::Model& model_;
  file::Graph& graph_;
  Functions functions_;
  ImportContext context_;
  ImportedWeights weights_;
  // Null for what depends on a mistake that has been reported.
  std::unordered_map<std::string, RankedValue> values_;
  // Those that values have, or that the outermost graph's will have.
  std::set<std::string> names_;
  std::map<std::string, int> suffixes_;  // The last that each name has had.
  // For messages: the node under way, and those whose subgraphs it is in.
  std::string place_, outer_place_;
  int calls_ = 0;  // The functions that it is in.
  std::set<const file::Graph*>* visited_ = nullptr;  // Its subgraphs so far.
  Mistakes mistakes_;
};

}  // namespace
}  // namespace onnx

NetAndWeights ReadOnnx(const std::string& path, int threads) {
  return InContext(path, [&] {
    google::protobuf::Arena arena;  // A large model has 100,000 messages.
    auto& model =
        *google::protobuf::Arena::CreateMessage<onnx::file::Model>(&arena);
    onnx::TensorReader tensors = onnx::ReadModel(path, model);
    tensors.Preload(model.graph(), threads > 0 ? threads : AvailableThreads());
    return onnx::Importer(model, tensors).Import();
  });
}

NetAndWeights ParseOnnx(std::string_view bytes) {
  const WeightMemoryScope scope;
  onnx::file::Model model;
  onnx::ParseModel(bytes, model);
  onnx::TensorReader tensors;
  return onnx::Importer(model, tensors).Import();
}

void EnforceTakesWeights(const NetAndWeights& model,
                         const NamedTensors& weights) {
  if (model.weights.empty()) return;
  const std::vector<std::string> names(model.net.external_input().begin(),
                                       model.net.external_input().end());
  const std::unordered_set<std::string_view> known(names.begin(), names.end());
  for (const auto& [name, tensor] : weights) {
    DOPPIO_ENFORCE(name.starts_with("doppio/") || known.contains(name),
                   "the model has no weight \"{}\"{}", name,
                   Suggestion(name, names));
  }
}

}  // namespace doppio
