#include "core/data/encoding_rules.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

constexpr int64_t kDefaultWindowLength = 1024;

int64_t choose_max_length(const DataOptions& options, const TextModel& model) {
  const int64_t max_length = options.max_length.value_or(model.max_positions);
  if (max_length > model.max_positions) {
    reject("max_length is {}, but the model has only {} positions. Lower it, or leave it unset.", max_length,
           model.max_positions);
  }
  if (max_length < 2)
    reject("the model's config.json allows {}, but a row needs 2.", count_of(max_length, "position"));
  return max_length;
}

int64_t choose_max_target_length(const DataOptions& options, const TextModel& model, int64_t max_length) {
  const int64_t length = options.max_target_length.value_or(max_length);
  if (length > model.max_positions) {
    reject("max_target_length is {}, but the model has only {} positions. Lower it, or leave it unset.",
           length, model.max_positions);
  }
  return length;
}

int64_t choose_text_stride(const DataOptions& options, int64_t max_length) {
  const int64_t stride = options.text_stride.value_or(max_length);
  if (stride > max_length) {
    reject(
        "text_stride is {}, which would skip the text between windows of {} tokens. Lower it, or raise "
        "max_length.",
        stride, max_length);
  }
  return stride;
}

}  // namespace

EncodingRules rules_for(const DataOptions& options, const DataRequest& request, const TextModel& model) {
  const int64_t max_length = choose_max_length(options, model);
  const int64_t window_length = options.max_length.value_or(std::min(kDefaultWindowLength, max_length));
  // As in TRL, all that follows the prompt of a preference row is scored.
  const bool is_answer_whole = is_preference(request.rows.format);
  // A reward model's long rows are dropped, since a cut text would get the score that the whole deserves.
  const bool drops = request.rows.scores_whole_texts && options.max_length && !options.is_truncation_given;
  return {.request = request,
          .eos = choose_eos(options, model, request.rows.format),
          .max_length = options.recuts_rows() && request.role != DataRole::kPredict ? INT32_MAX : max_length,
          .max_target_length = request.rows.format == RowFormat::kSourceAndTarget
                                   ? choose_max_target_length(options, model, max_length)
                                   : 0,
          .truncation = drops ? Truncation::kDrop : options.truncation,
          .completion_only_loss = options.completion_only_loss || is_answer_whole,
          .assistant_only_loss = options.assistant_only_loss && !is_answer_whole,
          .chat = may_be_chat(request.rows.format) ? find_chat_source(options, model) : ChatSource(),
          .embedding_rows = model.embedding_rows,
          .window_length = window_length,
          .text_stride = choose_text_stride(options, window_length),
          .may_cut_answers = options.max_length || options.max_target_length ||
                             options.truncation != Truncation::kKeepStart || options.is_truncation_given,
          .source_prefix = options.source_prefix,
          .max_prompt_length = options.max_prompt_length,
          .max_completion_length = options.max_completion_length,
          .is_joined_later = options.packing && options.packing_strategy == PackingStrategy::kWrapped};
}

}  // namespace ringtune
