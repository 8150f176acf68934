#include "core/text/added_tokens.h"

#include <map>

#include "core/text/character_set.h"
#include "core/text/utf8.h"

namespace ringtune::text {
namespace {

size_t edge(size_t node, char byte) { return node * 256 + static_cast<uint8_t>(byte); }

bool is_space(std::string_view character) { return is_white_space(code_of(character)); }

// `tokenizers` asks Rust's \w here, which adds the two zero-width joiners to Oniguruma's.
bool is_word_character(std::string_view character) {
  static const CharacterSet word = CharacterSet::of_property("Word");
  const char32_t code = code_of(character);
  return word.contains(code) || code == 0x200C || code == 0x200D;
}

bool touches_word(std::string_view text, TextRange range) {
  return (range.begin > 0 && is_word_character(character_before(text, range.begin))) ||
         (range.end < text.size() && is_word_character(character_at(text, range.end)));
}

size_t start_of_spaces(std::string_view text, size_t at, size_t earliest) {
  while (at > earliest && is_space(character_before(text, at))) at -= character_before(text, at).size();
  return std::max(at, earliest);
}

size_t end_of_spaces(std::string_view text, size_t at) {
  while (at < text.size() && is_space(character_at(text, at))) at += character_size(text[at]);
  return at;
}

}  // namespace

void TokenFinder::add(std::string_view spelling, TokenId id, const AddedToken& token) {
  if (spelling.empty()) return;
  starts_a_token_[static_cast<uint8_t>(spelling.front())] = true;
  size_t node = 0;
  for (const char byte : spelling) {
    node = child_of_edge_.try_emplace(edge(node, byte), child_of_edge_.size() + 1).first->second;
  }
  entry_of_node_.try_emplace(node, Entry{id, spelling.size(), token});
}

const TokenFinder::Entry* TokenFinder::longest_at_start(std::string_view text) const {
  if (!starts_a_token_[static_cast<uint8_t>(text.front())]) return nullptr;
  const Entry* longest = nullptr;
  size_t node = 0;
  for (const char byte : text) {
    const auto child = child_of_edge_.find(edge(node, byte));
    if (child == child_of_edge_.end()) break;
    node = child->second;
    if (const auto entry = entry_of_node_.find(node); entry != entry_of_node_.end()) longest = &entry->second;
  }
  return longest;
}

void TokenFinder::split(const Piece& piece, std::vector<TokenId>& ids,
                        const std::function<void(Piece&)>& on_text) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  const auto pass_text_up_to = [&](size_t end) {
    if (done >= end) return;
    Piece between = piece.slice({done, end});
    on_text(between);
  };
  size_t spaces_end = 0;  // remembered, so that a long run of spaces is scanned once
  for (size_t at = 0; at < text.size();) {
    const Entry* entry = longest_at_start(text.substr(at));
    if (!entry) {
      ++at;
      continue;
    }
    TextRange range{at, at + entry->size};
    // As in `tokenizers`, the search goes on from here even if the token is refused or swallows spaces.
    at = range.end;
    if (entry->token.single_word && touches_word(text, range)) continue;
    if (entry->token.lstrip) range.begin = start_of_spaces(text, range.begin, done);
    if (entry->token.rstrip) range.end = spaces_end = end_of_spaces(text, std::max(range.end, spaces_end));
    pass_text_up_to(range.begin);
    if (range.begin < range.end) ids.push_back(entry->id);
    done = range.end;
  }
  pass_text_up_to(text.size());
}

AddedTokens::AddedTokens(const std::vector<AddedToken>& tokens, const Vocabulary& model,
                         const Normalizer& normalizer) {
  // `tokenizers` disregards the ids in the file: new tokens are numbered on from the model's size.
  auto next_id = static_cast<TokenId>(model.size());
  std::map<TokenId, const AddedToken*> token_of_id;
  for (const AddedToken& token : tokens) {
    if (token.content.empty()) continue;
    std::optional<TokenId> known = vocabulary_.id_of(token.content);
    if (!known) known = model.id_of(token.content);
    const TokenId id = known ? *known : next_id++;
    vocabulary_.add(token.content, id);
    token_of_id[id] = &token;
    if (token.special) special_.insert(token.content);
  }
  for (const auto& [id, token] : token_of_id) {
    Piece spelling{token->content};
    if (token->normalized) normalizer(spelling);
    spellings_.add(spelling.text, id);
    (token->normalized ? in_normalized_text_ : in_raw_text_).add(spelling.text, id, *token);
  }
}

}  // namespace ringtune::text
