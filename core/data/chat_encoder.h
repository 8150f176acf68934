#pragma once

#include <string>
#include <vector>

#include "core/data/chat_texts.h"
#include "core/data/row_encoder.h"

namespace ringtune {

// Tokenises a chat, and finds its targets by where each token stands in the text.
class ChatEncoder {
 public:
  // Rejects a template that is missing or cannot be used. `eos` is the tokenizer's.
  ChatEncoder(const Tokenizer& tokenizer, EncodingRules rules, const Eos& eos);

  // Encodes a chat without cutting it. For training, one chat may give several rows.
  std::vector<EncodedRow> encode(const ChatRow& row, const std::string& place) const;
  TokenId end_of_turn() const { return end_of_turn_.id; }

 private:
  EncodedRow for_prediction(const ChatRow& row) const;
  EncodedRow for_training(const ChatText& text, const std::string& place) const;
  std::vector<TokenId> ids_of_prompt(const std::string& prompt) const;

  Tokenizer tokenizer_;
  EncodingRules rules_;
  Eos eos_;
  chat::ChatFormat format_;
  Eos end_of_turn_;
  bool template_ends_turns_ = false;
};

}  // namespace ringtune
