#include "doppio/workspace/inspect/input_types.h"

#include <algorithm>
#include <charconv>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/random.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/workspace.h"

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

using Extents = std::vector<int64_t>;
constexpr int64_t kOpenExtent = -1;

Extents ParseExtents(std::string_view text) {
  Extents extents;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find('x', start), text.size());
    int64_t& extent = extents.emplace_back(kOpenExtent);
    const auto [stop, error] =
        std::from_chars(text.data() + start, text.data() + end, extent);
    DOPPIO_ENFORCE(
        text.substr(start, end - start) == "?" ||
            (error == std::errc() && stop == text.data() + end && extent >= 0),
        "\"{}\" is not a shape such as 1x3x28x28", text);
    start = end + 1;
  }
  return extents;
}

Shape Completed(Extents given, const Extents& declared) {
  if (std::ssize(given) == std::ranges::count(declared, kOpenExtent)) {
    Extents all = declared;
    auto next = given.begin();
    for (int64_t& extent : all)
      extent = extent == kOpenExtent ? *next++ : extent;
    given = all;
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] == kOpenExtent && given.size() == declared.size())
      given[i] = declared[i];
    DOPPIO_ENFORCE(given[i] != kOpenExtent,
                   "the net declares no extent for axis {}", i);
  }
  return Shape(given);
}

Extents ExtentsOf(const Declaration& declared) {
  return {declared.dims().begin(), declared.dims().end()};
}

TensorType ParseType(std::string_view text, const Declaration& declared) {
  const size_t colon = text.find(':');
  return {colon != text.npos         ? ParseDType(text.substr(colon + 1))
          : declared.has_data_type() ? FromDataType(declared.data_type())
                                     : DType::kFloat32,
          Completed(ParseExtents(text.substr(0, colon)), ExtentsOf(declared))};
}

bool IsInput(const NetDef& net, const std::string& name) {
  return std::ranges::count(net.external_input(), name) > 0;
}

}  // namespace

NamedTypes ParseTypes(const std::vector<std::string>& items,
                      const NetDef& net) {
  NamedTypes types;
  for (const std::string& item : items) {
    const size_t equals = item.rfind('=');
    DOPPIO_ENFORCE(equals != item.npos && equals > 0,
                   "\"{}\" is not NAME=SHAPE, as in X=1x4", item);
    const std::string name = item.substr(0, equals);
    DOPPIO_ENFORCE(!types.contains(name), "\"{}\" is given two shapes", name);
    const auto declared =
        std::ranges::find(net.declaration(), name, &Declaration::name);
    types[name] = InContext(item, [&] {
      return ParseType(
          item.substr(equals + 1),
          declared == net.declaration().end() ? Declaration() : *declared);
    });
  }
  const auto rest = types.extract("*");
  if (!rest) return types;
  DOPPIO_ENFORCE(rest.mapped().shape.rank() == 1,
                 "\"*\" takes one extent, as in *=1");
  for (const Declaration& declared : net.declaration()) {
    Extents extents = ExtentsOf(declared);
    if (!IsInput(net, declared.name()) ||
        std::ranges::count(extents, kOpenExtent) == 0)
      continue;
    std::ranges::replace(extents, kOpenExtent, rest.mapped().shape[0]);
    types.emplace(
        declared.name(),
        TensorType{FromDataType(declared.data_type()), Shape(extents)});
  }
  return types;
}

std::vector<std::string> FeedStandIns(Workspace& workspace, const NetDef& net,
                                      NamedTypes types) {
  for (const auto& [name, type] : DeclaredInputs(net)) {
    if (IsInput(net, name) && !workspace.FindBlob(name))
      types.emplace(name, type);
  }
  std::vector<std::string> names;
  for (const Declaration& declared : net.declaration()) {
    const std::string& name = declared.name();
    if (IsInput(net, name) && !workspace.FindBlob(name) &&
        !types.contains(name))
      names.push_back(name);
  }
  EnforceNoneMissing(names, net);
  for (const auto& [name, type] : types) {
    Tensor numbers(DType::kFloat32, type.shape);
    const Random random(names.size());
    for (int64_t i = 0; i < numbers.size(); ++i)
      numbers.data<float>()[i] =
          IsFloat(type.dtype) ? static_cast<float>(random.Uniform(i)) : 1;
    workspace.Feed(names.emplace_back(name), numbers.Cast(type.dtype));
  }
  return names;
}

void EnforceNoneMissing(std::vector<std::string> names, const NetDef& net) {
  for (const Declaration& declared : net.declaration()) {
    const auto name = std::ranges::find(names, declared.name());
    if (name == names.end()) continue;
    *name +=
        fmt::format(", declared as {} {}", FromDataType(declared.data_type()),
                    OpenExtentsAsText(ExtentsOf(declared)));
  }
  DOPPIO_ENFORCE(
      names.empty(),
      "the net reads {}, for which there is neither data nor a shape",
      Join(names));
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
    const Extents dims = ExtentsOf(declared);
    if (!declared.has_data_type() ||
        std::ranges::any_of(dims, [](int64_t n) { return n < 0; }))
      continue;
    types.emplace(declared.name(),
                  TensorType{FromDataType(declared.data_type()), Shape(dims)});
  }
  return types;
}

}  // namespace doppio::inspect
