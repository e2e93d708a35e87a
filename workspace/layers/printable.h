#ifndef DOPPIO_WORKSPACE_LAYERS_PRINTABLE_H_
#define DOPPIO_WORKSPACE_LAYERS_PRINTABLE_H_

#include <bit>
#include <string>
#include <utility>

namespace doppio::layers {

inline bool StartsCharacter(char c) { return (c & 0xc0) != 0x80; }

// A name as one short line of UTF-8, whatever bytes it has.
inline std::string Printable(std::string name) {
  constexpr size_t kMostBytes = 120;
  if (name.size() > kMostBytes) {
    size_t start = name.size() - kMostBytes;
    while (start < name.size() && !StartsCharacter(name[start])) ++start;
    name = "..." + name.substr(start);
  }
  for (size_t i = 0; i < name.size();) {
    const auto lead = static_cast<unsigned char>(name[i]);
    size_t length = 1;
    while (i + length < name.size() && !StartsCharacter(name[i + length]))
      ++length;
    const bool sound = lead < 127
                           ? lead >= ' '
                           : lead >= 0xc2 && lead <= 0xf4 &&
                                 std::cmp_equal(std::countl_one(lead), length);
    if (!sound) name[i] = '?';
    i += sound && lead > 127 ? length : 1;
  }
  return name;
}

}  // namespace doppio::layers

#endif  // DOPPIO_WORKSPACE_LAYERS_PRINTABLE_H_
