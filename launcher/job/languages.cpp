#include "launcher/job/languages.h"

#include <fmt/ranges.h>

#include "core/options/data_options.h"
#include "core/support/json.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

enum class CodePlace { kNone, kFirst, kLast };

CodePlace place_of_codes(const JsonFields& config, const JsonFields& settings) {
  std::string name = settings.get("tokenizer_class",
                                  config.get("tokenizer_class", config.require<std::string>("model_type")));
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  if (name == "MBartTokenizer" || name == "mbart") return CodePlace::kLast;
  if (name == "MBart50Tokenizer") return CodePlace::kFirst;
  if (name != "NllbTokenizer" && name != "m2m_100") return CodePlace::kNone;
  return settings.get("legacy_behaviour", false) ? CodePlace::kLast : CodePlace::kFirst;
}

// Transformers would take an unknown code for the unknown token.
TokenId id_of_code(const Tokenizer& tokenizer, std::string_view option, const std::string& code) {
  const auto is_code = [&](TokenId id) {
    const std::string token = tokenizer.token_of(id).value_or("");
    return tokenizer.is_added(id) && token.find('_') != std::string::npos && !token.starts_with('<');
  };
  if (const std::optional<TokenId> id = tokenizer.id_of(code); id && is_code(*id)) return *id;
  constexpr size_t kShown = 12;
  std::vector<std::string> alike;
  for (TokenId id = 0; id < tokenizer.size() && alike.size() < kShown; ++id) {
    const std::string token = is_code(id) ? tokenizer.token_of(id).value_or("") : "";
    if (!token.empty() && ascii_lower(token).starts_with(ascii_lower(code.substr(0, 2))))
      alike.push_back(token);
  }
  reject("{} is {}, but this model must be told each text's language by one of its codes. Set it to {}.",
         option, code.empty() ? "not set" : '"' + code + '"',
         alike.empty() ? "one of those in its tokenizer.json"
                       : fmt::format("one such as {}", fmt::join(alike, ", ")));
}

}  // namespace

void choose_languages(Job& job) {
  if (job.task_type->rows.format != RowFormat::kSourceAndTarget) return;
  const JsonFields settings = job.tokenizer.settings();
  const CodePlace place = place_of_codes(*job.config, settings);
  const DataOptions& options = job.options.data();
  // Merging an adapter from elsewhere reads no text.
  if (place == CodePlace::kNone || (job.kind == JobKind::kMerge && options.target_lang.empty())) return;

  const Tokenizer tokenizer = job.tokenizer.load();
  const TokenId source = id_of_code(tokenizer, "source_lang", options.source_lang);
  const TokenId target = id_of_code(tokenizer, "target_lang", options.target_lang);
  const auto eos = static_cast<TokenId>(job.config->get<int64_t>("eos_token_id", 2));
  const bool is_first = place == CodePlace::kFirst;
  job.source_frame =
      is_first ? TokenFrame{.before = {source}, .after = {eos}} : TokenFrame{.after = {eos, source}};
  job.target_frame =
      is_first ? TokenFrame{.before = {target}, .after = {eos}} : TokenFrame{.after = {eos, target}};
  job.language_settings["decoder_start_token_id"] = is_first ? eos : target;
  if (is_first) job.language_settings["forced_bos_token_id"] = target;

  Json config = job.config->json();
  config["decoder_start_token_id"] = is_first ? eos : target;
  job.config = std::make_shared<const JsonFields>(std::move(config), job.config->place());
  job.tokenizer.change_settings({{"src_lang", options.source_lang}, {"tgt_lang", options.target_lang}});
}

}  // namespace ringtune
