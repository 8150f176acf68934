#include "core/weights/training_record.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/support/json.h"

namespace ringtune {
namespace {

constexpr int64_t kFormatVersion = 1;

constexpr std::array kSwitches{
    std::pair("load_in_4bit", &TrainingRecord::load_in_4bit),
    std::pair("bnb_4bit_use_double_quant", &TrainingRecord::bnb_4bit_use_double_quant),
    std::pair("completion_only_loss", &TrainingRecord::completion_only_loss),
    std::pair("assistant_only_loss", &TrainingRecord::assistant_only_loss)};
constexpr std::array kLengths{std::pair("max_length", &TrainingRecord::max_length),
                              std::pair("max_target_length", &TrainingRecord::max_target_length)};
constexpr std::array kTexts{std::pair("prompt_template", &TrainingRecord::prompt_template),
                            std::pair("source_prefix", &TrainingRecord::source_prefix),
                            std::pair("source_lang", &TrainingRecord::source_lang),
                            std::pair("target_lang", &TrainingRecord::target_lang),
                            std::pair("task", &TrainingRecord::task),
                            std::pair("reference_model", &TrainingRecord::reference_model),
                            std::pair("reference_commit", &TrainingRecord::reference_commit)};
constexpr std::array kPromptForms{"plain", "chat", "alpaca"};

void read_prompts_and_answers(const JsonFields& fields, TrainingRecord& record) {
  const auto* const form = std::ranges::find(kPromptForms, fields.get<std::string>("prompt_form", "plain"));
  if (form == kPromptForms.end()) fields.reject_value("prompt_form", "plain, chat or alpaca");
  if (fields.has("prompt_form"))
    record.prompts = {static_cast<PromptStyle::Form>(form - kPromptForms.begin()),
                      fields.get<std::string>("system_prompt", "")};
  record.as_chat = fields.find<bool>("as_chat");

  AnswerLengths& answers = record.answers;
  answers = {fields.get<int64_t>("shortest_answer", 0), fields.get<int64_t>("longest_answer", 0)};
  if (answers.longest < 0 || answers.longest > INT32_MAX)
    fields.reject_value("longest_answer", "a number of tokens");
  if (answers.shortest < std::min<int64_t>(1, answers.longest) || answers.shortest > answers.longest)
    fields.reject_value("shortest_answer", "from 1 to \"longest_answer\"");
}

std::vector<std::string> read_classes(const JsonFields& fields) {
  std::vector<std::string> classes;
  if (!fields.has("labels")) return classes;
  const Json& labels = fields.json()["labels"];
  if (labels.is_array() && std::ranges::all_of(labels, &Json::is_string)) labels.get_to(classes);
  if (classes.size() < 2 || std::set(classes.begin(), classes.end()).size() != labels.size())
    fields.reject_value("labels", "a list of two or more different names");
  return classes;
}

}  // namespace

std::optional<TrainingRecord> TrainingRecord::read(const Path& folder) {
  if (std::error_code unreadable; !std::filesystem::exists(folder / kRecordFile, unreadable))
    return std::nullopt;
  const JsonFields fields(folder / kRecordFile);
  if (fields.require<int64_t>("format_version") != kFormatVersion)
    fields.reject_value("format_version", "1: a later ringtune wrote it, so upgrade this one");

  const auto eos_id = fields.get<int64_t>("eos_token_id", -1);
  if (eos_id < -1 || eos_id > INT32_MAX) fields.reject_value("eos_token_id", "a token id");
  TrainingRecord record{.eos_id = static_cast<TokenId>(eos_id),
                        .base_fingerprint = fields.get<std::string>("base_fingerprint", ""),
                        .classes = read_classes(fields),
                        .takes_indices = fields.get("labels_by_index", false)};
  for (const auto& [name, member] : kSwitches) record.*member = fields.require<bool>(name);
  for (const auto& [name, member] : kLengths) {
    record.*member = fields.find<int64_t>(name);
    if ((record.*member).value_or(2) < 2) fields.reject_value(name, "at least 2");
  }
  for (const auto& [name, member] : kTexts) record.*member = fields.get<std::string>(name, "");
  record.threshold = fields.find<double>("threshold");
  if (record.threshold && (*record.threshold <= 0 || *record.threshold >= 1))
    fields.reject_value("threshold", "above 0 and below 1");
  record.data_seed = fields.find<int64_t>("data_seed");
  record.keep_end = fields.get("keep_end", false);
  record.ignored_labels = fields.names("ignored_labels");
  record.preference_settings = json_text(fields.child("preference").json());
  read_prompts_and_answers(fields, record);
  return record;
}

std::string TrainingRecord::as_text() const {
  nlohmann::ordered_json record{{"format_version", kFormatVersion}};
  for (const auto& [name, member] : kSwitches) record[name] = this->*member;
  for (const auto& [name, member] : kLengths) {
    if (const std::optional<int64_t> length = this->*member) record[name] = *length;
  }
  record["keep_end"] = keep_end;
  if (data_seed) record["data_seed"] = *data_seed;
  if (!base_fingerprint.empty()) record["base_fingerprint"] = base_fingerprint;
  if (prompts) {
    record["eos_token_id"] = eos_id;
    record["prompt_form"] = kPromptForms.at(static_cast<size_t>(prompts->form));
    if (!prompts->system_prompt.empty()) record["system_prompt"] = prompts->system_prompt;
    if (as_chat.value_or(false)) record["as_chat"] = true;
  }
  if (answers.longest > 0) {
    record["shortest_answer"] = answers.shortest;
    record["longest_answer"] = answers.longest;
  }
  if (!classes.empty()) {
    record["labels"] = classes;
    record["labels_by_index"] = takes_indices;
  }
  if (threshold) record["threshold"] = *threshold;
  for (const auto& [name, member] : kTexts) {
    if (!(this->*member).empty()) record[name] = this->*member;
  }
  if (!ignored_labels.empty()) record["ignored_labels"] = ignored_labels;
  if (!task.empty()) record["preference"] = OrderedJson::parse(preference_settings);
  return json_text(record, 2) + "\n";
}

}  // namespace ringtune
