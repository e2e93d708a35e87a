#include "doppio/workspace/compile/c_text.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "doppio/core/internal/text.h"

namespace doppio::codegen {
namespace {

constexpr std::string_view kReservedWords =
    // The keywords of C and C++.
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch "
    "char class co_await co_return co_yield compl concept const const_cast "
    "consteval constexpr constinit continue decltype default delete do double "
    "dynamic_cast else enum explicit export extern false float for friend goto "
    "if inline int long mutable namespace new noexcept not not_eq nullptr "
    "operator or or_eq private protected public register reinterpret_cast "
    "requires restrict return short signed sizeof static static_assert "
    "static_cast struct switch template this thread_local throw true try "
    "typedef typeid typename typeof typeof_unqual union unsigned using virtual "
    "void volatile while xor xor_eq "
    // Macros in lower case, of the standard and of common systems.
    "complex errno far i386 imaginary interface linux math_errhandling mips "
    "near noreturn pascal small sparc stderr stdin stdout sun unix "
    // The generated code's own.
    "state";

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsLower(char c) { return c >= 'a' && c <= 'z'; }
bool IsUpper(char c) { return c >= 'A' && c <= 'Z'; }

// Generated names are such as t3, i0, step1, f32x16 and exp_f32.
bool LooksGenerated(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('_') + 1);
  const size_t digits = std::min(last.find_first_of("0123456789"), last.size());
  const std::string_view stem = last.substr(0, digits),
                         rest = last.substr(digits);
  if (rest.find_first_not_of("0123456789x") != rest.npos) return false;
  if (last == name && !rest.empty() && HasWord("t i k step sum", stem))
    return true;
  return last == "bool" ||
         (HasWord("f i u m", stem) &&
          HasWord("8 16 32 64", rest.substr(0, rest.find('x'))));
}

}  // namespace

std::string SuffixOf(CType type) {
  if (type.dtype == DType::kBool) return "bool";
  const std::string element =
      fmt::format("{}{}", KindOf(type.dtype), 8 * SizeOf(type.dtype));
  return type.lanes == 1 ? element : fmt::format("{}x{}", element, type.lanes);
}

std::string TypeName(CType type) {
  if (type.lanes > 1 || type.dtype == DType::kBool) return SuffixOf(type);
  if (IsFloat(type.dtype))
    return type.dtype == DType::kFloat32 ? "float" : "double";
  return fmt::format("{}_t", type.dtype);
}

std::string Literal(DType dtype, int64_t bits) {
  if (dtype == DType::kBool) return bits ? "true" : "false";
  if (dtype == DType::kUInt64)
    return fmt::format("{}u", static_cast<uint64_t>(bits));
  // C has no literal for the least integer.
  if (!IsFloat(dtype))
    return bits == INT64_MIN ? "INT64_MIN" : std::to_string(bits);
  const auto number = std::bit_cast<double>(bits);
  const bool is_single = dtype == DType::kFloat32;
  if (!std::isfinite(number)) {
    return fmt::format("{}{}{}", number < 0 ? "-" : "",
                       is_single ? "" : "(double)",
                       std::isnan(number) ? "NAN" : "INFINITY");
  }
  // The fewest digits that give the number back.
  std::string text = is_single ? fmt::format("{}", static_cast<float>(number))
                               : fmt::format("{}", number);
  if (text.find_first_of(".e") == text.npos) text += ".0";
  return is_single ? text + 'f' : text;
}

std::string Escaped(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const char before = escaped.empty() ? ' ' : escaped.back();
    // These pairs would begin or end a comment, or begin a trigraph.
    const bool pairs = (c == '/' && before == '*') ||
                       (c == '*' && before == '/') ||
                       (c == '?' && before == '?');
    if (pairs || c < ' ' || c > '~' || c == '\\') {
      escaped += fmt::format("\\{:03o}", static_cast<uint8_t>(c));
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::string StringLiteral(std::string_view text) {
  std::string literal = "\"";
  for (const char c : Escaped(text))
    literal += c == '"' ? "\\\"" : std::string(1, c);
  return literal + '"';
}

std::string Comment(std::string_view text, int indent) {
  constexpr size_t kColumns = 77;  // With room for the end.
  const std::string margin(indent, ' '), escaped = Escaped(text);
  std::string lines, line = margin + "/*";
  for (size_t start = 0; start < escaped.size();) {
    const size_t end = std::min(escaped.find(' ', start), escaped.size());
    if (line.size() + 1 + end - start > kColumns && start > 0) {
      lines += line + '\n';
      line = margin + "  ";
    }
    line += ' ' + escaped.substr(start, end - start);
    start = end + 1;
  }
  return lines + line + " */\n";
}

bool IsFreeIdentifier(std::string_view name) {
  const auto is_letter = [](char c) { return IsLower(c) || IsUpper(c); };
  return !name.empty() && is_letter(name[0]) && name.find("__") == name.npos &&
         std::ranges::all_of(
             name,
             [&](char c) { return is_letter(c) || IsDigit(c) || c == '_'; }) &&
         !HasWord(kReservedWords, name) && !name.ends_with("_t") &&
         !LooksGenerated(name);
}

std::string Identifiers::New(std::string_view text, std::string_view prefix) {
  // An exporter's long names differ at their ends.
  constexpr size_t kLongest = 40;
  if (text.starts_with("doppio/")) text.remove_prefix(7);
  if (text.size() > kLongest) {
    text.remove_prefix(text.size() - kLongest);
    if (const size_t word = text.find_first_of("/._ "); word < kLongest / 2)
      text.remove_prefix(word);
  }
  std::string name;
  for (const char c : text) {
    if (IsLower(c) || IsUpper(c) || IsDigit(c)) {
      name += IsUpper(c) ? static_cast<char>(c - 'A' + 'a') : c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  if (name.empty()) name = "blob";
  if (!prefix.empty()) name = fmt::format("{}_{}", prefix, name);
  if (IsDigit(name[0])) name = "blob_" + name;
  std::string unique = IsFreeIdentifier(name) ? name : name + '_';
  while (!taken_.insert(unique).second)
    unique = fmt::format("{}_{}", name, ++repeats_[name] + 1);
  return unique;
}

}  // namespace doppio::codegen
