#include "doppio/workspace/train/settings.h"

#include <zlib.h>

#include <sstream>

#include "doppio/core/error.h"

namespace doppio {
namespace {

// Names and values in turn, each ending in a zero byte.
Tensor EncodeSettings(const Settings& settings) {
  std::vector<uint8_t> bytes;
  for (const auto& [name, value] : settings) {
    for (const std::string* text : {&name, &value}) {
      bytes.insert(bytes.end(), text->begin(), text->end());
      bytes.push_back(0);
    }
  }
  return Tensor::Of<uint8_t>({std::ssize(bytes)}, bytes);
}

Settings DecodeSettings(const Tensor& tensor) {
  std::istringstream text(
      std::string(static_cast<const char*>(tensor.raw()), tensor.bytes()));
  Settings settings;
  for (std::string name; std::getline(text, name, '\0');)
    std::getline(text, settings[name], '\0');
  return settings;
}

}  // namespace

std::vector<std::string> RecordSettings(Workspace& workspace,
                                        const std::string& blob,
                                        const Settings& settings) {
  std::vector<std::string> changes;
  if (workspace.Has(blob)) {
    Settings before = DecodeSettings(workspace.Fetch(blob)), now = settings;
    for (const auto& [name, value] : before) now.try_emplace(name, "none");
    for (const auto& [name, value] : now) {
      const std::string& old = before.try_emplace(name, "none").first->second;
      if (old == value) continue;
      changes.push_back(fmt::format(
          "{} differs from the earlier run's: it was {}, and is now {}", name,
          old, value));
    }
  }
  workspace.Feed(blob, EncodeSettings(settings));
  return changes;
}

std::string Fingerprint(std::string_view bytes) {
  return fmt::format(
      "checksum {:08x}",
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string Fingerprint(const Tensor& tensor) {
  return tensor.type().ToString() + ", " +
         Fingerprint(std::string_view(static_cast<const char*>(tensor.raw()),
                                      tensor.bytes()));
}

}  // namespace doppio
