// Layers and products become QuantizedFC, and a Gather unpacks the rows that it
// takes.

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "doppio/proto/defs.h"
#include "doppio/workspace/transform/net_layers.h"
#include "doppio/workspace/transform/quantize_formats.h"
#include "doppio/workspace/transform/weight_quantizer.h"

namespace doppio::transform {
namespace {

class NetRewrite {
 public:
  NetRewrite(const NetDef& net, const Workspace& parameters,
             const QuantizeOptions& options)
      : old_(net),
        parameters_(parameters),
        options_(options),
        quantizer_(options, NamesOfBlobs(net)) {}

  NetAndWeights Run(Quantization& report) {
    FindReaders();
    quantizer_.Run(report);
    NetAndWeights model = {old_};
    model.net.clear_op();
    EraseIf(*model.net.mutable_weight(),
            [&](const WeightDef& weight) { return IsGone(weight.name()); });
    for (const OperatorDef& op : old_.op()) Write(op, model.net);

    std::vector<std::string> inputs(old_.external_input().begin(),
                                    old_.external_input().end());
    std::erase_if(inputs, std::bind_front(&NetRewrite::IsGone, this));
    for (const WeightQuantizer::Weight& weight : quantizer_.weights()) {
      if (!weight.is_quantized)
        model.weights.emplace_back(weight.name, weight.read());
    }
    for (const WeightQuantizer::Form& form : quantizer_.forms()) {
      model.weights.emplace_back(form.numbers_name, form.matrix.numbers);
      model.weights.emplace_back(form.scales_name, form.matrix.scales);
      inputs.insert(inputs.end(), {form.numbers_name, form.scales_name});
    }
    if (!old_.external_input().empty())
      model.net.mutable_external_input()->Assign(inputs.begin(), inputs.end());
    return model;
  }

 private:
  // A blob that is a weight, or its transpose.
  struct Alias {
    WeightQuantizer::Weight* weight;
    bool transposed = false;
  };
  struct Replacement {
    const WeightQuantizer::Reader* reader;
    int64_t x_axis = -1;
  };

  bool IsGone(const std::string& name) const {
    const auto found = aliases_.find(name);
    return found != aliases_.end() && found->second.weight->is_quantized;
  }

  // Returns the input that it may read in quantised form, or else -1.
  int FindReader(const OperatorDef& op) {
    const std::string& type = op.type();
    const int port = type == "Gather" || type == "Transpose" ? 0 : 1;
    const auto found =
        port < op.input_size() ? aliases_.find(op.input(port)) : aliases_.end();
    if (found == aliases_.end() || op.output_size() != 1) return -1;
    const auto [weight, transposed] = found->second;
    const Shape& shape = weight->type.shape;
    if (port == 0 && shape.rank() != 2) return -1;
    if (type == "Transpose") {
      const bool turns = IntegerOr(ArgumentsOf(op), "axes", 1) % 2 != 0;
      if (writes_[op.output(0)] > 1 || read_.contains(op.output(0))) return -1;
      aliases_[op.output(0)] = {weight, transposed != turns};
      return port;
    }
    if (type == "Gather") {
      if (IntegerOr(ArgumentsOf(op), "axis", 0) != 0) return -1;
      replacements_[&op] = {&weight->AddReader(shape, transposed, true)};
      return port;
    }
    const std::optional<LayerLayout> layout = LayoutOfLayer(op, shape.rank());
    if (!layout || layout->x_axis < -1 || shape.rank() < 2) return -1;
    const int axis = shape.Axis(layout->w_axis);
    if (transposed && axis != 1) return -1;
    replacements_[&op] = {
        &weight->AddReader({shape.First(axis).size(), shape.From(axis).size()},
                           transposed == layout->has_row_for_output, false),
        layout->x_axis};
    return port;
  }

  void FindReaders() {
    const std::vector<std::string> read = BlobsRead(old_);
    read_.insert(read.begin(), read.end());
    read_.insert(old_.external_output().begin(), old_.external_output().end());
    ForOperators(old_, false, [&](const OperatorDef& op, bool) {
      for (const std::string& name : op.output()) ++writes_[name];
    });
    for (const std::string& name : read_) {
      const Blob* const blob = parameters_.FindBlob(name);
      if (!blob || !blob->is_tensor() || !blob->is_parameter()) continue;
      aliases_[name] = {&quantizer_.Add(
          {.name = name,
           .type = blob->type(),
           .read = [this, &name] { return parameters_.Fetch(name); },
           .has_other_reader = writes_.contains(name)})};
    }
    const auto keep = [&](const std::string& name) {
      if (const auto found = aliases_.find(name); found != aliases_.end())
        found->second.weight->has_other_reader = true;
    };
    ForOperators(old_, false, [&](const OperatorDef& op, bool is_nested) {
      const int port = is_nested ? -1 : FindReader(op);
      for (int i = 0; i < op.input_size(); ++i) {
        if (i != port) keep(op.input(i));
      }
    });
    std::ranges::for_each(DefaultOutputs(old_), keep);
    std::ranges::for_each(options_.load.outputs, keep);
  }

  void Write(const OperatorDef& old, NetDef& net) {
    const auto found = replacements_.find(&old);
    const WeightQuantizer::Form* const form =
        found == replacements_.end() ? nullptr : found->second.reader->form;
    if (!form) {
      if (old.output_size() != 1 || !IsGone(old.output(0))) *net.add_op() = old;
      return;
    }
    int count = 0;
    const auto op = [&](std::string_view type,
                        const std::vector<std::string>& inputs,
                        const Arguments& args = {}) {
      std::string name =
          quantizer_.NewName(fmt::format("{}/{}", old.output(0), ++count));
      OperatorDef& added = *net.add_op() =
          MakeOperator(type, inputs, {name}, args);
      if (old.has_device_option())
        *added.mutable_device_option() = old.device_option();
      return name;
    };
    const Arguments args = ArgumentsOf(old),
                    blocks = {{"bits", options_.bits},
                              {"block_size", options_.block_size},
                              {"length", form->length}};
    const DType stored = form->matrix.scales.dtype();
    if (found->second.reader->is_table) {
      const std::string rows =
          op("DequantizeBlocks",
             {op("Gather", {form->numbers_name, old.input(1)}, args),
              op("Gather", {form->scales_name, old.input(1)}, args)},
             blocks);
      if (IsNarrow(stored)) op("Cast", {rows}, {{"to", stored}});
    } else {
      std::string x = old.input(0),
                  bias = old.input_size() > 2 ? old.input(2) : "";
      if (found->second.x_axis >= 0) {
        std::vector<int64_t> shape(found->second.x_axis, 0);
        shape.push_back(form->length);
        x = op("Reshape", {x}, {{"shape", shape}, {"always_copies", 1}});
      }
      const auto known = aliases_.find(bias);
      if (!bias.empty() && (known == aliases_.end() ||
                            known->second.weight->type.shape.rank() != 1))
        bias = op("Reshape", {bias}, {{"shape", std::vector<int64_t>{-1}}});
      // A narrow weight serves inputs of either real type.
      const std::string scales = IsNarrow(stored)
                                     ? op("CastLike", {form->scales_name, x})
                                     : form->scales_name;
      const std::string y =
          op("QuantizedFC", {x, form->numbers_name, scales, "", bias},
             blocks.With({"quantize_input", !options_.exact_activations}));
      if (const std::string type = ActivationOf(old); !type.empty())
        op(type, {y});
    }
    OperatorDef& last = *net.mutable_op()->rbegin();
    last.set_output(0, old.output(0));
    if (old.has_name()) last.set_name(old.name());
  }

  const NetDef& old_;
  const Workspace& parameters_;
  const QuantizeOptions& options_;
  WeightQuantizer quantizer_;
  std::set<std::string> read_;  // Before they are written, or by the caller.
  std::map<std::string, int> writes_;
  std::map<std::string, Alias> aliases_;
  std::map<const OperatorDef*, Replacement> replacements_;
};

}  // namespace

NetAndWeights QuantizeNet(const NetDef& net, const Workspace& parameters,
                          const QuantizeOptions& options,
                          Quantization& report) {
  return NetRewrite(net, parameters, options).Run(report);
}

}  // namespace doppio::transform
