#include "core/data/chat_row.h"

#include <algorithm>

#include "core/chat/jinja/json_value.h"
#include "core/chat/jinja/strings.h"
#include "core/data/chat_tools.h"
#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using chat::Entries;
using chat::fault;
using chat::Items;
using chat::Value;
using Kind = Value::Kind;

// One message may stand for a list of it, and the datasets library may store a list of objects as an object
// of lists. Any other object is left as it is.
Value as_list(const Value& object) {
  for (const char* key : {"role", "from"}) {
    if (const Value* role = object.find(key); role != nullptr && role->is(Kind::kString))
      return Items{object};
  }
  std::vector<Entries> rows;
  for (const auto& [key, column] : object.entries()) {
    if (!column.is(Kind::kList) || (!rows.empty() && column.items().size() != rows.size())) return object;
    rows.resize(column.items().size());
    for (size_t i = 0; i < rows.size(); ++i) rows[i].emplace_back(key, column.items()[i]);
  }
  return Items(rows.begin(), rows.end());
}

// A cell's list or object, which may also be written as JSON inside a string. Nothing when it is blank.
std::optional<Value> structure_in(const Cell* cell, Kind kind, const std::string& place) {
  if (cell == nullptr || cell->kind == Cell::Kind::kNull || chat::stripped(cell->text).empty())
    return std::nullopt;
  // Each value takes hundreds of bytes once it is built. Counting punctuation covers JSON in strings too.
  constexpr int64_t kMostValues = 1'000'000;
  if (std::ranges::count_if(cell->text, [](char byte) { return byte == ',' || byte == '[' || byte == '{'; }) >
      kMostValues) {
    reject(
        "{}: \"{}\" is too large for one chat: it has more than {} commas and opening brackets. Split the "
        "row into several.",
        place, cell->column, kMostValues);
  }
  const std::string_view wanted = kind == Kind::kList ? "a list" : "an object";
  try {
    Value value = chat::parse_json(cell->text);
    if (kind == Kind::kList && value.is(Kind::kDict)) value = as_list(value);
    if (!value.is(kind)) fault("it is {}", value.type_name());
    return value;
  } catch (const chat::Fault& cause) {
    const bool is_python = cell->text.starts_with("[{'") || cell->text.starts_with("{'");
    reject("{}: \"{}\" must be {}, but {}. {}", place, cell->column, wanted, cause.what(),
           is_python ? "This is Python's notation: write the column with json.dumps."
                     : "Correct or remove the row.");
  }
}

void append_text(std::string_view role, const Value& text, Mark mark, ChatRow& row) {
  row.conversation.messages.emplace_back(Entries{{"role", role}, {"content", text}});
  row.marks.push_back(mark);
}

// Only Arrow gives the user's messages a "tool_calls", when it gives every object the keys of all rows.
bool shows_padding(const Items& messages) {
  return std::ranges::any_of(messages, [](const Value& message) {
    const Value* calls = message.is(Kind::kDict) ? message.find("tool_calls") : nullptr;
    return calls != nullptr && calls->is(Kind::kNone) && chat::role_of(message) == "user";
  });
}

// Sets `is_padded` if the list shows that the row went through Arrow.
void append_messages(const Cell& cell, const Items& list, bool& is_padded, ChatRow& row,
                     const std::string& place) {
  is_padded = is_padded || shows_padding(list);
  for (size_t i = 0; i < list.size(); ++i) {
    try {
      append_message(is_padded ? without_padding(list[i]) : list[i], row.conversation.messages, row.marks);
    } catch (const chat::Fault& cause) {
      reject(R"({}: message {} of "{}": {}.)", place, i + 1, cell.column, cause.what());
    }
  }
}

Items list_in(const Cell* cell, const std::string& place) {
  return structure_in(cell, Kind::kList, place).value_or(Items()).items();
}

// Beside a list of messages, a string is one message.
void append_side(const Cell& cell, std::string_view role, bool& is_padded, ChatRow& row,
                 const std::string& place) {
  if (holds_messages(cell) || !cell.is_text()) {
    append_messages(cell, list_in(&cell, place), is_padded, row, place);
  } else {
    append_text(role, cell.text, Mark::kNone, row);
  }
}

// Pairs of a question and its answer, which LLaMA-Factory and ms-swift train on too. Or else messages.
void append_history(const ChatCells& cells, bool& is_padded, ChatRow& row, const std::string& place) {
  const Items history = list_in(cells.history, place);
  if (history.empty()) return;
  if (!history.front().is(Kind::kList)) {
    append_messages(*cells.history, history, is_padded, row, place);
    return;
  }
  const auto is_string = [](const Value& text) { return text.is(Kind::kString); };
  for (const Value& pair : history) {
    if (!pair.is(Kind::kList) || pair.items().size() != 2 || !std::ranges::all_of(pair.items(), is_string))
      reject(R"({}: "{}" must be a list of pairs, as in [["question", "answer"]]. Correct the row.)", place,
             cells.history->column);
    append_text("user", pair.items()[0], Mark::kNone, row);
    append_text("assistant", pair.items()[1], Mark::kTrained, row);
  }
}

void put_system_first(const Cell* cell, ChatRow& row, const std::string& place) {
  Items& messages = row.conversation.messages;
  if (cell == nullptr || cell->is_empty() || messages.empty()) return;
  if (!cell->is_text()) reject(R"({}: "{}" must be a string. Correct the row.)", place, cell->column);
  if (chat::role_of(messages.front()) != "system") {
    messages.insert(messages.begin(), Entries{{"role", "system"}, {"content", cell->text}});
    row.marks.insert(row.marks.begin(), Mark::kNone);
  } else if (chat::stripped(row.system_message()) != chat::stripped(cell->text)) {
    reject(R"({}: the row has one system message in "{}", and another among its messages. Keep one.)", place,
           cell->column);
  }
}

}  // namespace

size_t ChatRow::bytes() const {
  size_t bytes = 0;
  for (const Value& message : conversation.messages) bytes += message.weight();
  for (const auto& [name, value] : conversation.variables) bytes += value.weight();
  return bytes;
}

std::string_view ChatRow::system_message() const {
  const Items& messages = conversation.messages;
  return !messages.empty() && chat::role_of(messages.front()) == "system" ? chat::content_of(messages.front())
                                                                          : "";
}

bool holds_messages(const Cell& cell) {
  if (cell.kind != Cell::Kind::kField && cell.kind != Cell::Kind::kObject)
    return cell.kind == Cell::Kind::kList;
  std::string_view text = cell.text;
  for (const char opening : std::string_view(cell.kind == Cell::Kind::kField ? "[{" : "{")) {
    text = chat::stripped(text, chat::Side::kLeft);
    if (!text.starts_with(opening)) return false;
    text.remove_prefix(1);
  }
  // A list of messages is recognised by its keys, so that a damaged one is refused and not taken for a text.
  const auto has_key = [&](const std::string& key) {
    return text.find('"' + key + '"') != std::string_view::npos ||
           text.find('\'' + key + '\'') != std::string_view::npos;
  };
  return (has_key("role") && (has_key("content") || has_key("tool_calls"))) ||
         (has_key("from") && has_key("value"));
}

ChatRow read_chat_row(const ChatCells& cells, const std::string& place) {
  ChatRow row;
  auto& [messages, variables] = row.conversation;
  bool is_padded = cells.is_padded;
  append_history(cells, is_padded, row, place);
  if (cells.messages != nullptr)
    append_messages(*cells.messages, list_in(cells.messages, place), is_padded, row, place);
  if (cells.prompt != nullptr) append_side(*cells.prompt, "user", is_padded, row, place);
  put_system_first(cells.system, row, place);
  if (cells.completion != nullptr) {
    row.prompt_messages = messages.size();
    append_side(*cells.completion, "assistant", is_padded, row, place);
  }
  if (const auto arguments = structure_in(cells.template_arguments, Kind::kDict, place)) {
    for (const auto& [name, value] : arguments->entries()) {
      if (!value.is(Kind::kNone)) variables[name.string()] = value;
    }
  }
  if (const Items tools = list_in(cells.tools, place); !tools.empty()) {
    try {
      variables["tools"] = usual_tools(tools, is_padded, ascii_lower(cells.tools->column) == "functions");
      restore_integers(variables["tools"].items(), messages);
    } catch (const chat::Fault& cause) {
      reject(R"({}: an entry of "{}" is no tool's schema: {}. Correct the row.)", place, cells.tools->column,
             cause.what());
    }
  }
  return row;
}

}  // namespace ringtune
