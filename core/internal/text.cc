#include "doppio/core/internal/text.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <locale>
#include <utility>

#include "doppio/core/error.h"

namespace doppio {
namespace {

// Edits that turn a into b, ignoring case. Swapping neighbours is one edit.
size_t EditDistance(std::string_view a, std::string_view b) {
  const auto same = [&ascii = std::locale::classic()](char x, char y) {
    return std::tolower(x, ascii) == std::tolower(y, ascii);
  };
  std::vector<size_t> before(b.size() + 1), above(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  for (size_t j = 0; j <= b.size(); ++j) row[j] = j;
  for (size_t i = 1; i <= a.size(); ++i) {
    before.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1,
                         above[j - 1] + !same(a[i - 1], b[j - 1])});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) &&
          same(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], before[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// The bytes in the first character, or 0 if it is a control or is not UTF-8.
size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= ' ' && lead != 0x7f;
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  // By length. Below them lie overlong forms, and the C1 controls.
  constexpr uint32_t kLeast[] = {0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLeast[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length > 0) {
      shown += text.substr(0, length);
    } else {
      shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return shown;
}

std::string OpenExtentsAsText(const std::vector<int64_t>& extents) {
  std::vector<std::string> parts;
  parts.reserve(extents.size());
  for (const int64_t extent : extents)
    parts.push_back(extent < 0 ? "?" : std::to_string(extent));
  return "[" + Join(parts) + "]";
}

std::string Join(const std::vector<std::string>& parts,
                 std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

std::string PrintableLines(std::string_view text) {
  std::string shown;
  while (true) {
    const size_t end = text.find('\n');
    shown += Printable(text.substr(0, end));
    if (end == std::string_view::npos) return shown;
    shown += '\n';
    text.remove_prefix(end + 1);
  }
}

std::string Suggestion(std::string_view misspelt,
                       const std::vector<std::string>& names) {
  constexpr size_t kLongestCompared = 200;  // The distance is quadratic.
  if (misspelt.size() > kLongestCompared) return "";
  const std::string* nearest = nullptr;
  size_t least = misspelt.size() / 3 + 1 + (misspelt.size() <= 2);
  for (const std::string& name : names) {
    if (name.size() > misspelt.size() + least) continue;
    const size_t distance = EditDistance(misspelt, name);
    // Any letter is one edit from any other.
    if (distance >= std::max(misspelt.size(), name.size())) continue;
    if (distance < least) {
      least = distance;
      nearest = &name;
    }
  }
  return nearest ? fmt::format("; did you mean \"{}\"?", *nearest) : "";
}

bool FitsPattern(std::string_view name, std::string_view pattern) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return name == pattern;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  for (size_t at = star;;) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos)
      return name.substr(at).ends_with(pattern);
    at = name.find(pattern.substr(0, star), at);
    if (at == std::string_view::npos) return false;
    at += star;
  }
}

void Mistakes::Add(Error error) {
  if (!full()) shown_.push_back(std::move(error));
  ++count_;
}

void Mistakes::Add(std::string_view place, Error error) {
  error.AddContext(place);
  Add(std::move(error));
}

void Mistakes::ThrowIfAny() const {
  if (count_ == 0) return;
  if (count_ == 1) throw Error(shown_[0]);
  std::vector<std::string> messages;
  for (const Error& error : shown_) messages.emplace_back(error.what());
  Fail(shown_[0].code(), "{} mistakes:\n  {}{}", count_, Join(messages, "\n  "),
       count_ > shown_.size() ? "\n  ..." : "");
}

}  // namespace doppio
