#include "core/generate/taught_config.h"

#include <algorithm>

#include "core/support/words.h"

namespace ringtune {
namespace {

// Older models keep these in config.json.
Json generation_fields_of(const Json& config) {
  Json settings = Json::object();
  for (const std::string& key : split_words(
           "bos_token_id eos_token_id pad_token_id decoder_start_token_id forced_bos_token_id "
           "forced_eos_token_id force_bos_token_to_be_generated max_length min_length max_new_tokens "
           "min_new_tokens num_beams length_penalty early_stopping do_sample temperature top_k top_p "
           "repetition_penalty no_repeat_ngram_size suppress_tokens begin_suppress_tokens bad_words_ids")) {
    if (config.contains(key) && !config[key].is_null()) settings[key] = config[key];
  }
  return settings;
}

void add_eos(Json& settings, TokenId id) {
  const Json named = settings.value("eos_token_id", Json());
  Json ids = named.is_array() ? named : Json::array();
  if (named.is_number()) ids.push_back(named);
  if (id < 0 || std::ranges::count(ids, Json(id)) > 0) return;
  ids.push_back(id);
  settings["eos_token_id"] = ids.size() == 1 ? ids.front() : ids;
}

}  // namespace

void allow_answers(Json& settings, const AnswerLengths& answers, bool is_encoder_decoder) {
  if (answers.longest == 0) return;
  const auto is_set = [&](const char* key) {
    return settings.contains(key) && settings[key].is_number_integer();
  };
  const auto lower = [&](const char* key, int64_t most) {
    if (is_set(key)) settings[key] = std::min(settings[key].get<int64_t>(), most);
  };
  const auto raise = [&](const char* key, int64_t least) {
    if (is_set(key)) settings[key] = std::max(settings[key].get<int64_t>(), least);
  };
  // A minimum does not count the EOS, and a length counts the decoder's start token.
  lower("min_new_tokens", answers.shortest - 1);
  lower("min_length", answers.shortest);
  raise("max_new_tokens", answers.longest);
  if (is_encoder_decoder) raise("max_length", answers.longest + 1);
}

Json taught_generation_config(const GeneratingModel& model) {
  const JsonFields config(model.config_json);
  Json settings = model.generation_config_json ? read_json_object(*model.generation_config_json)
                                               : generation_fields_of(config.json());
  const bool is_from_config =
      !model.generation_config_json || settings.value("_from_model_config", Json()) == true;
  if (is_from_config && settings.value("force_bos_token_to_be_generated", Json()) == true)
    settings["forced_bos_token_id"] = settings.value("bos_token_id", Json());
  // With this mark, transformers 4 goes back to the settings in config.json.
  settings.erase("_from_model_config");
  settings.erase("force_bos_token_to_be_generated");
  for (const auto& [key, id] : model.language_settings) settings[key] = id;
  add_eos(settings, model.taught_eos);
  allow_answers(settings, model.answers, config.get("is_encoder_decoder", false));
  return settings;
}

}  // namespace ringtune
