#include "doppio/workspace/inspect/input_types.h"

#include <algorithm>
#include <charconv>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio::inspect {
namespace {

constexpr char kInputShapes[] = "input_shapes";

DType ParseDType(std::string_view name) {
  std::vector<std::string> names;
  for (int i = 0; i < kNumDTypes; ++i) {
    if (names.emplace_back(Name(static_cast<DType>(i))) == name)
      return static_cast<DType>(i);
  }
  Fail("the type \"{}\" is none of {}", name, Join(names));
}

TensorType ParseType(std::string_view text) {
  TensorType type;
  if (const size_t colon = text.find(':'); colon != text.npos) {
    type.dtype = ParseDType(text.substr(colon + 1));
    text = text.substr(0, colon);
  }
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find('x', start), text.size());
    int64_t extent = 0;
    const auto [stop, error] =
        std::from_chars(text.data() + start, text.data() + end, extent);
    DOPPIO_ENFORCE(error == std::errc() && stop == text.data() + end,
                   "\"{}\" is not a shape such as 1x3x28x28", text);
    type.shape = type.shape.Append(extent);
    start = end + 1;
  }
  return type;
}

}  // namespace

NamedTypes ParseTypes(const std::vector<std::string>& items) {
  NamedTypes types;
  for (const std::string& item : items) {
    const size_t equals = item.rfind('=');
    DOPPIO_ENFORCE(equals != item.npos && equals > 0,
                   "\"{}\" is not NAME=SHAPE, as in X=1x4", item);
    const std::string name = item.substr(0, equals);
    DOPPIO_ENFORCE(!types.contains(name), "\"{}\" is given two shapes", name);
    types[name] =
        InContext(item, [&] { return ParseType(item.substr(equals + 1)); });
  }
  return types;
}

void DeclareInput(NetDef& net, const std::string& name,
                  const TensorType& type) {
  std::vector<std::string> extents;
  for (const int64_t extent : type.shape)
    extents.push_back(std::to_string(extent));
  const auto found =
      std::ranges::find(*net.mutable_arg(), kInputShapes, &ArgumentDef::name);
  ArgumentDef& list =
      found == net.mutable_arg()->end() ? *net.add_arg() : *found;
  list.set_name(kInputShapes);
  list.add_strings(
      fmt::format("{}={}:{}", name, Join(extents, "x"), type.dtype));
  net.add_external_input(name);
}

NamedTypes DeclaredInputs(const NetDef& net) {
  const auto list =
      std::ranges::find(net.arg(), kInputShapes, &ArgumentDef::name);
  NamedTypes types;
  if (list != net.arg().end()) {
    types = InContext(kInputShapes, [&] {
      return ParseTypes({list->strings().begin(), list->strings().end()});
    });
  }
  for (const Declaration& declared : net.declaration()) {
    const std::vector<int64_t> dims(declared.dims().begin(),
                                    declared.dims().end());
    if (!declared.has_data_type() ||
        std::ranges::any_of(dims, [](int64_t n) { return n < 0; }))
      continue;
    types.emplace(declared.name(),
                  TensorType{FromDataType(declared.data_type()), Shape(dims)});
  }
  return types;
}

}  // namespace doppio::inspect
