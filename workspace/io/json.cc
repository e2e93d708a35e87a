#include "doppio/workspace/io/json.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace doppio {

using nlohmann::ordered_json;

Json::Json(ordered_json&& value)
    : value_(std::make_shared<ordered_json>(std::move(value))) {}
Json::Json(bool value) : Json(ordered_json(value)) {}
Json::Json(int64_t value) : Json(ordered_json(value)) {}
Json::Json(double value) : Json(ordered_json(value)) {}
Json::Json(std::string_view value) : Json(ordered_json(value)) {}

Json Json::Object() { return Json(ordered_json::object()); }
Json Json::List() { return Json(ordered_json::array()); }

Json& Json::Set(const std::string& key, const Json& value) {
  (*value_)[key] = *value.value_;
  return *this;
}

Json& Json::Add(const Json& item) {
  value_->push_back(*item.value_);
  return *this;
}

std::string Json::ToString() const {
  // ASCII, so that no name can send a control character to a terminal.
  return value_->dump(1, ' ', true, ordered_json::error_handler_t::replace) +
         "\n";
}

}  // namespace doppio
