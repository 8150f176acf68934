#include "core/text/vocabulary_files.h"

#include <algorithm>

#include "core/support/encoding.h"
#include "core/support/json.h"
#include "core/support/units.h"
#include "core/text/tokenizer_settings.h"

namespace ringtune {
namespace {

using text::TokenizerClass;
using text::TokenizerSettings;

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

Json read_vocabulary(const Path& path) {
  Json vocabulary = read_json_object(path);
  for (const auto& [token, id] : vocabulary.get_ref<const Json::object_t&>()) {
    if (!id.is_number_unsigned()) {
      reject("{}: the id of \"{}\" is {:.80}, but must be a whole number. Restore the original file.",
             path.string(), token, id.dump(-1, ' ', true));
    }
  }
  return vocabulary;
}

// A token's id is its line, counted from 0.
Json read_token_lines(const Path& path) {
  Json vocabulary = Json::object();
  LineReader lines(path, kMiB);
  for (std::string line; lines.next(line);) {
    line.erase(line.find_last_not_of(" \t\n") + 1);
    vocabulary[line] = static_cast<uint64_t>(lines.line_number() - 1);
  }
  return vocabulary;
}

Json read_merges(const Path& merges_txt, const Path& vocab_json, const Json& vocabulary) {
  Json merges = Json::array();
  LineReader lines(merges_txt, kMiB);
  for (std::string line; lines.next(line);) {
    if (line.ends_with('\n')) line.pop_back();
    if (line.empty() || line.starts_with("#version")) continue;  // "# #" is a merge
    const std::string left = line.substr(0, line.find(' '));
    const std::string right = line.substr(std::min(left.size() + 1, line.size()));
    if (!vocabulary.contains(left) || !vocabulary.contains(right) || !vocabulary.contains(left + right)) {
      reject("{}:{}: \"{:.80}\" is not two tokens of {} that join into a third. Download both files again.",
             merges_txt.string(), lines.line_number(), line, vocab_json.string());
    }
    merges.push_back(Json::array({left, right}));
  }
  if (merges.empty()) reject("{} holds no merges. Download it again.", merges_txt.string());
  return merges;
}

// Tokens that the vocabulary lacks are numbered on from its size.
Json numbered(const std::vector<text::AddedToken>& tokens, const Json& vocabulary) {
  Json list = Json::array();
  size_t next_id = vocabulary.size();
  for (const text::AddedToken& token : tokens) {
    list.push_back({{"id", vocabulary.contains(token.content) ? vocabulary[token.content] : Json(next_id++)},
                    {"content", token.content},
                    {"single_word", token.single_word},
                    {"lstrip", token.lstrip},
                    {"rstrip", token.rstrip},
                    {"normalized", token.normalized},
                    {"special", token.special}});
  }
  return list;
}

// Null when the token is empty.
Json id_of(const std::string& token, const Json& added_tokens) {
  for (const Json& added : added_tokens) {
    if (added["content"] == token) return added["id"];
  }
  return nullptr;
}

Json byte_level(bool add_prefix_space, bool use_regex) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", add_prefix_space},
          {"trim_offsets", true},
          {"use_regex", use_regex}};
}

Json pre_tokenizer(const TokenizerSettings& settings) {
  if (settings.kind != TokenizerClass::kQwen2) return byte_level(settings.add_prefix_space, true);
  const Json split{
      {"type", "Split"}, {"pattern", {{"Regex", kQwen2Words}}}, {"behavior", "Isolated"}, {"invert", false}};
  return {{"type", "Sequence"},
          {"pretokenizers", Json::array({split, byte_level(settings.add_prefix_space, false)})}};
}

Json post_processor(const TokenizerSettings& settings, const Json& added_tokens) {
  if (settings.kind == TokenizerClass::kRoberta || settings.kind == TokenizerClass::kBert) {
    return {{"type", settings.kind == TokenizerClass::kBert ? "BertProcessing" : "RobertaProcessing"},
            {"cls", Json::array({settings.first_token, id_of(settings.first_token, added_tokens)})},
            {"sep", Json::array({settings.last_token, id_of(settings.last_token, added_tokens)})},
            {"trim_offsets", true},
            {"add_prefix_space", settings.add_prefix_space}};
  }
  Json special_tokens = Json::object();
  const auto append_framed = [&](Json& items, const char* sequence, int type_id) {
    const auto append_special = [&](const std::string& token) {
      if (token.empty()) return;
      items.push_back({{"SpecialToken", {{"id", token}, {"type_id", type_id}}}});
      special_tokens[token] = {{"id", token},
                               {"ids", Json::array({id_of(token, added_tokens)})},
                               {"tokens", Json::array({token})}};
    };
    append_special(settings.first_token);
    items.push_back({{"Sequence", {{"id", sequence}, {"type_id", type_id}}}});
    append_special(settings.last_token);
  };
  Json single;
  append_framed(single, "A", 0);
  Json pair = single;
  append_framed(pair, "B", 1);
  return {
      {"type", "TemplateProcessing"}, {"single", single}, {"pair", pair}, {"special_tokens", special_tokens}};
}

void describe_word_piece(const VocabularyFiles& files, const TokenizerSettings& settings,
                         const Json& vocabulary, Json& root) {
  if (!vocabulary.contains(settings.unknown_token)) {
    reject("{} has no line \"{}\", so it is not a whole vocabulary of one token a line. Download it again.",
           files.vocabulary.string(), settings.unknown_token);
  }
  const JsonFields config =
      files.tokenizer_config ? JsonFields(*files.tokenizer_config) : JsonFields(Json::object(), "");
  const bool lowercases = config.get("do_lower_case", true);
  root["normalizer"] = {{"type", "BertNormalizer"},
                        {"clean_text", true},
                        {"handle_chinese_chars", config.get("tokenize_chinese_chars", true)},
                        {"strip_accents", config.get("strip_accents", lowercases)},
                        {"lowercase", lowercases}};
  root["pre_tokenizer"] = {{"type", "BertPreTokenizer"}};
  root["decoder"] = {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}};
  root["model"] = {{"type", "WordPiece"},
                   {"unk_token", settings.unknown_token},
                   {"continuing_subword_prefix", "##"},
                   {"max_input_chars_per_word", 100}};
}

}  // namespace

std::string as_tokenizer_json(const VocabularyFiles& files) {
  const TokenizerSettings settings = text::read_tokenizer_settings(files);
  Json vocabulary = files.merges_txt ? read_vocabulary(files.vocabulary) : read_token_lines(files.vocabulary);
  const Json added_tokens = numbered(settings.added_tokens, vocabulary);
  Json root{{"version", "1.0"},
            {"truncation", nullptr},
            {"padding", nullptr},
            {"added_tokens", added_tokens},
            {"normalizer", settings.kind == TokenizerClass::kQwen2 ? Json{{"type", "NFC"}} : Json()},
            {"pre_tokenizer", pre_tokenizer(settings)},
            {"post_processor", post_processor(settings, added_tokens)},
            {"decoder", byte_level(true, true)},
            {"model", {{"type", "BPE"}}}};
  if (files.merges_txt) {
    root["model"]["merges"] = read_merges(*files.merges_txt, files.vocabulary, vocabulary);
  } else {
    describe_word_piece(files, settings, vocabulary, root);
  }
  root["model"]["vocab"] = std::move(vocabulary);
  return root.dump();
}

}  // namespace ringtune
