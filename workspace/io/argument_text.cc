#include "doppio/workspace/io/argument_text.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/error.h"

namespace doppio {
namespace {

template <class T>
std::optional<std::vector<T>> AsNumbers(const std::vector<std::string>& items) {
  std::vector<T> numbers;
  for (const std::string& item : items) {
    T number = item == "true";
    const char* end = item.data() + item.size();
    const auto [stop, error] = std::from_chars(item.data(), end, number);
    if ((error != std::errc() || stop != end) && item != "true" &&
        item != "false") {
      return std::nullopt;
    }
    numbers.push_back(number);
  }
  return numbers;
}

template <class T>
Argument Make(std::string_view name, const std::vector<T>& values, bool list) {
  return list ? Argument(name, values) : Argument(name, values[0]);
}

}  // namespace

Argument ParseArgument(const Schema& schema, std::string_view text) {
  const size_t equals = text.find('=');
  DOPPIO_ENFORCE(equals != std::string_view::npos && equals > 0,
                 "\"{}\" is not ARG=VALUE; files go in --input", text);
  const std::string_view name = text.substr(0, equals);
  std::string_view value = text.substr(equals + 1);
  const ArgumentSpec* spec = schema.FindArg(name);
  if (spec && spec->kind == "a string") return {name, value};

  const bool bracketed = value.starts_with('[') && value.ends_with(']');
  if (bracketed) value = value.substr(1, value.size() - 2);
  std::vector<std::string> items;
  for (size_t start = 0; start < value.size();) {
    const size_t end = std::min(value.find(',', start), value.size());
    std::erase(items.emplace_back(value.substr(start, end - start)), ' ');
    start = end + 1;
  }
  const bool list = bracketed || items.size() != 1;
  if (const auto ints = AsNumbers<int64_t>(items))
    return Make(name, *ints, list);
  if (const auto floats = AsNumbers<double>(items)) {
    return Make(name, *floats, list);
  }
  return Make(name, items, list);
}

}  // namespace doppio
