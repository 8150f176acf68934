#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/data/encoding_rules.h"
#include "core/data/read/plain_text.h"
#include "core/data/row_layout.h"

namespace ringtune {

// What can befall a row that the user should hear about.
enum class Remark {
  kCut,
  kTargetCut,
  kDroppedAsTooLong,
  kDroppedForLongTarget,
  kDroppedWithoutTarget,
  kDroppedAsEmpty,
  kTeachesNoEos,
  kEmptyInput,
  kEmptyAnswer,
  kDroppedWithoutAnswer,
  kTemplateEndsNoTurn,
  kTemplateUsesDate,
  kPromptCut,
  kAnswerCut,
  kSameAnswers,
};

struct EncodedSequence {
  std::vector<TokenId> ids;
  std::vector<uint8_t> trained;

  bool teaches(TokenId id) const;
};

struct EncodedRow {
  std::vector<EncodedSequence> sequences;  // none when the row is dropped
  int64_t prompt_tokens = 0;
  std::vector<Remark> remarks;
  int64_t repeated_tokens = 0;
  std::string answer;          // the last that it trains, as it was written
  std::optional<float> value;  // in place of the text row's
};

class ChatEncoder;

// Turns text rows into checked ids and targets. Safe to use from several threads at once.
class RowEncoder {
 public:
  RowEncoder(const TextModel& model, EncodingRules rules);

  // `place` is the row's "file:line". Only a chat may give several rows.
  std::vector<EncodedRow> encode(const TextRow& text, const std::string& place) const;
  // Encodes a passage of plain text. The first one gets BOS, and the last one EOS.
  std::vector<TokenId> encode(const Passage& passage, const std::string& place) const;
  // The two halves of encoding a decoder's row: its tokens, and then their cut to max_length.
  std::vector<EncodedRow> uncut(const TextRow& text, const std::string& place) const;
  EncodedRow fitted(EncodedRow row, const TextRow& text, const std::string& place) const;

  const EncodingRules& rules() const { return rules_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  TokenId eos_id() const { return eos_.id; }
  // What takes the place of EOS in chat rows.
  TokenId end_of_turn() const;

 private:
  EncodedRow causal_row(const TextRow& text, const std::string& place) const;
  std::vector<EncodedRow> chat_rows(const ChatRow& chat, const std::string& place) const;
  // Rejects a row that is longer than the model, unless the user has said what to do with it.
  void require_room(size_t tokens, int64_t limit, const std::string& place) const;
  EncodedRow framed_row(const TextRow& text, const std::string& place) const;
  EncodedRow seq2seq_row(const TextRow& text, const std::string& place) const;

  std::vector<TokenId> with_start(std::string_view text) const;
  std::vector<TokenId> ids_of_prompt(std::string_view prompt) const;
  std::vector<TokenId> with_eos(const std::vector<TokenId>& prompt, const TextRow& text) const;
  void check_ids(const std::vector<TokenId>& ids, const std::string& place) const;
  // For `tokens` above the limit: true when they are to be cut, and false when the row is to be dropped.
  bool may_cut(size_t tokens, bool is_target, const std::string& place) const;

  Tokenizer tokenizer_;
  TextModel model_;
  EncodingRules rules_;
  Eos eos_;
  std::shared_ptr<const ChatEncoder> chat_;
  std::string why_no_chat_;  // matters only once a row is a chat
};

}  // namespace ringtune
