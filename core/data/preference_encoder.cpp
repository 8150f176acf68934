#include "core/data/preference_encoder.h"

#include <algorithm>
#include <utility>

#include "core/support/error.h"

namespace ringtune {
namespace {

int64_t first_target_of(const EncodedRow& row) {
  const std::vector<uint8_t>& trained = row.sequences.front().trained;
  return std::ranges::find(trained, 1) - trained.begin();
}

EncodedRow whole_answer(const RowEncoder& encoder, TextRow text, const std::string& place) {
  // Those who use a reward model tokenise the prompt and the answer as one text.
  if (text.input && encoder.rules().request.rows.scores_whole_texts)
    text.output.insert(0, std::exchange(text.input, std::nullopt).value_or(""));
  std::vector<EncodedRow> rows = encoder.uncut(text, place);
  if (rows.size() > 1) {
    reject(
        "{}: an answer has several turns, and the chat template drops parts of the earlier ones, so it "
        "cannot be scored whole. Move all turns but the last into the prompt.",
        place);
  }
  return std::move(rows.front());
}

// Where two whole texts are given, their prompt is the tokens that both begin with.
void mask_common_start(std::span<EncodedRow> pair, const RowEncoder& encoder) {
  const std::vector<TokenId>& chosen = pair.front().sequences.front().ids;
  const std::vector<TokenId>& rejected = pair.back().sequences.front().ids;
  const int64_t common = std::min({std::ranges::mismatch(chosen, rejected).in1 - chosen.begin(),
                                   std::ssize(chosen) - 1, std::ssize(rejected) - 1});
  for (EncodedRow& row : pair) {
    auto& [ids, trained] = row.sequences.front();
    std::fill_n(trained.begin(), common, 0);
    // A first token is never a target, so one must precede the answer.
    if (common > 0 || encoder.rules().request.rows.scores_whole_texts) continue;
    ids.insert(ids.begin(), encoder.eos_id());
    trained.insert(trained.begin(), 0);
  }
}

void cut_prompt_and_answer(EncodedRow& row, const EncodingRules& rules) {
  auto& [ids, trained] = row.sequences.front();
  const int64_t prompt = first_target_of(row);
  if (rules.max_completion_length && std::ssize(ids) - prompt > *rules.max_completion_length) {
    ids.resize(prompt + *rules.max_completion_length);
    trained.resize(ids.size());
    row.remarks.push_back(Remark::kAnswerCut);
  }
  if (const int64_t excess = prompt - rules.max_prompt_length.value_or(prompt); excess > 0) {
    ids.erase(ids.begin(), ids.begin() + excess);
    trained.erase(trained.begin(), trained.begin() + excess);
    row.remarks.push_back(Remark::kPromptCut);
  }
}

bool is_dropped(const EncodedRow& row) { return row.sequences.empty(); }

EncodedRow joined(EncodedRow chosen, EncodedRow rejected) {
  if (is_dropped(chosen) || is_dropped(rejected)) return is_dropped(chosen) ? chosen : rejected;
  if (chosen.sequences.front().ids == rejected.sequences.front().ids)
    chosen.remarks.push_back(Remark::kSameAnswers);
  chosen.sequences.push_back(std::move(rejected.sequences.front()));
  for (const Remark remark : rejected.remarks) {
    if (std::ranges::count(chosen.remarks, remark) == 0) chosen.remarks.push_back(remark);
  }
  return chosen;
}

}  // namespace

std::vector<EncodedRow> encode_preference(const RowEncoder& encoder, const TextRow& text,
                                          const std::string& place) {
  if (text.is_left_out) return {EncodedRow()};
  std::vector<EncodedRow> rows{whole_answer(encoder, text, place)};
  if (text.rejected) rows.push_back(whole_answer(encoder, *text.rejected, place));
  if (const auto dropped = std::ranges::find_if(rows, is_dropped); dropped != rows.end()) return {*dropped};

  const EncodingRules& rules = encoder.rules();
  if (text.rejected && !text.chat && (!text.input || rules.request.rows.scores_whole_texts))
    mask_common_start(rows, encoder);
  for (EncodedRow& row : rows) {
    cut_prompt_and_answer(row, rules);
    row = encoder.fitted(std::move(row), text, place);
    if (!is_dropped(row)) row.prompt_tokens = first_target_of(row);
  }
  if (!text.rejected) return rows;
  if (rules.request.rows.format == RowFormat::kPairs)
    return {joined(std::move(rows.front()), std::move(rows.back()))};
  rows.front().value = 1;
  rows.back().value = -1;
  return rows;
}

}  // namespace ringtune
