#include "core/chat/jinja/list_filters.h"

#include <algorithm>

#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/printing.h"
#include "core/chat/jinja/strings.h"
#include "core/support/numbers.h"

namespace ringtune::chat::filters {
namespace {

using Kind = Value::Kind;

// `path` is none, an index, or keys with dots between them.
Value at_path(Value item, const Value& path, Budget& budget) {
  if (path.is(Kind::kNone)) return item;
  if (!path.is(Kind::kString)) return item_of(item, path, budget);
  budget.spend(path.string().size());
  for (const std::string_view key : split(path.string(), ".", -1)) {
    const int64_t index = parse_exactly<int64_t>(key).value_or(-1);
    item = item_of(item, index >= 0 ? Value(index) : Value(key), budget);
  }
  return item;
}

Value sort_key(const Value& item, const Value& path, const Value& case_sensitive, Budget& budget) {
  Value key = at_path(item, path, budget);
  if (!key.is(Kind::kString) || case_sensitive.is_true()) return key;
  budget.spend_on_bytes(key.weight());
  return in_case(key.string(), LetterCase::kLower);
}

Items sorted(Items items, const Value& path, const Value& case_sensitive, bool reverses, Budget& budget) {
  Entries keyed;
  for (const Value& item : items) keyed.emplace_back(sort_key(item, path, case_sensitive, budget), item);
  // Unlike std::stable_sort, a multimap stays in bounds when the order is inconsistent, as with NaN.
  const auto precedes = [&](const Value& a, const Value& b) {
    return compare("!=", a, b, budget) && compare(reverses ? ">" : "<", a, b, budget);
  };
  const std::multimap<Value, Value, decltype(precedes)> ordered(keyed.begin(), keyed.end(), precedes);
  std::ranges::transform(ordered, items.begin(), [](const auto& entry) { return entry.second; });
  return items;
}

// Jinja's map and select take whatever is false for an empty list.
Items items_if_any(const Call& call) {
  return call.input.is_true() ? items_in(call.input, call.budget) : Items();
}

// The call that `call` asks for on one item, with its arguments from `first` on.
Call passed_on(const Call& call, const Value& item, size_t first) {
  Call inner{item, Items(call.positional.begin() + static_cast<ptrdiff_t>(first), call.positional.end()),
             call.named, call.budget};
  call.budget.spend_on_bytes(item.weight() + Value(inner.positional).weight());
  return inner;
}

}  // namespace

Value join(const Call& call) {
  const Items given = call.bind({{"d", ""}, {"attribute", Value::none()}});
  const std::string separator = text_of(given[0]);
  const Items items = items_in(call.input, call.budget);
  std::string text;
  for (const Value& item : items) {
    if (&item != &items.front()) text += separator;
    text += text_of(at_path(item, given[1], call.budget));
    call.budget.check_size(text.size());
  }
  return text;
}

Value map(const Call& call) {
  Items items = items_if_any(call);
  size_t bytes = 0;
  for (Value& item : items) {
    if (call.positional.empty()) {
      const Items given = call.bind({{"attribute"}, {"default", Value::none()}});
      item = at_path(item, given[0], call.budget);
      if (item.is(Kind::kUndefined) && !given[1].is(Kind::kNone)) item = given[1];
    } else {
      // A map inside a map would recurse once for each argument.
      if (call.positional.front() == "map") fault(R"("map" inside "map" is not supported)");
      item = filter_named(call.positional.front().string())(passed_on(call, item, 1));
      call.budget.spend_on_bytes(item.weight());
    }
    bytes += item.weight();
    call.budget.check_size(bytes);
  }
  return {std::move(items), ListKind::kGenerator};
}

Value select(const Call& call, bool keeps, bool by_attribute) {
  const size_t test_at = by_attribute ? 1 : 0;
  if (call.positional.size() < test_at) fault("the attribute to select by is missing");
  Items kept;
  for (const Value& item : items_if_any(call)) {
    const Value tested = by_attribute ? at_path(item, call.positional.front(), call.budget) : item;
    const bool passes =
        call.positional.size() > test_at
            ? test_named(call.positional[test_at].string())(passed_on(call, tested, test_at + 1))
            : tested.is_true();
    if (passes == keeps) kept.push_back(item);
  }
  return {std::move(kept), ListKind::kGenerator};
}

Value sort(const Call& call) {
  const Items given =
      call.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", Value::none()}});
  if (text_of(given[2]).find(',') != std::string::npos)
    fault("sorting by several attributes is not supported");
  return sorted(items_in(call.input, call.budget), given[2], given[1], given[0].is_true(), call.budget);
}

Value dictsort(const Call& call) {
  const Items given = call.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (given[1] != "key" && given[1] != "value") fault(R"(dictsort sorts by "key" or by "value")");
  call.input.entries();  // refuses all but a dict
  const Value pairs = call_method("items", {call.input, {}, {}, call.budget});
  return sorted(pairs.items(), int64_t{given[1] == "value"}, given[0], given[2].is_true(), call.budget);
}

Value unique(const Call& call) {
  const Items given = call.bind({{"case_sensitive", false}, {"attribute", Value::none()}});
  Items keys;
  Items kept;
  for (const Value& item : items_in(call.input, call.budget)) {
    const Value key = sort_key(item, given[1], given[0], call.budget);
    if (std::ranges::any_of(keys, [&](const Value& seen) { return compare("==", seen, key, call.budget); }))
      continue;
    keys.push_back(key);
    kept.push_back(item);
  }
  return {std::move(kept), ListKind::kGenerator};
}

Value reverse(const Call& call) {
  const Value& input = call.alone();
  if (input.is(Kind::kString)) return slice_of(input, Value::none(), Value::none(), int64_t{-1}, call.budget);
  const Items items = items_in(input, call.budget);
  return {Items(items.rbegin(), items.rend()), input.is_generator() ? ListKind::kList : ListKind::kGenerator};
}

}  // namespace ringtune::chat::filters
