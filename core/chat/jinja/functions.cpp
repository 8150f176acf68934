#include <algorithm>
#include <array>
#include <ctime>

#include "core/chat/jinja/builtins.h"
#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/printing.h"
#include "core/text/utf8.h"

namespace ringtune::chat {
namespace {

constexpr size_t kMaxRange = 100'000;  // as in Jinja's sandbox

Value range(const Call& call) {
  Items bounds = call.bind({{"start"}, {"stop", Value::none()}, {"step", int64_t{1}}});
  if (call.positional.size() == 1) bounds = {int64_t{0}, bounds[0], bounds[2]};
  const int64_t stop = bounds[1].integer();
  const int64_t step = bounds[2].integer();
  if (step == 0) fault("the step of a range is zero");
  Items numbers;
  for (int64_t at = bounds[0].integer(); step < 0 ? at > stop : at < stop;) {
    if (numbers.size() == kMaxRange) fault("a range has more than {} numbers", kMaxRange);
    numbers.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return {std::move(numbers), ListKind::kView};
}

// Always gives kTemplateDate. A real clock would give ranks, resumed runs and caches different tokens.
Value strftime_now(const Call& call) {
  constexpr std::tm kDate{.tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207};
  const std::string format = call.bind({{"format"}})[0].string();
  std::string text;
  for (size_t at = 0; at < format.size(); ++at) {
    if (format[at] != '%' || at + 1 == format.size()) {
      text += format[at];
      continue;
    }
    const size_t start = at++;
    if (format[at] == '-' && at + 1 < format.size()) ++at;
    if (std::string_view("aAbBcdDeFHIjmMpRSTuwxXyY%").find(format[at]) == std::string_view::npos)
      fault("the date format \"%{}\" is not supported", text::character_at(format, at));
    std::array<char, 64> field{};
    const std::string directive = format.substr(start, at + 1 - start);
    text.append(field.data(), std::strftime(field.data(), field.size(), directive.c_str(), &kDate));
    call.budget.spend(1);
  }
  return text;
}

}  // namespace

Items Call::bind(const std::vector<FormalParameter>& parameters) const {
  if (positional.size() > parameters.size())
    fault("{} arguments are given where at most {} are supported", positional.size(), parameters.size());
  budget.spend(parameters.size() * (1 + named.size()));
  std::vector<std::optional<Value>> given(positional.begin(), positional.end());
  given.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const size_t index =
        std::ranges::find(parameters, name.string(), &FormalParameter::name) - parameters.begin();
    if (index == parameters.size()) fault("the argument \"{}\" is not supported", name.string());
    if (given[index]) fault("the argument \"{}\" is given twice", name.string());
    given[index] = value;
  }
  Items values;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::optional<Value>& value = given[i] ? given[i] : parameters[i].fallback;
    if (!value) fault("the argument \"{}\" is missing", parameters[i].name);
    values.push_back(*value);
  }
  return values;
}

const Value& Call::alone() const {
  bind({});
  return input;
}

bool is_global_function(std::string_view name) {
  constexpr std::array kNames{"range",        "dict",   "namespace", "raise_exception",
                              "strftime_now", "cycler", "joiner",    "lipsum"};
  return std::ranges::find(kNames, name) != kNames.end();
}

Value call_global_function(std::string_view name, const Call& call) {
  if (name == "range") return range(call);
  if (name == "strftime_now") return strftime_now(call);
  if (name == "raise_exception") fault("it raises \"{:.500}\"", text_of(call.bind({{"message"}})[0]));
  if (name != "dict") fault("the function \"{}\" is not supported", name);
  if (call.positional.size() > 1) fault("a dict is made from at most one other");
  Entries entries = call.positional.empty() ? Entries() : call.positional.front().entries();
  entries.insert(entries.end(), call.named.begin(), call.named.end());
  call.budget.spend(entries.size() * entries.size());
  return entries;
}

}  // namespace ringtune::chat
