#include "doppio/workspace/onnx/source_node.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::onnx {
namespace {

enum AttributeType {
  kFloat = 1,
  kInt = 2,
  kString = 3,
  kTensor = 4,
  kGraph = 5,
  kFloats = 6,
  kInts = 7,
  kStrings = 8
};

template <class Ports>
std::optional<Ints> ExtentsOfPort(const Ports& ports, int i) {
  if (i >= ports.size()) return std::nullopt;
  const auto& type = ports[i].type();
  const auto& tensor = type.has_sequence_type()
                           ? type.sequence_type().elem_type().tensor_type()
                           : type.tensor_type();
  if (!tensor.has_shape()) return std::nullopt;
  return DeclaredExtents(tensor);
}

}  // namespace

SourceNode::SourceNode(const file::Node& proto, RankedValues inputs,
                       ImportContext& context)
    : proto_(proto),
      inputs_(std::move(inputs)),
      context_(context),
      read_inputs_(inputs_.size()) {}

RankedValue SourceNode::Optional(size_t i) {
  if (i >= inputs_.size()) return nullptr;
  read_inputs_[i] = true;
  return inputs_[i];
}

RankedValue SourceNode::Input(size_t i) {
  DOPPIO_ENFORCE(Optional(i), "input {} is missing", i);
  return inputs_[i];
}

RankedValues SourceNode::Inputs() {
  for (size_t i = 0; i < std::max<size_t>(inputs_.size(), 1); ++i) Input(i);
  return inputs_;
}

RankedValue SourceNode::Known(size_t i) {
  DOPPIO_ENFORCE(Input(i)->tensor, "the input \"{}\" must be a constant",
                 proto_.input(static_cast<int>(i)));
  return inputs_[i];
}

Ints SourceNode::KnownExtents(size_t input, std::optional<int> axis) {
  const RankedValue x = Input(input);
  Ints extents(x->rank, x->rank == 1 ? x->size : kOpen);
  const auto matters = [&](int i) {
    return extents[i] == kOpen && i == axis.value_or(i);
  };
  // Returns whether that told anything.
  const auto learn = [&](const Ints& more) {
    bool told = false;
    for (int i = 0; i < x->rank && more.size() == extents.size(); ++i) {
      if (!matters(i) || more[i] < 0) continue;
      extents[i] = more[i];
      told = true;
    }
    return told;
  };
  const auto wants_more = [&] {
    return std::ranges::any_of(Count(0, x->rank), matters);
  };
  if (wants_more()) learn(context_.for_any_inputs.Of(x).extents);
  const auto declared =
      context_.declared.find(proto_.input(static_cast<int>(input)));
  if (declared != context_.declared.end() && learn(declared->second))
    graph().RelyOnDeclaration(x);
  if (wants_more() && learn(context_.for_declared_inputs.Of(x).extents))
    graph().RelyOnDeclaration();
  return extents;
}

std::optional<double> SourceNode::KnownElement(size_t input) {
  for (ExtentInference* inference :
       {&context_.for_any_inputs, &context_.for_declared_inputs}) {
    const std::vector<double>& elements = inference->Of(Input(input)).elements;
    if (elements.size() != 1 || std::isnan(elements[0])) continue;
    if (inference == &context_.for_declared_inputs) graph().RelyOnDeclaration();
    return elements[0];
  }
  return std::nullopt;
}

std::optional<double> SourceNode::LikelyElement(size_t input) {
  const std::vector<double>& elements =
      context_.for_small_inputs.Of(Input(input)).elements;
  if (elements.size() != 1 ||
      elements != context_.for_large_inputs.Of(Input(input)).elements)
    return std::nullopt;
  return elements[0];
}

std::optional<int> SourceNode::OutputRank(int output) const {
  if (!Wants(output)) return std::nullopt;
  const auto declared = context_.declared.find(proto_.output(output));
  if (declared == context_.declared.end()) return std::nullopt;
  return declared->second.size();
}

int SourceNode::Length(size_t i) {
  EnforceRank(Input(i), 1, 1);
  const int64_t length = KnownExtents(i)[0];
  const std::string& name = proto_.input(static_cast<int>(i));
  DOPPIO_ENFORCE(length >= 0, "the length of \"{}\" must be known", name);
  DOPPIO_ENFORCE(length <= Shape::kMaxRank,
                 "\"{}\" is for {} axes, but the most is {}", name, length,
                 Shape::kMaxRank);
  return static_cast<int>(length);
}

bool SourceNode::Has(std::string_view name) const {
  return std::ranges::count(proto_.attribute(), name, &file::Attribute::name) >
         0;
}

const file::Attribute* SourceNode::Find(std::string_view name, int type,
                                        bool required) {
  Ignore(name);
  for (const file::Attribute& attribute : proto_.attribute()) {
    if (attribute.name() != name) continue;
    DOPPIO_ENFORCE(attribute.type() == type,
                   "the attribute \"{}\" has the wrong type", name);
    return &attribute;
  }
  DOPPIO_ENFORCE(!required, "the attribute \"{}\" is missing", name);
  return nullptr;
}

int64_t SourceNode::Int(std::string_view name,
                        std::optional<int64_t> otherwise) {
  const file::Attribute* found = Find(name, kInt, !otherwise);
  return found ? found->i() : *otherwise;
}

double SourceNode::Float(std::string_view name,
                         std::optional<double> otherwise) {
  const file::Attribute* found = Find(name, kFloat, !otherwise);
  return found ? found->f() : *otherwise;
}

std::string SourceNode::String(std::string_view name) {
  return Find(name, kString, true)->s();
}

std::string SourceNode::Choice(std::string_view name,
                               const std::vector<std::string>& choices) {
  std::string value = Has(name) ? String(name) : choices[0];
  DOPPIO_ENFORCE(std::ranges::count(choices, value) > 0, kLack,
                 "{} \"{}\" is not supported, only {}", name, value,
                 Join(choices));
  return value;
}

Ints SourceNode::IntList(std::string_view name, const Ints& otherwise) {
  const file::Attribute* found = Find(name, kInts, false);
  return found ? Ints(found->ints().begin(), found->ints().end()) : otherwise;
}

std::vector<float> SourceNode::FloatList(std::string_view name) {
  const auto& values = Find(name, kFloats, true)->floats();
  return {values.begin(), values.end()};
}

std::vector<std::string> SourceNode::StringList(std::string_view name) {
  const auto& values = Find(name, kStrings, true)->strings();
  return {values.begin(), values.end()};
}

Tensor SourceNode::TensorOf(std::string_view name) {
  return context_.tensors.Read(Find(name, kTensor, true)->t());
}

RankedValues SourceNode::Subgraph(std::string_view name,
                                  const RankedValues& inputs) {
  return context_.translate(Find(name, kGraph, true)->g(), inputs, name);
}

std::optional<Ints> SourceNode::SubgraphInput(std::string_view name,
                                              int input) {
  return ExtentsOfPort(Find(name, kGraph, true)->g().input(), input);
}

std::optional<Ints> SourceNode::SubgraphOutput(std::string_view name,
                                               int output) {
  return ExtentsOfPort(Find(name, kGraph, true)->g().output(), output);
}

RankedValue SourceNode::List(std::string_view name, size_t input) {
  if (Has(name)) return Vector(Input(0), IntList(name));
  if (!Optional(input)) return nullptr;
  EnforceRank(Input(input), 1, 1);
  return Cast(Input(input), DType::kInt64);
}

Ints SourceNode::KnownList(std::string_view name, size_t input) {
  if (Has(name) || !Optional(input)) return IntList(name);
  const bool is_empty = !Input(input)->tensor && KnownExtents(input) == Ints{0};
  return is_empty ? Ints() : IntsOf(Known(input));
}

bool SourceNode::Varies(size_t input) {
  return Optional(input) && !Input(input)->tensor && Length(input) > 0;
}

int SourceNode::num_outputs() const { return proto_.output_size(); }

bool SourceNode::Wants(int output) const {
  return output < num_outputs() && !proto_.output(output).empty();
}

void SourceNode::EnforceAllRead() const {
  std::vector<std::string> unread;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] && !read_inputs_[i])
      unread.push_back(fmt::format("input {}", i));
  }
  for (const file::Attribute& attribute : proto_.attribute()) {
    if (!read_attributes_.contains(attribute.name()))
      unread.push_back(fmt::format("the attribute \"{}\"", attribute.name()));
  }
  DOPPIO_ENFORCE(unread.empty(), kLack, "{} {} not supported", Join(unread),
                 unread.size() == 1 ? "is" : "are");
}

int64_t Axis(int64_t axis, int64_t rank) {
  DOPPIO_ENFORCE(axis >= -rank && axis < rank, "there is no axis {} among {}",
                 axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints Axes(Ints axes, int64_t rank) {
  std::set<int64_t> seen;
  for (int64_t& axis : axes) {
    axis = Axis(axis, rank);
    DOPPIO_ENFORCE(seen.insert(axis).second, "axis {} is given twice", axis);
  }
  return axes;
}

void EnforceRank(RankedValue x, int least, int most) {
  DOPPIO_ENFORCE(x->rank >= least && x->rank <= most,
                 "\"{}\" has {} axes, but needs {}", x->name, x->rank,
                 least == most ? std::to_string(least)
                               : fmt::format("{} to {}", least, most));
}

void Translations::Add(std::string_view type, Translation translation) {
  table_.emplace(type, Entry{std::move(translation)});
}

void Translations::Add(std::string_view type,
                       std::function<RankedValue(SourceNode&)> translation) {
  Add(type, [one = std::move(translation)](SourceNode& n) {
    return RankedValues{one(n)};
  });
}

void Translations::Allow(unsigned traits,
                         const std::vector<std::string_view>& types) {
  for (const std::string_view type : types)
    table_.at(std::string(type)).traits |= traits;
}

std::vector<std::string_view> Translations::types() const {
  std::vector<std::string_view> types;
  for (const auto& [type, entry] : table_) types.push_back(type);
  return types;
}

const Translations::Entry* Translations::Find(std::string_view type) const {
  const auto found = table_.find(type);
  return found == table_.end() ? nullptr : &found->second;
}

}  // namespace doppio::onnx
