#include "core/chat/jinja/printing.h"

#include <cmath>

#include "core/chat/jinja/strings.h"
#include "core/text/utf8.h"

namespace ringtune::chat {
namespace {

using Kind = Value::Kind;

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// Appends a backslash and a letter of `letters` if `character` is at that place in `plain`.
bool append_escape(std::string_view character, std::string_view plain, std::string_view letters,
                   std::string& out) {
  const size_t index = plain.find(character);
  if (index != std::string_view::npos) out += {'\\', letters[index]};
  return index != std::string_view::npos;
}

std::string in_quotes(std::string_view text) {
  const bool has_only_single =
      text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos;
  const std::string quote = has_only_single ? "\"" : "'";
  std::string out = quote;
  for (const std::string_view character : characters_of(text)) {
    if (append_escape(character, "\n\r\t\\" + quote, "nrt\\" + quote, out)) continue;
    const uint32_t code = text::code_of(character);
    if (is_printable(code)) {
      out += character;
    } else if (code <= 0xFF) {
      out += fmt::format("\\x{:02x}", code);
    } else {
      out += code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
  }
  return out + quote;
}

std::string representation(const Value& value) {
  if (value.is(Kind::kUndefined)) return "Undefined";
  if (value.is_markup()) return "Markup(" + in_quotes(value.string()) + ")";
  return value.is(Kind::kString) ? in_quotes(value.string()) : text_of(value);
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Budget& budget) : style_(style), budget_(budget) {}

  std::string take() { return std::move(out_); }

  void write(const Value& value) {
    if (value.is(Kind::kString)) {
      write_string(value.string());
    } else if (value.is(Kind::kDict)) {
      write_object(value.entries());
    } else if (value.is_list_or_tuple()) {
      write_all('[', value.items(), ']', [&](const Value& item) { write(item); });
    } else {
      out_ += scalar(value);
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::kNone)) return "null";
    if (value.is(Kind::kBool)) return value.is_true() ? "true" : "false";
    if (!value.is_number()) value.refuse_as("JSON");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return text_of(value);
  }

  void write_string(std::string_view text) {
    out_ += '"';
    for (const std::string_view character : characters_of(text)) {
      if (append_escape(character, "\n\r\t\b\f\\\"", "nrtbf\\\"", out_)) continue;
      const uint32_t code = text::code_of(character);
      if (code >= 0x20 && (code < 0x7F || !style_.ensure_ascii)) {
        out_ += character;
      } else if (code <= 0xFFFF) {
        out_ += fmt::format("\\u{:04x}", code);
      } else {
        out_ += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10U), 0xDC00 + (code & 0x3FFU));
      }
    }
    out_ += '"';
  }

  void write_object(Entries entries) {
    if (style_.sort_keys) {
      const std::multimap<Value, Value> sorted(entries.begin(), entries.end());
      entries.assign(sorted.begin(), sorted.end());
    }
    write_all('{', entries, '}', [&](const auto& entry) {
      write_string(entry.first.is(Kind::kString) ? entry.first.string() : scalar(entry.first));
      out_ += style_.key_separator;
      write(entry.second);
    });
  }

  template <class Part, class Write>
  void write_all(char open, const std::vector<Part>& parts, char close, const Write& write_part) {
    out_ += open;
    ++depth_;
    for (const Part& part : parts) {
      if (&part != &parts.front()) out_ += style_.item_separator;
      start_line();
      write_part(part);
    }
    --depth_;
    if (!parts.empty()) start_line();
    out_ += close;
  }

  void start_line() {
    budget_.spend(1);
    budget_.check_size(out_.size() + (style_.indent ? style_.indent->size() * depth_ : 0));
    if (!style_.indent) return;
    out_ += '\n';
    for (size_t level = 0; level < depth_; ++level) out_ += *style_.indent;
  }

  const JsonStyle& style_;
  Budget& budget_;
  std::string out_;
  size_t depth_ = 0;
};

}  // namespace

std::string text_of(const Value& value) {
  if (value.is(Kind::kString)) return value.string();
  if (value.is(Kind::kUndefined)) return "";
  if (value.is(Kind::kNone)) return "None";
  if (value.is(Kind::kBool)) return value.is_true() ? "True" : "False";
  if (value.is(Kind::kInteger)) return std::to_string(value.integer());
  if (value.is(Kind::kFloat)) return float_text(value.number());
  std::string parts;
  if (value.is(Kind::kDict)) {
    for (const auto& [key, item] : value.entries())
      parts += (parts.empty() ? "" : ", ") + representation(key) + ": " + representation(item);
    return '{' + parts + '}';
  }
  if (!value.is_list_or_tuple()) fault("printing {} is not supported", value.type_name());
  for (const Value& item : value.items()) parts += (parts.empty() ? "" : ", ") + representation(item);
  if (value.list_kind() == ListKind::kList) return '[' + parts + ']';
  return '(' + parts + (value.items().size() == 1 ? ",)" : ")");
}

std::string json_of(const Value& value, const JsonStyle& style, Budget& budget) {
  JsonWriter writer(style, budget);
  writer.write(value);
  return writer.take();
}

}  // namespace ringtune::chat
