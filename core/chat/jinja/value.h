#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/chat/jinja/budget.h"

// The Python values that a template handles. All but namespaces are immutable, so threads can share them.
namespace ringtune::chat {

class Value;
struct Statement;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;
using Variables = std::map<std::string, Value, std::less<>>;

// A view is a range or a part of a dict. A generator, which filters give, has no length and is always true.
enum class ListKind { kList, kTuple, kView, kGenerator };

class Value {
 public:
  enum class Kind {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kDict,
    kNamespace,
    kCallable
  };

  Value() = default;
  // NOLINTBEGIN(misc-explicit-constructor): as in Python, each of these simply is a value
  Value(bool truth) : kind_(Kind::kBool), scalar_(int64_t{truth}) {}
  Value(int64_t number) : kind_(Kind::kInteger), scalar_(number) {}
  Value(double number) : kind_(Kind::kFloat), scalar_(number) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Items items, ListKind kind = ListKind::kList);
  // Of equal keys, the first gives the place and the last the value.
  Value(Entries entries);
  // NOLINTEND(misc-explicit-constructor)

  static Value none();
  static Value undefined(std::string_view name);
  // The result of the filter `safe`, which escapes what is added to it.
  static Value markup(std::string text);
  // The interpreter owns the variables, so a namespace that holds itself does not leak.
  static Value namespace_of(Variables& variables);
  static Value macro(const Statement& definition);
  // A method of `self`, or a global function when that is undefined.
  static Value function(std::string_view name, const Value& self = Value::undefined(""));

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return is(Kind::kBool) || is(Kind::kInteger); }
  bool is_number() const { return is_whole() || is(Kind::kFloat); }
  bool is_list_or_tuple() const { return is(Kind::kList) && list_kind() <= ListKind::kTuple; }
  bool is_generator() const { return is(Kind::kList) && list_kind() == ListKind::kGenerator; }
  bool is_markup() const;
  bool is_true() const;
  bool is_same_object(const Value& other) const { return body_ && body_ == other.body_; }
  const void* identity() const { return body_.get(); }
  std::string_view type_name() const;
  // Roughly how many bytes the value takes, with all that it holds.
  size_t weight() const;

  // Each of these is a Fault for a value of another kind.
  int64_t integer() const;
  double number() const;
  const std::string& string() const;
  const Items& items() const;
  const Entries& entries() const;
  [[noreturn]] void refuse_as(std::string_view expected) const;

  ListKind list_kind() const;
  Variables& variables() const { return *std::get<Variables*>(scalar_); }
  const Statement* definition() const;  // null unless it is a macro
  const std::string& function_name() const;
  const Value& self() const;
  // Looks a key up in a dict. Returns null when it is absent.
  const Value* find(const Value& key) const;

 private:
  struct Body;
  Value(Kind kind, Body body);

  Kind kind_ = Kind::kUndefined;
  std::variant<int64_t, double, Variables*, const Statement*> scalar_;
  std::shared_ptr<const Body> body_;
};

bool operator==(const Value& left, const Value& right);
bool operator<(const Value& left, const Value& right);

}  // namespace ringtune::chat
