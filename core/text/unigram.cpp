#include "core/text/unigram.h"

#include "core/text/byte_alphabet.h"
#include "core/text/utf8.h"

namespace ringtune::text {
namespace {

constexpr double kUnknownPenalty = 10;

}  // namespace

Unigram::Unigram(std::vector<PrefixIndex::Entry> tokens, std::vector<double> scores, TokenId unknown,
                 bool byte_fallback)
    : vocabulary_(tokens),
      index_(std::move(tokens)),
      scores_(std::move(scores)),
      unknown_(unknown),
      unknown_score_(std::ranges::min(scores_) - kUnknownPenalty),
      byte_fallback_(byte_fallback) {}

std::vector<std::string_view> Unigram::best_pieces(std::string_view word) const {
  // The last token of the best cut of the bytes up to each place.
  struct Best {
    double score = 0;
    size_t start = 0;
    TokenId id = -1;
  };
  std::vector<Best> best(word.size() + 1);
  for (size_t at = 0; at < word.size(); at += character_size(word[at])) {
    const auto offer = [&](size_t size, TokenId id, double score) {
      Best& rival = best[at + size];
      if (rival.id < 0 || score + best[at].score > rival.score) rival = {score + best[at].score, at, id};
    };
    bool has_character = false;
    index_.for_each_prefix(word.substr(at), [&](size_t size, TokenId id) {
      offer(size, id, scores_[id]);
      has_character = has_character || size == character_size(word[at]);
    });
    if (!has_character) offer(character_size(word[at]), unknown_, unknown_score_);
  }

  std::vector<std::string_view> pieces;
  for (size_t end = word.size(); end > 0; end -= pieces.back().size()) {
    size_t start = best[end].start;
    while (best[end].id == unknown_ && best[start].id == unknown_) start = best[start].start;
    pieces.push_back(word.substr(start, end - start));
  }
  std::ranges::reverse(pieces);
  return pieces;
}

bool Unigram::append_piece(std::string_view piece, std::vector<TokenId>& ids) const {
  if (const std::optional<TokenId> id = vocabulary_.id_of(piece)) {
    ids.push_back(*id);
    return true;
  }
  const auto id_of = [&](char byte) {
    return vocabulary_.id_of(to_fallback_token(static_cast<uint8_t>(byte)));
  };
  if (!byte_fallback_ || !std::ranges::all_of(piece, [&](char byte) { return id_of(byte).has_value(); }))
    return false;
  for (const char byte : piece) ids.push_back(id_of(byte).value_or(unknown_));
  return true;
}

void Unigram::append_ids(std::string_view word, std::vector<TokenId>& ids) const {
  if (cache_.append_ids(word, ids)) return;
  const size_t before = ids.size();
  for (const std::string_view piece : best_pieces(word)) {
    if (!append_piece(piece, ids)) ids.push_back(unknown_);
  }
  cache_.remember(word, std::span(ids).subspan(before));
}

bool Unigram::knows_all_of(std::string_view word) const {
  std::vector<TokenId> ids;
  append_ids(word, ids);
  return std::ranges::count(ids, unknown_) == 0;
}

}  // namespace ringtune::text
