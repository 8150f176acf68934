#include "core/data/preference_columns.h"

#include <algorithm>

#include "core/data/label_name.h"
#include "core/data/prompt_template.h"
#include "core/data/read/data_faults.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

using namespace usual_columns;

constexpr auto kPrompts = std::to_array<std::string_view>(
    {"prompt", "conversations", "messages", "instruction", "question", "query", "input", "text_prompt"});
constexpr auto kAnswers = std::to_array<std::string_view>({"completion", "response", "output", "answer"});
constexpr auto kVerdicts = std::to_array<std::string_view>({"kto_tag", "label"});

class PreferenceColumnChooser {
 public:
  PreferenceColumnChooser(ColumnNames columns, const DataOptions& options, std::string place)
      : columns_(columns), options_(options), place_(std::move(place)) {}

  std::optional<ColumnChoice> pair() const {
    const auto* const usual = std::ranges::find_if(kChosenAndRejected, [&](const NamePair& names) {
      return (!options_.chosen_column.empty() || !found(names.first).empty()) &&
             (!options_.rejected_column.empty() || !found(names.second).empty());
    });
    if (usual == kChosenAndRejected.end()) return std::nullopt;
    ColumnChoice choice = with_prompt(chosen_among(options_.chosen_column, {&usual->first, 1}));
    choice.rejected = chosen_among(options_.rejected_column, {&usual->second, 1});
    return choice;
  }

  std::optional<ColumnChoice> judged_answer() const {
    const std::string answer = chosen_among(options_.completion_column, kAnswers);
    ColumnChoice choice = answer.empty() ? ColumnChoice{ColumnChoice::Kind::kMessages,
                                                        chosen_among(options_.messages_column, kChats)}
                                         : with_prompt(answer);
    choice.verdict = chosen_among(options_.label_column, kVerdicts);
    return choice.input.empty() || choice.verdict.empty() ? std::nullopt : std::optional(choice);
  }

 private:
  std::string found(std::string_view name) const { return matching_column(columns_, name); }

  // The column that an option names, or else the first of the usual ones that is not `taken`.
  std::string chosen_among(const std::string& option, Names usual, const std::string& taken = "") const {
    if (!option.empty() && found(option).empty()) reject_missing_column(columns_, option, place_);
    if (!option.empty()) return found(option);
    for (const std::string_view name : usual) {
      if (!found(name).empty() && found(name) != taken) return found(name);
    }
    return "";
  }

  ColumnChoice with_prompt(const std::string& answer) const {
    std::string named = options_.prompt_column.empty() ? options_.messages_column : options_.prompt_column;
    if (!options_.prompt_template.empty()) named = kTemplateColumn;
    const std::string prompt = chosen_among(named, kPrompts, answer);
    if (named.empty() && !prompt.empty() && prompt == found("instruction"))
      return {ColumnChoice::Kind::kAlpaca, prompt, found("context").empty() ? "input" : found("context"),
              answer};
    return {.kind = ColumnChoice::Kind::kPromptCompletion,
            .input = prompt,
            .output = answer,
            .is_named = !named.empty()};
  }

  ColumnNames columns_;
  const DataOptions& options_;
  std::string place_;
};

// Reads on until `tells` gives an answer for a row's cell.
bool rows_show(std::span<const Path> files, const DataOptions& options, const std::string& column,
               const auto& tells) {
  for (const Path& file : files) {
    std::optional<bool> answer;
    // A fault is reported later, with all the others.
    fault_in([&] {
      const auto reader = open_records({file, options.encoding}, wanted_columns(options, DataRole::kTrain));
      for (Record record; !answer && reader->next(record);) {
        if (const Cell* cell = record.find(column); cell != nullptr && !cell->is_empty())
          answer = tells(*cell);
      }
    });
    if (answer) return *answer;
  }
  return false;
}

}  // namespace

std::optional<bool> verdict_in(const Cell& cell) {
  const std::string key = spelling_key(cell.text);
  if (key == "true" || key == "1") return true;
  return key == "false" || key == "0" || key == "-1" ? std::optional(false) : std::nullopt;
}

std::optional<ColumnChoice> choose_preference_columns(ColumnNames columns, const DataOptions& options,
                                                      const DataRequest& request, const std::string& place) {
  if (!is_preference(request.rows.format)) return std::nullopt;
  const PreferenceColumnChooser chooser(columns, options, place);
  const bool takes_singles = request.rows.format == RowFormat::kJudgedAnswers;
  std::optional<ColumnChoice> choice = chooser.pair();
  if (!choice && takes_singles) choice = chooser.judged_answer();
  if (choice && choice->output == choice->rejected && !choice->rejected.empty())
    reject("{}: chosen_column and rejected_column are both \"{}\". Give each its own.", place,
           choice->output);
  if (choice || request.role == DataRole::kPredict) return choice;
  reject(
      "{}: the row's columns ({}) are not {}chosen and rejected. Name yours with {}chosen_column and "
      "rejected_column.{}",
      place, column_list(columns), takes_singles ? "prompt, completion and label, or " : "",
      takes_singles ? "prompt_column, completion_column and label_column, or with " : "",
      takes_singles ? "" : " For single answers that are marked good or bad, set task to kto.");
}

std::optional<RowFormat> preference_implied_by(std::span<const Path> files, ColumnNames columns,
                                               const DataOptions& options) {
  if (!options.chosen_column.empty() || !options.rejected_column.empty()) return RowFormat::kPairs;
  // Whoever names one answer's column, or has a column of whole texts, means to train on that.
  if (!options.text_column.empty() || !options.label_column.empty() || !options.completion_column.empty() ||
      !options.messages_column.empty() || !options.text_pair_column.empty() || find_column(columns, "text") ||
      !(options.prompt_column.empty() || find_column(columns, options.prompt_column)))
    return std::nullopt;
  const PreferenceColumnChooser chooser(columns, options, "");
  if (const auto pair = chooser.pair();
      pair && rows_show(files, options, pair->rejected, [](const Cell& /*answer*/) { return true; }))
    return RowFormat::kPairs;
  // A question, its answer and a label may as well be a pair of texts to classify.
  const bool is_generation = format_implied_by(columns, options, DataRole::kTrain, false) == RowFormat::kText;
  const auto judged =
      is_generation && options.ignored_labels.empty() ? chooser.judged_answer() : std::nullopt;
  const auto is_against = [](const Cell& cell) {
    const std::optional<bool> verdict = verdict_in(cell);
    return verdict == true ? std::nullopt : std::optional(verdict.has_value());
  };
  if (judged && rows_show(files, options, judged->verdict, is_against)) return RowFormat::kJudgedAnswers;
  return std::nullopt;
}

}  // namespace ringtune
