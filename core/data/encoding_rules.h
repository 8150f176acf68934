#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/data/chat_source.h"
#include "core/data/eos.h"

namespace ringtune {

// Everything but the data and the tokenizer that decides the rows.
struct EncodingRules {
  DataRequest request;
  std::optional<EosChoice> eos;  // a classifier may do without
  int64_t max_length = 0;
  int64_t max_target_length = 0;
  Truncation truncation = Truncation::kKeepStart;
  bool completion_only_loss = true;
  bool assistant_only_loss = true;
  ChatSource chat;
  int64_t embedding_rows = 0;
  int64_t window_length = 0;  // of plain text
  int64_t text_stride = 0;
  bool may_cut_answers = false;  // and prompts; only when the user has asked for a cut
  std::string source_prefix;
  std::optional<int64_t> max_prompt_length;
  std::optional<int64_t> max_completion_length;
  bool is_joined_later = false;  // to the row before it, by packing

  bool predicts() const { return request.role == DataRole::kPredict; }
  bool has_labels() const { return request.rows.format == RowFormat::kLabelledText && !predicts(); }
  bool has_classes() const { return has_labels() && request.rows.read_value == nullptr; }
};

// Rejects lengths that the model has no room for.
EncodingRules rules_for(const DataOptions& options, const DataRequest& request, const TextModel& model);

}  // namespace ringtune
