#include "core/chat/jinja/builtins.h"
#include "core/chat/jinja/operators.h"

namespace ringtune::chat {
namespace {

using Kind = Value::Kind;

template <Kind kWanted>
bool is_kind(const Call& call) {
  return call.alone().is(kWanted);
}

bool is_iterable(const Call& call) {
  const Value& value = call.alone();
  return value.is(Kind::kUndefined) || value.is(Kind::kString) || value.is(Kind::kList) ||
         value.is(Kind::kDict);
}

bool is_sequence(const Call& call) { return is_iterable(call) && !call.input.is_generator(); }

bool is_same(const Call& call) {
  const Value other = call.bind({{"other"}})[0];
  if (other.is(Kind::kUndefined) || other.kind() != call.input.kind()) return false;
  return other.identity() == nullptr ? other == call.input : other.is_same_object(call.input);
}

bool holds(std::string_view operation, const Call& call) {
  return compare(operation, call.input, call.bind({{"other"}})[0], call.budget);
}

bool leaves(const Call& call, const Value& divisor, int64_t rest) {
  return calculate("%", call.input, divisor, call.budget) == Value(rest);
}

}  // namespace

Test test_named(std::string_view name) {
  static const std::map<std::string_view, Test> tests{
      {"defined", [](const Call& call) { return !is_kind<Kind::kUndefined>(call); }},
      {"undefined", is_kind<Kind::kUndefined>},
      {"none", is_kind<Kind::kNone>},
      {"boolean", is_kind<Kind::kBool>},
      {"integer", is_kind<Kind::kInteger>},
      {"float", is_kind<Kind::kFloat>},
      {"string", is_kind<Kind::kString>},
      {"mapping", is_kind<Kind::kDict>},
      {"iterable", is_iterable},
      {"sequence", is_sequence},
      {"number", [](const Call& call) { return call.alone().is_number(); }},
      {"true", [](const Call& call) { return is_kind<Kind::kBool>(call) && call.input.is_true(); }},
      {"false", [](const Call& call) { return is_kind<Kind::kBool>(call) && !call.input.is_true(); }},
      {"even", [](const Call& call) { return leaves(call, int64_t{2}, 0); }},
      {"odd", [](const Call& call) { return leaves(call, int64_t{2}, 1); }},
      {"divisibleby", [](const Call& call) { return leaves(call, call.bind({{"num"}})[0], 0); }},
      {"sameas", is_same},
      {"in", [](const Call& call) { return holds("in", call); }},
      {"==", [](const Call& call) { return holds("==", call); }},
      {"!=", [](const Call& call) { return holds("!=", call); }},
      {"<", [](const Call& call) { return holds("<", call); }},
      {"<=", [](const Call& call) { return holds("<=", call); }},
      {">", [](const Call& call) { return holds(">", call); }},
      {">=", [](const Call& call) { return holds(">=", call); }}};
  static const std::map<std::string_view, std::string_view> symbols{
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"}, {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}};
  const auto test = tests.find(symbols.contains(name) ? symbols.at(name) : name);
  if (test == tests.end()) fault("the test \"{:.100}\" is not supported", name);
  return test->second;
}

}  // namespace ringtune::chat
