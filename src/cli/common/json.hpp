// What a command prints for --json. This hides nlohmann-json, which is slow to compile.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <utility>

#include "cli/common/text.hpp"

namespace weft::cli {

class Json {
 public:
  using Member = std::pair<const char*, Json>;

  Json();
  Json(bool value);
  Json(double value);
  Json(int64_t value);
  template <std::integral Integer>
  Json(Integer value) : Json(static_cast<int64_t>(value)) {}
  Json(const std::string& value);
  Json(const char* value) : Json(std::string(value)) {}

  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}

  static Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
  static Json strings(const Strings& items) { return array({items.begin(), items.end()}); }
  static Json array(const std::vector<Json>& items);
  static Json array(const auto& items, auto convert) {
    std::vector<Json> converted(items.size());
    std::ranges::transform(items, converted.begin(), convert);
    return array(converted);
  }
  static Json object(const std::vector<Member>& members);  // in this order

  // For standard output. Bytes that are not UTF-8 become U+FFFD.
  std::string text() const;

 private:
  explicit Json(nlohmann::ordered_json&& value);

  std::shared_ptr<const nlohmann::ordered_json> value_;
};

// The fields that every document has, then the command's own. `error` is empty on success.
void print_document(const std::string& error, const std::vector<Json::Member>& report = {});

}  // namespace weft::cli
