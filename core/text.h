// Pieces of messages.

#ifndef DOPPIO_CORE_TEXT_H_
#define DOPPIO_CORE_TEXT_H_

#include <string>
#include <string_view>
#include <vector>

namespace doppio {

std::string Join(const std::vector<std::string>& parts,
                 std::string_view separator = ", ");

// Text that is safe to show on a terminal: one line of valid UTF-8. The bytes
// of control characters (C0, DEL and C1), and those that are not UTF-8, are
// spelled out, as in \x1b. Applying it twice changes nothing more.
std::string Printable(std::string_view text);

// The same for each line of a text.
std::string PrintableLines(std::string_view text);

// `; did you mean "X"?` for the nearest of `names`, or nothing if none is near.
std::string Suggestion(std::string_view misspelt,
                       const std::vector<std::string>& names);

// Gathers mistakes, so that one Error reports them all.
class Mistakes {
 public:
  void Add(std::string message);
  bool empty() const { return count_ == 0; }
  // Whether further messages are only counted.
  bool full() const { return count_ >= kMostShown; }
  const std::vector<std::string>& messages() const { return shown_; }
  void ThrowIfAny() const;

 private:
  static constexpr size_t kMostShown = 100;
  std::vector<std::string> shown_;
  size_t count_ = 0;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_TEXT_H_
