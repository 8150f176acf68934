#include "core/data/read/plain_text.h"

#include <algorithm>
#include <utility>

#include "core/text/utf8.h"

namespace ringtune {
namespace {

constexpr size_t kPassageBytes = 65'536;
constexpr size_t kContextBytes = 256;  // more than any word or token, on each side of a cut
constexpr size_t kSearchBytes = 256;
constexpr size_t kBytesToCut = kPassageBytes + kSearchBytes + 2 * kContextBytes;

bool is_blank(std::string_view text) { return text.find_first_not_of(kBlanks) == std::string_view::npos; }

size_t character_start(std::string_view text, size_t offset) {
  while (text::is_continuation(text[offset])) --offset;
  return offset;
}

std::string_view context_before(std::string_view text, size_t cut) {
  return text.substr(0, cut).substr(character_start(text, cut - kContextBytes));
}

// The ids that `text` adds to those of `context`; nothing when it changes them. A text that is tokenised
// alone would be given a space at its start by many tokenizers.
std::optional<std::vector<TokenId>> ids_after(std::string_view context, std::string_view text,
                                              const Tokenizer& tokenizer) {
  const std::vector<TokenId> before = tokenizer.encode(context, false);
  std::vector<TokenId> ids = tokenizer.encode(std::string(context).append(text), false);
  const auto [start, matched] = std::ranges::mismatch(ids, before);
  if (matched != before.end()) return std::nullopt;
  ids.erase(ids.begin(), start);
  return ids;
}

class TextLineReader final : public RecordReader {
 public:
  explicit TextLineReader(const EncodedFile& file) : lines_(file, kMaxRowBytes) {}

  bool next(Record& record) override {
    for (std::string line; lines_.next(line);) {
      if (is_blank(line)) {
        ++blank_lines_;
        continue;
      }
      if (line.ends_with('\n')) line.pop_back();
      record = {lines_.line_number(), {{"text", Cell::Kind::kText, std::move(line)}}};
      return true;
    }
    return false;
  }

  int64_t bytes_read() const override { return lines_.bytes_read(); }
  std::string format() const override {
    return "plain text, a row a line" +
           (blank_lines_ > 0 ? ", " + count_of(blank_lines_, "blank line") + " skipped" : "");
  }

 private:
  LineReader lines_;
  int64_t blank_lines_ = 0;
};

}  // namespace

std::vector<TokenId> ids_of(const Passage& passage, const Tokenizer& tokenizer) {
  std::optional<std::vector<TokenId>> ids = ids_after(passage.context, passage.text, tokenizer);
  return ids ? *std::move(ids) : tokenizer.encode(passage.text, false);
}

// Cuts between words if it can. A cut inside a very long word may change its tokens, but loses no text.
size_t PassageReader::find_cut() const {
  const std::string_view text = unread_;
  for (const bool needs_space : {true, false}) {
    for (size_t cut = kPassageBytes; cut < kPassageBytes + kSearchBytes; ++cut) {
      if (needs_space ? text[cut] != ' ' : text::is_continuation(text[cut])) continue;
      const std::string_view after = text.substr(0, character_start(text, cut + kContextBytes)).substr(cut);
      if (ids_after(context_before(text, cut), after, tokenizer_)) return cut;
    }
  }
  return character_start(text, kPassageBytes);
}

std::optional<Passage> PassageReader::next() {
  for (std::string part; unread_.size() < kBytesToCut && lines_.next_part(part);) unread_ += part;
  const bool is_last = unread_.size() < kBytesToCut;
  if (unread_.empty() || (is_last && context_.empty() && is_blank(unread_))) return std::nullopt;

  if (is_last && !unread_.ends_with('\n')) unread_ += '\n';  // editors differ in whether they save it
  const size_t cut = is_last ? unread_.size() : find_cut();
  Passage passage{unread_.substr(0, cut), std::move(context_), is_last, line_};
  context_ = is_last ? "" : context_before(unread_, cut);
  unread_.erase(0, cut);
  line_ += std::ranges::count(passage.text, '\n');
  return passage;
}

std::unique_ptr<RecordReader> open_text_lines(const EncodedFile& file) {
  return std::make_unique<TextLineReader>(file);
}

}  // namespace ringtune
