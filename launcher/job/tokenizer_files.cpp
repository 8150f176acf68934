#include "launcher/job/tokenizer_files.h"

#include <fcntl.h>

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
  if (files_.contains("tokenizer.json")) return;
  if (source.has("vocab.json")) {
    convert_vocabulary(source, config);
  } else {
    files_["tokenizer.json"] = source.require("tokenizer.json");
  }
}

std::optional<Path> TokenizerFiles::find(const std::string& name) const {
  return files_.contains(name) ? std::optional(files_.at(name)) : std::nullopt;
}

void TokenizerFiles::convert_vocabulary(const ModelFiles& source, const JsonFields& config) {
  const std::string text = as_tokenizer_json({.vocab_json = source.require("vocab.json"),
                                              .merges_txt = source.require("merges.txt"),
                                              .tokenizer_config = find("tokenizer_config.json"),
                                              .special_tokens_map = find("special_tokens_map.json"),
                                              .added_tokens = source.find("added_tokens.json"),
                                              .model_type = config.require<std::string>("model_type")});
  converted_ = std::make_shared<MemoryFile>();
  File(converted_->path(), O_WRONLY).write(text);
  files_["tokenizer.json"] = converted_->path();
}

TextModel TokenizerFiles::text_model(const JsonFields& config, const Model::Traits& traits) const {
  return {.tokenizer_json = files_.at("tokenizer.json"),
          .tokenizer_config = find("tokenizer_config.json"),
          .special_tokens_map = find("special_tokens_map.json"),
          .config_eos_ids = eos_ids_of(config),
          .embedding_rows = traits.vocabulary,
          .max_positions = traits.max_positions,
          .config_bos_id = config.find<int64_t>("bos_token_id"),
          .chat_template_jinja = find("chat_template.jinja")};
}

}  // namespace ringtune
