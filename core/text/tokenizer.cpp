#include "core/text/tokenizer.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/text/pipeline.h"
#include "core/text/tokenizer_settings.h"
#include "core/text/utf8.h"

namespace ringtune {
namespace {

// Added tokens go to `ids`, and the words between them to `on_word`.
void split_into_words(const text::Pipeline& stages, std::string_view text, std::vector<TokenId>& ids,
                      const text::PieceSink& on_word) {
  if (!text::is_utf8(text)) reject("A text to tokenize is not valid UTF-8. Save its file as UTF-8.");
  const text::PieceSink on_normalized = [&](text::Piece& piece) { stages.pre_tokenizer(piece, on_word); };
  const text::PieceSink on_raw = [&](text::Piece& piece) {
    stages.normalizer(piece);
    stages.added_tokens.in_normalized_text().split(piece, ids, on_normalized);
  };
  const text::Piece input{std::string(text), text.empty() ? 0 : text::character_size(text.front())};
  stages.added_tokens.in_raw_text().split(input, ids, on_raw);
}

bool knows_all_of(const text::Pipeline& stages, std::string_view text) {
  bool knows = true;
  std::vector<TokenId> added;
  split_into_words(stages, text, added,
                   [&](text::Piece& word) { knows = knows && stages.model->knows_all_of(word.text); });
  return knows;
}

}  // namespace

Tokenizer::Tokenizer(const Path& tokenizer_json, const std::optional<Path>& tokenizer_config)
    : path_(tokenizer_json),
      pipeline_(std::make_shared<const text::Pipeline>(
          text::read_pipeline(tokenizer_json, tokenizer_config ? text::declared_tokens(*tokenizer_config)
                                                               : std::vector<text::AddedToken>()))) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = single_frame().before;
  split_into_words(*pipeline_, text, ids,
                   [&](text::Piece& word) { pipeline_->model->append_ids(word.text, ids); });
  if (add_special_tokens) ids.insert(ids.end(), single_frame().after.begin(), single_frame().after.end());
  return ids;
}

// The text is tokenised behind a character that does not merge with it.
std::vector<TokenId> Tokenizer::encode_continuation(std::string_view text) const {
  for (const std::string lead : {"\n", "0", "~", "q"}) {
    const std::vector<TokenId> before = encode(lead, false);
    const std::vector<TokenId> ids = encode(lead + std::string(text), false);
    const auto [start, matched] = std::ranges::mismatch(ids, before);
    if (matched == before.end() && knows_all_of(*pipeline_, lead)) return {start, ids.end()};
  }
  return encode(text, false);
}

std::string_view Tokenizer::unknown_character_in(std::string_view text) const {
  if (knows_all_of(*pipeline_, text)) return {};
  for (size_t at = 0; at < text.size(); at += text::character_size(text[at])) {
    if (!knows_all_of(*pipeline_, text::character_at(text, at))) return text::character_at(text, at);
  }
  return {};
}

const TokenFrame& Tokenizer::single_frame() const { return pipeline_->post_processor.single; }

const TokenFrame& Tokenizer::pair_frame() const {
  const std::optional<TokenFrame>& frame = pipeline_->post_processor.pair;
  if (!frame) {
    reject(
        R"({}: the post-processor's "pair" template is not sequence A and then B. Join the two texts in one column.)",
        path_.string());
  }
  return *frame;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  std::vector<std::string> tokens;
  for (const TokenId id : ids) {
    std::optional<std::string> token = pipeline_->added_tokens.spelling_of(id);
    if (!token) token = pipeline_->model->vocabulary().token_of(id);
    if (!token || (skip_special_tokens && pipeline_->added_tokens.is_special(*token))) continue;
    tokens.push_back(*std::move(token));
  }
  pipeline_->decoder(tokens);
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

bool Tokenizer::is_added(TokenId id) const {
  return pipeline_->added_tokens.vocabulary().token_of(id).has_value();
}

int64_t Tokenizer::size() const {
  const text::Vocabulary& added = pipeline_->added_tokens.vocabulary();
  return size_without_added() +
         static_cast<int64_t>(added.count_missing_from(pipeline_->model->vocabulary()));
}

int64_t Tokenizer::size_without_added() const {
  return static_cast<int64_t>(pipeline_->model->vocabulary().size());
}

std::optional<TokenId> Tokenizer::id_of(std::string_view token) const {
  const std::optional<TokenId> added = pipeline_->added_tokens.vocabulary().id_of(token);
  return added ? added : pipeline_->model->vocabulary().id_of(token);
}

std::optional<std::string> Tokenizer::token_of(TokenId id) const {
  const std::optional<std::string> added = pipeline_->added_tokens.vocabulary().token_of(id);
  return added ? added : pipeline_->model->vocabulary().token_of(id);
}

}  // namespace ringtune
