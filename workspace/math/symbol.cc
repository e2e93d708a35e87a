#include "doppio/workspace/math/symbol.h"

#include <algorithm>

#include "doppio/workspace/io/tensor_text.h"
#include "doppio/workspace/math/operations.h"

namespace doppio::math {
namespace {

std::shared_ptr<const SymbolData> ConstantData(Tensor tensor, bool is_weak) {
  if (&tensor.memory() != &HostMemory() || !tensor.owns_elements())
    tensor = tensor.To(HostMemory());
  ArrayType type = ToArrayType(tensor.type());
  type.is_weak = is_weak;
  return std::make_shared<const SymbolData>(
      SymbolData{std::move(type),
                 nullptr,
                 {},
                 std::make_shared<const Tensor>(std::move(tensor))});
}

}  // namespace

Symbol::Symbol() = default;
Symbol::Symbol(Tensor tensor) : data_(ConstantData(std::move(tensor), false)) {}
Symbol::Symbol(double number)
    : data_(ConstantData(Tensor::Scalar(number), true)) {}
Symbol::Symbol(Complex128 number)
    : data_(ConstantData(Tensor::Scalar(number), true)) {}
Symbol::Symbol(std::shared_ptr<const SymbolData> data)
    : data_(std::move(data)) {}
Symbol::Symbol(const Symbol&) = default;
Symbol& Symbol::operator=(const Symbol&) = default;
Symbol::~Symbol() = default;

Symbol Symbol::Integer(int64_t number, bool is_bool) {
  const Tensor tensor = Tensor::Scalar(number);
  return Symbol(
      ConstantData(is_bool ? tensor.Cast(DType::kBool) : tensor, true));
}

const SymbolData& Symbol::data() const {
  if (!data_) Refuse("the symbol is empty");
  return *data_;
}

bool Symbol::is_constant() const { return data().constant != nullptr; }

const Tensor& Symbol::value() const {
  if (!is_constant())
    Refuse("only a run can tell the elements of this {}", ToString());
  return *data_->constant;
}

double Symbol::item() const {
  if (value().size() != 1 || IsComplex(dtype()))
    Refuse("{} is not one real number", ToString());
  return value().Cast(DType::kFloat64).data<double>()[0];
}

std::string AsText(const Symbol& x) {
  return x.is_constant() ? ElementsAsText(x.value()) : x.ToString();
}

DType Symbol::dtype() const { return data().type.dtype; }
int Symbol::rank() const { return data().type.rank(); }
std::string Symbol::ToString() const { return data().type.ToString(); }

Extents Symbol::extents() const {
  Extents extents = data().type.extents;
  for (int64_t& extent : extents) extent = std::max(extent, kOpen);
  return extents;
}

TensorType Symbol::type() const {
  const ArrayType& type = data().type;
  if (type.has_open_extents())
    Refuse("{} has an open extent, so ask for extents() or extent(axis)",
           ToString());
  return {type.dtype, Shape(type.extents)};
}

void Symbol::EnforceAdmits(const std::string& name,
                           const TensorType& type) const {
  const auto admits = [](int64_t own, int64_t extent) {
    return MayMatch(own, extent);
  };
  DOPPIO_ENFORCE(
      type.dtype == dtype() &&
          std::ranges::equal(data_->type.extents, type.shape, admits),
      "the input \"{}\" must be {}, but is {}", name, ToString(),
      type.ToString());
}

Symbol Symbol::extent(int64_t axis, Location where) const {
  const CallSite site(where, "extent");
  axis = NormalAxis(axis, rank());
  const int64_t known = data_->type.extents[axis];
  if (known >= 0 && (is_constant() || !data_->trace->has_example_shapes))
    return known;
  Trace& trace = *Trace::For({*this});
  const std::pair key = {trace.ValueOf(*this).id, axis};
  if (const auto found = trace.extents.find(key); found != trace.extents.end())
    return trace.SymbolOf(found->second);
  const Symbol vector =
      ApplyAs({DType::kInt64, {1}}, "Shape", {*this}, {{"axes", {axis}}});
  const Symbol extent =
      ApplyAs({DType::kInt64, {}, true, std::min<int64_t>(known, 0)}, "Squeeze",
              {vector}, {{"dims", {0}}});
  trace.extents[key] = extent.data().value;
  return extent;
}

Symbol Symbol::T(Location where) const { return transpose({*this, where}); }
Symbol Symbol::mT(Location where) const {
  return swapaxes({*this, where}, -1, -2);
}

Symbol Symbol::operator[](const Index& index) const {
  return getitem(*this, {index});
}
Symbol Symbol::operator[](std::initializer_list<Index> indices) const {
  return getitem(*this, indices);
}

}  // namespace doppio::math
