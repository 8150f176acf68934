#include "core/data/prepare.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/data/fingerprint.h"
#include "core/data/preference_columns.h"
#include "core/data/preference_encoder.h"
#include "core/data/prompt_template.h"
#include "core/data/read/data_faults.h"
#include "core/data/store/token_cache.h"
#include "core/data/tally.h"
#include "core/data/text_row_reader.h"
#include "core/data/tokenizer_fit.h"
#include "core/data/windows.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/memory_file.h"
#include "core/support/pipeline.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

constexpr size_t kBatchBytes = 32'768;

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
  Corpus(std::vector<Path> files, bool is_prompt) : files_(std::move(files)), is_prompt_(is_prompt) {
    for (const Path& file : files_) states_.push_back(state_of(file));
  }

  std::span<const Path> files() const { return files_; }

  std::string name() const {
    if (is_prompt_) return kSinglePrompt;
    if (files_.size() == 1) return files_.front().string();
    return fmt::format("{} and {}", files_.front().string(), count_of(std::ssize(files_) - 1, "more file"));
  }

  int64_t bytes() const {
    int64_t total = 0;
    for (const FileState& state : states_) total += state.bytes;
    return total;
  }

  std::string place_of(const Note& note) const {
    if (is_prompt_) return kSinglePrompt;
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
  bool is_prompt_;
  std::vector<FileState> states_;
};

void store(const PlacedRow& source, const EncodedRow& encoded, bool continues_previous,
           const EncodingRules& rules, Tally& tally, TokenFileWriter& writer) {
  tally.add(encoded, source);
  if (encoded.sequences.empty() && !rules.predicts()) return;
  Row row{.label = rules.has_classes() ? tally.add_label(source) : -1,
          .value = encoded.value.value_or(source.text.value),
          .prompt_tokens = encoded.prompt_tokens,
          .repeated_tokens = encoded.repeated_tokens,
          .continues_previous = continues_previous};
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
Tally encode_all(TextRowReader& reader, const RowEncoder& encoder, int64_t total_bytes, int threads,
                 TokenFileWriter& writer, DataFaults& faults) {
  using Batch = std::vector<RowInWork>;
  const EncodingRules& rules = encoder.rules();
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
  const Corpus corpus(selector.files().paths, is_single_prompt(options, request.role));
  const EncodingRules rules = rules_for(options, request, model);
  const std::string fingerprint = fingerprint_of(selector, options, model, rules, threads);

  TokenFile file = cached_token_file(fingerprint, model.embedding_rows, [&](TokenFileWriter& writer) {
    const RowEncoder encoder(model, rules);
    const TokenizerMisfit misfit = misfit_of(encoder.tokenizer(), model, encoder.eos_id());
    DataFaults faults;
    if (!misfit.fault.empty()) faults.add(misfit.fault);
    selector.count_rows(wanted_columns(options, request.role));
    TextRowReader reader(selector, options, request, encoder.tokenizer());
    const Tally tally = encode_all(reader, encoder, corpus.bytes(), threads, writer, faults);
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
  if (std::ssize(row) > kMaxRowBytes)
    reject("{} is longer than {}.", kSinglePrompt, format_bytes(kMaxRowBytes));
  const MemoryFile file(row);
  DataOptions options = options_;
  options.predict_file = {file.path()};
  RowSelector selector(options, DataRole::kPredict);
  const PlacedRow read = TextRowReader(selector, options, encoder_->rules().request, encoder_->tokenizer())
                             .next()
                             .value_or(PlacedRow());
  if (!read.fault.empty()) reject("{}", read.fault);
  const std::vector<EncodedRow> rows = encoder_->encode(read.text, kSinglePrompt);
  return rows.empty() || rows.front().sequences.empty() ? std::vector<TokenId>()
                                                        : rows.front().sequences.front().ids;
}

}  // namespace ringtune
