#include "launcher/job/tokenizer_files.h"

#include "core/support/json.h"
#include "core/text/vocabulary_files.h"
#include "core/weights/saved_tokenizer.h"

namespace ringtune {
namespace {

std::vector<TokenId> eos_ids_of(const JsonFields& config) {
  if (!config.has("eos_token_id")) return {};
  const Json& field = config.json()["eos_token_id"];
  std::vector<TokenId> ids;
  for (const Json& id : field.is_array() ? field : Json::array({field})) {
    if (!id.is_number_integer()) config.reject_value("eos_token_id", "a token id, or a list of them");
    ids.push_back(id.get<TokenId>());
  }
  return ids;
}

bool gives_token_types(const JsonFields& settings) {
  const std::vector<std::string> inputs = settings.names("model_input_names");
  return inputs.empty() || std::ranges::count(inputs, "token_type_ids") > 0;
}

}  // namespace

TokenizerFiles::TokenizerFiles(const ModelFiles& model, const JsonFields& config,
                               const std::string& adapter) {
  const auto adapter_has = [&](const char* name) {
    return !adapter.empty() && std::filesystem::exists(Path(adapter) / name);
  };
  const ModelFiles source =
      adapter_has("tokenizer.json") || adapter_has("merges.txt") ? ModelFiles(adapter, "main", "") : model;
  for (const char* name : kTokenizerFiles) {
    if (const auto path = source.find(name)) files_[name] = *path;
  }
  // Some wrappers keep their template for their processor alone.
  if (config.has("text_config") && !files_.contains("chat_template.jinja")) {
    if (const auto path = source.find("chat_template.json"))
      write("chat_template.jinja", JsonFields(*path).require<std::string>("chat_template"));
  }
  if (files_.contains("tokenizer.json")) {
    if (config.get<std::string>("model_type", "") == "t5") split_as_t5_does();
    return;
  }
  if (source.has("vocab.json") || source.has("vocab.txt")) {
    convert_vocabulary(source, config);
  } else {
    files_["tokenizer.json"] = source.require("tokenizer.json");
  }
}

std::optional<Path> TokenizerFiles::find(const std::string& name) const {
  return files_.contains(name) ? std::optional(files_.at(name)) : std::nullopt;
}

void TokenizerFiles::convert_vocabulary(const ModelFiles& source, const JsonFields& config) {
  const bool is_bpe = source.has("vocab.json");
  const std::string text =
      as_tokenizer_json({.vocabulary = source.require(is_bpe ? "vocab.json" : "vocab.txt"),
                         .merges_txt = is_bpe ? std::optional(source.require("merges.txt")) : std::nullopt,
                         .tokenizer_config = find("tokenizer_config.json"),
                         .special_tokens_map = find("special_tokens_map.json"),
                         .added_tokens = source.find("added_tokens.json"),
                         .model_type = config.require<std::string>("model_type")});
  write("tokenizer.json", text);
}

// Flan-T5's file makes a token of a space that ends a text. SentencePiece and transformers 5 do not.
void TokenizerFiles::split_as_t5_does() {
  if (!settings().get<std::string>("tokenizer_class", "T5Tokenizer").starts_with("T5Tokenizer")) return;
  Json pipeline = read_json_object(files_.at("tokenizer.json"));
  Json& step = pipeline["pre_tokenizer"];
  if (!step.is_object() || step["type"] != "Metaspace") return;
  step =
      Json{{"type", "Sequence"}, {"pretokenizers", Json::array({Json{{"type", "WhitespaceSplit"}}, step})}};
  write("tokenizer.json", json_text(pipeline));
}

void TokenizerFiles::write(const std::string& name, const std::string& text) {
  files_[name] = written_.emplace_back(std::make_shared<MemoryFile>(text))->path();
}

std::vector<int64_t> TokenizerFiles::add_special_tokens(const std::vector<std::string>& tokens) {
  if (tokens.empty()) return {};
  const Tokenizer before = load();
  std::map<int64_t, std::string> added;
  std::vector<int64_t> new_ids;
  for (const std::string& token : tokens) {
    if (token.empty() || std::ranges::count(tokens, token) > 1)
      reject("additional_special_tokens: \"{}\" is empty, or is named twice. Name each token once.", token);
    const std::optional<TokenId> id = before.id_of(token);
    if (!id) new_ids.push_back(before.size() + std::ssize(new_ids));
    if (!id || !before.is_added(*id)) added[id ? *id : new_ids.back()] = token;
  }
  if (added.empty()) return {};

  Json pipeline = read_json_object(files_.at("tokenizer.json"));
  Json settings = this->settings().json();
  // Tokens that only tokenizer_config.json declares would otherwise lose their ids to the new ones.
  const auto declared = static_cast<TokenId>(Tokenizer(files_.at("tokenizer.json")).size());
  for (TokenId id = declared; id < before.size(); ++id) added.emplace(id, before.token_of(id).value_or(""));
  for (const auto& [id, content] : added) {
    Json token{{"content", content}, {"single_word", false}, {"lstrip", false},
               {"rstrip", false},    {"normalized", false},  {"special", true}};
    if (settings.contains("added_tokens_decoder"))
      settings["added_tokens_decoder"].emplace(std::to_string(id), token);
    token["id"] = id;
    pipeline["added_tokens"].push_back(std::move(token));
  }
  write("tokenizer.json", json_text(pipeline));
  write("tokenizer_config.json", json_text(settings, 2));
  return new_ids;
}

JsonFields TokenizerFiles::settings() const {
  const std::optional<Path> file = find("tokenizer_config.json");
  return file ? JsonFields(*file) : JsonFields(Json::object(), "tokenizer_config.json");
}

void TokenizerFiles::change_settings(const std::map<std::string, std::string>& changes) {
  Json changed = settings().json();
  changed.update(Json(changes));
  write("tokenizer_config.json", json_text(changed, 2));
}

TextModel TokenizerFiles::text_model(const JsonFields& config, const Model::Traits& traits) const {
  return {.tokenizer_json = files_.at("tokenizer.json"),
          .tokenizer_config = find("tokenizer_config.json"),
          .special_tokens_map = find("special_tokens_map.json"),
          .config_eos_ids = eos_ids_of(config.has("eos_token_id") ? config : config.child("text_config")),
          .embedding_rows = traits.vocabulary,
          .max_positions = traits.max_positions,
          .config_bos_id = config.find<int64_t>("bos_token_id"),
          .chat_template_jinja = find("chat_template.jinja"),
          .takes_token_types = traits.takes_token_types && gives_token_types(settings())};
}

}  // namespace ringtune
