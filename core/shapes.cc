#include "doppio/core/shapes.h"

#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/preparation.h"
#include "doppio/core/internal/rearrangement.h"

namespace doppio {
namespace {

using internal::Preparation;

const std::string& InputName(const Preparation& call, int i) {
  return call.kind->schema.input(i).name;
}

const Preparation::Input& GivenInput(const Preparation& call, int i) {
  DOPPIO_ENFORCE(i < std::ssize(call.inputs) && call.inputs[i].type,
                 "input {} is needed", InputName(call, i));
  return call.inputs[i];
}

}  // namespace

int Shapes::num_inputs() const { return static_cast<int>(call_.inputs.size()); }

int Shapes::num_outputs() const {
  return static_cast<int>(call_.outputs.size());
}

bool Shapes::has_input(int i) const {
  return i < num_inputs() && call_.inputs[i].type;
}

bool Shapes::wants_output(int i) const {
  return i < num_outputs() && call_.outputs[i].wanted;
}

const Shape& Shapes::input(int i) const {
  return GivenInput(call_, i).type->shape;
}

DType Shapes::dtype(int i) const { return GivenInput(call_, i).type->dtype; }

const Tensor& Shapes::value(int i) const {
  const Tensor* const known = GivenInput(call_, i).value;
  DOPPIO_ENFORCE(known, "the values of {} are not known yet",
                 InputName(call_, i));
  return *known;
}

std::vector<int64_t> Shapes::ints(int i) const {
  DOPPIO_ENFORCE(SetOf(dtype(i)) & kIndexTypes,
                 "{} must be int32 or int64, got {}", InputName(call_, i),
                 dtype(i));
  const Tensor& known = value(i);
  std::vector<int64_t> result(known.size());
  CastElements(known.dtype(), known.raw(), DType::kInt64, result.data(),
               known.size());
  return result;
}

void Shapes::ExpectInput(int i, const Shape& shape) const {
  DOPPIO_ENFORCE(!has_input(i) || input(i) == shape, "{} must be {}, got {}",
                 InputName(call_, i), shape, input(i));
}

void Shapes::ExpectRank(int i, int rank) const {
  DOPPIO_ENFORCE(!has_input(i) || input(i).rank() == rank,
                 "{} must have rank {}, got {}", InputName(call_, i), rank,
                 input(i));
}

void Shapes::ExpectSize(int i, int64_t size) const {
  DOPPIO_ENFORCE(!has_input(i) || input(i).size() == size,
                 "{} must have {} element{}, got {}", InputName(call_, i), size,
                 size == 1 ? "" : "s", input(i));
}

void Shapes::ExpectDType(int i, DType expected) const {
  DOPPIO_ENFORCE(!has_input(i) || dtype(i) == expected, "{} must be {}, got {}",
                 InputName(call_, i), expected, dtype(i));
}

DType Shapes::type() const { return call_.type; }

void Shapes::SetType(DType type) {
  call_.type = type;
  if (!call_.overload || !call_.overload->type) return;
  DTypeSet offered = 0;
  for (const Overload& overload : call_.kind->overloads) {
    if (call_.FirstRefused(overload) < num_inputs()) continue;
    call_.overload = &overload;
    if (overload.type == type) return;
    offered |= SetOf(overload.type.value_or(type));
  }
  Fail("the type must be {}, got {}", internal::Alternatives(offered), type);
}

void Shapes::SetOutput(int i, const Shape& shape) {
  if (!wants_output(i)) return;
  const auto fixed = call_.overload
                         ? OnlyMember(call_.overload->signature.Output(i))
                         : std::nullopt;
  SetOutput(i, shape, fixed.value_or(type()));
}

void Shapes::SetOutput(int i, const Shape& shape, DType dtype) {
  if (!wants_output(i)) return;
  DOPPIO_ENFORCE(
      !call_.overload || call_.overload->signature.Output(i) & SetOf(dtype),
      "Run cannot write {} to {}", dtype, call_.kind->schema.output(i).name);
  call_.outputs[i] = {true, true, {dtype, shape}};
}

void Shapes::SetOutputView(int i, int input, const Shape& shape) {
  DOPPIO_ENFORCE(shape.size() == this->input(input).size(),
                 "cannot reshape {} to {}", this->input(input), shape);
  if (wants_output(i))
    call_.outputs[i] = {true, true, {dtype(input), shape}, input};
}

void Shapes::SetOutputValue(int i, Tensor value) {
  if (wants_output(i))
    call_.outputs[i] = {true, true, value.type(), -1, std::move(value)};
}

void Shapes::AllowInPlace(int input, int output) {
  call_.in_place.emplace_back(input, output);
}

void Shapes::AllowAppend(int input, int output) {
  call_.appends = {input, output};
}

void Shapes::MayFail() { call_.may_fail = true; }

void Shapes::StayOnHost() { call_.stays_on_host = true; }

void Shapes::SetMultiplyAdds(double count) { call_.multiply_adds = count; }

const Context& Shapes::context() const { return call_.context; }

bool Shapes::will_run() const { return call_.will_run; }

bool Shapes::is_constant(int i) const {
  return has_input(i) && call_.inputs[i].constant;
}

void Shapes::Derive(int input, std::string_view key, int64_t bytes,
                    Deriver make, Deriver restore) {
  DOPPIO_ENFORCE(is_constant(input),
                 "{} is not constant, so nothing derives from it",
                 InputName(call_, input));
  call_.derivations.push_back({input,
                               (call_.context.device->name + ": ").append(key),
                               bytes, std::move(make), std::move(restore)});
}

void Shapes::Rearrange(int input, std::string_view key, int64_t bytes,
                       Deriver make) {
  Deriver restore = internal::InverseOfRearrangement(
      make, {dtype(input), {this->input(input).size()}}, bytes);
  Derive(input, key, bytes, std::move(make), std::move(restore));
}

}  // namespace doppio
