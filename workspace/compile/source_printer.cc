// The .c file: routines, constants, a function for each group of nests, and the
// entry points, which call those in order.

#include <algorithm>
#include <bit>
#include <utility>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/compile/module.h"
#include "doppio/workspace/compile/nest_printer.h"

namespace doppio::codegen {
namespace {

// C99 promises no longer literal.
constexpr size_t kLongestMessage = 1000;

std::string Described(const Buffer& buffer) {
  return fmt::format("\"{}\", {}", buffer.name, buffer.type.ToString());
}

class SourcePrinter {
 public:
  SourcePrinter(Module& module, const ScratchPlan& scratch, Naming& naming)
      : module_(module),
        p_(module.program),
        scratch_(scratch),
        naming_(naming) {}

  std::string Print(const std::string& header_name, int64_t& constant_bytes) {
    std::string entry_points;
    for (const EntryPoint& function : module_.entry_points)
      entry_points += PrintEntryPoint(function);
    std::string text = fmt::format(
        "/* Written by `doppio compile`. Its header says how to call it. "
        "*/\n\n#include \"{}\"\n\n{}",
        header_name, routines_.Text());
    for (const int constant : constants_) {
      text += PrintConstant(constant);
      constant_bytes += p_.buffer(constant).type.bytes();
    }
    return text + functions_ +
           fmt::format(
               "\nsize_t {0}_state_size(void) {{ return sizeof({0}_state); "
               "}}\n",
               naming_.name) +
           entry_points + PrintErrors();
  }

 private:
  // Within a group's function, or with `is_outside` in an entry point.
  Scope ScopeFor(bool is_outside) {
    return {p_,
            [this, is_outside](int buffer) {
              const Buffer::Kind kind = p_.buffer(buffer).kind;
              if (kind == Buffer::kConstant &&
                  std::ranges::count(constants_, buffer) == 0)
                constants_.push_back(buffer);
              return (is_outside && kind == Buffer::kState ? "state->" : "") +
                     naming_.Of(buffer);
            },
            counters_};
  }

  std::string PrintConstant(int number) const {
    const Buffer& buffer = p_.buffer(number);
    const DType dtype = buffer.type.dtype;
    const Tensor wide =
        buffer.elements.Cast(IsFloat(dtype) ? DType::kFloat64 : DType::kInt64);
    std::string text =
        '\n' +
        Comment(buffer.is_packed
                    ? fmt::format("From \"{}\", as its loops read it: {}",
                                  buffer.name, buffer.type.ToString())
                    : Described(buffer));
    text += fmt::format(
        "{}static const {} {}[{}] = {{",
        buffer.type.bytes() >= kMostVectorBytes ? "DOPPIO_ALIGNED " : "",
        TypeName({dtype}), naming_.Of(number),
        std::max<int64_t>(wide.size(), 1));
    size_t column = 80;
    for (int64_t i = 0; i < wide.size(); ++i) {
      const std::string item = Literal(
          dtype, IsFloat(dtype) ? std::bit_cast<int64_t>(wide.data<double>()[i])
                                : wide.data<int64_t>()[i]);
      if (column + item.size() + 2 > 80) {
        text += "\n ";
        column = 1;
      }
      text += ' ' + item + ',';
      column += item.size() + 2;
    }
    return text + (wide.size() == 0 ? "0};\n" : "\n};\n");
  }

  // Defines the group's function, and returns the call.
  std::string PrintGroup(const Statement& group, int indent) {
    std::map<int, bool> written;
    std::vector<int> buffers;
    std::set<int> axes;
    for (const Access& access : AccessesOf(group)) {
      if (p_.buffer(access.buffer).kind == Buffer::kConstant) continue;
      if (!written.contains(access.buffer)) buffers.push_back(access.buffer);
      written[access.buffer] |= access.writes;
    }
    for (const Statement& nest : group.body) {
      for (const Expr term : TermsOf(nest.roots()))
        axes.insert(term->free_axes.begin(), term->free_axes.end());
    }
    std::vector<std::string> parameters, arguments, results;
    for (const auto& [axis, counter] : counters_) {
      if (!axes.contains(axis)) continue;
      parameters.push_back("int " + counter);
      arguments.push_back(counter);
    }
    for (const bool writes : {false, true}) {
      for (const int buffer : buffers) {
        if (written[buffer] != writes) continue;
        parameters.push_back(fmt::format(
            "{}{}* {}", writes ? "" : "const ",
            TypeName({p_.buffer(buffer).type.dtype}), naming_.Of(buffer)));
        arguments.push_back(ScopeFor(true).name_of(buffer));
      }
    }
    if (parameters.empty()) parameters = {"void"};
    const std::vector<Store>& stores = group.body.back().stores;
    std::set<int> listed;
    for (const Store& store : stores) {
      if (store.target && listed.insert(store.target->buffer).second)
        results.push_back(Described(p_.buffer(store.target->buffer)));
    }
    const int failure = stores[0].failure;
    const std::string name =
        failure ? naming_.identifiers.New(fmt::format("fails_{}", failure),
                                          naming_.name)
                : naming_.identifiers.New(naming_.Of(stores[0].target->buffer),
                                          verb_);
    const std::string source =
        group.operators.empty() ? "" : Join(group.operators) + " -> ";
    functions_ += fmt::format(
        "\n{}{} {{\n{}{}}}\n",
        Comment(failure ? p_.failures()[failure - 1]
                        : source + Join(results, "; ")),
        WithArguments(
            fmt::format("static {} {}", failure ? "bool" : "void", name),
            parameters),
        PrintNests(p_, group.body, ScopeFor(false), routines_),
        failure ? "  return false;\n" : "");
    if (!failure) return WithArguments(name, arguments, indent) + ';';
    return fmt::format("{}) return {};",
                       WithArguments("if (" + name, arguments, indent),
                       failure);
  }

  std::string PrintCall(const Statement& call, int indent) {
    const Scope scope = ScopeFor(true);
    std::vector<std::string> arguments;
    for (const CallArgument& argument : call.arguments) {
      arguments.push_back(
          argument.number
              ? Literal(argument.number->dtype, argument.number->bits)
              : scope.Address(argument.buffer, argument.index));
    }
    return WithArguments(routines_.Use(call.routine, call.routine_type),
                         arguments, indent) +
           ';';
  }

  std::string PrintControlFlow(const Statement& statement, int indent) {
    const std::string margin(indent, ' ');
    std::string text;
    if (statement.kind == Statement::kLoop) {
      const int axis = statement.axes[0];
      const std::string counter = fmt::format("step{}", counters_.size());
      counters_[axis] = counter;
      text = fmt::format("for (int {0} = 0; {0} < {1}; ++{0}) {{\n{2}", counter,
                         p_.axis(axis).extent,
                         PrintBlock(statement.body, indent + 2));
      counters_.erase(axis);
    } else {
      const Expr condition = statement.condition;
      const Scope scope = ScopeFor(true);
      text = fmt::format("{} ({}[{}]) {{\n",
                         statement.kind == Statement::kWhile ? "while" : "if",
                         scope.name_of(condition->buffer),
                         scope.IndexText(condition->index));
      text += PrintBlock(statement.body, indent + 2);
      if (!statement.otherwise.empty())
        text +=
            margin + "} else {\n" + PrintBlock(statement.otherwise, indent + 2);
    }
    return text + margin + '}';
  }

  std::string PrintBlock(const Block& block, int indent) {
    std::string text;
    for (const Statement& statement : block) {
      const std::string line = statement.kind == Statement::kGroup
                                   ? PrintGroup(statement, indent)
                               : statement.kind == Statement::kCall
                                   ? PrintCall(statement, indent)
                                   : PrintControlFlow(statement, indent);
      text += std::string(indent, ' ') + line + '\n';
    }
    return text;
  }

  std::string PrintEntryPoint(const EntryPoint& function) {
    verb_ = fmt::format("{}_{}", naming_.name, function.name);
    std::string head = fmt::format("\n{} {{\n", naming_.Signature(function));
    std::set<int> used;
    bool uses_state = false;
    for (const Access& access : AccessesOf({.body = function.body})) {
      const Buffer& buffer = p_.buffer(access.buffer);
      uses_state |=
          buffer.kind == Buffer::kState || buffer.kind == Buffer::kScratch;
      if (!used.insert(access.buffer).second || buffer.kind != Buffer::kScratch)
        continue;
      head += fmt::format(
          "  {}* const {} = state->scratch_{} + {};\n",
          TypeName({buffer.type.dtype}), naming_.Of(access.buffer),
          SuffixOf({buffer.type.dtype}), scratch_.offsets.at(access.buffer));
    }
    if (!uses_state) head += "  (void)state;\n";
    for (const auto& ports : {function.inputs, function.outputs}) {
      for (const int port : ports) {
        if (!used.contains(port))
          head += fmt::format("  (void){};\n", naming_.Of(port));
      }
    }
    return head + PrintBlock(function.body, 2) +
           (function.name == "reset" ? "}\n" : "  return 0;\n}\n");
  }

  std::string PrintErrors() const {
    std::string text = fmt::format(
        "\nconst char* {}_error(int code) {{\n  switch (code) {{\n    case 0: "
        "return \"no error\";\n",
        naming_.name);
    for (int code = 1; const std::string& message : p_.failures()) {
      const size_t start =
          message.size() - std::min(message.size(), kLongestMessage);
      text += fmt::format("    case {}: return {};\n", code++,
                          StringLiteral(message.substr(start)));
    }
    return text + "    default: return \"no such code\";\n  }\n}\n";
  }

  const Module& module_;
  Program& p_;
  const ScratchPlan& scratch_;
  Naming& naming_;
  Routines routines_;
  std::vector<int> constants_;  // In the order of their first uses.
  std::map<int, std::string> counters_;
  std::string verb_;  // It begins the names of an entry point's functions.
  std::string functions_;
};

}  // namespace

std::string PrintSource(Module& module, const ScratchPlan& scratch,
                        Naming& naming, const std::string& header_name,
                        int64_t& constant_bytes) {
  return SourcePrinter(module, scratch, naming)
      .Print(header_name, constant_bytes);
}

}  // namespace doppio::codegen
