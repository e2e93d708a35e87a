#include "doppio/proto/defs.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include <unordered_set>

#include "doppio/core/error.h"
#include "doppio/proto/tensor_proto.h"

namespace doppio {
namespace {

template <class T, class Field>
std::vector<T> ListOf(const Field& field) {
  return std::vector<T>(field.begin(), field.end());
}

bool FitsFloat(double x) { return std::isnan(x) || static_cast<float>(x) == x; }

using NameSet = std::unordered_set<std::string_view>;

// It recurses as deep as nets are nested, which protobuf limits.
void AddBlobsRead(const NetDef& net, NameSet& met,
                  std::vector<std::string>& read) {
  const auto note = [](const auto& names, NameSet& known,
                       std::vector<std::string>& list) {
    for (const std::string& name : names) {
      if (!known.contains(name)) list.push_back(name);
      known.insert(name);
    }
  };
  for (const OperatorDef& op : net.op()) {
    note(op.input(), met, read);
    std::vector<std::string_view> written;
    // A loop's cond_net runs before its loop_net.
    for (const bool first : {true, false}) {
      for (const ArgumentDef& arg : op.arg()) {
        if (!arg.has_n() || (arg.name() == "cond_net") != first) continue;
        // What a body lists or writes is its own.
        const bool is_body = arg.name().ends_with("body");
        NameSet inside = {""};
        if (is_body)
          inside.insert(arg.n().external_input().begin(),
                        arg.n().external_input().end());
        std::vector<std::string> free;
        AddBlobsRead(arg.n(), inside, free);
        if (is_body) note(arg.n().external_output(), inside, free);
        for (const std::string& name : free) {
          if (met.insert(*inside.find(name)).second) read.push_back(name);
        }
        if (first) met.merge(inside);
        if (!is_body)
          written.insert(written.end(), inside.begin(), inside.end());
      }
    }
    met.insert(written.begin(), written.end());
    met.insert(op.output().begin(), op.output().end());
  }
}

}  // namespace

OperatorDef MakeOperator(std::string_view type,
                         const std::vector<std::string>& inputs,
                         const std::vector<std::string>& outputs,
                         const Arguments& args) {
  OperatorDef def;
  def.set_type(std::string(type));
  for (const std::string& name : inputs) def.add_input(name);
  for (const std::string& name : outputs) def.add_output(name);
  for (const Argument& argument : args) *def.add_arg() = ToProto(argument);
  return def;
}

NetDef MakeNet(const std::vector<OperatorDef>& operators,
               const std::vector<std::string>& outputs,
               const std::vector<std::string>& inputs) {
  NetDef net;
  for (const std::string& name : inputs) net.add_external_input(name);
  for (const OperatorDef& def : operators) *net.add_op() = def;
  for (const std::string& name : outputs) net.add_external_output(name);
  return net;
}

std::vector<std::string> BlobsRead(const NetDef& net) {
  std::vector<std::string> read;
  NameSet met = {""};
  AddBlobsRead(net, met, read);
  return read;
}

std::vector<std::string> DefaultOutputs(const NetDef& net) {
  const bool by_last = net.external_output().empty() && net.op_size() > 0;
  std::vector<std::string> outputs;
  std::unordered_set<std::string_view> met = {""};
  for (const std::string& name :
       by_last ? net.op().rbegin()->output() : net.external_output()) {
    if (met.insert(name).second) outputs.push_back(name);
  }
  return outputs;
}

Argument FromProto(const ArgumentDef& def) {
  const std::string& name = def.name();
  DOPPIO_ENFORCE(def.nets().empty() && def.tensors().empty(),
                 "argument {} is a list of nets or tensors, which no operator "
                 "takes",
                 name);
  const bool has_float = def.has_f() || def.has_d();
  const bool has_floats = !def.floats().empty() || !def.doubles().empty();
  DOPPIO_ENFORCE(has_float + has_floats + def.has_i() + def.has_s() +
                         def.has_n() + def.has_t() + !def.ints().empty() +
                         !def.strings().empty() <=
                     1,
                 "argument {} has values of several kinds", name);
  // Whoever edits f without knowing of d means f.
  if (def.has_d() && (!def.has_f() || def.f() == static_cast<float>(def.d()))) {
    return {name, def.d()};
  }
  if (has_float) return {name, static_cast<double>(def.f())};
  if (has_floats) {
    const bool exact = def.floats().empty() || ListOf<float>(def.doubles()) ==
                                                   ListOf<float>(def.floats());
    return {name, exact ? ListOf<double>(def.doubles())
                        : ListOf<double>(def.floats())};
  }
  if (def.has_i()) return {name, def.i()};
  if (def.has_s()) return {name, std::string_view(def.s())};
  if (def.has_n()) return {name, std::make_shared<const NetDef>(def.n())};
  if (def.has_t()) {
    return {name,
            InContext("argument " + name, [&] { return FromProto(def.t()); })};
  }
  if (!def.strings().empty()) return {name, ListOf<std::string>(def.strings())};
  return {name, ListOf<int64_t>(def.ints())};
}

ArgumentDef ToProto(const Argument& argument) {
  ArgumentDef def;
  def.set_name(argument.name());
  // The float32 value is always there, for Caffe2 to read.
  const bool fits = std::ranges::all_of(argument.floats(), FitsFloat);
  if (argument.is_list()) {
    for (const int64_t i : argument.ints()) def.add_ints(i);
    for (const std::string& s : argument.strings()) def.add_strings(s);
    for (const double x : argument.floats()) {
      def.add_floats(static_cast<float>(x));
      if (!fits) def.add_doubles(x);
    }
    return def;
  }
  for (const int64_t i : argument.ints()) def.set_i(i);
  for (const std::string& s : argument.strings()) def.set_s(s);
  for (const double x : argument.floats()) {
    def.set_f(static_cast<float>(x));
    if (!fits) def.set_d(x);
  }
  if (argument.tensor()) *def.mutable_t() = ToProto(*argument.tensor());
  if (argument.net()) *def.mutable_n() = *argument.net();
  return def;
}

Arguments ArgumentsOf(const OperatorDef& def) {
  Arguments args;
  for (const ArgumentDef& stored : def.arg()) {
    const Argument argument = FromProto(stored);
    const Argument* earlier = args.Find(argument.name());
    DOPPIO_ENFORCE(!earlier || *earlier == argument,
                   "argument {} is given twice, as {} and {}", argument.name(),
                   earlier->ToString(), argument.ToString());
    args.Set(argument);
  }
  return args;
}

}  // namespace doppio
