#include "core/data/columns.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/data/derived_cells.h"
#include "core/data/preference_columns.h"
#include "core/data/prompt_template.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

using namespace usual_columns;

// One file's columns, and the choice among them for each format. A search that finds nothing gives "".
class ColumnChooser {
 public:
  ColumnChooser(ColumnNames columns, const DataOptions& options, DataRole role, std::string place)
      : columns_(columns),
        options_(options),
        predicts_(role == DataRole::kPredict),
        place_(std::move(place)) {}

  ColumnChoice for_text() const {
    if (has_template())
      return {ColumnChoice::Kind::kPromptCompletion, kTemplateColumn, "", answer_to_template()};
    if (!options_.messages_column.empty())
      return {ColumnChoice::Kind::kMessages, named(options_.messages_column)};
    if (!options_.text_column.empty()) return {ColumnChoice::Kind::kText, named(options_.text_column)};
    if (names_prompt_or_completion() || (has("prompt") && has("completion"))) return prompt_and_completion();
    if (is_chat()) return {ColumnChoice::Kind::kMessages, first_of(kChats)};
    if (options_.prefers_text_column && has("text")) return {ColumnChoice::Kind::kText, named("text")};
    if (is_alpaca()) return alpaca();
    if (predicts_ && has("prompt")) return prompt_and_completion();
    if (has("text")) return {ColumnChoice::Kind::kText, named("text")};
    for (const auto& [question, answer] : kQuestionsAndAnswers) {
      if (has(question) && (predicts_ || has(answer)))
        return {ColumnChoice::Kind::kPromptCompletion, named(question), "", output(answer)};
    }
    if (const std::string rejected = first_of(kRejected); !predicts_ && !rejected.empty())
      reject_preference(rejected, place_);
    // predict leaves out a chat's last answer.
    if (predicts_ && has("chosen"))
      return {.kind = ColumnChoice::Kind::kMessages, .input = named("chosen"), .is_chosen_chat = true};
    if (predicts_) reject_columns("do not include text, prompt or instruction", "prompt_column");
    reject_columns("are not text, messages, prompt and completion, or instruction and output",
                   "text_column or messages_column, or with prompt_column and completion_column");
  }

  ColumnChoice for_source_and_target() const {
    if (has_template()) return {ColumnChoice::Kind::kSourceTarget, kTemplateColumn, "", answer_to_template()};
    const std::string& source_option =
        options_.prompt_column.empty() ? options_.text_column : options_.prompt_column;
    const bool names_any = !source_option.empty() || !options_.completion_column.empty();
    if (!names_any && is_alpaca() && !(has("prompt") && has("completion"))) return alpaca();

    if (!names_any && std::ranges::any_of(columns_, [](const std::string& column) {
          return column.starts_with(kTranslationPrefix);
        }))
      return {ColumnChoice::Kind::kSourceTarget, language(options_.source_lang), "",
              predicts_ ? "" : language(options_.target_lang)};

    ColumnChoice choice{ColumnChoice::Kind::kSourceTarget, named(source_option), "",
                        output(options_.completion_column)};
    const NamePair* usual = whole_pair(kSourcesAndTargets);
    if (choice.input.empty())
      choice.input = usual && found(usual->first) != choice.output
                         ? found(usual->first)
                         : first_of(&NamePair::first, choice.output);
    if (choice.output.empty() && !predicts_)
      choice.output = usual && found(usual->second) != choice.input
                          ? found(usual->second)
                          : first_of(&NamePair::second, choice.input);
    if (choice.input.empty() || (choice.output.empty() && !predicts_)) {
      reject_columns("are not a source and a target, such as document and summary",
                     "prompt_column and completion_column");
    }
    return choice;
  }

  ColumnChoice for_labelled_text(const RowSchema& schema) const {
    const Names value_columns = schema.value_columns;
    ColumnChoice choice{ColumnChoice::Kind::kLabelled,
                        named(has_template() ? kTemplateColumn : options_.text_column),
                        named(options_.text_pair_column), output(options_.label_column)};
    if (choice.input.empty()) {
      const NamePair* pair = whole_pair(kTextPairs);
      choice.input = pair ? found(pair->first) : first_of(kTexts);
      if (pair && choice.second_input.empty()) choice.second_input = found(pair->second);
    }
    if (choice.input.empty())
      reject_columns("do not include a text to classify", "text_column and label_column");
    if (choice.output.empty() && !predicts_ && !value_columns.empty())
      choice.output = only_one_of(value_columns);
    if (choice.output.empty() && !predicts_ && options_.label_columns.empty()) {
      choice.output = first_of(kLabels);
      if (choice.output.empty() && schema.has_label_sets) choice.output = found("tags");
      if (choice.output.empty()) choice.output = found("target");  // too common a name to imply the task
      if (choice.output.empty())
        reject_columns("do not include a label",
                       schema.has_label_sets ? "label_column, or with label_columns if each label has its own"
                                             : "label_column");
    }
    if (choice.input == choice.output || choice.input == choice.second_input) {
      reject(
          "{}: the column \"{}\" would be read twice. Give text_column, text_pair_column and label_column "
          "a column each.",
          place_, choice.input);
    }
    return choice;
  }

  std::optional<RowFormat> format(bool is_encoder_decoder) const {
    const RowFormat generation = is_encoder_decoder ? RowFormat::kSourceAndTarget : RowFormat::kText;
    if (!options_.label_column.empty() || !options_.text_pair_column.empty()) return RowFormat::kLabelledText;
    if (names_prompt_or_completion() || !options_.messages_column.empty()) return generation;
    if (has_template()) return has_only_a_label() ? RowFormat::kLabelledText : generation;
    // Instruction and summary sets often sort their rows by a "category".
    const bool has_answers = is_chat() || is_alpaca() || (has("prompt") && has("completion")) ||
                             (!has("text") && whole_pair(kQuestionsAndAnswers) != nullptr) ||
                             (is_encoder_decoder && whole_pair(kSourcesAndTargets) != nullptr);
    const bool has_label = has("label") || (!has_answers && !first_of(kLabels).empty());
    const bool has_pair = whole_pair(kTextPairs) != nullptr;
    const bool has_text = has_pair || !options_.text_column.empty() || !first_of(kTexts).empty();
    const bool is_preference = !is_encoder_decoder && !first_of(kRejected).empty();
    if (has_label && !is_preference && (is_encoder_decoder || !has_answers)) return RowFormat::kLabelledText;
    if (!predicts_ || has_answers) return generation;
    if (has_pair) return RowFormat::kLabelledText;
    const bool has_prompt = is_encoder_decoder ? !first_of(&NamePair::first, "").empty() : has("prompt");
    return has_prompt && !has_text ? std::optional(generation) : std::nullopt;
  }

 private:
  bool has_only_a_label() const { return usual_answer().empty() && !first_of(kLabels).empty(); }

  std::string found(std::string_view name) const { return matching_column(columns_, name); }
  bool has(std::string_view name) const { return find_column(columns_, name).has_value(); }

  std::string named(std::string_view name) const {
    if (name.empty()) return "";
    if (!has(name)) reject_missing_column(columns_, name, place_);
    return found(name);
  }
  std::string output(std::string_view name) const { return predicts_ ? "" : named(name); }

  // As in transformers' translation script, the code en_XX also finds the key en.
  std::string language(const std::string& code) const {
    for (const std::string& key : {code, code.substr(0, code.find('_'))}) {
      if (const std::string name = std::string(kTranslationPrefix) + key; has(name)) return found(name);
    }
    reject(
        "{}: the row's columns are {}, and {}. Set source_lang and target_lang to two of its languages. If "
        "the model's codes are others, also name the two columns with prompt_column and completion_column.",
        place_, column_list(columns_), code.empty() ? "no direction was given" : "none is for " + code);
  }

  std::string first_of(Names names) const {
    const auto name = std::ranges::find_if(names, [&](std::string_view usual) { return has(usual); });
    return name == names.end() ? "" : found(*name);
  }

  std::string only_one_of(Names names) const {
    std::vector<std::string> candidates;
    for (const std::string_view name : names) {
      if (has(name)) candidates.push_back(found(name));
    }
    if (candidates.empty()) reject_columns("do not include a number to predict", "label_column");
    if (candidates.size() > 1)
      reject_columns("include several that could be the number to predict", "label_column");
    return candidates.front();
  }

  // The first source, or the first target, that is not `taken`.
  std::string first_of(std::string_view NamePair::* side, const std::string& taken) const {
    for (const NamePair& pair : kSourcesAndTargets) {
      if (has(pair.*side) && found(pair.*side) != taken) return found(pair.*side);
    }
    return "";
  }

  const NamePair* whole_pair(std::span<const NamePair> pairs) const {
    for (const NamePair& pair : pairs) {
      if (has(pair.first) && has(pair.second)) return &pair;
    }
    return nullptr;
  }

  bool has_template() const { return !options_.prompt_template.empty(); }

  // A column that the template uses is part of the question.
  std::string usual_answer() const {
    const std::vector<std::string> used = template_columns(options_.prompt_template);
    for (const char* name : {"completion", "response", "answer", "output", "target", "summary"}) {
      if (has(name) && !find_column(used, name)) return found(name);
    }
    return "";
  }

  std::string answer_to_template() const {
    if (predicts_ || !options_.completion_column.empty()) return output(options_.completion_column);
    if (usual_answer().empty()) reject_columns("do not include an answer to the prompt", "completion_column");
    return usual_answer();
  }

  bool names_prompt_or_completion() const {
    return !options_.prompt_column.empty() || !options_.completion_column.empty();
  }
  bool is_chat() const { return !first_of(kChats).empty(); }
  // Dolly's rows have a "context" and a "response". Some copies add the whole prompt as "text".
  bool is_alpaca() const {
    return has("instruction") && (predicts_ || has("output") || (has("response") && !has("text")));
  }

  ColumnChoice alpaca() const {
    const std::string input = has("input") ? found("input") : found("context");
    return {ColumnChoice::Kind::kAlpaca, named("instruction"), input.empty() ? "input" : input,
            output(has("output") ? "output" : "response")};
  }

  ColumnChoice prompt_and_completion() const {
    return {ColumnChoice::Kind::kPromptCompletion,
            named(options_.prompt_column.empty() ? "prompt" : options_.prompt_column), "",
            output(options_.completion_column.empty() ? "completion" : options_.completion_column)};
  }

  [[noreturn]] void reject_columns(std::string_view fault, std::string_view options) const {
    reject(
        "{}: the row's columns ({}) {}. Name yours with {}. In a CSV or TSV file without a header, give "
        "their positions, counted from 0.",
        place_, column_list(columns_), fault, options);
  }

  ColumnNames columns_;
  const DataOptions& options_;
  bool predicts_;
  std::string place_;
};

}  // namespace

WantedColumns wanted_columns(const DataOptions& options, DataRole role) {
  WantedColumns wanted{options.text_column,   options.text_pair_column,  options.label_column,
                       options.prompt_column, options.completion_column, options.messages_column,
                       options.chosen_column, options.rejected_column};
  if (const std::vector<std::string> parts = joined_columns(options); !parts.empty()) {
    wanted.erase(wanted.begin());
    wanted.insert(wanted.begin(), parts.begin(), parts.end());
  }
  const std::vector<std::string>& more =
      role == DataRole::kPredict ? options.keep_columns : options.label_columns;
  wanted.insert(wanted.end(), more.begin(), more.end());
  std::ranges::move(template_columns(options.prompt_template), std::back_inserter(wanted));
  std::erase(wanted, "");
  return wanted;
}

void reject_missing_column(ColumnNames columns, std::string_view wanted, const std::string& place) {
  reject(
      "{}: the row has no \"{}\" (its columns: {}). Every row of a file needs the same columns. Options such "
      "as text_column choose them by name, or by position, counted from 0.",
      place, wanted, column_list(columns));
}

void reject_preference(std::string_view column, const std::string& place) {
  reject(
      "{}: the row has \"{}\", so it is preference data. To learn the preference, run `ringtune dpo` or set "
      "task to dpo, with a decoder. To train on the preferred answers alone, name their column with "
      "completion_column or messages_column.",
      place, column);
}

ColumnChoice choose_columns(ColumnNames columns, const DataOptions& options, const DataRequest& request,
                            const std::string& place) {
  if (const auto choice = choose_preference_columns(columns, options, request, place)) return *choice;
  const ColumnChooser chooser(columns, options,
                              request.lacks_answers() ? DataRole::kPredict : DataRole::kTrain, place);
  if (request.rows.format == RowFormat::kLabelledText) return chooser.for_labelled_text(request.rows);
  ColumnChoice choice = request.rows.format == RowFormat::kSourceAndTarget ? chooser.for_source_and_target()
                                                                           : chooser.for_text();
  choice.is_named = !options.prompt_column.empty() || !options.completion_column.empty() ||
                    !options.messages_column.empty() || !options.prompt_template.empty();
  return choice;
}

std::optional<RowFormat> format_implied_by(ColumnNames columns, const DataOptions& options, DataRole role,
                                           bool is_encoder_decoder) {
  return ColumnChooser(columns, options, role, "").format(is_encoder_decoder);
}

}  // namespace ringtune
