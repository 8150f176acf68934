#include "core/support/json.h"

#include <cmath>

#include "core/support/encoding.h"

namespace ringtune {

std::string without_python_constants(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  bool in_string = false;
  while (!text.empty()) {
    size_t constant = 0;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!in_string && text.starts_with(word)) constant = word.size();
    }
    if (text.front() == '"') in_string = !in_string;
    const std::string_view piece = text.substr(0, in_string && text.front() == '\\' ? 2 : 1);
    result += constant > 0 ? "null" : piece;
    text.remove_prefix(constant > 0 ? constant : piece.size());
  }
  return result;
}

Json read_json_object(const Path& path) {
  const std::string text = read_text_file(path);
  reject_lfs_pointer(path, text);
  // Copying and printing JSON recurse, so unbounded nesting would overflow the stack.
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > 100) reject("{} nests more than 100 levels deep. Restore the original file.", path.string());
    return true;
  };
  Json json;
  try {
    json = Json::parse(without_python_constants(text), limit_depth);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    reject("{} is not valid JSON: {}. Correct it, or download it again.", path.string(),
           cause.substr(cause.find("] ") + 2, 200));
  }
  if (!json.is_object()) reject("{} must hold a JSON object, not {}.", path.string(), json.type_name());
  return json;
}

template <class T>
std::optional<T> JsonFields::find(const std::string& key) const {
  if (!has(key)) return std::nullopt;
  const Json& value = object_[key];
  if constexpr (std::is_same_v<T, bool>) {
    if (!value.is_boolean()) reject_value(key, "true or false");
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!value.is_string()) reject_value(key, "a string");
  } else if constexpr (std::is_same_v<T, double>) {
    if (!value.is_number()) reject_value(key, "a number");
  } else {
    const double number = value.is_number() ? value.get<double>() : 0.5;
    if (number != std::floor(number) || std::abs(number) > 0x1p53) reject_value(key, "a whole number");
  }
  return value.get<T>();
}

template std::optional<bool> JsonFields::find(const std::string&) const;
template std::optional<int64_t> JsonFields::find(const std::string&) const;
template std::optional<double> JsonFields::find(const std::string&) const;
template std::optional<std::string> JsonFields::find(const std::string&) const;

std::vector<std::string> JsonFields::names(const std::string& key) const {
  if (!has(key)) return {};
  const Json& list = object_[key];
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string)) reject_value(key, "a list of names");
  return list.get<std::vector<std::string>>();
}

JsonFields JsonFields::child(const std::string& key) const {
  if (has(key) && !object_[key].is_object()) reject_value(key, "an object");
  return {has(key) ? object_[key] : Json::object(), fmt::format("{}, in \"{}\"", place_, key)};
}

void JsonFields::reject_value(const std::string& key, std::string_view expected) const {
  const std::string found = has(key) ? object_[key].dump(-1, ' ', true).substr(0, 80) : "missing";
  reject("{}: \"{}\" is {}, but must be {}.", place_, key, found, expected);
}

}  // namespace ringtune
