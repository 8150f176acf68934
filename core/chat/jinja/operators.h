#pragma once

#include <string_view>

#include "core/chat/jinja/value.h"

// Python's operators, as Jinja's sandbox offers them.
namespace ringtune::chat {

// + - * / // % ** ~
Value calculate(std::string_view operation, const Value& left, const Value& right, Budget& budget);
// == != < <= > >= in, not in
bool compare(std::string_view operation, const Value& left, const Value& right, Budget& budget);

// object.name prefers a method to an item of that name, and object[key] the item.
Value attribute_of(const Value& object, const Value& name, Budget& budget);
Value item_of(const Value& object, const Value& key, Budget& budget);
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step, Budget& budget);
// The items that a `for` loop over the value would visit.
Items items_in(const Value& iterable, Budget& budget);

}  // namespace ringtune::chat
