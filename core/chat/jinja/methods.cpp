#include <algorithm>

#include "core/chat/jinja/builtins.h"
#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/strings.h"
#include "core/support/words.h"

namespace ringtune::chat {
namespace {

using Kind = Value::Kind;

constexpr std::string_view kDictMethods = "copy fromkeys get items keys values";
constexpr std::string_view kListMethods = "copy count index";
constexpr std::string_view kStringMethods =
    "capitalize casefold center count encode endswith expandtabs find format format_map index isalnum "
    "isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper "
    "join ljust lower lstrip partition removeprefix removesuffix replace rfind rindex rjust rpartition "
    "rsplit rstrip split splitlines startswith strip swapcase title translate upper zfill";

std::optional<std::string_view> string_or_none(const Value& value) {
  return value.is(Kind::kNone) ? std::nullopt : std::optional<std::string_view>(value.string());
}

Value list_of(const std::vector<std::string_view>& parts, Budget& budget) {
  budget.spend(parts.size() * 4);
  return Items(parts.begin(), parts.end());
}

bool has_affix(std::string_view text, const Value& affixes, Side side) {
  const bool is_tuple = affixes.is(Kind::kList) && affixes.list_kind() == ListKind::kTuple;
  return std::ranges::any_of(is_tuple ? affixes.items() : Items{affixes}, [&](const Value& affix) {
    return side == Side::kLeft ? text.starts_with(affix.string()) : text.ends_with(affix.string());
  });
}

std::optional<Value> string_method(std::string_view name, const Call& call) {
  const std::string_view text = call.input.string();
  const auto argument = [&] { return call.bind({{"text"}})[0]; };
  const auto strip = [&](Side side) {
    return stripped(text, side, string_or_none(call.bind({{"chars", Value::none()}})[0]));
  };
  if (name == "strip") return strip(Side::kBoth);
  if (name == "lstrip") return strip(Side::kLeft);
  if (name == "rstrip") return strip(Side::kRight);
  if (name == "lower") return in_case(call.alone().string(), LetterCase::kLower);
  if (name == "upper") return in_case(call.alone().string(), LetterCase::kUpper);
  if (name == "capitalize") return in_case(call.alone().string(), LetterCase::kCapitalized);
  if (name == "splitlines") return list_of(lines_of(call.alone().string()), call.budget);
  if (name == "startswith" || name == "endswith") {
    call.budget.spend_on_bytes(argument().weight());
    return has_affix(text, argument(), name == "endswith" ? Side::kRight : Side::kLeft);
  }
  if (name == "split") {
    const Items given = call.bind({{"sep", Value::none()}, {"maxsplit", int64_t{-1}}});
    return list_of(split(text, string_or_none(given[0]), given[1].integer()), call.budget);
  }
  if (name == "replace") {
    const Items given = call.bind({{"old"}, {"new"}, {"count", int64_t{-1}}});
    return replaced(text, given[0].string(), given[1].string(), given[2].integer(), call.budget);
  }
  if (name == "find") {
    const size_t at = find_text(text, argument().string());
    return at == std::string_view::npos ? int64_t{-1}
                                        : int64_t{std::ssize(characters_of(text.substr(0, at)))};
  }
  if (name == "join") {
    const Items parts = items_in(argument(), call.budget);
    for (const Value& part : parts) part.string();  // unlike the filter, it takes only strings
    return filter_named("join")({parts, {call.input}, {}, call.budget});
  }
  return std::nullopt;
}

std::optional<Value> dict_method(std::string_view name, const Call& call) {
  call.budget.spend(call.input.entries().size());
  if (name == "get") {
    const Items given = call.bind({{"key"}, {"default", Value::none()}});
    const Value* found = call.input.find(given[0]);
    return found ? *found : given[1];
  }
  if (name != "items" && name != "keys" && name != "values") return std::nullopt;
  Items items;
  for (const auto& [key, value] : call.alone().entries()) {
    const Value& half = name == "keys" ? key : value;
    items.push_back(name == "items" ? Value(Items{key, value}, ListKind::kTuple) : half);
  }
  return Value(std::move(items), ListKind::kView);
}

}  // namespace

bool has_method(const Value& object, std::string_view name) {
  if (object.is(Kind::kDict)) return is_among(name, kDictMethods);
  if (object.is(Kind::kList)) return is_among(name, kListMethods);
  return object.is(Kind::kString) && is_among(name, kStringMethods);
}

Value call_method(std::string_view name, const Call& call) {
  std::optional<Value> result;
  if (call.input.is(Kind::kString)) result = string_method(name, call);
  if (call.input.is(Kind::kDict)) result = dict_method(name, call);
  if (!result) fault("the method \"{}\" of {} is not supported", name, call.input.type_name());
  return *result;
}

}  // namespace ringtune::chat
