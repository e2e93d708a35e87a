#include "doppio/workspace/export/call.h"

#include <algorithm>

namespace doppio::exporter {

Ref Call::operator[](size_t i) const {
  DOPPIO_ENFORCE(Optional(i), "it needs its input {}",
                 node_.schema().input(i).name);
  return inputs[i];
}

const Argument* Call::Find(std::string_view name) {
  const Argument* const argument = node_.FindArg(name);
  if (argument) read_.push_back(argument->name());
  return argument;
}

int64_t Call::Int(std::string_view name, int64_t fallback) {
  return Find(name) ? AsLiteral(node_.Int(name)) : fallback;
}

double Call::Float(std::string_view name) {
  Find(name);
  return node_.Float(name);
}

std::string_view Call::Text(std::string_view name) {
  Find(name);
  return node_.Text(name);
}

Ints Call::List(std::string_view name) {
  const Argument* const list = Find(name);
  if (!list) return {};
  Ints numbers =
      Joined(list->ints(), {list->floats().begin(), list->floats().end()});
  std::ranges::transform(numbers, numbers.begin(), AsLiteral);
  return numbers;
}

Ints Call::List(std::string_view name, size_t input) {
  const Ints list = List(name);
  return Optional(input) ? w.ElementsOf(inputs[input]) : list;
}

Ints Call::PerAxis(std::string_view name, int64_t count, int64_t fallback) {
  Ints numbers = List(fmt::format("{}s", name));
  for (const char part : std::string_view("hwtlbr"))
    numbers = Joined(numbers, List(fmt::format("{}_{}", name, part)));
  if (numbers.empty()) numbers.assign(count, Int(name, fallback));
  DOPPIO_ENFORCE(std::ssize(numbers) == count, "{} has {} values, and needs {}",
                 name, numbers.size(), count);
  return numbers;
}

DType Call::Type(std::string_view name, DType fallback) {
  // Cast's argument knows all the spellings of a type.
  const ArgumentSpec& spec = *registry_.Get("Cast").schema.FindArg("to");
  if (const Argument* given = Find(name)) spec.read(spec, *given, &fallback);
  return fallback;
}

Ref Call::Activated(Ref x) {
  const std::string_view name = Text("activation");
  if (name.empty() || name == "none") return x;
  return Formula(fmt::format("x -> {}(x)", name), {x});
}

void Call::EnforceAllRead() const {
  if (std::ranges::count(read_, "*") > 0) return;
  for (const Argument& given : node_.args) {
    // The schema lacks the hints that any operator accepts.
    DOPPIO_ENFORCE(!node_.schema().FindArg(given.name()) ||
                       std::ranges::count(read_, given.name()) > 0,
                   "its argument {}={} cannot be exported", given.name(),
                   given.ToString());
  }
}

}  // namespace doppio::exporter
