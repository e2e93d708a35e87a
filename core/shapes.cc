#include "doppio/core/shapes.h"

#include <algorithm>

#include "doppio/core/error.h"
#include "doppio/core/operator_kind.h"
#include "doppio/core/text.h"

namespace doppio {
namespace {

std::string Alternatives(DTypeSet types) {
  std::vector<std::string> names;
  for (int i = 0; i < kNumDTypes; ++i) {
    if (types >> i & 1) names.emplace_back(Name(static_cast<DType>(i)));
  }
  const std::string last = names.back();
  names.pop_back();
  return names.empty() ? last : Join(names) + " or " + last;
}

}  // namespace

Shapes::Shapes(const OperatorKind& kind, const Context& context,
               std::vector<Input> inputs, std::vector<Output> outputs)
    : kind_(&kind),
      context_(context),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)) {
  if (has_input(0)) type_ = dtype(0);
  // The overloads that get furthest explain a refusal best.
  int furthest = -1;
  DTypeSet accepted = 0;
  for (const Overload& overload : kind.overloads) {
    const int refused = FirstRefused(overload);
    if (refused == num_inputs()) {
      overload_ = &overload;
      type_ = overload.type.value_or(type_);
      return;
    }
    if (refused > furthest) accepted = 0;
    if (refused >= furthest) {
      furthest = refused;
      accepted |= overload.signature.Input(refused);
    }
  }
  if (furthest < 0) return;
  Fail("{} must be {}, got {}{}", NameOf(furthest), Alternatives(accepted),
       dtype(furthest),
       furthest > 0 && has_input(0)
           ? fmt::format(" ({} is {})", NameOf(0), dtype(0))
           : "");
}

int Shapes::FirstRefused(const Overload& overload) const {
  for (int i = 0; i < num_inputs(); ++i) {
    if (has_input(i) && !(overload.signature.Input(i) & SetOf(dtype(i)))) {
      return i;
    }
  }
  return num_inputs();
}

const std::string& Shapes::NameOf(int input) const {
  return kind_->schema.input(input).name;
}

const Shapes::Input& Shapes::Given(int i) const {
  DOPPIO_ENFORCE(has_input(i), "input {} is needed", NameOf(i));
  return inputs_[i];
}

const Shape& Shapes::input(int i) const { return Given(i).type.shape; }

DType Shapes::dtype(int i) const { return Given(i).type.dtype; }

const Tensor& Shapes::value(int i) const {
  DOPPIO_ENFORCE(Given(i).value, "the values of {} are not known yet",
                 NameOf(i));
  return *Given(i).value;
}

std::vector<int64_t> Shapes::ints(int i) const {
  DOPPIO_ENFORCE(SetOf(dtype(i)) & kIndexTypes,
                 "{} must be int32 or int64, got {}", NameOf(i), dtype(i));
  return value(i).Cast(DType::kInt64).ToVector<int64_t>();
}

void Shapes::ExpectInput(int i, const Shape& shape) const {
  DOPPIO_ENFORCE(!has_input(i) || input(i) == shape, "{} must be {}, got {}",
                 NameOf(i), shape, input(i));
}

void Shapes::ExpectRank(int i, int rank) const {
  DOPPIO_ENFORCE(!has_input(i) || input(i).rank() == rank,
                 "{} must have rank {}, got {}", NameOf(i), rank, input(i));
}

void Shapes::ExpectSize(int i, int64_t size) const {
  DOPPIO_ENFORCE(!has_input(i) || input(i).size() == size,
                 "{} must have {} element{}, got {}", NameOf(i), size,
                 size == 1 ? "" : "s", input(i));
}

void Shapes::ExpectDType(int i, DType expected) const {
  DOPPIO_ENFORCE(!has_input(i) || dtype(i) == expected, "{} must be {}, got {}",
                 NameOf(i), expected, dtype(i));
}

void Shapes::SetType(DType type) {
  type_ = type;
  if (!overload_ || !overload_->type) return;
  DTypeSet offered = 0;
  for (const Overload& overload : kind_->overloads) {
    if (FirstRefused(overload) < num_inputs()) continue;
    overload_ = &overload;
    if (overload.type == type) return;
    offered |= SetOf(overload.type.value_or(type));
  }
  Fail("the type must be {}, got {}", Alternatives(offered), type);
}

void Shapes::SetOutput(int i, const Shape& shape) {
  if (!wants_output(i)) return;
  const auto fixed =
      overload_ ? OnlyMember(overload_->signature.Output(i)) : std::nullopt;
  SetOutput(i, shape, fixed.value_or(type_));
}

void Shapes::SetOutput(int i, const Shape& shape, DType dtype) {
  if (!wants_output(i)) return;
  DOPPIO_ENFORCE(!overload_ || overload_->signature.Output(i) & SetOf(dtype),
                 "Run cannot write {} to {}", dtype,
                 kind_->schema.output(i).name);
  outputs_[i] = {true, true, {dtype, shape}};
}

void Shapes::SetOutputView(int i, int input, const Shape& shape) {
  DOPPIO_ENFORCE(shape.size() == this->input(input).size(),
                 "cannot reshape {} to {}", this->input(input), shape);
  if (wants_output(i)) outputs_[i] = {true, true, {dtype(input), shape}, input};
}

void Shapes::SetOutputValue(int i, Tensor value) {
  if (!wants_output(i)) return;
  outputs_[i] = {true, true, value.type()};
  outputs_[i].value = std::make_shared<Tensor>(std::move(value));
}

void Shapes::AllowInPlace(int input, int output) {
  in_place_.emplace_back(input, output);
}

void Shapes::Derive(int input, std::string key, int64_t bytes, Deriver make) {
  DOPPIO_ENFORCE(is_constant(input),
                 "{} is not constant, so nothing derives from it",
                 NameOf(input));
  derivations_.push_back({input, std::move(key), bytes, std::move(make)});
}

bool Shapes::may_fail() const {
  return may_fail_ ||
         (overload_ && in_place_.empty() &&
          std::ranges::count(overload_->signature.inputs, kIndexTypes) > 0);
}

}  // namespace doppio
