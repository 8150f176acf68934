#include "core/data/prepare.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/data/preference_columns.h"
#include "core/data/preference_encoder.h"
#include "core/data/prompt_template.h"
#include "core/data/read/data_faults.h"
#include "core/data/read/data_files.h"
#include "core/data/read/partitions.h"
#include "core/data/store/content_digest.h"
#include "core/data/store/token_cache.h"
#include "core/data/tally.h"
#include "core/data/text_row_reader.h"
#include "core/data/tokenizer_fit.h"
#include "core/data/windows.h"
#include "core/support/digest.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/memory_file.h"
#include "core/support/pipeline.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

constexpr int64_t kDefaultWindowLength = 1024;
constexpr size_t kBatchBytes = 32'768;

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

EncodingRules rules_for(const DataOptions& options, const DataRequest& request, const TextModel& model) {
  const int64_t max_length = choose_max_length(options, model);
  const int64_t window_length = options.max_length.value_or(std::min(kDefaultWindowLength, max_length));
  // As in TRL, all that follows the prompt of a preference row is scored.
  const bool is_answer_whole = is_preference(request.rows.format);
  // Half a text would be scored for what the whole deserves.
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

// The token cache's key. It leaves out files' names and dates, so that it is the same on every node.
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

struct FileState {
  int64_t bytes = 0;
  std::filesystem::file_time_type modified;
  bool operator==(const FileState&) const = default;
};

FileState state_of(const Path& file) {
  std::error_code ignored;  // reading the file reports it better
  return {static_cast<int64_t>(file_size(file, ignored)), last_write_time(file, ignored)};
}

// The files of one run, as they were when it first looked.
class Corpus {
 public:
  explicit Corpus(std::vector<Path> files) : files_(std::move(files)) {
    for (const Path& file : files_) states_.push_back(state_of(file));
  }

  std::span<const Path> files() const { return files_; }

  std::string name() const {
    if (files_.size() == 1) return files_.front().string();
    return fmt::format("{} and {}", files_.front().string(), count_of(std::ssize(files_) - 1, "more file"));
  }

  int64_t bytes() const {
    int64_t total = 0;
    for (const FileState& state : states_) total += state.bytes;
    return total;
  }

  std::string place_of(const Note& note) const {
    return fmt::format("{}:{}", files_.at(note.file).string(), note.line);
  }
  std::string placed(const Note& note) const {
    return note.file < 0 ? note.text : place_of(note) + ": " + note.text;
  }

  // Rejects files that changed while they were read, whose tokens would be cached under the wrong
  // fingerprint.
  void check_unchanged() const {
    for (size_t i = 0; i < files_.size(); ++i) {
      if (state_of(files_[i]) != states_[i]) {
        reject("{} changed while it was read. Start again when it is complete.", files_[i].string());
      }
    }
  }

 private:
  std::vector<Path> files_;
  std::vector<FileState> states_;
};

void store(const PlacedRow& source, const EncodedRow& encoded, bool continues_chat,
           const EncodingRules& rules, Tally& tally, TokenFileWriter& writer) {
  tally.add(encoded, source);
  if (encoded.sequences.empty() && !rules.predicts()) return;
  Row row{.label = rules.has_classes() ? tally.add_label(source) : -1,
          .value = encoded.value.value_or(source.text.value),
          .prompt_tokens = encoded.prompt_tokens,
          .repeated_tokens = encoded.repeated_tokens,
          .continues_chat = continues_chat};
  for (const auto& [ids, trained] : encoded.sequences) row.sequences.push_back({ids, trained});
  if (rules.predicts()) {
    row.carried = source.text.kept;
  } else if (rules.request.keeps_answers) {
    row.carried = encoded.answer;
  }
  writer.add_row(row);
}

void store_all(const PlacedRow& source, std::span<const EncodedRow> rows, const EncodingRules& rules,
               Tally& tally, TokenFileWriter& writer) {
  tally.add_class_names(source);
  if (rows.size() > 1 && !source.text.rejected) tally.add_split_chat(std::ssize(rows));
  const int64_t kept_before = tally.rows_kept();
  for (const EncodedRow& row : rows)
    store(source, row, tally.rows_kept() > kept_before, rules, tally, writer);
}

struct RowInWork {
  PlacedRow source;
  std::vector<EncodedRow> encoded;
  std::vector<TokenId> passage_ids;
};

void encode(const RowEncoder& encoder, RowInWork& row) {
  PlacedRow& source = row.source;
  if (!source.fault.empty()) return;
  source.fault = fault_in([&] {
    if (source.passage) {
      row.passage_ids = encoder.encode(*source.passage, source.place);
    } else if (is_preference(encoder.rules().request.rows.format)) {
      row.encoded = encode_preference(encoder, source.text, source.place);
    } else {
      row.encoded = encoder.encode(source.text, source.place);
    }
  });
}

// After a fault, the rest is only searched for more.
Tally encode_all(TextRowReader& reader, const RowEncoder& encoder, const EncodingRules& rules,
                 int64_t total_bytes, int threads, TokenFileWriter& writer, DataFaults& faults) {
  using Batch = std::vector<RowInWork>;
  Tally tally(rules, encoder.eos_id(), encoder.end_of_turn());
  Windows windows(rules.window_length, rules.text_stride);
  log::Progress progress("Tokenising", total_bytes);
  const auto read = [&](Batch& batch) {
    for (size_t bytes = 0; bytes < kBatchBytes;) {
      std::optional<PlacedRow> next = reader.next();
      if (!next) break;
      bytes += next->bytes();
      batch.push_back({*std::move(next)});
    }
    progress.update(reader.bytes_read());
    return !batch.empty();
  };
  const auto transform = [&](Batch& batch) {
    for (RowInWork& row : batch) encode(encoder, row);
  };
  const auto write = [&](const Batch& batch) {
    for (const auto& [source, encoded, passage_ids] : batch) {
      if (!source.fault.empty()) faults.add(source.fault);
      if (!faults.empty()) continue;
      store_all(source, encoded, rules, tally, writer);
      if (!source.passage) continue;
      for (const EncodedRow& window : windows.add(passage_ids, source.passage->is_last))
        store(source, window, false, rules, tally, writer);
    }
  };
  run_pipeline<Batch>(threads, read, transform, write);
  return tally;
}

// The description, and then the warnings.
std::vector<Note> notes_on(const Corpus& corpus, const TextRowReader& reader, const Tally& tally,
                           DataRole role) {
  if (tally.rows_read() == 0)
    reject("there are no rows in {}. Check that it is the right file, and complete.", corpus.name());
  const std::vector<Note> row_warnings = tally.warnings();
  if (tally.rows_kept() == 0 && role != DataRole::kPredict) {
    std::string causes;
    if (row_warnings.empty()) causes = " Their weights, or ignored_labels, leave them all out.";
    for (const Note& warning : row_warnings) causes += " " + corpus.placed(warning);
    reject("no rows are left to {}.{}", role == DataRole::kTrain ? "train on" : "evaluate", causes);
  }
  std::vector<Note> notes{
      {.text = fmt::format("{}: {}", fmt::join(reader.descriptions(), "; "), tally.totals())}};
  notes.insert(notes.end(), reader.warnings().begin(), reader.warnings().end());
  notes.insert(notes.end(), row_warnings.begin(), row_warnings.end());
  return notes;
}

}  // namespace

std::optional<RowFormat> infer_row_format(const DataOptions& options, DataRole role,
                                          bool is_encoder_decoder) {
  const RowSelector selector(options, role);
  const std::vector<Path>& files = selector.files().paths;
  std::vector<std::string> columns;
  for (const Path& file : files) {
    columns = first_columns({file, options.encoding}, wanted_columns(options, role));
    if (!columns.empty()) break;  // Spark leaves empty parts
  }
  selector.keep_columns_of(0, columns);
  if (!options.prompt_template.empty()) columns.emplace_back(kTemplateColumn);
  if (const auto format = is_encoder_decoder ? std::nullopt : preference_implied_by(files, columns, options))
    return format;
  return format_implied_by(columns, options, role, is_encoder_decoder);
}

PreparedData prepare_data(const DataOptions& options, const DataRequest& request, const TextModel& model,
                          int threads) {
  RowSelector selector(options, request.role);
  const Corpus corpus(selector.files().paths);
  const EncodingRules rules = rules_for(options, request, model);
  const std::string fingerprint = fingerprint_of(selector, options, model, rules, threads);

  TokenFile file = cached_token_file(fingerprint, model.embedding_rows, [&](TokenFileWriter& writer) {
    const RowEncoder encoder(model, rules);
    const TokenizerMisfit misfit =
        misfit_of(encoder.tokenizer(), model, encoder.eos_id(), model.has_random_weights);
    DataFaults faults;
    if (!misfit.fault.empty()) faults.add(misfit.fault);
    selector.count_rows(wanted_columns(options, request.role));
    TextRowReader reader(selector, options, request, encoder.tokenizer());
    const Tally tally = encode_all(reader, encoder, rules, corpus.bytes(), threads, writer, faults);
    corpus.check_unchanged();
    faults.reject_if_any();
    if (const StoredLabel* header = options.labels.empty() ? tally.label_of_a_header() : nullptr) {
      reject(
          "{}: only the first line has the label \"{}\", so it is probably a header. Give the columns by "
          "name, not by position. If it is a row, list all classes in labels.",
          corpus.place_of(header->first_use), header->first_use.text);
    }
    std::vector<Note> notes = notes_on(corpus, reader, tally, request.role);
    if (!misfit.warning.empty()) notes.push_back({.file = -1, .text = misfit.warning});
    writer.finish({notes,
                   tally.labels(),
                   tally.chat_rows() > 0 ? encoder.end_of_turn() : encoder.eos_id(),
                   tally.rows_that_teach_eos(),
                   tally.chat_rows(),
                   {tally.prompt_form(), tally.system_prompt()}});
  });

  const auto& [notes, labels, eos_id, rows_that_teach_eos, chat_rows, prompts] = file.summary;
  PreparedData data{.dataset = std::move(file.dataset),
                    .max_length = rules.max_length,
                    .description = corpus.name() + ": " + notes.at(0).text,
                    .warnings = selector.files().warnings,
                    .fingerprint = fingerprint,
                    .eos_id = eos_id,
                    .max_target_length = rules.max_target_length,
                    .chat_template = chat_rows > 0 ? rules.chat.text : "",
                    .rows_that_teach_eos = rows_that_teach_eos,
                    .prompts = prompts};
  if (chat_rows > 0) data.description += "; chat template from " + rules.chat.place;
  if (chat_rows == 0 && !options.chat_template.empty())
    data.warnings.push_back(corpus.name() + ": no row is a chat, so chat_template is not used.");
  for (const Note& warning : std::span(notes).subspan(1)) data.warnings.push_back(corpus.placed(warning));
  for (const auto& [use, rows, number] : labels)
    data.labels.push_back({use.text, corpus.place_of(use), rows, number});
  return data;
}

PromptEncoder::PromptEncoder(DataOptions options, const DataRequest& request, const TextModel& model)
    : options_(std::move(options)),
      encoder_(std::make_shared<RowEncoder>(model, rules_for(options_, request, model))) {}

std::vector<TokenId> PromptEncoder::encode(const std::string& row) const {
  const MemoryFile file;
  File(file.path(), O_WRONLY).write(row);
  DataOptions options = options_;
  options.predict_file = {file.path()};
  RowSelector selector(options, DataRole::kPredict);
  const PlacedRow read = TextRowReader(selector, options, encoder_->rules().request, encoder_->tokenizer())
                             .next()
                             .value_or(PlacedRow());
  if (!read.fault.empty()) reject("{}", read.fault);
  const std::vector<EncodedRow> rows = encoder_->encode(read.text, "the prompt");
  return rows.empty() || rows.front().sequences.empty() ? std::vector<TokenId>()
                                                        : rows.front().sequences.front().ids;
}

}  // namespace ringtune
