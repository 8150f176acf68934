#include "core/data/eos.h"

#include <algorithm>
#include <array>

#include "core/support/json.h"

namespace ringtune {
namespace {

// transformers saves a special token as its text, or as an object with its matching rules.
std::string eos_token_in(const Path& path) {
  const JsonFields file(path);
  if (file.has("eos_token") && file.json()["eos_token"].is_object()) {
    return file.child("eos_token").require<std::string>("content");
  }
  return file.get<std::string>("eos_token", "");
}

}  // namespace

std::optional<EosChoice> choose_eos(const DataOptions& options, const TextModel& model, RowFormat format) {
  if (!options.eos_token.empty()) return EosChoice{{options.eos_token}, "the option eos_token"};
  // As in transformers, the older file wins unless tokenizer_config.json lists the added tokens.
  std::array files{model.special_tokens_map, model.tokenizer_config};
  if (model.tokenizer_config && JsonFields(*model.tokenizer_config).has("added_tokens_decoder"))
    std::ranges::reverse(files);
  for (const std::optional<Path>& path : files) {
    if (!path) continue;
    if (const std::string token = eos_token_in(*path); !token.empty())
      return EosChoice{{token}, path->string()};
  }
  if (model.config_eos_ids.empty()) {
    if (format == RowFormat::kLabelledText) return std::nullopt;
    reject(
        "neither {} nor the model's config.json names an EOS token, so the model could not learn to stop. "
        "Set eos_token.",
        model.tokenizer_json.parent_path().append("tokenizer_config.json").string());
  }
  return EosChoice{{"", model.config_eos_ids.front()}, "the model's config.json"};
}

Eos resolve_eos(const EosChoice& choice, const Tokenizer& tokenizer) {
  const Eos& named = choice.named;
  if (named.token.empty()) {
    if (const auto token = tokenizer.token_of(named.id)) return {*token, named.id};
  } else if (const auto id = tokenizer.id_of(named.token)) {
    return {named.token, *id};
  }
  reject(
      "{} names the EOS token {}, which is not in the tokenizer's vocabulary. Set eos_token to one that is.",
      choice.source, named.token.empty() ? fmt::format("with id {}", named.id) : '"' + named.token + '"');
}

}  // namespace ringtune
