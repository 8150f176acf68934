#include "core/data/chat_source.h"

#include "core/support/encoding.h"
#include "core/support/environment.h"
#include "core/support/json.h"

namespace ringtune {
namespace {

std::string_view without_final_newline(std::string_view text) {
  return text.substr(0, text.size() - (text.ends_with('\n') ? 1 : 0));
}

// Of a named list, transformers takes "tool_use" for rows with tools and "default" for the others. One text
// that makes this choice itself can be saved as one file.
std::string template_in(const JsonFields& config) {
  if (!config.has("chat_template")) return "";
  const Json& value = config.json()["chat_template"];
  if (!value.is_array()) return config.require<std::string>("chat_template");
  std::map<std::string, std::string> named;
  for (const Json& entry : value) {
    if (!entry.is_object()) config.reject_value("chat_template", "a string, or a list of named templates");
    const JsonFields fields(entry, config.place());
    named[fields.require<std::string>("name")] = fields.require<std::string>("template");
  }
  if (!named.contains("default") || !named.contains("tool_use")) return named["default"];
  return fmt::format("{{% if tools is none %}}\n{}{{%+ else %}}\n{}{{%+ endif %}}",
                     without_final_newline(named["default"]), without_final_newline(named["tool_use"]));
}

ChatSource read_source(const Path& file) {
  return {file.extension() == ".json" ? template_in(JsonFields(file)) : read_text_file(file), file.string()};
}

ChatSource named_source(const std::string& option) {
  if (option.find("{{") != std::string::npos || option.find("{%") != std::string::npos)
    return {option, "the option chat_template"};
  const Path path = expand_home(option);
  std::error_code ignored;  // a path that cannot be examined is reported as missing
  const bool is_folder = is_directory(path, ignored);
  for (const Path& file : {is_folder ? path / "chat_template.jinja" : path, path / "tokenizer_config.json"}) {
    if (!exists(file, ignored)) continue;
    ChatSource source = read_source(file);
    if (source.text.find('{') != std::string::npos) return source;
  }
  reject(
      "chat_template is \"{:.200}\", which {}. Give a Jinja file, a model's folder or Hub name with "
      "chat_template.jinja or tokenizer_config.json, or the template's text.",
      option, exists(path, ignored) ? "holds no chat template" : "is neither a local path nor a template");
}

void add_special_tokens(const JsonFields& file, std::map<std::string, std::string>& tokens) {
  for (const char* name :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    if (!file.has(name)) continue;
    const Json& token = file.json()[name];
    const Json& content = token.is_object() && token.contains("content") ? token["content"] : token;
    if (content.is_string()) tokens.emplace(name, content.get<std::string>());
  }
}

}  // namespace

std::string ChatSource::facts() const {
  std::string facts = fmt::format("{}:{}", text.size(), text);
  for (const auto& [name, token] : special_tokens)
    facts += fmt::format(" {} {}:{}", name, token.size(), token);
  return facts;
}

ChatSource find_chat_source(const DataOptions& options, const TextModel& model) {
  ChatSource source;
  if (!options.chat_template.empty()) {
    source = named_source(options.template_source());
  } else if (model.chat_template_jinja) {
    source = {read_text_file(*model.chat_template_jinja), model.chat_template_jinja->string()};
  } else if (model.tokenizer_config) {
    source = {template_in(JsonFields(*model.tokenizer_config)), model.tokenizer_config->string()};
  }
  for (const std::optional<Path>& path : {model.tokenizer_config, model.special_tokens_map}) {
    if (path && !source.text.empty()) add_special_tokens(JsonFields(*path), source.special_tokens);
  }
  return source;
}

}  // namespace ringtune
