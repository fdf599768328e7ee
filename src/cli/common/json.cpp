#include "cli/common/json.hpp"

#include <cstdio>
#include <nlohmann/json.hpp>

#include "cli/common/installation.hpp"

namespace weft::cli {

using JsonValue = nlohmann::ordered_json;

Json::Json(JsonValue&& value) : value_(std::make_shared<const JsonValue>(std::move(value))) {}
Json::Json() : Json(JsonValue()) {}
Json::Json(bool value) : Json(JsonValue(value)) {}
Json::Json(double value) : Json(JsonValue(value)) {}
Json::Json(int64_t value) : Json(JsonValue(value)) {}
Json::Json(const std::string& value) : Json(JsonValue(value)) {}

Json Json::array(const std::vector<Json>& items) {
  JsonValue value = JsonValue::array();
  for (const Json& item : items) value.push_back(*item.value_);
  return Json(std::move(value));
}

Json Json::object(const std::vector<Member>& members) {
  JsonValue value = JsonValue::object();
  for (const auto& [name, member] : members) value[name] = *member.value_;
  return Json(std::move(value));
}

std::string Json::text() const {
  return value_->dump(2, ' ', /*ensure_ascii=*/true, JsonValue::error_handler_t::replace);
}

void print_document(const std::string& error, const std::vector<Json::Member>& report) {
  std::vector<Json::Member> members = {{"ok", error.empty()},
                                       {"error", Json::or_null(error)},
                                       {"weft_version", weft_version()},
                                       {"libfabric_version", libfabric_version()}};
  members.insert(members.end(), report.begin(), report.end());
  std::puts(Json::object(members).text().c_str());
}

}  // namespace weft::cli
