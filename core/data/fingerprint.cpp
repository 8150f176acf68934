#include "core/data/fingerprint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/data/read/partitions.h"
#include "core/data/store/content_digest.h"
#include "core/data/store/token_file.h"
#include "core/support/digest.h"

namespace ringtune {

std::string fingerprint_of(const RowSelector& selector, const DataOptions& options, const TextModel& model,
                           const EncodingRules& rules, int threads) {
  const std::span<const Path> files = selector.files().paths;
  const DataRequest& request = rules.request;
  const Eos eos = rules.eos ? rules.eos->named : Eos();
  std::string facts = fmt::format("{} {} {} {} {} {} {} {} {} {} {}", kTokenFileVersion,
                                  static_cast<int>(request.rows.format), rules.predicts(),
                                  request.keeps_answers, eos.id, model.max_positions, model.embedding_rows,
                                  rules.may_cut_answers, fmt::join(model.config_eos_ids, ","),
                                  model.config_bos_id.value_or(-1), model.has_random_weights);
  for (const std::string& text :
       {settings_that_shape_data(options), selector.facts(), fmt::to_string(rules.max_length),
        digest_of_content(files, threads), digest_of_file(model.tokenizer_json),
        model.tokenizer_config ? digest_of_file(*model.tokenizer_config) : "", eos.token, rules.chat.facts(),
        fmt::format("{} {}", request.rows.answer_key, fmt::join(request.rows.value_columns, ",")),
        fmt::format("{} {}", static_cast<int>(request.prompts.form), request.prompts.system_prompt)})
    facts += fmt::format(" {}:{}", text.size(), text);
  if (request.rows.scores_whole_texts) facts += fmt::format(" whole {}", static_cast<int>(rules.truncation));
  if (rules.is_joined_later) facts += " to be joined";
  if (model.takes_token_types) facts += " with token types";
  for (const std::optional<TokenFrame>& frame : {model.source_frame, model.target_frame}) {
    if (frame) facts += fmt::format(" {} {}", frame->before, frame->after);
  }
  for (const Path& file : files) {
    facts += fmt::format(" {}", static_cast<int>(hint_of(file)));
    for (const Cell& cell : partition_cells(file))
      facts += fmt::format("/{}={}{}:{}", cell.column, cell.is_text(), cell.text.size(), cell.text);
  }
  return digest_of_text(facts);
}

}  // namespace ringtune
