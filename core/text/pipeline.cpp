#include "core/text/pipeline.h"

#include <algorithm>

#include "core/text/stage_fields.h"
#include "core/text/utf8.h"

namespace ringtune::text {
namespace {

// Each pre-tokenizer calls the next, so the stack limits their number.
constexpr size_t kMostSteps = 100;

std::vector<JsonFields> objects_at(const JsonFields& fields, std::string_view key) {
  std::vector<JsonFields> objects;
  for (const Json& item : array_at(fields, key)) {
    if (!item.is_object()) fields.reject_value(std::string(key), "a list of objects");
    objects.emplace_back(item, fmt::format("{}, item {} of \"{}\"", fields.place(), objects.size() + 1, key));
  }
  return objects;
}

void flatten(const JsonFields& stage, const std::string& list_key, std::vector<JsonFields>& steps) {
  if (type_of(stage) != "Sequence") {
    steps.push_back(stage);
    return;
  }
  for (const JsonFields& step : objects_at(stage, list_key)) flatten(step, list_key, steps);
}

// Reads the steps of the stage under `key`, which is absent, one step, or a Sequence of them under
// `list_key`.
template <class Step>
std::vector<Step> read_steps(const JsonFields& file, const std::string& key, const std::string& list_key,
                             Step (*read_step)(const JsonFields&)) {
  std::vector<JsonFields> described;
  if (file.has(key)) flatten(file.child(key), list_key, described);
  if (described.size() > kMostSteps) file.reject_value(key, fmt::format("at most {} steps", kMostSteps));
  std::vector<Step> steps;
  steps.reserve(described.size());
  for (const JsonFields& step : described) steps.push_back(read_step(step));
  return steps;
}

std::string read_character(const JsonFields& stage, const std::string& key) {
  auto text = stage.require<std::string>(key);
  if (text.empty() || text.size() != character_size(text.front())) stage.reject_value(key, "one character");
  return text;
}

Pattern read_pattern(const JsonFields& stage) {
  const JsonFields pattern = stage.child("pattern");
  if (auto literal = pattern.find<std::string>("String")) return literal_pattern(*std::move(literal));
  const auto expression = pattern.find<std::string>("Regex");
  if (!expression) stage.reject_value("pattern", R"(an object with a "String" or a "Regex")");
  try {
    return regex_pattern(*expression);
  } catch (const Error& error) {
    throw Error(error.status(), fmt::format("{}: {}", stage.place(), error.what()));
  }
}

Normalizer read_bert_normalizer(const JsonFields& stage) {
  const auto lowercases = stage.require<bool>("lowercase");
  return bert_normalizer({stage.require<bool>("clean_text"), stage.require<bool>("handle_chinese_chars"),
                          stage.get("strip_accents", lowercases), lowercases});
}

Normalizer read_precompiled(const JsonFields& stage) {
  std::optional<CharacterMap> map =
      CharacterMap::from_base64(stage.require<std::string>("precompiled_charsmap"));
  if (!map) reject(R"({}: "precompiled_charsmap" is damaged. Restore the original file.)", stage.place());
  return precompiled_normalizer(*std::move(map));
}

Normalizer read_normalizer(const JsonFields& stage) {
  const std::string type = type_of(stage);
  if (type == "NFC") return unicode_normalizer(UnicodeForm::kNfc);
  if (type == "NFD") return unicode_normalizer(UnicodeForm::kNfd);
  if (type == "NFKC") return unicode_normalizer(UnicodeForm::kNfkc);
  if (type == "NFKD") return unicode_normalizer(UnicodeForm::kNfkd);
  if (type == "Prepend") return prepend_normalizer(stage.require<std::string>("prepend"));
  if (type == "Replace")
    return replace_normalizer(read_pattern(stage), stage.require<std::string>("content"));
  if (type == "BertNormalizer") return read_bert_normalizer(stage);
  if (type == "Lowercase") return bert_normalizer({.lowercases = true});
  if (type == "Precompiled") return read_precompiled(stage);
  if (type == "Strip")
    return strip_normalizer(stage.require<bool>("strip_left"), stage.require<bool>("strip_right"));
  reject_type(stage, type,
              "NFC, NFD, NFKC, NFKD, Prepend, Replace, BertNormalizer, Lowercase, Precompiled or Strip");
}

SplitBehavior read_behavior(const JsonFields& stage) {
  const auto name = stage.require<std::string>("behavior");
  if (name == "Removed") return SplitBehavior::kRemoved;
  if (name == "Isolated") return SplitBehavior::kIsolated;
  if (name == "MergedWithPrevious") return SplitBehavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return SplitBehavior::kMergedWithNext;
  if (name == "Contiguous") return SplitBehavior::kContiguous;
  stage.reject_value("behavior", "Removed, Isolated, MergedWithPrevious, MergedWithNext or Contiguous");
}

// Older files have "add_prefix_space" in place of "prepend_scheme".
Metaspace::Prepend read_prepend_scheme(const JsonFields& stage) {
  const bool add_prefix_space = stage.get("add_prefix_space", true);
  const auto name = stage.get<std::string>("prepend_scheme", add_prefix_space ? "always" : "never");
  if (name == "never") return Metaspace::Prepend::kNever;
  if (!add_prefix_space) stage.reject_value("prepend_scheme", R"(never, since "add_prefix_space" is false)");
  if (name == "always") return Metaspace::Prepend::kAlways;
  if (name == "first") return Metaspace::Prepend::kFirst;
  stage.reject_value("prepend_scheme", "always, first or never");
}

Metaspace read_metaspace(const JsonFields& stage) {
  return {read_character(stage, "replacement"), read_prepend_scheme(stage), stage.get("split", true)};
}

PreTokenizer read_pre_tokenizer(const JsonFields& stage) {
  const std::string type = type_of(stage);
  if (type == "Split")
    return split_pre_tokenizer(read_pattern(stage), read_behavior(stage), stage.require<bool>("invert"));
  if (type == "Digits") return digits_pre_tokenizer(stage.require<bool>("individual_digits"));
  if (type == "ByteLevel")
    return byte_level_pre_tokenizer(stage.require<bool>("add_prefix_space"), stage.get("use_regex", true));
  if (type == "Metaspace") return metaspace_pre_tokenizer(read_metaspace(stage));
  if (type == "WhitespaceSplit") return whitespace_split_pre_tokenizer();
  if (type == "BertPreTokenizer") return bert_pre_tokenizer();
  reject_type(stage, type, "Split, Digits, ByteLevel, Metaspace, WhitespaceSplit or BertPreTokenizer");
}

Decoder read_decoder(const JsonFields& stage) {
  const std::string type = type_of(stage);
  if (type == "ByteLevel") return byte_level_decoder();
  if (type == "ByteFallback") return byte_fallback_decoder();
  if (type == "Fuse") return joining_decoder("");
  if (type == "Metaspace") return metaspace_decoder(read_metaspace(stage));
  if (type == "Replace") return replace_decoder(read_pattern(stage), stage.require<std::string>("content"));
  if (type == "Strip") {
    return strip_decoder(read_character(stage, "content"), stage.require<int64_t>("start"),
                         stage.require<int64_t>("stop"));
  }
  if (type == "WordPiece")
    return word_piece_decoder(stage.require<std::string>("prefix"), stage.require<bool>("cleanup"));
  reject_type(stage, type, "ByteLevel, ByteFallback, Fuse, Metaspace, Replace, Strip or WordPiece");
}

// Nothing unless the template holds the `sequences`, "A" or "AB", in that order.
std::optional<TokenFrame> read_template(const JsonFields& stage, std::string_view key,
                                        std::string_view sequences) {
  TokenFrame frame;
  std::vector<TokenId>* part = &frame.before;
  std::string met;
  for (const JsonFields& item : objects_at(stage, key)) {
    if (item.has("Sequence")) {
      met += item.child("Sequence").require<std::string>("id");
      part = met == sequences ? &frame.after : &frame.between;
      continue;
    }
    const auto name = item.child("SpecialToken").require<std::string>("id");
    const JsonFields special = stage.child("special_tokens").child(name);
    for (const Json& id : array_at(special, "ids")) part->push_back(read_id(id, special, name));
  }
  return met == sequences ? std::optional(frame) : std::nullopt;
}

PostProcessor read_templates(const JsonFields& stage) {
  const std::optional<TokenFrame> single = read_template(stage, "single", "A");
  if (!single) stage.reject_value("single", "special tokens around one sequence A");
  return {*single, stage.has("pair") ? read_template(stage, "pair", "AB") : std::nullopt};
}

TokenId read_token_and_id(const JsonFields& stage, const std::string& key) {
  const Json& pair = array_at(stage, key);
  if (pair.size() != 2) stage.reject_value(key, "a token and its id");
  return read_id(pair[1], stage, key);
}

std::optional<PostProcessor> read_frame(const JsonFields& stage) {
  const std::string type = type_of(stage);
  if (type == "ByteLevel") return std::nullopt;  // it only adjusts offsets
  if (type == "TemplateProcessing") return read_templates(stage);
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    const TokenId cls = read_token_and_id(stage, "cls");
    const TokenId sep = read_token_and_id(stage, "sep");
    const std::vector<TokenId> between(type == "RobertaProcessing" ? 2 : 1, sep);
    return PostProcessor{{{cls}, {}, {sep}}, TokenFrame{{cls}, between, {sep}}};
  }
  reject_type(stage, type, "TemplateProcessing, RobertaProcessing, BertProcessing or ByteLevel");
}

PostProcessor read_post_processor(const JsonFields& file) {
  std::optional<PostProcessor> only;
  for (const auto& frame : read_steps(file, "post_processor", "processors", read_frame)) {
    // `tokenizers` would take a template's output for a pair of texts.
    if (frame && only)
      reject_unsupported(file.child("post_processor"), "a second step that adds tokens", "one");
    if (frame) only = frame;
  }
  return only.value_or(PostProcessor{});
}

std::vector<AddedToken> read_added_tokens(const JsonFields& file) {
  std::vector<AddedToken> tokens;
  if (!file.has("added_tokens")) return tokens;
  for (const JsonFields& token : objects_at(file, "added_tokens")) {
    tokens.push_back({.content = token.require<std::string>("content"),
                      .normalized = token.require<bool>("normalized"),
                      .single_word = token.require<bool>("single_word"),
                      .lstrip = token.require<bool>("lstrip"),
                      .rstrip = token.require<bool>("rstrip"),
                      .special = token.get("special", false)});
  }
  return tokens;
}

}  // namespace

Pipeline read_pipeline(const Path& tokenizer_json, const std::vector<AddedToken>& more_tokens) {
  Json root = read_json_object(tokenizer_json);
  if (!root["model"].is_object()) {
    reject(R"({} has no "model" object, so it is not a tokenizer.json. Restore the original file.)",
           tokenizer_json.string());
  }
  // Moved out, because a child would be a copy of megabytes.
  std::unique_ptr<WordModel> model =
      read_word_model({std::move(root["model"]), fmt::format("{}, in \"model\"", tokenizer_json.string())});
  const JsonFields file(std::move(root), tokenizer_json.string());

  Normalizer normalizer = normalizer_sequence(read_steps(file, "normalizer", "normalizers", read_normalizer));
  std::vector<AddedToken> tokens = read_added_tokens(file);
  std::set<std::string> known;
  for (const AddedToken& token : tokens) known.insert(token.content);
  for (const AddedToken& token : more_tokens) {
    if (known.insert(token.content).second) tokens.push_back(token);
  }
  AddedTokens added_tokens(tokens, model->vocabulary(), normalizer);
  return {.added_tokens = std::move(added_tokens),
          .normalizer = std::move(normalizer),
          .pre_tokenizer =
              pre_tokenizer_sequence(read_steps(file, "pre_tokenizer", "pretokenizers", read_pre_tokenizer)),
          .model = std::move(model),
          .post_processor = read_post_processor(file),
          .decoder = file.has("decoder")
                         ? decoder_sequence(read_steps(file, "decoder", "decoders", read_decoder))
                         : joining_decoder(" ")};
}

}  // namespace ringtune::text
