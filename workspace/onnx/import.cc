#include "doppio/workspace/onnx/import.h"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <unordered_map>
#include <unordered_set>

#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/onnx/narrow_types.h"
#include "doppio/workspace/onnx/source_node.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio {
namespace onnx {
namespace {

constexpr int64_t kNewestOpset = 26;

bool IsStandard(const std::string& domain) {
  return domain.empty() || domain == "ai.onnx";
}

std::string FullType(const file::Node& node) {
  return IsStandard(node.domain()) ? node.op_type()
                                   : node.domain() + "." + node.op_type();
}

const Translations::Entry* TranslationOf(const file::Node& node) {
  static const Translations& table = *[] {
    auto* all = new Translations;
    for (const auto add :
         {AddAttention,   AddClassical,    AddControlFlow,   AddEinsum,
          AddElementwise, AddIndexing,     AddNormalization, AddPad,
          AddProducts,    AddQuantized,    AddRecurrent,     AddReductions,
          AddResize,      AddRunning,      AddScatter,       AddShapes,
          AddSignal,      AddTransformers, AddVision,        AddWindows}) {
      add(*all);
    }
    return all;
  }();
  return table.Find(FullType(node));
}

int64_t OpsetOf(const file::Model& model) {
  for (const auto& set : model.opset_import()) {
    if (!IsStandard(set.domain())) continue;
    DOPPIO_ENFORCE(set.version() >= 1 && set.version() <= kNewestOpset,
                   "its opset is {}, and the newest that Doppio knows is {}",
                   set.version(), kNewestOpset);
    return set.version();
  }
  return 0;
}

DType PortType(const file::ValueInfo& port) {
  DOPPIO_ENFORCE(port.type().has_tensor_type(), "only tensors are supported");
  return ElementType(port.type().tensor_type().elem_type());
}

// It recurses as deep as graphs are nested, which protobuf limits.
void AddUnsupported(const file::Graph& graph, std::set<std::string>& types) {
  for (const file::Node& node : graph.node()) {
    if (!TranslationOf(node)) types.insert(FullType(node));
    for (const file::Attribute& attribute : node.attribute())
      AddUnsupported(attribute.g(), types);
  }
}

class Importer {
 public:
  Importer(file::Model& model, TensorReader& tensors)
      : model_(model),
        graph_(*model.mutable_graph()),
        context_{OpsetOf(model), tensors} {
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
        if (extents == context_.declared.end() ||
            (ports == &graph_.input() && value->tensor) ||
            !seen.insert(port.name()).second)
          continue;
        Declaration& declared = *net.add_declaration();
        declared.set_name(port.name());
        declared.set_data_type(
            static_cast<TensorProto::DataType>(ToDataType(value->dtype)));
        for (const int64_t extent : extents->second)
          declared.add_dims(std::max<int64_t>(extent, -1));
      }
    }
  }

  void Try(const std::string& place, const std::function<void()>& body) {
    try {
      body();
    } catch (const Error& error) {
      mistakes_.Add(outer_place_ + place, error);
    }
  }

  void Define(const std::string& name, RankedValue value) {
    DOPPIO_ENFORCE(!name.empty(), "it has no name");
    DOPPIO_ENFORCE(values_.emplace(name, value).second,
                   "\"{}\" is defined twice", name);
    if (value->name.empty()) value->name = name;
  }

  RankedValue Lookup(const std::string& name) const {
    const auto found = values_.find(name);
    DOPPIO_ENFORCE(found != values_.end(), "nothing before it defines \"{}\"",
                   name);
    return found->second;
  }

  void ListUnsupported() {
    std::set<std::string> types;
    AddUnsupported(graph_, types);
    if (!types.empty()) {
      mistakes_.Add("these operators are not supported: " +
                    Join({types.begin(), types.end()}));
    }
  }

  void ReadDeclarations(const file::Graph& graph) {
    for (const auto* list :
         {&graph.value_info(), &graph.output(), &graph.input()}) {
      for (const file::ValueInfo& info : *list) {
        if (!info.type().tensor_type().has_shape()) continue;
        Ints extents;
        for (const auto& dim : info.type().tensor_type().shape().dim()) {
          extents.push_back(dim.has_dim_value() ? dim.dim_value() : -1);
        }
        context_.declared[info.name()] = std::move(extents);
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
      Tensor tensor = context_.tensors.Read(proto);
      const bool is_weight =
          is_default ||
          (IsFloat(tensor.dtype()) ? tensor.shape().rank() > 0
                                   : tensor.size() > ImportedGraph::kSmall);
      Define(name, is_weight ? context_.graph.Weight(std::move(tensor))
                             : context_.graph.Constant(std::move(tensor)));
    });
    values_.emplace(name, nullptr);
  }

  // The names that a subgraph defines are its own, and hide those outside.
  class Scope {
   public:
    Scope(Importer& importer, const file::Graph& graph, std::string_view name)
        : importer_(importer), outer_place_(importer.outer_place_) {
      importer.outer_place_ += fmt::format("{}: {}: ", importer.place_, name);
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
    const Scope scope(*this, graph, name);
    ReadDeclarations(graph);
    for (int i = 0; i < graph.input_size(); ++i)
      Define(graph.input(i).name(), inputs[i]);
    for (const file::Tensor& proto : graph.initializer()) {
      ReadInitializer(proto, false);
      // All weights are the whole net's, and two subgraphs may share a name.
      const RankedValue value = values_[proto.name()];
      for (int i = 2; value && !names_.insert(value->name).second; ++i)
        value->name = fmt::format("{}/{}", proto.name(), i);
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
        const DType dtype = PortType(input);
        const auto& type = input.type().tensor_type();
        DOPPIO_ENFORCE(type.has_shape(), "its rank must be declared");
        Define(input.name(),
               context_.graph.Input({dtype, type.shape().dim_size()}));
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
        node.name().empty() ? "" : " \"" + node.name() + "\"";
    const std::string place = place_ =
        fmt::format("node {} {}{}", index, node.op_type(), label);
    Try(place, [&] {
      const Translations::Entry* const entry = TranslationOf(node);
      if (!entry) return;
      DOPPIO_ENFORCE(context_.opset > 0, "the model names no opset");
      DOPPIO_ENFORCE(node.output_size() > 0, "it has no outputs");
      RankedValues inputs;
      for (const std::string& name : node.input()) {
        inputs.push_back(name.empty() ? nullptr : Lookup(name));
        if (!name.empty() && !inputs.back()) return;
      }
      context_.graph.SetStem(node.output(0));
      SourceNode source(node, std::move(inputs), context_);
      const RankedValues results =
          entry->is_exact
              ? entry->translate(source)
              : TranslateWidened(FullType(node), entry->translate, source);
      source.EnforceAllRead();
      for (int i = 0; i < node.output_size(); ++i) {
        if (!source.Wants(i)) continue;
        DOPPIO_ENFORCE(i < std::ssize(results), "output {} is not supported",
                       i);
        Define(node.output(i), results[i]);
      }
    });
    for (const std::string& name : node.output())
      values_.emplace(name, nullptr);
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
        if (value && output.has_type()) PortType(output);
        outputs.emplace_back(output.name(), value);
      });
    }
    return outputs;
  }

  const file::Model& model_;
  file::Graph& graph_;
  ImportContext context_;
  // Null for what depends on a mistake that has been reported.
  std::unordered_map<std::string, RankedValue> values_;
  // Of the outermost graph's values, and of all initializers.
  std::set<std::string> names_;
  // For messages: the node under way, and those whose subgraphs it is in.
  std::string place_, outer_place_;
  Mistakes mistakes_;
};

file::Model Parse(std::string_view bytes) {
  file::Model model;
  DOPPIO_ENFORCE(
      bytes.size() <= INT_MAX &&
          model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
          model.has_graph(),
      "this is not an ONNX model, or it is cut short");
  return model;
}

}  // namespace
}  // namespace onnx

NetAndWeights ReadOnnx(const std::string& path) {
  std::string bytes = ReadFile(path, INT_MAX);
  return InContext(path, [&] {
    onnx::file::Model model = onnx::Parse(bytes);
    std::string().swap(bytes);
    onnx::TensorReader tensors(std::filesystem::path(path).parent_path() / ".");
    return onnx::Importer(model, tensors).Import();
  });
}

NetAndWeights ParseOnnx(std::string_view bytes) {
  onnx::file::Model model = onnx::Parse(bytes);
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
