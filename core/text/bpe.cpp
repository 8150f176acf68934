#include "core/text/bpe.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/text/byte_alphabet.h"
#include "core/text/utf8.h"

namespace ringtune::text {

Bpe::Bpe(Vocabulary vocabulary, BpeOptions options)
    : vocabulary_(std::move(vocabulary)),
      options_(std::move(options)),
      metaspace_starts_words_(vocabulary_.id_of(kMetaspace) && !vocabulary_.has_shared_ids()) {
  if (!options_.byte_fallback) return;
  for (size_t byte = 0; byte < fallback_ids_.size(); ++byte) {
    fallback_ids_[byte] = vocabulary_.id_of(to_fallback_token(static_cast<uint8_t>(byte)));
  }
}

bool Bpe::knows_all_of(std::string_view word) const {
  const auto has_fallback = [&](char byte) { return fallback_ids_[static_cast<uint8_t>(byte)].has_value(); };
  for (size_t at = 0; at < word.size(); at += character_size(word[at])) {
    const std::string_view character = character_at(word, at);
    if (!std::ranges::all_of(character, has_fallback) && !vocabulary_.id_of(character)) return false;
  }
  return true;
}

void Bpe::add_merge(std::string_view left, std::string_view right) {
  const auto id_of = [&](std::string_view token) {
    const std::optional<TokenId> id = vocabulary_.id_of(token);
    if (!id) {
      reject(R"({}: the merge of "{}" and "{}" needs "{}", which "vocab" lacks. Restore the original file.)",
             options_.place, left, right, token);
    }
    return *id;
  };
  const TokenId left_id = id_of(left);
  const TokenId right_id = id_of(right);
  merges_.add(left_id, right_id, id_of(std::string(left).append(right)));
  if (right.starts_with(kMetaspace) && !left.ends_with(kMetaspace)) metaspace_starts_words_ = false;
}

void Bpe::append_ids(std::string_view word, std::vector<TokenId>& ids) const {
  if (const auto whole = options_.ignore_merges ? vocabulary_.id_of(word) : std::nullopt) {
    ids.push_back(*whole);
    return;
  }
  // SentencePiece hands over a whole row as one word. Cutting it where no merge can reach gives the same ids
  // from parts that the cache knows.
  size_t begin = 0;
  size_t at = metaspace_starts_words_ ? word.find(kMetaspace, 1) : std::string_view::npos;
  for (; at != std::string_view::npos; at = word.find(kMetaspace, at + 1)) {
    if (!can_cut_before_metaspace(word, at)) continue;
    append_merged(word.substr(begin, at - begin), ids);
    begin = at;
  }
  append_merged(word.substr(begin), ids);
}

// An unknown character may vanish, and then its neighbours can merge.
bool Bpe::can_cut_before_metaspace(std::string_view word, size_t at) const {
  const std::string_view previous = character_before(word, at);
  return previous != kMetaspace && vocabulary_.id_of(previous);
}

void Bpe::append_merged(std::string_view word, std::vector<TokenId>& ids) const {
  if (cache_.append_ids(word, ids)) return;
  std::vector<TokenId> symbols = symbols_of(word);
  merges_.apply(symbols);
  cache_.remember(word, symbols);
  ids.insert(ids.end(), symbols.begin(), symbols.end());
}

std::vector<TokenId> Bpe::symbols_of(std::string_view word) const {
  std::vector<TokenId> symbols;
  symbols.reserve(word.size());
  // As in `tokenizers`, an unknown token waits for the next known character, so fallback bytes overtake it.
  size_t waiting_unknowns = 0;
  const auto flush_unknown = [&] {
    if (waiting_unknowns > 0) symbols.push_back(unknown_id());
    waiting_unknowns = 0;
  };
  for (size_t at = 0; at < word.size(); at += character_size(word[at])) {
    const std::string_view character = character_at(word, at);
    if (const std::optional<TokenId> id = vocabulary_.id_of(character)) {
      flush_unknown();
      symbols.push_back(*id);
    } else if (!append_fallback(character, symbols) && options_.unk_token) {
      if (!options_.fuse_unk) flush_unknown();
      ++waiting_unknowns;
    }
  }
  flush_unknown();
  return symbols;
}

bool Bpe::append_fallback(std::string_view character, std::vector<TokenId>& symbols) const {
  const size_t size_before = symbols.size();
  for (const char byte : character) {
    const std::optional<TokenId> id = fallback_ids_[static_cast<uint8_t>(byte)];
    if (!id) {
      symbols.resize(size_before);
      return false;
    }
    symbols.push_back(*id);
  }
  return true;
}

// The unknown token is checked only when needed: byte-level files often name one that they lack and never
// use.
TokenId Bpe::unknown_id() const {
  const std::string token = options_.unk_token.value_or("");
  const std::optional<TokenId> id = vocabulary_.id_of(token);
  if (!id) {
    reject(R"({}: the text needs the "unk_token" "{}", which "vocab" lacks. Restore the original file.)",
           options_.place, token);
  }
  return *id;
}

}  // namespace ringtune::text
