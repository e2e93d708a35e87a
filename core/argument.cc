#include "doppio/core/argument.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "doppio/core/internal/text.h"

namespace doppio {

struct Argument::Data {
  std::string name;
  Kind kind;
  bool is_list = false;
  std::vector<int64_t> ints;
  std::vector<double> floats;
  std::vector<std::string> strings;
  std::shared_ptr<const Tensor> tensor;
  std::shared_ptr<const NetDef> net;
};

Argument::Argument(std::string_view name, int64_t value)
    : data_(new Data{std::string(name), Kind::kInt, false, {value}}) {}
Argument::Argument(std::string_view name, double value)
    : data_(new Data{std::string(name), Kind::kFloat, false, {}, {value}}) {}
Argument::Argument(std::string_view name, std::string_view value)
    : data_(new Data{.name = std::string(name),
                     .kind = Kind::kString,
                     .strings = {std::string(value)}}) {}
Argument::Argument(std::string_view name, DType value)
    : Argument(name, ToDataType(value)) {}
Argument::Argument(std::string_view name, std::initializer_list<int64_t> values)
    : Argument(name, std::vector<int64_t>(values)) {}
Argument::Argument(std::string_view name, const Shape& values)
    : Argument(name, std::vector<int64_t>(values.begin(), values.end())) {}
Argument::Argument(std::string_view name, std::vector<int64_t> values)
    : data_(new Data{std::string(name), Kind::kInt, true, std::move(values)}) {}
Argument::Argument(std::string_view name, std::vector<double> values)
    : data_(new Data{.name = std::string(name),
                     .kind = Kind::kFloat,
                     .is_list = true,
                     .floats = std::move(values)}) {}
Argument::Argument(std::string_view name, std::vector<std::string> values)
    : data_(new Data{.name = std::string(name),
                     .kind = Kind::kString,
                     .is_list = true,
                     .strings = std::move(values)}) {}
Argument::Argument(std::string_view name, Tensor value)
    : data_(new Data{.name = std::string(name),
                     .kind = Kind::kTensor,
                     .tensor = std::make_shared<Tensor>(std::move(value))}) {}
Argument::Argument(std::string_view name, std::shared_ptr<const NetDef> value)
    : data_(new Data{.name = std::string(name),
                     .kind = Kind::kNet,
                     .net = std::move(value)}) {}
Argument::Argument(const Argument&) = default;
Argument& Argument::operator=(const Argument&) = default;
Argument::~Argument() = default;

const std::string& Argument::name() const { return data_->name; }
Argument::Kind Argument::kind() const { return data_->kind; }
bool Argument::is_list() const { return data_->is_list; }
const std::vector<int64_t>& Argument::ints() const { return data_->ints; }
const std::vector<double>& Argument::floats() const { return data_->floats; }
const std::vector<std::string>& Argument::strings() const {
  return data_->strings;
}
const std::shared_ptr<const Tensor>& Argument::tensor() const {
  return data_->tensor;
}
const std::shared_ptr<const NetDef>& Argument::net() const {
  return data_->net;
}

std::string Argument::ToString() const {
  if (kind() == Kind::kTensor) return "a tensor " + tensor()->type().ToString();
  if (kind() == Kind::kNet) return "a net";
  constexpr size_t kMostShown = 16;
  const size_t count = ints().size() + floats().size() + strings().size();
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(count, kMostShown); ++i) {
    parts.push_back(kind() == Kind::kInt     ? std::to_string(ints()[i])
                    : kind() == Kind::kFloat ? fmt::format("{}", floats()[i])
                                             : '"' + strings()[i] + '"');
  }
  if (count > kMostShown) parts.emplace_back("...");
  return is_list() ? '[' + Join(parts) + ']' : parts[0];
}

bool Argument::operator==(const Argument& other) const {
  if (data_ == other.data_) return true;
  const auto bits = [](double x) { return std::bit_cast<uint64_t>(x); };
  return name() == other.name() && kind() == other.kind() &&
         is_list() == other.is_list() && ints() == other.ints() &&
         std::ranges::equal(floats(), other.floats(), {}, bits, bits) &&
         strings() == other.strings() && net() == other.net() &&
         (!tensor() || *tensor() == *other.tensor());
}

Arguments::Arguments() = default;
Arguments::Arguments(std::initializer_list<Argument> list) {
  for (const Argument& argument : list) Set(argument);
}
Arguments::Arguments(const Arguments&) = default;
Arguments::Arguments(Arguments&&) noexcept = default;
Arguments& Arguments::operator=(const Arguments&) = default;
Arguments& Arguments::operator=(Arguments&&) noexcept = default;
Arguments::~Arguments() = default;

const Argument* Arguments::Find(std::string_view name) const {
  for (const Argument& argument : list_) {
    if (argument.name() == name) return &argument;
  }
  return nullptr;
}

void Arguments::Set(const Argument& argument) {
  for (Argument& old : list_) {
    if (old.name() == argument.name()) {
      old = argument;
      return;
    }
  }
  list_.push_back(argument);
}

Arguments Arguments::With(const Argument& argument) const {
  Arguments result = *this;
  result.Set(argument);
  return result;
}

Arguments Arguments::Without(std::string_view name) const {
  Arguments result = *this;
  std::erase_if(result.list_,
                [&](const Argument& old) { return old.name() == name; });
  return result;
}

size_t Arguments::Hash() const {
  size_t sum = 0;
  for (const Argument& argument : list_) {
    size_t hash = 0;
    const auto add = [&hash](const auto& items) {
      const std::string_view bytes(reinterpret_cast<const char*>(items.data()),
                                   items.size() * sizeof(items[0]));
      if (!bytes.empty())
        hash = 31 * hash + std::hash<std::string_view>()(bytes);
    };
    add(argument.name());
    add(argument.ints());
    add(argument.floats());
    for (const std::string& text : argument.strings()) add(text);
    if (const Tensor* tensor = argument.tensor().get()) {
      add(std::string_view(static_cast<const char*>(tensor->raw()),
                           tensor->bytes()));
    }
    sum += hash;
  }
  return sum;
}

bool Arguments::operator==(const Arguments& other) const {
  return std::is_permutation(begin(), end(), other.begin(), other.end());
}

}  // namespace doppio
