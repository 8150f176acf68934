#include "models/gguf/vocabulary.h"

#include <algorithm>

namespace ringtune {
namespace {

enum TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// The stages of a normalizer or a pre_tokenizer, which may be a Sequence with `key`.
std::vector<JsonFields> stages_of(const JsonFields& stage, const char* key) {
  if (stage.json().empty()) return {};
  if (!stage.has(key)) return {stage};
  std::vector<JsonFields> stages;
  for (const Json& inner : stage.json()[key])
    std::ranges::move(stages_of({inner, stage.place()}, key), std::back_inserter(stages));
  return stages;
}

std::string type_of(const JsonFields& stage) { return stage.get<std::string>("type", ""); }

[[noreturn]] void refuse(std::string_view part) {
  reject(
      "format: llama.cpp has no equal of this tokenizer's {}, and would give other ids. Leave the option "
      "out.",
      part);
}

// A file holds only the name of one of llama.cpp's own ways to split a text.
std::string splitter_for(const std::vector<JsonFields>& stages, bool ignores_merges) {
  const std::string endings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string start = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto plain = [&](const char* digits) {
    return endings + "|" + start + R"(\p{L}+|)" + digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;
  };
  const auto by_case = [&](const std::string& ending, const char* digits) {
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{5})", start,
                       R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])", ending, digits,
                       spaces);
  };
  const std::map<std::string, std::string> names{
      {plain(R"(\p{N}{1,3})"), ignores_merges ? "llama-bpe" : "smaug-bpe"},
      {plain(R"(\p{N})"), "qwen2"},
      {endings + "|" + start + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces, "qwen35"},
      {by_case("", R"(\p{N})"), "tekken"},
      {by_case(endings + "?", R"(\p{N}{1,3})"), "gpt-4o"}};

  if (stages.empty() || stages.size() > 2 || type_of(stages.back()) != "ByteLevel" ||
      stages.back().get("add_prefix_space", true))
    refuse("pre_tokenizer");
  const JsonFields& first = stages.front();
  const bool splits_as_gpt2 = stages.back().get("use_regex", true);
  if (splits_as_gpt2 && stages.size() == 1) return "gpt-2";
  if (splits_as_gpt2 && type_of(first) == "Digits" && first.get("individual_digits", false)) return "smollm";
  const auto found = names.find(first.child("pattern").get<std::string>("Regex", ""));
  if (splits_as_gpt2 || found == names.end()) refuse("pre_tokenizer");
  return found->second;
}

using Merges = std::vector<std::pair<std::string, std::string>>;

Merges merges_in(const JsonFields& model) {
  Merges merges;
  for (const Json& merge : model.json().at("merges")) {
    if (merge.is_array()) {
      merges.emplace_back(merge.at(0), merge.at(1));
    } else {
      const auto& text = merge.get_ref<const std::string&>();
      merges.emplace_back(text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1));
    }
  }
  return merges;
}

// SentencePiece joins first the pair whose token has the best score, so the merges' order is their scores'.
std::vector<float> scores_for(const Merges& merges, const Tokenizer& tokenizer, int64_t rows) {
  std::vector<float> scores(rows, -static_cast<float>(merges.size()));
  for (int64_t rank = 0; const auto& [left, right] : merges) {
    if (const int64_t id = tokenizer.id_of(left + right).value_or(rows); id < rows)
      scores[id] = std::max(scores[id], static_cast<float>(-rank));
    ++rank;
  }
  return scores;
}

TokenType token_type(const Tokenizer& tokenizer, TokenId id, bool has_byte_tokens,
                     const std::string& unknown) {
  const std::optional<std::string> token = tokenizer.token_of(id);
  if (!token) return kUnused;
  if (has_byte_tokens && *token == unknown) return kUnknown;
  if (has_byte_tokens && token->size() == 6 && token->starts_with("<0x")) return kByte;
  if (!tokenizer.is_added(id)) return kNormal;
  return tokenizer.decode({&id, 1}, /*skip_special_tokens=*/true).empty() ? kControl : kUserDefined;
}

// Whether a space is put before the text. Rejects a normalizer that does anything but NFC and SentencePiece's
// handling of spaces.
bool adds_first_space(const JsonFields& file, const std::vector<JsonFields>& splitters,
                      bool has_byte_tokens) {
  bool adds_space = std::ranges::any_of(splitters, [](const JsonFields& stage) {
    return type_of(stage) == "Metaspace" && stage.get<std::string>("prepend_scheme", "always") != "never";
  });
  for (const JsonFields& stage : stages_of(file.child("normalizer"), "normalizers")) {
    adds_space = adds_space || type_of(stage) == "Prepend";
    if (type_of(stage) != "NFC" &&
        !(has_byte_tokens && (type_of(stage) == "Prepend" || type_of(stage) == "Replace")))
      refuse("normalizer");
  }
  return adds_space;
}

}  // namespace

GgufKeys gguf_vocabulary(const Tokenizer& tokenizer, const JsonFields& file, int64_t rows,
                         std::string_view architecture) {
  const JsonFields model = file.child("model");
  if (model.get<std::string>("type", "BPE") != "BPE" || !model.has("merges")) refuse("model");
  const bool has_byte_tokens = model.get("byte_fallback", false);
  const auto unknown = model.get<std::string>("unk_token", "");

  std::vector<std::string> tokens(rows);
  std::vector<int32_t> types(rows);
  for (TokenId id = 0; id < rows; ++id) {
    tokens[id] = tokenizer.token_of(id).value_or(fmt::format("[PAD{}]", id));
    types[id] = token_type(tokenizer, id, has_byte_tokens, unknown);
  }

  const TokenFrame& frame = tokenizer.single_frame();
  if (frame.before.size() > 1 || frame.after.size() > 1) refuse("post_processor");
  GgufKeys keys{{"tokenizer.ggml.tokens", std::move(tokens)},
                {"tokenizer.ggml.token_type", std::move(types)},
                {"tokenizer.ggml.add_bos_token", !frame.before.empty()},
                {"tokenizer.ggml.add_eos_token", !frame.after.empty()}};
  if (!frame.before.empty()) keys["tokenizer.ggml.bos_token_id"] = int64_t{frame.before.front()};
  if (const auto id = tokenizer.id_of(unknown); id && has_byte_tokens)
    keys["tokenizer.ggml.unknown_token_id"] = int64_t{*id};

  const std::vector<JsonFields> splitters = stages_of(file.child("pre_tokenizer"), "pretokenizers");
  keys["tokenizer.ggml.add_space_prefix"] = adds_first_space(file, splitters, has_byte_tokens);

  const Merges merges = merges_in(model);
  if (has_byte_tokens && architecture != "gemma4") {
    keys["tokenizer.ggml.model"] = "llama";
    keys["tokenizer.ggml.scores"] = scores_for(merges, tokenizer, rows);
    return keys;
  }
  keys["tokenizer.ggml.model"] = has_byte_tokens ? "gemma4" : "gpt2";
  if (!has_byte_tokens)
    keys["tokenizer.ggml.pre"] = splitter_for(splitters, model.get("ignore_merges", false));
  std::vector<std::string> pairs;
  for (const auto& [left, right] : merges) pairs.push_back(fmt::format("{} {}", left, right));
  keys["tokenizer.ggml.merges"] = std::move(pairs);
  return keys;
}

}  // namespace ringtune
