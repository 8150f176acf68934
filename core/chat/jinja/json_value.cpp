#include "core/chat/jinja/json_value.h"

#include <nlohmann/json.hpp>

#include <limits>

namespace ringtune::chat {
namespace {

class ValueBuilder final : public nlohmann::json::json_sax_t {
 public:
  Value result() const { return open_.front().front(); }

  bool null() override { return add(Value::none()); }
  bool boolean(bool truth) override { return add(truth); }
  bool number_integer(number_integer_t number) override { return add(number); }
  bool number_unsigned(number_unsigned_t number) override {
    if (number > std::numeric_limits<int64_t>::max()) refuse_integer(std::to_string(number));
    return add(static_cast<int64_t>(number));
  }
  bool number_float(number_float_t number, const string_t& text) override {
    if (text.find_first_of(".eE") == std::string::npos) refuse_integer(text);
    return add(number);
  }
  bool string(string_t& text) override { return add(std::move(text)); }
  bool key(string_t& name) override { return add(std::move(name)); }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_array() override { return add(leave()); }

  bool end_object() override {
    const Items keys_and_values = leave();
    Entries entries;
    for (size_t i = 0; i < keys_and_values.size(); i += 2)
      entries.emplace_back(keys_and_values[i], keys_and_values[i + 1]);
    return add(std::move(entries));
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    fault("it is not valid JSON near byte {}", position);
  }

 private:
  static constexpr size_t kMaxDepth = 100;

  [[noreturn]] static void refuse_integer(std::string_view digits) {
    fault("the integer {:.40} needs more than 64 bits", digits);
  }

  bool add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }

  bool enter() {
    if (open_.size() > kMaxDepth) fault("it nests more than {} levels deep", kMaxDepth);
    open_.emplace_back();
    return true;
  }

  Items leave() {
    Items items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<Items> open_{1};
};

}  // namespace

Value parse_json(std::string_view json) {
  ValueBuilder builder;
  nlohmann::json::sax_parse(json, &builder);
  return builder.result();
}

}  // namespace ringtune::chat
