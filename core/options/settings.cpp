#include "core/options/settings.h"

#include <nlohmann/json.hpp>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <sstream>

#include "core/support/encoding.h"
#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

using Form = Setting::Form;

std::string with_underscores(std::string name) {
  std::ranges::replace(name, '-', '_');
  return name;
}

bool means_null(std::string_view word) { return word == "null" || word == "None"; }

// Negative numbers are values; "-lr" is a flag that lacks a dash.
bool looks_like_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' &&
         (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0);
}

// Reads a value and all that is nested in it.
class ValueReader {
 public:
  // With no `file`, the value is JSON in a string, whose entries have no lines of their own.
  explicit ValueReader(std::string file = "") : file_(std::move(file)) {}

  void read(const YAML::Node& value, Setting& setting, const std::string& label, int depth = 0) {
    // YAML's aliases can make a short file endless.
    if (depth > kMostDepth || ++values_ > kMostValues) {
      reject("{} is nested more than {} deep, or holds more than {} values. Write it out plainly.",
             setting.place, kMostDepth, kMostValues);
    }
    const bool unquoted = value.Tag() == "?";
    if (value.IsNull() || (value.IsScalar() && unquoted && means_null(value.Scalar()))) {
      setting.form = Form::kNull;
    } else if (value.IsScalar()) {
      setting.words = {value.Scalar()};
    } else if (value.IsMap()) {
      setting.form = Form::kMapping;
      for (const auto& entry : value) {
        const std::string& key = entry.first.Scalar();
        const std::string inner = fmt::format("{}.{}", label, key);
        Setting child = child_at(entry.first, setting, inner);
        child.name = with_underscores(key);
        child.key = key;
        read(entry.second, child, inner, depth + 1);
        setting.children.push_back(std::move(child));
      }
    } else {
      for (const YAML::Node& item : value) {
        Setting child = child_at(item, setting, label);
        read(item, child, label, depth + 1);
        if (item.IsScalar()) setting.words.push_back(item.Scalar());
        if (!item.IsScalar()) setting.form = Form::kList;
        setting.children.push_back(std::move(child));
      }
    }
  }

 private:
  static constexpr int kMostDepth = 8;
  static constexpr int kMostValues = 100'000;

  Setting child_at(const YAML::Node& node, const Setting& parent, const std::string& label) const {
    if (file_.empty()) return {.place = label, .line = parent.line};
    const int line = node.Mark().line + 1;
    return {.place = fmt::format("{}:{}: {}", file_, line, label), .line = line};
  }

  std::string file_;
  int values_ = 0;
};

// Text pasted from a web page or a chat looks right but breaks YAML, whose parser blames something else.
void reject_pasted_marks(const Path& path, std::string_view text) {
  for (const auto& [mark, advice] : {std::pair{"```", "a Markdown fence. Remove the line"},
                                     {"\u00A0", "a no-break space (U+00A0). Type a plain space instead"}}) {
    if (const size_t offset = text.find(mark); offset != std::string_view::npos) {
      reject("{}:{}: this is not valid YAML, and holds {}.", path.string(),
             std::ranges::count(text.substr(0, offset), '\n') + 1, advice);
    }
  }
}

void reject_tab_indent(const Path& path, const std::string& text, int line_number) {
  std::istringstream lines(text);
  std::string line;
  for (int i = 0; i < line_number; ++i) std::getline(lines, line);
  if (line.starts_with('\t') && !text.starts_with('{'))
    reject("{}:{}: this is not valid YAML, and is indented with a tab. Use spaces.", path.string(),
           line_number);
}

// JSON is YAML, except for the pairs of escapes in which Python writes an emoji.
std::string without_surrogates(const std::string& text) {
  if (!nlohmann::json::accept(text)) return text;
  constexpr size_t kPairLength = 12;
  std::string plain;
  for (size_t i = 0; i < text.size();) {
    const std::string start = ascii_lower(std::string_view(text).substr(i, 4));
    const bool is_pair = start >= "\\ud8" && start <= "\\udb";
    const size_t escape_length = is_pair ? kPairLength : 2;
    const std::string piece = text.substr(i, text[i] == '\\' ? escape_length : 1);
    plain += is_pair ? nlohmann::json::parse('"' + piece + '"').get<std::string>() : piece;
    i += piece.size();
  }
  return plain;
}

YAML::Node load_document(const Path& path) {
  const std::string text = without_surrogates(read_text_file(path));
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(text);
  } catch (const YAML::Exception& error) {
    reject_pasted_marks(path, text);
    reject_tab_indent(path, text, error.mark.line + 1);
    reject("{}:{}: this is not valid YAML: {}. Write one `name: value` a line, with no indent.",
           path.string(), error.mark.line + 1, error.msg);
  }
  YAML::Node found;
  for (const YAML::Node& document : documents) {
    if (document.IsNull()) continue;
    const int line = document.Mark().line + 1;
    if (!document.IsMap()) {
      reject_pasted_marks(path, text);
      reject("{}:{}: a configuration holds options. Write one `name: value` a line.", path.string(), line);
    }
    if (found.IsMap()) {
      reject(
          "{}:{}: a second YAML document starts here. Keep all options in one, with no `---` between them.",
          path.string(), line);
    }
    found.reset(document);
  }
  return found;
}

}  // namespace

bool Setting::is_empty() const {
  if (form == Form::kWords) return words.empty() || words == Words{""} || words == Words{"{}"};
  return form != Form::kBare && children.empty();
}

std::vector<Setting> read_flags(std::span<const std::string> arguments, Faults& faults) {
  std::vector<Setting> settings;
  bool after_bad_flag = false;  // whose values are no further faults
  for (const std::string& word : arguments) {
    if (word.starts_with("--")) {
      const size_t equals = word.find('=');
      const std::string flag = word.substr(0, equals);
      settings.push_back({with_underscores(flag.substr(2)), flag});
      if (equals != std::string::npos) settings.back().words = {word.substr(equals + 1)};
      after_bad_flag = false;
    } else if (looks_like_flag(word)) {
      faults.add(kAfterFile, fmt::format("{0}: options start with two dashes, as in -{0}.",
                                         word.substr(0, word.find('='))));
      after_bad_flag = true;
    } else if (after_bad_flag) {
      continue;
    } else if (settings.empty()) {
      faults.add(kAfterFile,
                 fmt::format("\"{}\" follows no option. Write [CONFIG.yaml] [--option value]...", word));
    } else {
      settings.back().words.push_back(word);
    }
  }
  for (Setting& setting : settings) {
    if (setting.words.empty()) setting.form = Form::kBare;
    if (setting.words.size() == 1 && means_null(setting.words.front())) setting.form = Form::kNull;
  }
  return settings;
}

std::vector<Setting> read_yaml(const Path& path, Faults& faults) {
  std::vector<Setting> settings;
  std::map<std::string, int> line_of;
  ValueReader reader(path.string());
  for (const auto& entry : load_document(path)) {
    const int line = entry.first.Mark().line + 1;
    const std::string& key = entry.first.Scalar();
    Setting setting{.name = with_underscores(key),
                    .place = fmt::format("{}:{}: {}", path.string(), line, key),
                    .line = line};
    if (const auto [first, is_new] = line_of.emplace(setting.name, line); !is_new) {
      faults.add(line, fmt::format("{} is already set on line {}. Keep one of the two.", setting.place,
                                   first->second));
      continue;
    }
    reader.read(entry.second, setting, key);
    settings.push_back(std::move(setting));
  }
  return settings;
}

std::vector<Setting> mapping_of(const Setting& setting) {
  if (setting.form == Form::kMapping) return setting.children;
  if (setting.words.size() == 1 && setting.words.front().starts_with('{')) {
    try {
      Setting parsed{.place = setting.place, .line = setting.line};
      ValueReader().read(YAML::Load(without_surrogates(setting.words.front())), parsed, setting.place);
      return parsed.children;
    } catch (const YAML::Exception& error) {
      reject("{} is not valid JSON: {}.", setting.place, error.msg);
    }
  }
  reject("{} must hold `name: value` entries, or a JSON object.", setting.place);
}

void reject_contradiction(const Setting& first, const Setting& second) {
  reject("{} contradicts {}. Keep one of the two.", second.place, first.place);
}

}  // namespace ringtune
