#include "core/chat/jinja/value.h"

#include <algorithm>
#include <array>

namespace ringtune::chat {
namespace {

// Printing, comparing and freeing a value all recurse.
constexpr int kMaxDepth = 128;
// Keys are sought one by one.
constexpr size_t kMaxKeys = 10'000;

}  // namespace

struct Value::Body {
  std::string text;  // or the name of a function, or of what is undefined
  Items items;       // or a method's object
  Entries entries;
  ListKind list_kind = ListKind::kList;
  bool is_markup = false;
  int depth = 0;
  size_t weight = 0;
};

Value::Value(Kind kind, Body body) : kind_(kind) {
  body.weight = sizeof(Value) + body.text.size();
  const auto hold = [&](const Value& part) {
    body.weight += part.weight();
    body.depth = std::max(body.depth, 1 + (part.body_ ? part.body_->depth : 0));
  };
  for (const Value& item : body.items) hold(item);
  for (const auto& [key, value] : body.entries) {
    hold(key);
    hold(value);
  }
  if (body.depth > kMaxDepth) fault("a value nests more than {} levels deep", kMaxDepth);
  body_ = std::make_shared<const Body>(std::move(body));
}

Value::Value(std::string text) : Value(Kind::kString, {.text = std::move(text)}) {}
Value::Value(Items items, ListKind kind)
    : Value(Kind::kList, {.items = std::move(items), .list_kind = kind}) {}

Value::Value(Entries entries) {
  if (entries.size() > kMaxKeys) fault("an object has more than {} keys", kMaxKeys);
  Body body;
  for (auto& [key, value] : entries) {
    if (key.is(Kind::kDict) || (key.is(Kind::kList) && key.list_kind() == ListKind::kList))
      key.refuse_as("a key");
    const auto earlier = std::ranges::find(body.entries, key, &Entries::value_type::first);
    if (earlier == body.entries.end()) {
      body.entries.emplace_back(std::move(key), std::move(value));
    } else {
      earlier->second = std::move(value);
    }
  }
  *this = Value(Kind::kDict, std::move(body));
}

Value Value::none() {
  Value value;
  value.kind_ = Kind::kNone;
  return value;
}

Value Value::undefined(std::string_view name) {
  return {Kind::kUndefined, {.text = std::string(name.substr(0, 100))}};
}

Value Value::markup(std::string text) {
  return {Kind::kString, {.text = std::move(text), .is_markup = true}};
}

Value Value::namespace_of(Variables& variables) {
  Value value(Kind::kNamespace, {});
  value.scalar_ = &variables;
  return value;
}

Value Value::macro(const Statement& definition) {
  Value value(Kind::kCallable, {});
  value.scalar_ = &definition;
  return value;
}

Value Value::function(std::string_view name, const Value& self) {
  return {Kind::kCallable, {.text = std::string(name), .items = {self}}};
}

bool Value::is_markup() const { return body_ && body_->is_markup; }
size_t Value::weight() const { return body_ ? body_->weight : sizeof(Value); }
ListKind Value::list_kind() const { return body_->list_kind; }
const std::string& Value::function_name() const { return body_->text; }
const Value& Value::self() const { return body_->items.front(); }

const Statement* Value::definition() const {
  const auto* definition = std::get_if<const Statement*>(&scalar_);
  return definition ? *definition : nullptr;
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (is(Kind::kString)) return !string().empty();
  if (is(Kind::kList)) return !items().empty() || is_generator();
  if (is(Kind::kDict)) return !entries().empty();
  return !is(Kind::kUndefined) && !is(Kind::kNone);
}

std::string_view Value::type_name() const {
  constexpr std::array kNames{"an undefined value", "none",   "true or false", "an integer",  "a float",
                              "a string",           "a list", "a dict",        "a namespace", "a function"};
  constexpr std::array kListNames{"a list", "a tuple", "a range or view", "a generator"};
  return is(Kind::kList) ? kListNames.at(static_cast<size_t>(list_kind()))
                         : kNames.at(static_cast<size_t>(kind_));
}

void Value::refuse_as(std::string_view expected) const {
  if (is(Kind::kUndefined) && body_) fault("\"{}\" is undefined", body_->text);
  fault("{} is used as {}", type_name(), expected);
}

int64_t Value::integer() const {
  if (!is_whole()) refuse_as("an integer");
  return std::get<int64_t>(scalar_);
}

double Value::number() const {
  if (!is_number()) refuse_as("a number");
  return is_whole() ? static_cast<double>(integer()) : std::get<double>(scalar_);
}

const std::string& Value::string() const {
  if (!is(Kind::kString)) refuse_as("a string");
  return body_->text;
}

const Items& Value::items() const {
  if (!is(Kind::kList)) refuse_as("a list");
  return body_->items;
}

const Entries& Value::entries() const {
  if (!is(Kind::kDict)) refuse_as("a dict");
  return body_->entries;
}

const Value* Value::find(const Value& key) const {
  const auto entry = std::ranges::find(entries(), key, &Entries::value_type::first);
  return entry == entries().end() ? nullptr : &entry->second;
}

bool operator==(const Value& left, const Value& right) {
  using Kind = Value::Kind;
  if (left.is_whole() && right.is_whole()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::kUndefined) || left.is(Kind::kNone) || left.is_same_object(right)) return true;
  if (left.is(Kind::kString)) return left.string() == right.string();
  if (left.is(Kind::kList)) {
    return left.list_kind() == right.list_kind() && !left.is_generator() && left.items() == right.items();
  }
  if (!left.is(Kind::kDict) || left.entries().size() != right.entries().size()) return false;
  return std::ranges::all_of(left.entries(), [&](const auto& entry) {
    const Value* other = right.find(entry.first);
    return other != nullptr && *other == entry.second;
  });
}

bool operator<(const Value& left, const Value& right) {
  if (left.is_whole() && right.is_whole()) return left.integer() < right.integer();
  if (left.is_number()) return left.number() < right.number();
  if (left.is(Value::Kind::kString)) return left.string() < right.string();
  const auto [ours, theirs] = std::ranges::mismatch(left.items(), right.items());
  if (left.list_kind() != right.list_kind() || !left.is_list_or_tuple())
    fault("{} and {} have no order", left.type_name(), right.type_name());
  return theirs != right.items().end() && (ours == left.items().end() || *ours < *theirs);
}

}  // namespace ringtune::chat
