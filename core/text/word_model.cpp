#include "core/text/word_model.h"

#include "core/text/bpe.h"
#include "core/text/stage_fields.h"
#include "core/text/unigram.h"
#include "core/text/word_piece.h"

namespace ringtune::text {
namespace {

// Older files name no type, and are known by their fields.
std::string model_type(const JsonFields& model) {
  if (model.has("type")) return type_of(model);
  if (model.has("merges") || !model.has("vocab")) return "BPE";
  if (model.json()["vocab"].is_array()) return "Unigram";
  return model.has("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

void check_is_plain_bpe(const JsonFields& model) {
  if (model.get("dropout", 0.0) != 0) {
    reject(R"({}: BPE dropout is not supported, as it makes the ids random. Set "dropout" to null.)",
           model.place());
  }
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model.get<std::string>(affix, "").empty())
      reject_unsupported(model, affix, "byte-level or SentencePiece-style BPE");
  }
}

std::vector<PrefixIndex::Entry> read_tokens(const JsonFields& model) {
  if (!model.has("vocab") || !model.json()["vocab"].is_object())
    model.reject_value("vocab", "an object of tokens and ids");
  std::vector<PrefixIndex::Entry> tokens;
  for (const auto& [token, id] : model.json()["vocab"].get_ref<const Json::object_t&>())
    tokens.emplace_back(token, read_id(id, model, token));
  return tokens;
}

void read_merge(const Json& merge, const JsonFields& model, Bpe& bpe) {
  if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
    bpe.add_merge(merge[0].get_ref<const std::string&>(), merge[1].get_ref<const std::string&>());
    return;
  }
  const std::string_view line = merge.is_string() ? merge.get_ref<const std::string&>() : std::string_view();
  if (line.starts_with("#version")) return;
  if (std::ranges::count(line, ' ') != 1) {
    reject(R"({}: the merge {:.80} must be two tokens, as "a b" or ["a", "b"]. Restore the original file.)",
           model.place(), merge.dump(-1, ' ', true));
  }
  bpe.add_merge(line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1));
}

std::unique_ptr<WordModel> read_bpe(const JsonFields& model) {
  check_is_plain_bpe(model);
  auto bpe = std::make_unique<Bpe>(Vocabulary(read_tokens(model)),
                                   BpeOptions{.place = model.place(),
                                              .unk_token = model.find<std::string>("unk_token"),
                                              .fuse_unk = model.get("fuse_unk", false),
                                              .byte_fallback = model.get("byte_fallback", false),
                                              .ignore_merges = model.get("ignore_merges", false)});
  for (const Json& merge : array_at(model, "merges")) read_merge(merge, model, *bpe);
  return bpe;
}

std::unique_ptr<WordModel> read_word_piece(const JsonFields& model) {
  const std::vector<PrefixIndex::Entry> tokens = read_tokens(model);
  const auto unknown =
      std::ranges::find(tokens, model.require<std::string>("unk_token"), &PrefixIndex::Entry::first);
  if (unknown == tokens.end()) model.reject_value("unk_token", "a token of the vocabulary");
  const auto most_characters = model.require<int64_t>("max_input_chars_per_word");
  if (most_characters < 0) model.reject_value("max_input_chars_per_word", "0 or more");
  return std::make_unique<WordPiece>(tokens, model.require<std::string>("continuing_subword_prefix"),
                                     unknown->second, most_characters);
}

std::unique_ptr<WordModel> read_unigram(const JsonFields& model) {
  std::vector<PrefixIndex::Entry> tokens;
  std::vector<double> scores;
  for (const Json& entry : array_at(model, "vocab")) {
    if (!entry.is_array() || entry.size() != 2 || !entry[0].is_string() || !entry[1].is_number()) {
      reject(R"({}: the entry {:.80} of "vocab" must be a token and its score. Restore the original file.)",
             model.place(), entry.dump(-1, ' ', true));
    }
    tokens.emplace_back(entry[0].get<std::string>(), static_cast<TokenId>(scores.size()));
    scores.push_back(entry[1].get<double>());
  }
  const auto unknown = model.require<int64_t>("unk_id");
  if (unknown < 0 || unknown >= std::ssize(scores)) model.reject_value("unk_id", "an id of the vocabulary");
  return std::make_unique<Unigram>(std::move(tokens), std::move(scores), static_cast<TokenId>(unknown),
                                   model.get("byte_fallback", false));
}

}  // namespace

std::unique_ptr<WordModel> read_word_model(const JsonFields& model) {
  const std::string type = model_type(model);
  if (type == "BPE") return read_bpe(model);
  if (type == "WordPiece") return read_word_piece(model);
  if (type == "Unigram") return read_unigram(model);
  reject_type(model, type, "BPE, WordPiece or Unigram");
}

}  // namespace ringtune::text
