#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "core/chat/jinja/value.h"

// The filters, tests, methods and functions that a template can call.
namespace ringtune::chat {

struct FormalParameter {
  std::string_view name;
  std::optional<Value> fallback;  // none when it is required
};

struct Call {
  Value input;  // of a filter or test, or a method's object
  Items positional;
  Entries named;
  Budget& budget;

  // The arguments in the parameters' order. Any that is missing or left over is a Fault.
  Items bind(const std::vector<FormalParameter>& parameters) const;
  // Returns the input of a filter or method that takes no arguments, and refuses any.
  const Value& alone() const;
};

using Filter = Value (*)(const Call&);
using Test = bool (*)(const Call&);

// An unknown name is a Fault.
Filter filter_named(std::string_view name);
Test test_named(std::string_view name);

// True also for Python's methods that call_method refuses, since they hide a dict's items.
bool has_method(const Value& object, std::string_view name);
Value call_method(std::string_view name, const Call& call);

bool is_global_function(std::string_view name);
Value call_global_function(std::string_view name, const Call& call);

}  // namespace ringtune::chat
