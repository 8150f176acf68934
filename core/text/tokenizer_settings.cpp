#include "core/text/tokenizer_settings.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/support/json.h"
#include "core/support/numbers.h"
#include "core/support/words.h"

namespace ringtune::text {
namespace {

// The special tokens' keys, in the order in which new ones get their ids.
constexpr std::array kRoles{"bos_token", "eos_token", "unk_token", "sep_token",
                            "pad_token", "cls_token", "mask_token"};

TokenizerClass class_of(const JsonFields& config, const VocabularyFiles& files) {
  std::string name = config.get("tokenizer_class", files.model_type);
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  if (!files.merges_txt) {
    if (is_among(name, "BertTokenizer DistilBertTokenizer bert distilbert")) return TokenizerClass::kBert;
  } else if (is_among(name, "BartTokenizer RobertaTokenizer bart roberta")) {
    return TokenizerClass::kRoberta;
  } else if (is_among(name, "GPT2Tokenizer CodeGenTokenizer gpt2 codegen phi")) {
    return TokenizerClass::kGpt2;
  } else if (is_among(name, "Qwen2Tokenizer qwen2 qwen3")) {
    return TokenizerClass::kQwen2;
  }
  reject(
      "{} has no tokenizer.json beside it, and the tokenizer \"{}\" is not {}. Write that file with "
      "transformers' AutoTokenizer and save_pretrained.",
      files.vocabulary.string(), name,
      files.merges_txt ? "BART's, RoBERTa's, GPT-2's, CodeGen's or Qwen2's" : "BERT's");
}

Json default_tokens(TokenizerClass kind) {
  if (kind == TokenizerClass::kRoberta) {
    return {{"bos_token", "<s>"},   {"eos_token", "</s>"}, {"unk_token", "<unk>"},  {"sep_token", "</s>"},
            {"pad_token", "<pad>"}, {"cls_token", "<s>"},  {"mask_token", "<mask>"}};
  }
  if (kind == TokenizerClass::kBert) {
    return {{"unk_token", "[UNK]"},
            {"sep_token", "[SEP]"},
            {"pad_token", "[PAD]"},
            {"cls_token", "[CLS]"},
            {"mask_token", "[MASK]"}};
  }
  constexpr const char* kEnd = "<|endoftext|>";
  return {{"eos_token", kEnd},
          {"unk_token", kEnd},
          {kind == TokenizerClass::kQwen2 ? "pad_token" : "bos_token", kEnd}};
}

JsonFields fields_of(const std::optional<Path>& path) {
  return path ? JsonFields(*path) : JsonFields(Json::object(), "tokenizer_config.json");
}

AddedToken plain_token(std::string content, bool special) {
  return {.content = std::move(content), .normalized = !special, .special = special};
}

// A token is saved as its text, or as an object with its matching rules.
AddedToken read_token(const Json& saved, const std::string& place, bool special) {
  if (saved.is_string()) return plain_token(saved.get<std::string>(), special);
  const JsonFields token(saved, place);
  special = special || token.get("special", false);
  return {.content = token.require<std::string>("content"),
          .normalized = token.get("normalized", !special),
          .single_word = token.get("single_word", false),
          .lstrip = token.get("lstrip", false),
          .rstrip = token.get("rstrip", false),
          .special = special};
}

struct SpecialTokens {
  std::map<std::string, AddedToken> by_role;
  std::vector<AddedToken> others;

  // A later file overrides an earlier one, also with null.
  void read(const JsonFields& file) {
    for (const char* role : kRoles) {
      if (file.json().contains(role)) by_role.erase(role);
      if (file.has(role)) by_role[role] = read_token(file.json()[role], file.place() + ", in " + role, true);
    }
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      if (!file.has(key)) continue;
      for (const Json& token : file.json()[key])
        others.push_back(read_token(token, file.place() + ", in " + key, true));
    }
  }

  std::string content(const std::string& role) const {
    return by_role.contains(role) ? by_role.at(role).content : "";
  }

  std::vector<AddedToken> in_order() const {
    std::vector<AddedToken> tokens;
    for (const char* role : kRoles) {
      if (by_role.contains(role)) tokens.push_back(by_role.at(role));
    }
    tokens.insert(tokens.end(), others.begin(), others.end());
    return tokens;
  }
};

std::map<int64_t, AddedToken> read_listed_tokens(const JsonFields& list) {
  std::map<int64_t, AddedToken> tokens;
  for (const auto& [key, token] : list.json().get_ref<const Json::object_t&>()) {
    const std::optional<int64_t> id = parse_exactly<int64_t>(key);
    if (!id) reject("{}: \"{}\" is not a token id. Restore the original file.", list.place(), key);
    tokens[*id] = read_token(token, list.place(), false);
  }
  return tokens;
}

std::map<int64_t, AddedToken> read_added_tokens_json(const JsonFields& file,
                                                     const std::vector<AddedToken>& special) {
  std::map<int64_t, AddedToken> tokens;
  for (const auto& [content, id] : file.json().get_ref<const Json::object_t&>()) {
    tokens[file.require<int64_t>(content)] =
        plain_token(content, std::ranges::count(special, content, &AddedToken::content) > 0);
  }
  return tokens;
}

}  // namespace

TokenizerSettings read_tokenizer_settings(const VocabularyFiles& files) {
  const JsonFields config = fields_of(files.tokenizer_config);
  TokenizerSettings settings{class_of(config, files), config.get("add_prefix_space", false)};
  SpecialTokens special;
  special.read({default_tokens(settings.kind), "the defaults"});
  special.read(config);

  // The list in tokenizer_config.json supersedes the two older files.
  const bool has_list = config.has("added_tokens_decoder");
  if (!has_list) special.read(fields_of(files.special_tokens_map));
  const auto numbered = has_list ? read_listed_tokens(config.child("added_tokens_decoder"))
                                 : read_added_tokens_json(fields_of(files.added_tokens), special.in_order());

  std::vector<AddedToken>& added = settings.added_tokens;
  for (const auto& [id, token] : numbered) added.push_back(token);
  for (const AddedToken& token : special.in_order()) {
    if (token.content.empty()) continue;
    const auto known = std::ranges::find(added, token.content, &AddedToken::content);
    if (known == added.end()) {
      added.push_back(token);
    } else {
      known->special = true;
    }
  }

  settings.unknown_token = special.content("unk_token");
  if (settings.kind == TokenizerClass::kRoberta || settings.kind == TokenizerClass::kBert) {
    settings.first_token = special.content("cls_token");
    settings.last_token = special.content("sep_token");
    if (settings.first_token.empty()) config.reject_value("cls_token", "a token");
    if (settings.last_token.empty()) config.reject_value("sep_token", "a token");
  } else {
    if (config.get("add_bos_token", false)) settings.first_token = special.content("bos_token");
    if (config.get("add_eos_token", false)) settings.last_token = special.content("eos_token");
  }
  return settings;
}

std::vector<AddedToken> declared_tokens(const Path& tokenizer_config) {
  const JsonFields config(tokenizer_config);
  std::vector<AddedToken> tokens;
  for (const auto& [id, token] : read_listed_tokens(config.child("added_tokens_decoder")))
    tokens.push_back(token);
  SpecialTokens special;
  special.read(config);
  std::ranges::copy(special.in_order(), std::back_inserter(tokens));
  return tokens;
}

}  // namespace ringtune::text
