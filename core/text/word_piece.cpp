#include "core/text/word_piece.h"

#include <utility>

#include "core/text/utf8.h"

namespace ringtune::text {
namespace {

PrefixIndex index_after(std::string_view prefix, const std::vector<PrefixIndex::Entry>& tokens) {
  std::vector<PrefixIndex::Entry> rests;
  for (const auto& [token, id] : tokens) {
    if (token.starts_with(prefix)) rests.emplace_back(token.substr(prefix.size()), id);
  }
  return PrefixIndex(std::move(rests));
}

}  // namespace

WordPiece::WordPiece(const std::vector<PrefixIndex::Entry>& tokens, std::string_view continuation,
                     TokenId unknown, size_t most_characters)
    : vocabulary_(tokens),
      first_(tokens),
      later_(index_after(continuation, tokens)),
      unknown_(unknown),
      most_characters_(most_characters) {}

bool WordPiece::append_pieces(std::string_view word, std::vector<TokenId>& ids) const {
  if (word.size() - std::ranges::count_if(word, is_continuation) > most_characters_) return false;
  for (const PrefixIndex* index = &first_; !word.empty(); index = &later_) {
    std::pair<size_t, TokenId> longest;
    index->for_each_prefix(word, [&](size_t size, TokenId id) { longest = {size, id}; });
    if (longest.first == 0) return false;
    ids.push_back(longest.second);
    word.remove_prefix(longest.first);
  }
  return true;
}

void WordPiece::append_ids(std::string_view word, std::vector<TokenId>& ids) const {
  const size_t before = ids.size();
  if (append_pieces(word, ids)) return;
  ids.resize(before);
  ids.push_back(unknown_);
}

bool WordPiece::knows_all_of(std::string_view word) const {
  std::vector<TokenId> ids;
  return append_pieces(word, ids);
}

}  // namespace ringtune::text
