// A JSON document to print. It hides nlohmann-json, which is slow to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>
#include <vector>

namespace weft::cli {

class Json {
 public:
  using Member = std::pair<const char*, Json>;

  Json();  // null
  Json(bool value);
  Json(double value);
  Json(int64_t value);
  template <std::integral Integer>
  Json(Integer value) : Json(static_cast<int64_t>(value)) {}
  Json(const std::string& value);
  Json(const char* value) : Json(std::string(value)) {}

  static Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
  static Json strings(const std::vector<std::string>& items) {
    return array({items.begin(), items.end()});
  }
  static Json array(const std::vector<Json>& items);
  static Json object(const std::vector<Member>& members);  // in this order

  // On standard output. Bytes that are not UTF-8 become U+FFFD.
  void print() const;

 private:
  explicit Json(nlohmann::ordered_json&& value);

  std::shared_ptr<const nlohmann::ordered_json> value_;
};

}  // namespace weft::cli
