#ifndef DOPPIO_WORKSPACE_IO_JSON_H_
#define DOPPIO_WORKSPACE_IO_JSON_H_

#include <concepts>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "doppio/core/export.h"

namespace doppio {

// A JSON value to be written. It keeps nlohmann's header, which costs each file
// several seconds to build, in one file. Copies share the value.
class DOPPIO_EXPORT Json {
 public:
  static Json Object();
  static Json List();
  template <class Range>
  static Json ListOf(const Range& items) {
    Json list = List();
    for (const auto& item : items) list.Add(item);
    return list;
  }

  // NOLINTBEGIN(google-explicit-constructor)
  Json(bool value);
  template <std::integral T>
  Json(T value) : Json(static_cast<int64_t>(value)) {}
  Json(int64_t value);
  Json(double value);
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  // NOLINTEND(google-explicit-constructor)

  Json& Set(const std::string& key, const Json& value);
  Json& Add(const Json& item);

  // Indented, with a last newline. Bytes that are not UTF-8 are replaced.
  std::string ToString() const;

 private:
  explicit Json(nlohmann::ordered_json&& value);

  std::shared_ptr<nlohmann::ordered_json> value_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_IO_JSON_H_
