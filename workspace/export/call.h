// What a translation sees of one of Doppio's nodes, and the tables of them.

#ifndef DOPPIO_WORKSPACE_EXPORT_CALL_H_
#define DOPPIO_WORKSPACE_EXPORT_CALL_H_

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/export/tensor_ops.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio::exporter {

// It notes which arguments are read, so that no other passes unnoticed.
class Call {
 public:
  Call(OnnxWriter& writer, const Registry& registry, const Node& node,
       Refs inputs)
      : w(writer),
        inputs(std::move(inputs)),
        registry_(registry),
        node_(node) {}

  // Null if it is left out.
  Ref Optional(size_t i) const {
    return i < inputs.size() ? inputs[i] : nullptr;
  }
  // Throws then.
  Ref operator[](size_t i) const;

  size_t num_outputs() const { return node_.outputs.size(); }
  bool Wants(size_t output) const {
    return output < num_outputs() && node_.outputs[output];
  }
  std::string_view type() const { return node_.type(); }

  // As given, or else the default. Null if there is neither.
  const Argument* Find(std::string_view name);
  // `fallback` is for an operator that lacks the argument, or its default.
  int64_t Int(std::string_view name, int64_t fallback = 0);
  double Float(std::string_view name);
  std::string_view Text(std::string_view name);
  Ints List(std::string_view name);
  DType Type(std::string_view name, DType fallback = DType::kFloat32);
  // An input that may stand in place of the argument.
  Ints List(std::string_view name, size_t input);
  // A window's `count` numbers, in any of Caffe2's spellings: `stride`,
  // `strides`, or `stride_h` with `stride_w`.
  Ints PerAxis(std::string_view name, int64_t count, int64_t fallback);
  bool ChannelsLast() { return Text("order") == "NHWC"; }
  // The arguments that cannot change the result. "*" is all.
  void Ignore(std::string_view name) { read_.push_back(name); }

  // Applies the argument `activation`.
  Ref Activated(Ref x);

  void EnforceAllRead() const;

  OnnxWriter& w;
  const Refs inputs;
  // Whether it stands in its own expansion, which reads only its shapes.
  bool is_for_shapes = false;

 private:
  const Registry& registry_;
  const Node& node_;
  std::vector<std::string_view> read_;
};

struct Translation {
  const char* types;  // The operators that it serves, between spaces.
  // Returns their outputs, or none to have the operator expanded.
  Refs (*write)(Call& c);
};
using Translations = std::span<const Translation>;

Translations ElementwiseTranslations();
Translations FillTranslations();
Translations ImageTranslations();
Translations IndexTranslations();
Translations LayerTranslations();
Translations PadTranslations();
Translations ProductTranslations();
Translations QuantizedTranslations();
Translations ReductionTranslations();
Translations ShapeTranslations();
Translations WindowTranslations();

}  // namespace doppio::exporter

#endif  // DOPPIO_WORKSPACE_EXPORT_CALL_H_
