#include "doppio/workspace/inspect/manual.h"

#include <filesystem>
#include <locale>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/inspect/manual_chapters.h"
#include "doppio/workspace/io/json.h"

namespace doppio {
namespace {

std::string DefaultAsText(const ArgumentSpec& arg) {
  if (!arg.default_value) return "";
  // A choice or a type is a bare word.
  const bool is_word = !arg.choices.empty() || arg.kind == "a data type";
  return is_word ? arg.default_value->strings()[0]
                 : arg.default_value->ToString();
}

std::string DocOf(const Schema& schema) {
  if (!schema.doc.empty()) return schema.doc;
  return "The gradient of " + schema.gradient_of + ".";
}

std::string PortList(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) {
    const std::string name = port.name + (port.Is(kVariadic) ? "..." : "");
    names.push_back(port.Is(kOptional) ? "[" + name + "]" : name);
  }
  return Join(names);
}

std::string Synopsis(const Schema& schema) {
  return schema.name + "(" + PortList(schema.inputs) + ")" +
         (schema.outputs.empty() ? "" : " -> " + PortList(schema.outputs));
}

std::vector<std::string> TypeNames(const OperatorKind& kind) {
  std::vector<std::string> names;
  for (const DType type : kind.types) names.emplace_back(Name(type));
  return names;
}

bool HasGradient(const OperatorKind& kind) {
  return kind.schema.no_gradient_reason.empty() &&
         (kind.gradient || kind.expand || kind.schema.has_regions);
}

struct Entry {
  std::string name, text;
};

// The ports that need explaining, and the arguments.
std::vector<Entry> Entries(const Schema& schema) {
  std::vector<Entry> entries;
  for (const auto* ports : {&schema.inputs, &schema.outputs}) {
    for (const Port& port : *ports) {
      if (!port.doc.empty()) entries.push_back({port.name, port.doc});
    }
  }
  for (const ArgumentSpec& arg : schema.args) {
    entries.push_back(
        {arg.name + "=" + DefaultAsText(arg),
         fmt::format("({}{}) {}",
                     arg.choices.empty() ? arg.kind : Join(arg.choices, " | "),
                     arg.required ? ", required" : "", arg.doc)});
  }
  return entries;
}

std::string Footer(const OperatorKind& kind) {
  const std::string& reason = kind.schema.no_gradient_reason;
  return fmt::format(
      "Types: {}.{}",
      kind.types.size() == kNumComputedDTypes ? "all" : Join(TypeNames(kind)),
      HasGradient(kind) ? ""
      : reason.empty()  ? " No gradient."
                        : " No gradient: " + reason);
}

std::string EscapeMarkdown(std::string_view text) {
  std::string escaped;
  bool in_code = false;
  for (const char c : text) {
    in_code ^= c == '`';
    if (!in_code && (c == '*' || c == '<')) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

Json PortsAsJson(const std::vector<Port>& ports) {
  Json list = Json::List();
  for (const Port& port : ports) {
    list.Add(Json::Object()
                 .Set("name", port.name)
                 .Set("doc", port.doc)
                 .Set("optional", port.Is(kOptional))
                 .Set("variadic", port.Is(kVariadic)));
  }
  return list;
}

std::string FirstSentence(const std::string& doc) {
  const size_t stop = std::min(doc.find(". "), doc.find(".\n"));
  return stop == std::string::npos ? doc : doc.substr(0, stop + 1);
}

std::string MarkdownSection(const OperatorKind& kind) {
  std::string text =
      fmt::format("\n## {}\n\n`{}`\n\n{}\n\n", kind.schema.name,
                  Synopsis(kind.schema), EscapeMarkdown(DocOf(kind.schema)));
  for (const Entry& entry : Entries(kind.schema)) {
    text += fmt::format("- `{}` {}\n", entry.name, EscapeMarkdown(entry.text));
  }
  return text + (text.ends_with("\n\n") ? "" : "\n") +
         EscapeMarkdown(Footer(kind)) + "\n";
}

std::string MarkdownPreface() {
  return "# Operators\n\nThis reference gives the inputs, outputs and "
         "arguments of each operator, as `doppio ops NAME` does. Brackets mark "
         "optional inputs and outputs, and `name=value` is an argument with "
         "its default. `scripts/update-manual` writes it from the code.\n";
}

std::string MarkdownHints() {
  return "\nEvery operator also accepts these arguments, which cannot change a "
         "result: `" +
         Join(HintArguments(), "`, `") + "`.\n";
}

}  // namespace

std::string OperatorList(const Registry& registry) {
  std::string text;
  for (const ManualChapter& chapter : ManualChapters(registry)) {
    if (chapter.operators[0]->schema.is_internal) continue;
    text += fmt::format("{}# {}\n", text.empty() ? "" : "\n", chapter.title);
    for (const OperatorKind* kind : chapter.operators) {
      text += fmt::format("{:<31} {}\n", kind->schema.name,
                          FirstSentence(DocOf(kind->schema)));
    }
  }
  return text;
}

std::string ManualAsText(const OperatorKind& kind) {
  std::string text =
      Synopsis(kind.schema) + "\n\n" + DocOf(kind.schema) + "\n\n";
  for (const Entry& entry : Entries(kind.schema)) {
    text += fmt::format("  {:<20} {}\n", entry.name, entry.text);
  }
  return text + (text.ends_with("\n\n") ? "" : "\n") + Footer(kind) + "\n";
}

std::string ManualAsJson(const Registry& registry,
                         const std::vector<std::string>& types) {
  Json list = Json::List();
  for (const std::string& type : types) {
    const OperatorKind& kind = registry.Get(type);
    Json args = Json::List();
    for (const ArgumentSpec& arg : kind.schema.args) {
      args.Add(Json::Object()
                   .Set("name", arg.name)
                   .Set("doc", arg.doc)
                   .Set("kind", arg.kind)
                   .Set("default", DefaultAsText(arg))
                   .Set("required", arg.required));
    }
    list.Add(Json::Object()
                 .Set("name", type)
                 .Set("family", FamilyOf(type))
                 .Set("doc", DocOf(kind.schema))
                 .Set("inputs", PortsAsJson(kind.schema.inputs))
                 .Set("outputs", PortsAsJson(kind.schema.outputs))
                 .Set("arguments", args)
                 .Set("types", Json::ListOf(TypeNames(kind)))
                 .Set("has_gradient", HasGradient(kind)));
  }
  return list.ToString();
}

std::string ManualAsMarkdown(const Registry& registry) {
  std::string text = MarkdownPreface() + MarkdownHints();
  for (const std::string& name : registry.Names()) {
    text += MarkdownSection(registry.Get(name));
  }
  return text;
}

void WriteManual(const Registry& registry, const std::string& folder) {
  std::error_code ignored;  // Writing then fails, and names the file.
  std::filesystem::create_directories(folder + "/operators", ignored);
  std::string index =
      MarkdownPreface() + "\n| Family | Operators |\n|---|---|\n";
  for (const ManualChapter& chapter : ManualChapters(registry)) {
    const std::string path = fmt::format("operators/{}.md", chapter.name);
    std::string page = fmt::format(
        "# {}\n\n{}This page is part of [the operators' "
        "reference](../operators.md), which explains the notation.\n",
        chapter.title, chapter.preface);
    std::vector<std::string> links;
    for (const OperatorKind* kind : chapter.operators) {
      page += MarkdownSection(*kind);
      std::string anchor = kind->schema.name;
      for (char& c : anchor) c = std::tolower(c, std::locale::classic());
      links.push_back(
          fmt::format("[{}]({}#{})", kind->schema.name, path, anchor));
    }
    WriteFile(folder + "/" + path, {page});
    index +=
        fmt::format("| [{}]({}) | {}|\n", chapter.title, path,
                    *chapter.preface ? chapter.preface : Join(links) + " ");
  }
  WriteFile(folder + "/operators.md", {index, MarkdownHints()});
}

}  // namespace doppio
