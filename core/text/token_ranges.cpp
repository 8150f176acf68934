#include "core/text/token_ranges.h"

#include <algorithm>

#include "core/text/byte_alphabet.h"

namespace ringtune {
namespace {

constexpr std::string_view kSpaces = " \t\n\v\f\r";

class Aligner {
 public:
  Aligner(const Tokenizer& tokenizer, std::string_view text, std::span<const TokenId> ids)
      : tokenizer_(tokenizer), text_(text), ids_(ids), ranges_(ids.size()) {
    const std::optional<TokenId> space = tokenizer.id_of("Ġ");
    is_byte_level_ = space && !tokenizer.id_of(text::kMetaspace);
  }

  std::vector<TokenRange> run() {
    while (next_ < ids_.size()) {
      if (!place_next()) pass_changed_text();
    }
    // A space that the tokenizer made up belongs with what it stands before.
    for (size_t i = ranges_.size(); i-- > 1;) {
      if (ranges_[i - 1].begin == ranges_[i - 1].end) ranges_[i - 1] = ranges_[i];
    }
    return std::move(ranges_);
  }

 private:
  std::string bytes_of(TokenId id) const {
    std::string token = tokenizer_.token_of(id).value_or("");
    if (tokenizer_.is_added(id)) return token;
    if (is_byte_level_) return text::from_byte_level(token).value_or(token);
    if (const std::optional<char> byte = text::from_fallback_token(token)) return {*byte};
    for (size_t at = token.find(text::kMetaspace); at != std::string::npos;
         at = token.find(text::kMetaspace, at))
      token.replace(at, text::kMetaspace.size(), 1, ' ');
    return token;
  }

  bool place(std::string_view bytes, size_t begin) {
    if (!text_.substr(begin).starts_with(bytes)) return false;
    at_ = begin + bytes.size();
    ranges_[next_++] = {begin, at_};
    return true;
  }

  // The tokenizer may have put a space in front, and an added token may have swallowed white space.
  bool place_next() {
    const std::string bytes = bytes_of(ids_[next_]);
    const std::string_view bare = std::string_view(bytes).substr(bytes.starts_with(' ') ? 1 : 0);
    if (place(bytes, at_) || place(bare, at_)) return true;
    const size_t after_spaces = std::min(text_.find_first_not_of(kSpaces, at_), text_.size());
    return place(bytes, after_spaces) || place(bare, after_spaces);
  }

  // Finds the next added token, or the end, and works back from there.
  void pass_changed_text() {
    size_t anchor = next_;
    const auto is_anchor = [&](TokenId id) {
      return tokenizer_.is_added(id) && bytes_of(id).find_first_not_of(kSpaces) != std::string::npos;
    };
    size_t anchor_at = std::string_view::npos;
    for (; anchor < ids_.size(); ++anchor) {
      if (is_anchor(ids_[anchor]) && std::ranges::count(absent_, ids_[anchor]) == 0) {
        anchor_at = text_.find(bytes_of(ids_[anchor]), at_);
        if (anchor_at != std::string_view::npos) break;
        absent_.push_back(ids_[anchor]);
      }
    }
    anchor_at = std::min(anchor_at, text_.size());
    size_t last = anchor;
    size_t end = anchor_at;
    for (; last > next_; --last) {
      const std::string bytes = bytes_of(ids_[last - 1]);
      if (!text_.substr(at_, end - at_).ends_with(bytes)) break;
      ranges_[last - 1] = {end - bytes.size(), end};
      end -= bytes.size();
    }
    for (; next_ < last; ++next_) ranges_[next_] = {at_, end, false};
    next_ = anchor;
    at_ = anchor_at;
  }

  const Tokenizer& tokenizer_;
  std::string_view text_;
  std::span<const TokenId> ids_;
  std::vector<TokenRange> ranges_;
  std::vector<TokenId> absent_;  // added tokens that the text does not spell, such as <unk>
  bool is_byte_level_ = false;
  size_t next_ = 0;  // in ids_
  size_t at_ = 0;    // in text_
};

}  // namespace

std::vector<TokenRange> token_ranges(const Tokenizer& tokenizer, std::string_view text,
                                     std::span<const TokenId> ids) {
  return Aligner(tokenizer, text, ids).run();
}

}  // namespace ringtune
