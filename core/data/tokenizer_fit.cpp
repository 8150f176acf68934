#include "core/data/tokenizer_fit.h"

#include <fmt/format.h>

#include <algorithm>

namespace ringtune {
namespace {

constexpr std::string_view kFix = "Use the tokenizer files that came with the model's weights.";

// Describes the first of config.json's BOS and EOS ids that is an ordinary token to this tokenizer.
std::string stray_marker(const Tokenizer& tokenizer, const TextModel& model, TokenId eos_id) {
  const auto describe = [&](std::string_view key, TokenId id) -> std::string {
    if (id < 0 || id == eos_id || tokenizer.is_added(id) ||
        std::ranges::count(tokenizer.single_frame().before, id) > 0) {
      return "";
    }
    const std::optional<std::string> token = tokenizer.token_of(id);
    return fmt::format("config.json's {} is {}, which {}", key, id,
                       token ? fmt::format("is the ordinary token \"{}\"", *token) : "the tokenizer lacks");
  };
  for (const TokenId id : model.config_eos_ids) {
    if (std::string sign = describe("eos_token_id", id); !sign.empty()) return sign;
  }
  return describe("bos_token_id", model.config_bos_id.value_or(-1));
}

}  // namespace

TokenizerMisfit misfit_of(const Tokenizer& tokenizer, const TextModel& model, TokenId eos_id) {
  const auto fault = [&](const std::string& signs) {
    return TokenizerMisfit{.fault = fmt::format("{} does not belong to this model: {}. {}",
                                                model.tokenizer_json.string(), signs, kFix)};
  };
  const std::string sizes = fmt::format("it has {} tokens for an embedding table of {} rows",
                                        tokenizer.size(), model.embedding_rows);
  // A few tokens beyond the table, such as one added for padding, matter only in a row that has them.
  if (tokenizer.size_without_added() > model.embedding_rows + model.embedding_rows / 100) return fault(sizes);
  if (model.has_random_weights) return {};

  // Tables are padded by a few percent at most, and some configs keep their class's default ids.
  const bool is_far_smaller = tokenizer.size() < model.embedding_rows / 5 * 4;
  const std::string marker = stray_marker(tokenizer, model, eos_id);
  if (is_far_smaller && !marker.empty()) return fault(sizes + ", and " + marker);
  if (!is_far_smaller && marker.empty()) return {};
  return {.warning = fmt::format("the tokenizer may not belong to this model: {}. {}",
                                 is_far_smaller ? sizes : marker, kFix)};
}

}  // namespace ringtune
