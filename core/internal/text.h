// Pieces of messages.

#ifndef DOPPIO_CORE_INTERNAL_TEXT_H_
#define DOPPIO_CORE_INTERNAL_TEXT_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/export.h"

namespace doppio {

DOPPIO_EXPORT std::string Join(const std::vector<std::string>& parts,
                               std::string_view separator = ", ");

bool IsListed(const auto& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

// Whether it is one of the words, which have a space between them.
inline bool HasWord(std::string_view words, std::string_view word) {
  for (std::string_view rest = words; !rest.empty();) {
    const size_t end = std::min(rest.find(' '), rest.size());
    if (rest.substr(0, end) == word) return true;
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return false;
}

// "[2, ?]", for -1.
DOPPIO_EXPORT std::string OpenExtentsAsText(
    const std::vector<int64_t>& extents);

// Text that is safe to show on a terminal: one line of valid UTF-8. The bytes
// of control characters (C0, DEL and C1), and those that are not UTF-8, are
// spelled out, as in \x1b. Applying it twice changes nothing more.
DOPPIO_EXPORT std::string Printable(std::string_view text);

// The same for each line of a text.
DOPPIO_EXPORT std::string PrintableLines(std::string_view text);

// `; did you mean "X"?` for the nearest of `names`, or nothing if none is near.
DOPPIO_EXPORT std::string Suggestion(std::string_view misspelt,
                                     const std::vector<std::string>& names);

// Whether the name fits the pattern, in which * stands for any text.
DOPPIO_EXPORT bool FitsPattern(std::string_view name, std::string_view pattern);

// Gathers mistakes, so that one Error reports them all.
class DOPPIO_EXPORT Mistakes {
 public:
  void Add(std::string_view cause, ErrorCode code = ErrorCode::kInvalid) {
    Add(Error(cause, code));
  }
  void Add(Error error);
  void Add(std::string_view place, Error error);
  bool empty() const { return count_ == 0; }
  // Whether further mistakes are only counted.
  bool full() const { return count_ >= kMostShown; }
  const std::vector<Error>& errors() const { return shown_; }
  // A single mistake is thrown as it is. Several have the code of the first.
  void ThrowIfAny() const;

 private:
  static constexpr size_t kMostShown = 100;
  std::vector<Error> shown_;
  size_t count_ = 0;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_INTERNAL_TEXT_H_
