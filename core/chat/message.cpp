#include "core/chat/message.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "core/chat/jinja/printing.h"
#include "core/chat/jinja/strings.h"

namespace ringtune::chat {
namespace {

using Kind = Value::Kind;

constexpr std::array kReasoningKeys{"reasoning_content", "reasoning", "thinking"};

std::string_view field_of(const Value& object, const Value& key) {
  const Value* field = object.is(Kind::kDict) ? object.find(key) : nullptr;
  return field != nullptr && field->is(Kind::kString) ? field->string() : std::string_view();
}

// Looks for the parts of an answer in what a template wrote.
class Search {
 public:
  explicit Search(std::string_view written) : written_(written) {}

  // Finds `part` and blanks it out, so that no other part is found inside it.
  bool take(std::string_view part) {
    const size_t at = find_text(written_, part);
    if (at != std::string_view::npos) written_.replace(at, part.size(), part.size(), '\0');
    return at != std::string_view::npos;
  }

  // Templates write a value as it is, as JSON or as Python would, and may sort an object's keys.
  bool holds(const Value& value) {
    if (value.is(Kind::kList))
      return std::ranges::all_of(value.items(), [&](const Value& item) { return holds(item); });
    if (value.is(Kind::kDict)) {
      return std::ranges::all_of(
          value.entries(), [&](const auto& entry) { return holds(entry.first) && holds(entry.second); });
    }
    if (value.is(Kind::kNone) || !sought_.insert(text_of(value)).second) return true;
    Budget budget(8 * value.weight());
    const auto inside = [](const std::string& text, size_t margin) {
      return text.substr(margin, text.size() - 2 * margin);
    };
    const size_t quotes = value.is(Kind::kString) ? 1 : 0;
    const std::array spellings{std::string(stripped(text_of(value))),
                               inside(json_of(value, {}, budget), quotes),
                               inside(json_of(value, {.ensure_ascii = true}, budget), quotes),
                               inside(text_of(Items{value}), 1 + quotes)};
    for (const size_t from : {last_found_, size_t{0}}) {
      for (const std::string& spelling : spellings) {
        const size_t at = find_text(written_, spelling, from);
        if (at == std::string_view::npos) continue;
        last_found_ = at;
        return true;
      }
    }
    return false;
  }

 private:
  std::string written_;
  std::unordered_set<std::string> sought_;
  size_t last_found_ = 0;
};

}  // namespace

std::string_view role_of(const Value& message) { return field_of(message, "role"); }
std::string_view content_of(const Value& message) { return field_of(message, "content"); }

const Items& tool_calls_of(const Value& message) {
  static const Items none;
  const Value* calls = message.find("tool_calls");
  return calls != nullptr && calls->is(Kind::kList) ? calls->items() : none;
}

std::string_view function_name_of(const Value& tool) {
  const Value* function = tool.is(Kind::kDict) ? tool.find("function") : nullptr;
  return field_of(function != nullptr ? *function : tool, "name");
}

Value with_entry(const Value& object, const Value& key, const Value& value) {
  Entries entries = object.entries();
  entries.emplace_back(key, value);
  return entries;
}

Value with_reasoning(const Value& message, std::string_view reasoning) {
  Entries entries = message.entries();
  const Value text = reasoning;
  for (const char* key : kReasoningKeys) {
    std::erase_if(entries, [&](const auto& entry) { return entry.first == key; });
    if (!reasoning.empty()) entries.emplace_back(key, text);
  }
  return entries;
}

Answer::Answer(const Value& message)
    : thought(field_of(message, kReasoningKeys.front())), text(content_of(message)) {
  const size_t end = find_text(text, kClosesThought);
  if (!thought.empty() || end == std::string_view::npos) return;
  // What a model wrote after a prompt that opened the thought has only the closing tag.
  std::string_view inside = text.substr(0, end);
  const std::string_view start = stripped(inside, Side::kLeft);
  if (start.starts_with(kOpensThought)) {
    inside = start.substr(kOpensThought.size());
  } else if (find_text(inside, kOpensThought) != std::string_view::npos) {
    return;
  }
  const std::string_view rest = text.substr(end + kClosesThought.size());
  thought = inside;
  text = stripped(rest, Side::kLeft);
  gap = rest.substr(0, rest.size() - text.size());
  has_tags = true;
}

bool Answer::has_reasoning() const { return !stripped(thought).empty(); }

std::optional<AnswerPart> part_missing_from(std::string_view written, const Value& message) {
  const Answer answer(message);
  Search search(written);
  const std::string_view thought = stripped(answer.thought);
  const std::string_view text = stripped(answer.text);
  // The longer part is sought first, since it may contain the shorter.
  const bool is_text_first = text.size() > thought.size();
  const bool has_longer = search.take(is_text_first ? text : thought);
  const bool has_shorter = search.take(is_text_first ? thought : text);
  if (!(is_text_first ? has_shorter : has_longer)) return AnswerPart::kReasoning;
  if (!has_longer || !has_shorter) return AnswerPart::kText;
  const Items& calls = tool_calls_of(message);
  const auto has_arguments = [&](const Value& call) {
    return search.holds(*call.find("function")->find("arguments"));
  };
  const auto has_name = [&](const Value& call) { return search.take(function_name_of(call)); };
  if (std::ranges::all_of(calls, has_arguments) && std::ranges::all_of(calls, has_name)) return std::nullopt;
  return AnswerPart::kToolCall;
}

}  // namespace ringtune::chat
