// MatMul and Gemm become ONNX Runtime's MatMulNBits, and Gather becomes its
// GatherBlockQuantized.

#include <algorithm>
#include <climits>
#include <map>
#include <set>
#include <utility>

#include "doppio/core/sys/thread_pool.h"
#include "doppio/workspace/onnx/functions.h"
#include "doppio/workspace/onnx/model_file.h"
#include "doppio/workspace/transform/net_layers.h"
#include "doppio/workspace/transform/onnx_editing.h"
#include "doppio/workspace/transform/quantize_formats.h"
#include "doppio/workspace/transform/weight_quantizer.h"

namespace doppio::transform {
namespace {

constexpr char kContribDomain[] = "com.microsoft";

class OnnxRewrite {
 public:
  OnnxRewrite(file::Model& model, const QuantizeOptions& options)
      : model_(model),
        options_(options),
        quantizer_(options, NamesOfValues(model)) {
    for (const file::Function& function : model.functions())
      functions_.insert(onnx::FullType(function.domain(), function.name()));
  }

  void Run(Quantization& report) {
    file::Graph& graph = *model_.mutable_graph();
    FindReaders(graph, {});
    quantizer_.Run(report);
    for (const Form& form : quantizer_.forms()) AddInitializers(form);
    ForGraphs(model_, std::bind_front(&OnnxRewrite::Rewrite, this));
    if (std::ranges::count(model_.opset_import(), kContribDomain,
                           &file::Model::OperatorSet::domain) == 0) {
      model_.add_opset_import()->set_domain(kContribDomain);
      model_.mutable_opset_import()->rbegin()->set_version(1);
    }
  }

 private:
  using Weight = WeightQuantizer::Weight;
  using Form = WeightQuantizer::Form;
  // A value that is a weight, or its transpose.
  struct Alias {
    Weight* weight;
    bool transposed = false;
  };
  using Scope = std::map<std::string, Alias>;
  struct Replacement {
    const WeightQuantizer::Reader* reader;
    bool has_plain_bias;  // A Gemm's C is a weight with one for each column.
  };

  void Define(file::Graph& graph, const std::string& name, Alias alias,
              Scope& scope) {
    scope[name] = alias;
    aliases_[&graph][name] = alias.weight;
  }

  void AddWeight(file::Graph& graph, const std::string& name,
                 const file::Tensor& proto, Scope& scope) {
    const TensorType type = {
        onnx::ElementType(proto.data_type()),
        Shape(std::vector<int64_t>(proto.dims().begin(), proto.dims().end()))};
    const auto read = [&proto] { return onnx::TensorReader().Read(proto); };
    Define(graph, name, {&quantizer_.Add({name, type, read, &graph})}, scope);
  }

  // Returns the input that it may read in quantised form, or else -1.
  int FindReader(file::Graph& graph, const file::Node& node, Scope& scope) {
    const std::string type = onnx::FullType(node);
    if (functions_.contains(type) || node.output_size() != 1) return -1;
    if (type == "Constant" && AttributeOf(node, "value").has_t())
      AddWeight(graph, node.output(0), AttributeOf(node, "value").t(), scope);
    const int port = type == "MatMul" || type == "Gemm" ? 1 : 0;
    const auto found =
        port < node.input_size() ? scope.find(node.input(port)) : scope.end();
    if (found == scope.end() || found->second.weight->type.shape.rank() != 2)
      return -1;
    auto [weight, transposed] = found->second;
    if (type == "Identity" || type == "Transpose") {
      const auto& order = AttributeOf(node, "perm").ints();
      transposed ^= type == "Transpose" && (order.empty() || order[0] % 2 != 0);
      Define(graph, node.output(0), {weight, transposed}, scope);
      return port;
    }
    const bool is_table = type == "Gather" && node.input_size() == 2 &&
                          AttributeOf(node, "axis").i() % 2 == 0;
    if (!is_table && port == 0) return -1;
    // An output's weights are a column of what a product reads.
    if (!is_table && AttributeOf(node, "transB").i() == 0) transposed ^= true;
    const Shape& shape = weight->type.shape;
    const auto bias =
        node.input_size() > 2 ? scope.find(node.input(2)) : scope.end();
    replacements_[&node] = {
        &weight->AddReader(shape, transposed, is_table),
        bias != scope.end() &&
            bias->second.weight->type.shape == Shape{shape[transposed]}};
    return port;
  }

  void FindReaders(file::Graph& graph, Scope scope) {
    const auto keep = [&](const std::string& name) {
      if (const auto found = scope.find(name); found != scope.end())
        found->second.weight->has_other_reader = true;
    };
    for (const file::ValueInfo& input : graph.input())
      scope.erase(input.name());
    for (const file::Tensor& proto : graph.initializer())
      AddWeight(graph, proto.name(), proto, scope);
    // What a subgraph is given takes the place of its initializer.
    for (const file::ValueInfo& input : graph.input()) {
      if (&graph != &model_.graph()) keep(input.name());
    }
    for (file::Node& node : *graph.mutable_node()) {
      for (file::Attribute& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) FindReaders(*attribute.mutable_g(), scope);
      }
      // An output may hide a name of the graph around this one.
      for (const std::string& output : node.output()) {
        keep(output);
        scope.erase(output);
      }
      const int port = FindReader(graph, node, scope);
      for (int i = 0; i < node.input_size(); ++i) {
        if (i != port) keep(node.input(i));
      }
    }
    for (const file::ValueInfo& output : graph.output()) keep(output.name());
  }

  void AddInitializers(const Form& form) {
    auto& graph = *static_cast<file::Graph*>(form.owner);
    const auto& [numbers, scales, size, error] = form.matrix;
    AddInitializer(
        model_, graph, form.numbers_name, numbers,
        form.serves_product
            ? scales.shape().Append(options_.block_size * options_.bits / 8)
            : numbers.shape());
    AddInitializer(model_, graph, form.scales_name, scales, scales.shape());
  }

  // Appends the nodes that take one node's place.
  class Writer {
   public:
    Writer(OnnxRewrite& rewrite, file::Graph& graph, const file::Node& old)
        : rewrite_(rewrite), graph_(graph), old_(old) {}

    std::string Constant(const Tensor& tensor) {
      std::string name = NewName();
      AddInitializer(rewrite_.model_, graph_, name, tensor, tensor.shape());
      return name;
    }

    std::string Op(const char* type, const std::vector<std::string>& inputs) {
      return Connect(*graph_.add_node(), type, inputs);
    }

    // It keeps the old node's name, documentation and metadata.
    std::string Contrib(const char* type,
                        const std::vector<std::string>& inputs,
                        std::vector<std::pair<const char*, int64_t>> numbers) {
      file::Node& node = *graph_.add_node() = old_;
      node.set_domain(kContribDomain);
      node.clear_attribute();
      numbers.emplace_back("bits", rewrite_.options_.bits);
      numbers.emplace_back("block_size", rewrite_.options_.block_size);
      for (const auto& [name, number] : numbers) {
        constexpr int kInteger = 2;
        file::Attribute& attribute = *node.add_attribute();
        attribute.set_name(name);
        attribute.set_type(kInteger);
        attribute.set_i(number);
      }
      return Connect(node, type, inputs);
    }

    void Finish() {
      graph_.mutable_node()->rbegin()->set_output(0, old_.output(0));
    }

   private:
    std::string NewName() {
      return rewrite_.quantizer_.NewName(
          fmt::format("{}/{}", old_.output(0), ++count_));
    }

    std::string Connect(file::Node& node, const char* type,
                        const std::vector<std::string>& inputs) {
      node.set_op_type(type);
      node.mutable_input()->Assign(inputs.begin(), inputs.end());
      node.clear_output();
      node.add_output(NewName());
      return node.output(0);
    }

    OnnxRewrite& rewrite_;
    file::Graph& graph_;
    const file::Node& old_;
    int count_ = 0;
  };

  static void WriteGather(Writer& w, const file::Node& old, const Form& form) {
    std::string table = form.numbers_name;
    if (form.serves_product) {
      const Shape& flat = form.matrix.numbers.shape();
      table = w.Op(
          "Reshape",
          {table, w.Constant(Tensor::Of<int64_t>({2}, {flat[0], flat[1]}))});
    }
    w.Contrib("GatherBlockQuantized", {table, old.input(1), form.scales_name},
              {{"gather_axis", 0}, {"quantize_axis", 1}});
  }

  // Y = alpha A B + beta C, where a MatMul has only A and B.
  void WriteProduct(Writer& w, const file::Node& old, const Form& form,
                    bool has_plain_bias) const {
    const auto scaled = [&](const std::string& x, float factor) {
      if (factor == 1) return x;
      return w.Op("Mul", {x, w.Constant(Tensor::Scalar(factor).Cast(
                                 form.matrix.scales.dtype()))});
    };
    const float alpha = FactorOf(old, "alpha"), beta = FactorOf(old, "beta");
    std::string c = old.input_size() > 2 && beta != 0 ? old.input(2) : "";
    std::vector<std::string> inputs = {AttributeOf(old, "transA").i() != 0
                                           ? w.Op("Transpose", {old.input(0)})
                                           : old.input(0),
                                       form.numbers_name, form.scales_name};
    if (has_plain_bias && alpha == 1 && beta == 1)
      inputs.insert(inputs.end(), {"", "", std::exchange(c, "")});
    // Level 4 allows the activations to be rounded to 8 bits too.
    const std::string y = scaled(
        w.Contrib("MatMulNBits", inputs,
                  {{"K", form.length},
                   {"N", form.matrix.numbers.shape()[0]},
                   {"accuracy_level", options_.exact_activations ? 0 : 4}}),
        alpha);
    if (!c.empty()) w.Op("Add", {y, scaled(c, beta)});
  }

  void Rewrite(file::Graph& graph) {
    const std::map<std::string, const Weight*>& aliases = aliases_[&graph];
    const auto is_gone = [&](const std::string& name) {
      const auto found = aliases.find(name);
      return found != aliases.end() && found->second->is_quantized;
    };
    // Subgraphs keep their addresses, since moving a node moves only pointers.
    NodeList old_nodes = std::move(*graph.mutable_node());
    for (file::Node& old : old_nodes) {
      const auto entry = replacements_.extract(&old);
      const Form* const form = entry ? entry.mapped().reader->form : nullptr;
      if (!form) {
        if (old.output_size() != 1 || !is_gone(old.output(0)))
          *graph.add_node() = std::move(old);
        continue;
      }
      Writer writer(*this, graph, old);
      if (entry.mapped().reader->is_table) {
        WriteGather(writer, old, *form);
      } else {
        WriteProduct(writer, old, *form, entry.mapped().has_plain_bias);
      }
      writer.Finish();
    }
    const auto prune = [&](auto& list) {
      EraseIf(list, [&](const auto& item) { return is_gone(item.name()); });
    };
    prune(*graph.mutable_initializer());
    prune(*graph.mutable_input());
    prune(*graph.mutable_value_info());
  }

  file::Model& model_;
  const QuantizeOptions& options_;
  WeightQuantizer quantizer_;
  std::set<std::string> functions_;
  // By the graph that defines the name.
  std::map<const file::Graph*, std::map<std::string, const Weight*>> aliases_;
  std::map<const file::Node*, Replacement> replacements_;
};

}  // namespace

std::string QuantizeOnnx(const std::string& path,
                         const QuantizeOptions& options, Quantization& report) {
  file::Model model;
  onnx::TensorReader reader = onnx::ReadModel(path, model);
  reader.Preload(model.graph(), options.load.threads > 0 ? options.load.threads
                                                         : AvailableThreads());
  ForTensors(model, [&](file::Tensor& proto) {
    if (reader.IsOnDisk(proto)) SetElements(proto, reader.Read(proto));
  });
  OnnxRewrite(model, options).Run(report);
  const size_t bytes = model.ByteSizeLong();
  DOPPIO_ENFORCE(bytes <= INT_MAX,
                 "the new model has {} bytes, and an .onnx holds 2 GB; write a "
                 "net and an archive instead",
                 bytes);
  return model.SerializeAsString();
}

}  // namespace doppio::transform
