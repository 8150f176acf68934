#include "launcher/job/added_tokens.h"

#include "core/data/chat_source.h"
#include "core/options/data_options.h"
#include "core/options/model_options.h"
#include "core/support/environment.h"
#include "core/support/json.h"
#include "core/text/tokenizer_settings.h"
#include "models/families.h"

namespace ringtune {
namespace {

std::vector<std::string> added_tokens_in(const Path& folder) {
  std::vector<std::string> tokens;
  std::error_code absent;
  if (exists(folder / "tokenizer.json", absent)) {
    for (const Json& token : read_json_object(folder / "tokenizer.json").value("added_tokens", Json::array()))
      tokens.push_back(
          JsonFields(token, (folder / "tokenizer.json").string()).require<std::string>("content"));
  }
  if (exists(folder / "tokenizer_config.json", absent)) {
    for (const text::AddedToken& token : text::declared_tokens(folder / "tokenizer_config.json"))
      tokens.push_back(token.content);
  }
  return tokens;
}

// An adapter that was saved with its tables knows their size. One with trained rows knows at least the last
// of them.
int64_t vocabulary_of(const Job& job, int64_t base) {
  int64_t rows = job.saved_adapter ? job.saved_adapter->vocabulary().value_or(base) : base;
  for (const int64_t id : job.new_token_ids) rows = std::max(rows, id + 1);
  if (!job.saved_adapter || !job.adapter || job.adapter->trained_tokens().empty()) return rows;
  const int64_t tokens = job.tokenizer.load().size();
  for (const auto& [table, ids] : job.adapter->trained_tokens()) {
    for (const int64_t id : ids) rows = std::max(rows, std::min(id + 1, tokens));
  }
  return rows;
}

}  // namespace

std::vector<std::string> tokens_for_borrowed_template(const DataOptions& options,
                                                      const TokenizerFiles& tokenizer,
                                                      const TextModel& model) {
  std::error_code not_a_path;
  const Path folder = expand_home(options.template_source());
  if (options.chat_template.empty() || !is_directory(folder, not_a_path)) return {};
  const std::string text = find_chat_source(options, model).text;
  const Tokenizer own = tokenizer.load();
  std::vector<std::string> tokens;
  for (const std::string& token : added_tokens_in(folder)) {
    // Some tokenizers have runs of white space as added tokens.
    if (token.find_first_not_of(" \t\r\n") != std::string::npos && text.find(token) != std::string::npos &&
        !own.id_of(token) && std::ranges::count(tokens, token) == 0)
      tokens.push_back(token);
  }
  return tokens;
}

void declare_model_with_tokens(Job& job) {
  job.model = declare_model(*job.config);
  const Model::Traits& traits = job.model->traits();
  const std::vector<std::string>& tokens = job.options.data().additional_special_tokens;
  if (traits.kind != ModelKind::kDecoder) {
    if (!tokens.empty())
      reject("additional_special_tokens: only a decoder's vocabulary can grow. Leave the option out.");
    return;
  }
  job.new_token_ids = job.tokenizer.add_special_tokens(tokens);
  if (job.saved_adapter && !job.new_token_ids.empty()) {
    reject(
        "additional_special_tokens: the adapter in {} was trained without \"{}\". Fold it in with `ringtune "
        "merge`, and train a new one on the result.",
        job.options.model().adapter,
        job.tokenizer.load().token_of(static_cast<TokenId>(job.new_token_ids.front())).value_or(""));
  }
  const int64_t rows = vocabulary_of(job, traits.vocabulary);
  job.grown_rows = rows - traits.vocabulary;
  if (job.grown_rows == 0) return;
  Json config = job.config->json();
  (traits.is_wrapped ? config["text_config"] : config)["vocab_size"] = rows;
  job.config = std::make_shared<const JsonFields>(std::move(config), job.config->place());
  job.model = declare_model(*job.config);
}

void mark_new_rows(const Job& job, Layers& layers) {
  for (Weight& weight : layers.weights) {
    if (!weight.has_token_rows) continue;
    weight.grown_rows = job.grown_rows;
    if (weight.shape.size() == 2) weight.new_rows = job.new_token_ids;
  }
}

void train_tokens(AdapterConfig& adapter, const Layers& layers, std::span<const int64_t> ids) {
  const auto add_to = [&](const std::string& table) {
    if (adapter.saves(std::string(kBasePrefix) + table + ".weight")) return;
    std::vector<int64_t>& trained = adapter.trained_tokens()[table];
    std::ranges::copy_if(ids, std::back_inserter(trained),
                         [&](int64_t id) { return std::ranges::count(trained, id) == 0; });
  };
  const Weight& embedding = layers.weights.front();
  if (embedding.has_token_rows) add_to("embed_tokens");
  const bool head_follows =
      embedding.has_token_rows && !embedding.tied_names.empty() && !adapter.saves(embedding.name);
  if (!layers.lm_heads.empty() && !head_follows) add_to("lm_head");
}

}  // namespace ringtune
