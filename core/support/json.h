#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "core/support/error.h"
#include "core/support/files.h"

namespace ringtune {

using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

// Python writes NaN and Infinity, which JSON lacks. They become null.
std::string without_python_constants(std::string_view text);

// Bytes that are not UTF-8, which a path may hold, become U+FFFD. With an indent, it takes several lines.
template <class AnyJson>
std::string json_text(const AnyJson& value, int indent = -1) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, AnyJson::error_handler_t::replace);
}

// A string as it is, and any other value as JSON.
template <class AnyJson>
std::string unquoted_text(const AnyJson& value) {
  return value.is_string() ? value.template get<std::string>() : json_text(value);
}

// Reads a file that holds one JSON object, Python's constants included.
Json read_json_object(const Path& path);

// Typed access to a JSON object, with errors that name the file and the field. Null counts as absent.
class JsonFields {
 public:
  JsonFields(Json object, std::string place) : object_(std::move(object)), place_(std::move(place)) {}
  explicit JsonFields(const Path& path) : JsonFields(read_json_object(path), path.string()) {}

  const std::string& place() const { return place_; }
  const Json& json() const { return object_; }
  bool has(const std::string& key) const { return object_.contains(key) && !object_[key].is_null(); }

  // T is bool, int64_t, double or std::string.
  template <class T>
  std::optional<T> find(const std::string& key) const;
  template <class T>
  T get(const std::string& key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }
  template <class T>
  T require(const std::string& key) const {
    std::optional<T> value = find<T>(key);
    if (!value) reject("{}: \"{}\" is missing. Restore the original file, or add the field.", place_, key);
    return *std::move(value);
  }
  // The list of strings under `key`; an empty one when absent.
  std::vector<std::string> names(const std::string& key) const;

  // The object under `key`; an empty one when absent.
  JsonFields child(const std::string& key) const;

  [[noreturn]] void reject_value(const std::string& key, std::string_view expected) const;

 private:
  Json object_;
  std::string place_;
};

}  // namespace ringtune
