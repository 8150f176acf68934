// Reads GenerationSettings from a model's files and the options.
#include <algorithm>
#include <cmath>

#include "core/generate/settings.h"
#include "core/generate/taught_config.h"
#include "core/options/generation_options.h"
#include "core/support/json.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

// transformers' own default, 20, would cut most answers short.
constexpr int64_t kDefaultNewTokens = 256;

// The option, or else the file's field. Options were checked when they were parsed.
template <class T, class Test>
std::optional<T> choose(const std::optional<T>& option, const JsonFields& file, const std::string& key,
                        std::string_view expected, const Test& is_valid) {
  if (option) return option;
  const std::optional<T> value = file.find<T>(key);
  if (value && !is_valid(*value)) file.reject_value(key, expected);
  return value;
}

std::optional<int64_t> count(const std::optional<int64_t>& option, const JsonFields& file,
                             const std::string& key, int64_t least) {
  return choose(option, file, key, fmt::format("{} or more", least),
                [&](int64_t value) { return value >= least; });
}

std::optional<double> positive(const std::optional<double>& option, const JsonFields& file,
                               const std::string& key) {
  return choose(option, file, key, "above 0", [](double value) { return value > 0; });
}

std::optional<double> share(const std::optional<double>& option, const JsonFields& file,
                            const std::string& key) {
  return choose(option, file, key, "from 0 to 1", [](double value) { return value >= 0 && value <= 1; });
}

// `value` is the field `key`, or a part of it: one id or a list.
std::vector<TokenId> token_ids(const Json& value, const JsonFields& file, const std::string& key,
                               int64_t vocabulary) {
  std::vector<TokenId> ids;
  for (const Json& id : value.is_array() ? value : Json::array({value})) {
    const double number = id.is_number() ? id.get<double>() : 0.5;
    if (number != std::floor(number)) file.reject_value(key, "made of token ids");
    if (number < 0 || number >= static_cast<double>(vocabulary)) {
      reject("{}: \"{}\" holds the id {}, but the model's ids run from 0 to {}. Correct it, or remove it.",
             file.place(), key, id.dump(), vocabulary - 1);
    }
    ids.push_back(static_cast<TokenId>(number));
  }
  return ids;
}

std::vector<TokenId> token_ids(const JsonFields& file, const std::string& key, int64_t vocabulary) {
  return file.has(key) ? token_ids(file.json()[key], file, key, vocabulary) : std::vector<TokenId>();
}

void read_eos(const JsonFields& file, TokenId taught_eos, GenerationSettings& settings) {
  std::vector<TokenId> ids = token_ids(file, "eos_token_id", settings.vocabulary);
  if (taught_eos >= settings.vocabulary) {
    reject(
        "The token that ends an answer has the id {}, but the model's ids run from 0 to {}. Choose another "
        "with --eos_token.",
        taught_eos, settings.vocabulary - 1);
  }
  if (taught_eos >= 0) ids.push_back(taught_eos);
  for (const TokenId id : ids) {
    if (!settings.is_eos(id)) settings.eos_ids.push_back(id);
  }
}

void read_lengths(const GenerationOptions& options, const JsonFields& file, const AnswerLengths& answers,
                  GenerationSettings& settings) {
  const bool user_limits = options.max_new_tokens || options.generation_max_length;
  if (user_limits) {
    settings.max_new_tokens = options.max_new_tokens;
    settings.max_length = options.generation_max_length;
  } else {
    settings.max_new_tokens = count({}, file, "max_new_tokens", 1);
    if (!settings.max_new_tokens) settings.max_length = count({}, file, "max_length", 2);
    if (!settings.max_new_tokens && !settings.max_length)
      settings.max_new_tokens = std::max(kDefaultNewTokens, answers.longest);
  }
  const std::optional<int64_t> min_new_tokens = count(options.min_new_tokens, file, "min_new_tokens", 0);
  settings.min_new_tokens = min_new_tokens.value_or(0);
  if (!min_new_tokens) settings.min_length = count({}, file, "min_length", 0).value_or(0);

  // The user's limit cuts the file's minimum short, as in transformers.
  if (user_limits && !options.min_new_tokens) return;
  const int64_t most = settings.most_new_tokens(1);
  if (settings.min_new_tokens > most) {
    reject(
        "{} is {}, but at most {} tokens can be generated. Lower --min_new_tokens, or raise "
        "--max_new_tokens.",
        options.min_new_tokens ? "--min_new_tokens" : fmt::format("{}: \"min_new_tokens\"", file.place()),
        settings.min_new_tokens, most);
  }
  if (settings.max_length && settings.min_length > *settings.max_length) {
    file.reject_value("min_length", fmt::format("at most \"max_length\", which is {}", *settings.max_length));
  }
}

void read_beams(const GenerationOptions& options, const JsonFields& file, GenerationSettings& settings) {
  settings.length_penalty =
      choose(options.length_penalty, file, "length_penalty", "from -100 to 100", [](double value) {
        return std::abs(value) <= 100;
      }).value_or(1);
  if (!file.has("early_stopping")) return;
  const Json& value = file.json()["early_stopping"];
  if (value == "never") {
    settings.early_stopping = EarlyStopping::kWhenBetterIsImpossible;
  } else if (!value.is_boolean()) {
    file.reject_value("early_stopping", "true, false or \"never\"");
  } else if (value.get<bool>()) {
    settings.early_stopping = EarlyStopping::kAtOnce;
  }
}

void read_sampling(const GenerationOptions& options, const JsonFields& file, GenerationSettings& settings) {
  settings.temperature = positive(options.temperature, file, "temperature").value_or(settings.temperature);
  settings.top_k = count(options.top_k, file, "top_k", 0).value_or(settings.top_k);
  settings.top_p = share(options.top_p, file, "top_p").value_or(settings.top_p);
  settings.min_p = share({}, file, "min_p").value_or(settings.min_p);
}

// Fields of a method that is not in use stay unread: published files pair greedy search with temperature 0.
void read_method(const GenerationOptions& options, const JsonFields& file, GenerationSettings& settings) {
  settings.num_beams = choose(options.num_beams, file, "num_beams", "from 1 to 1024", [](int64_t value) {
                         return value >= 1 && value <= 1024;
                       }).value_or(1);
  settings.do_sample = options.do_sample ? *options.do_sample : file.get("do_sample", false);
  if (settings.do_sample && settings.num_beams > 1) {
    reject(
        "do_sample is true ({}) and num_beams is {} ({}), but ringtune does not sample beams. Give "
        "--do_sample false or --num_beams 1.",
        options.do_sample ? "an option" : file.place(), settings.num_beams,
        options.num_beams ? "an option" : file.place());
  }
  if (settings.num_beams > 1) {
    read_beams(options, file, settings);
  } else if (options.length_penalty) {
    log::warn("length_penalty has no effect with one beam. Give --num_beams 2 or more.");
  }
  if (settings.do_sample) {
    read_sampling(options, file, settings);
  } else if (options.temperature || options.top_k || options.top_p) {
    log::warn("temperature, top_k and top_p have no effect without sampling. Give --do_sample.");
  }
}

void read_forced_tokens(const JsonFields& file, bool from_model_config, GenerationSettings& settings) {
  const bool old_spelling = from_model_config && file.get("force_bos_token_to_be_generated", false);
  const std::string bos_key = old_spelling ? "bos_token_id" : "forced_bos_token_id";
  const std::vector<TokenId> bos = token_ids(file, bos_key, settings.vocabulary);
  if (bos.size() > 1) file.reject_value(bos_key, "one token id");
  if (!bos.empty()) settings.forced_bos_id = bos.front();
  settings.forced_eos_ids = token_ids(file, "forced_eos_token_id", settings.vocabulary);

  const auto check_allowed = [&](const std::string& key, const std::vector<TokenId>& ids) {
    const auto is_suppressed = [&](TokenId id) {
      return std::ranges::count(settings.suppress_tokens, id) > 0;
    };
    if (!ids.empty() && std::ranges::all_of(ids, is_suppressed)) {
      reject(R"({}: "{}" forces a token that "suppress_tokens" forbids. Remove one of the two.)",
             file.place(), key);
    }
  };
  check_allowed(bos_key, bos);
  check_allowed("forced_eos_token_id", settings.forced_eos_ids);
}

void read_bad_words(const JsonFields& file, GenerationSettings& settings) {
  const std::string key = "bad_words_ids";
  if (!file.has(key)) return;
  const Json& words = file.json()[key];
  const auto is_word = [](const Json& word) { return word.is_array() && !word.empty(); };
  if (!words.is_array() || !std::ranges::all_of(words, is_word)) {
    file.reject_value(key, "a list of lists of token ids, none of them empty");
  }
  for (const Json& word : words) {
    std::vector<TokenId> ids = token_ids(word, file, key, settings.vocabulary);
    // transformers does not let this list forbid the end.
    if (ids.size() > 1 || !settings.is_eos(ids.front())) settings.bad_words.push_back(std::move(ids));
  }
}

// Fields that are not listed leave transformers' tokens as they are: caches, speculation, unknown names.
void refuse_unimplemented(const JsonFields& file, const GenerationSettings& settings) {
  struct Unimplemented {
    const char* key;
    Json without_effect;
    bool applies = true;
  };
  const bool beams = settings.num_beams > 1;
  const bool sampling = settings.do_sample;
  const std::vector<Unimplemented> fields = {
      {"constraints", nullptr},
      {"encoder_no_repeat_ngram_size", 0},
      {"encoder_repetition_penalty", 1},
      {"exponential_decay_length_penalty", nullptr},
      {"force_words_ids", nullptr},
      {"guidance_scale", 1},
      {"max_time", nullptr},
      {"num_return_sequences", 1},
      {"sequence_bias", Json::array()},
      {"stop_strings", Json::array()},
      {"token_healing", false},
      {"watermarking_config", nullptr},
      {"dola_layers", nullptr, !beams},
      {"penalty_alpha", 0, !beams && !sampling},
      {"num_beam_groups", 1, beams},
      {"renormalize_logits", false, beams},
      {"epsilon_cutoff", 0, sampling},
      {"eta_cutoff", 0, sampling},
      {"top_h", nullptr, sampling},
      {"typical_p", 1, sampling},
  };
  for (const auto& [key, without_effect, applies] : fields) {
    if (applies && file.has(key) && file.json()[key] != without_effect) {
      reject(
          "{}: \"{}\" changes what is generated, and ringtune does not implement it. Remove it from the "
          "file.",
          file.place(), key);
    }
  }
}

// The decoder is trained and started with config.json's token.
void check_decoder_start(const JsonFields& file, const JsonFields& config) {
  const std::string key = "decoder_start_token_id";
  if (config.get("is_encoder_decoder", false) && file.has(key) && config.has(key) &&
      file.json()[key] != config.json()[key]) {
    file.reject_value(key, fmt::format("{}, as in {}", config.json()[key].dump(), config.place()));
  }
}

}  // namespace

GenerationSettings read_generation_settings(const GenerationOptions& options, const GeneratingModel& model) {
  const JsonFields config(model.config_json);
  const Path path = model.generation_config_json.value_or(model.config_json);
  Json fields = read_json_object(path);
  for (const auto& [key, id] : model.language_settings) fields[key] = id;
  allow_answers(fields, model.answers, config.get("is_encoder_decoder", false));
  const JsonFields file(std::move(fields), path.string());
  GenerationSettings settings;
  settings.vocabulary = model.vocabulary;
  settings.max_positions = model.max_positions;
  read_method(options, file, settings);
  refuse_unimplemented(file, settings);
  if (model.language_settings.empty()) check_decoder_start(file, config);
  read_eos(file, model.taught_eos, settings);
  read_lengths(options, file, model.answers, settings);
  settings.repetition_penalty = positive(options.repetition_penalty, file, "repetition_penalty").value_or(1);
  settings.no_repeat_ngram_size =
      count(options.no_repeat_ngram_size, file, "no_repeat_ngram_size", 0).value_or(0);
  settings.suppress_tokens = token_ids(file, "suppress_tokens", model.vocabulary);
  settings.begin_suppress_tokens = token_ids(file, "begin_suppress_tokens", model.vocabulary);
  read_forced_tokens(file, !model.generation_config_json || file.get("_from_model_config", false), settings);
  read_bad_words(file, settings);
  return settings;
}

}  // namespace ringtune
