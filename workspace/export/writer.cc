#include "doppio/workspace/export/writer.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::exporter {
namespace {

std::string BytesOf(const Tensor& tensor) {
  if (tensor.size() == 0) return "";
  return {static_cast<const char*>(tensor.raw()),
          static_cast<size_t>(tensor.bytes())};
}

void Store(const Tensor& tensor, file::Tensor& proto) {
  proto.set_data_type(onnx::ElementTypeNumber(tensor.dtype()));
  for (const int64_t extent : tensor.shape()) proto.add_dims(extent);
  proto.set_raw_data(BytesOf(tensor));
}

void AddArgument(file::Node& node, const Argument& given) {
  const auto add = [&](AttributeType type) -> file::Attribute& {
    return AddAttribute(node, given.name(), type, given.is_list());
  };
  if (given.tensor()) {
    Store(*given.tensor(), *add(AttributeType::kTensor).mutable_t());
  } else if (!given.floats().empty()) {
    add(AttributeType::kFloat).set_f(static_cast<float>(given.floats()[0]));
  } else if (!given.strings().empty()) {
    file::Attribute& attribute = add(AttributeType::kString);
    if (!given.is_list()) return attribute.set_s(given.strings()[0]);
    for (const std::string& text : given.strings()) attribute.add_strings(text);
  } else if (!given.ints().empty()) {
    file::Attribute& attribute = add(AttributeType::kInt);
    if (!given.is_list()) return attribute.set_i(given.ints()[0]);
    for (const int64_t number : given.ints()) attribute.add_ints(number);
  }
}

// Adds the names that the remaining nodes read.
void DropUnneeded(file::Graph& graph, std::set<std::string>& needed) {
  for (const file::ValueInfo& output : graph.output())
    needed.insert(output.name());
  auto& nodes = *graph.mutable_node();
  int first_kept = nodes.size();
  for (int i = nodes.size() - 1; i >= 0; --i) {
    bool is_needed = false;
    for (const std::string& name : nodes[i].output())
      is_needed |= !name.empty() && needed.contains(name);
    if (!is_needed) continue;
    for (const std::string& name : nodes[i].input()) needed.insert(name);
    for (file::Attribute& attribute : *nodes[i].mutable_attribute()) {
      if (attribute.has_g()) DropUnneeded(*attribute.mutable_g(), needed);
    }
    nodes.SwapElements(i, --first_kept);
  }
  nodes.DeleteSubrange(0, first_kept);
}

}  // namespace

bool AnyOpen(const Ints& extents) {
  return std::ranges::any_of(extents, IsOpen);
}

int64_t OnnxValue::Axis(int64_t axis) const {
  DOPPIO_ENFORCE(axis >= -rank() && axis < rank(),
                 "a tensor of rank {} has no axis {}", rank(), axis);
  return axis < 0 ? axis + rank() : axis;
}

Ints OnnxValue::First(int64_t axis) const {
  return {dims.begin(), dims.begin() + (axis == rank() ? axis : Axis(axis))};
}

Ints OnnxValue::From(int64_t axis) const {
  return {dims.begin() + (axis == rank() ? axis : Axis(axis)), dims.end()};
}

file::Attribute& AddAttribute(file::Node& node, std::string_view name,
                              AttributeType type, bool is_list) {
  constexpr int kListTypes = 5;  // ONNX numbers them after the single ones.
  file::Attribute& attribute = *node.add_attribute();
  attribute.set_name(std::string(name));
  attribute.set_type(static_cast<int>(type) + (is_list ? kListTypes : 0));
  return attribute;
}

OnnxWriter::OnnxWriter(file::Graph& graph, std::set<std::string> reserved)
    : graph_(&graph), names_(std::move(reserved)) {}

std::string OnnxWriter::UniqueName(const std::string& hint) {
  std::string name = hint;
  for (size_t n = names_.size(); name.empty() || !names_.insert(name).second;)
    name = fmt::format("{}_{}", hint, n++);
  return name;
}

int64_t OnnxWriter::NewCode(Source source) {
  const int64_t code = next_code();
  sources_.push_back(source);
  return code;
}

Ref OnnxWriter::NewValue(DType dtype, Ints dims, std::string name) {
  if (name.empty()) name = UniqueName(prefix_);
  OnnxValue& value = values_.emplace_back(
      OnnxValue{this, std::move(name), dtype, std::move(dims)});
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    int64_t& extent = value.dims[axis];
    if (extent == kUnknown) extent = NewCode({&value, axis, true});
    DOPPIO_ENFORCE(extent >= 0 || IsOpen(extent), "an extent would be {}",
                   extent);
  }
  return &value;
}

Ref OnnxWriter::Constant(Tensor tensor, const std::string& name) {
  const bool is_small = tensor.size() <= kLongestList;
  Ref unshared = nullptr;
  Ref& known =
      is_small && name.empty()
          ? small_constants_[tensor.type().ToString() + BytesOf(tensor)]
          : unshared;
  if (known) return known;
  NewValue(tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()},
           UniqueName(name.empty() ? "constant" : name));
  OnnxValue& value = values_.back();
  if (is_small && KindOf(tensor.dtype()) == 'i') {
    value.elements = tensor.Cast(DType::kInt64).ToVector<int64_t>();
    for (int64_t& element : value.elements)
      element = std::max(element, kUnknown);
  }
  value.constant = std::make_shared<const Tensor>(std::move(tensor));
  constants_.push_back(&value);
  return known = &value;
}

Ref OnnxWriter::Scalar(DType dtype, double value) {
  return Constant(Tensor::Scalar(value).Cast(dtype));
}

Ref OnnxWriter::ListOfOne(int64_t code) {
  if (!IsOpen(code)) return List({code});
  const auto [value, index, is_axis] = sources_.at(kUnknown - 1 - code);
  if (is_axis) {
    return Op("Shape", {value}, DType::kInt64, {1},
              {{"start", index}, {"end", index + 1}});
  }
  if (value->dims[0] == 1) return value;
  return Op("Gather", {value, List({index})}, DType::kInt64, {1});
}

Ref OnnxWriter::List(const Ints& extents) {
  const Ints dims = {std::ssize(extents)};
  if (!AnyOpen(extents)) return Constant(Tensor::Of(Shape(dims), extents));
  Refs parts;
  for (const int64_t extent : extents) parts.push_back(ListOfOne(extent));
  if (parts.size() == 1) return WithElements(parts[0], extents);
  const Ref list = NewValue(DType::kInt64, dims);
  Append("Concat", parts, {list}, {{"axis", 0}});
  return WithElements(list, extents);
}

Ref OnnxWriter::WithElements(Ref x, Ints elements) {
  if (elements.empty() || std::ssize(elements) > kLongestList ||
      AnyOpen(x->dims))
    return x;
  if (!AnyOpen(elements))
    return Constant(Tensor::Of(Shape(x->dims), elements).Cast(x->dtype));
  OnnxValue& value = values_.emplace_back(*x);
  value.elements = std::move(elements);
  return &value;
}

Ref OnnxWriter::WithDims(Ref x, const Shape& dims) {
  if (!AnyOpen(x->dims)) return x;
  OnnxValue& value = values_.emplace_back(*x);
  value.dims.assign(dims.begin(), dims.end());
  return &value;
}

Ints OnnxWriter::ElementsOf(Ref list) {
  const int64_t size = Product(list->dims);
  DOPPIO_ENFORCE(!IsOpen(size),
                 "the length of one of its lists varies, and ONNX needs it");
  if (list->constant) {
    Ints numbers = list->constant->Cast(DType::kInt64).ToVector<int64_t>();
    std::ranges::transform(numbers, numbers.begin(), AsLiteral);
    return numbers;
  }
  Ints elements = list->elements;
  elements.resize(size, kUnknown);
  list = Op("Reshape", {list, List({size})}, list->dtype, {size});
  list = Op("Cast", {list}, DType::kInt64, {size},
            {{"to", onnx::ElementTypeNumber(DType::kInt64)}});
  for (int64_t i = 0; i < size; ++i) {
    if (elements[i] == kUnknown) elements[i] = NewCode({list, i, false});
  }
  return elements;
}

file::Node& OnnxWriter::Append(std::string_view type, const Refs& inputs,
                               const Refs& outputs, Attributes attributes) {
  file::Node& node = *graph_->add_node();
  node.set_op_type(std::string(type));
  for (const Ref x : inputs) node.add_input(x ? x->name : "");
  for (const Ref y : outputs) node.add_output(y ? y->name : "");
  for (auto* names : {node.mutable_input(), node.mutable_output()}) {
    while (!names->empty() && names->rbegin()->empty()) names->RemoveLast();
  }
  for (const Argument& attribute : attributes) AddArgument(node, attribute);
  return node;
}

Ref OnnxWriter::Op(std::string_view type, std::initializer_list<Ref> inputs,
                   DType dtype, const Ints& dims, Attributes attributes) {
  const Ref y = NewValue(dtype, dims);
  Append(type, inputs, {y}, attributes);
  return y;
}

int64_t OnnxWriter::Extent(int64_t a, char operation, int64_t b) {
  constexpr std::string_view kOperations = "+-*/%<>";
  constexpr const char* kTypes[] = {"Add", "Sub", "Mul", "Div",
                                    "",    "Min", "Max"};
  const size_t index = kOperations.find(operation);
  if (operation == '%')
    return Extent(a, '-', Extent(Extent(a, '/', b), '*', b));
  DOPPIO_ENFORCE(operation != '/' || b != 0, "it divides an extent by 0");
  if (!IsOpen(a) && !IsOpen(b)) {
    switch (operation) {
      case '+':
        return CheckedAdd(a, b);
      case '-':
        return CheckedAdd(a, -b);
      case '*':
        return CheckedMul(a, b);
      case '/':
        return a / b;
      default:
        return operation == '<' ? std::min(a, b) : std::max(a, b);
    }
  }
  const int64_t neutral = index < 2 ? 0 : 1;
  if (index < 4 && b == neutral) return a;
  if ((operation == '+' || operation == '*') && a == neutral) return b;
  if (operation == '-' && a == b) return 0;
  const Ref y =
      Op(kTypes[index], {ListOfOne(a), ListOfOne(b)}, DType::kInt64, {1});
  return NewCode({y, 0, false});
}

int64_t OnnxWriter::Product(const Ints& extents) {
  int64_t fixed = 1, open = 1;
  for (const int64_t extent : extents) {
    int64_t& product = IsOpen(extent) ? open : fixed;
    product = Extent(product, '*', extent);
  }
  return fixed == 0 ? 0 : Extent(open, '*', fixed);
}

file::Graph* OnnxWriter::Redirect(file::Graph* graph) {
  return std::exchange(graph_, graph);
}

void OnnxWriter::Declare(Ref value, file::ValueInfo& port,
                         const std::map<int64_t, std::string>& labels) {
  port.set_name(value->name);
  auto& type = *port.mutable_type()->mutable_tensor_type();
  type.set_elem_type(onnx::ElementTypeNumber(value->dtype));
  auto& shape = *type.mutable_shape();
  for (const int64_t extent : value->dims) {
    auto& dimension = *shape.add_dim();
    if (!IsOpen(extent)) dimension.set_dim_value(extent);
    if (labels.contains(extent)) dimension.set_dim_param(labels.at(extent));
  }
}

void OnnxWriter::Finish() {
  std::set<std::string> needed;
  DropUnneeded(*graph_, needed);
  for (const Ref value : constants_) {
    if (!needed.contains(value->name)) continue;
    file::Tensor& proto = *graph_->add_initializer();
    proto.set_name(value->name);
    Store(*value->constant, proto);
  }
}

}  // namespace doppio::exporter
