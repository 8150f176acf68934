#include "core/report/model_card.h"

#include <fmt/format.h>

#include <array>

#include "build_info.h"
#include "core/options/data_options.h"
#include "core/options/evaluation_options.h"
#include "core/options/model_options.h"
#include "core/options/output_options.h"
#include "core/options/peft_options.h"
#include "core/support/log.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

constexpr std::string_view kMark =
    "<!-- Written by ringtune. Remove this line to keep a later run from replacing it. -->";

constexpr std::array kSettings{"model_name_or_path",
                               "task",
                               "train_file",
                               "eval_file",
                               "eval_split",
                               "source_prefix",
                               "source_lang",
                               "target_lang",
                               "threshold",
                               "max_length",
                               "max_target_length",
                               "global_batch_size",
                               "learning_rate",
                               "lr_scheduler_type",
                               "warmup_steps",
                               "weight_decay",
                               "optim",
                               "dtype",
                               "seed"};
constexpr std::array kAdapterSettings{
    "load_in_4bit", "lora_r", "lora_alpha", "lora_dropout", "lora_target_modules", "lora_modules_to_save"};

// Users' text stands only in JSON strings, in fenced blocks. Those are YAML and Python too, and hold no line
// break.
std::string entry(std::string_view name, const OrderedJson& value) {
  return value.is_null() || (value.is_string() && value.get_ref<const std::string&>().empty()) ||
                 (value.is_array() && value.empty())
             ? ""
             : fmt::format("{}: {}\n", name, json_text(value));
}

std::string front_matter(const RunFacts& facts) {
  const FrozenOptions& options = facts.options;
  // The Hub refuses a card whose base model is not one of its own.
  return (facts.model_commit.empty() ? "" : entry("base_model", options.model().model_name_or_path)) +
         entry("library_name", options.peft().use_peft ? "peft" : "transformers") +
         entry("pipeline_tag", facts.task->hub.pipeline_tag) +
         entry("tags", options.peft().use_peft ? OrderedJson{"ringtune", "lora"} : OrderedJson{"ringtune"});
}

std::string loading_lines(const RunFacts& facts) {
  const FrozenOptions& options = facts.options;
  const HubNames& task = facts.task->hub;
  const std::string model_class = fmt::format(
      "AutoModelFor{}", facts.is_wrapped && facts.task->generates_text ? "ImageTextToText" : task.auto_class);
  const std::string start = fmt::format(
      "from transformers import {}, AutoTokenizer\n\nfolder = {}\ntokenizer = "
      "AutoTokenizer.from_pretrained(folder)\n",
      model_class, json_text(Json(options.output().output_dir)));
  if (!options.peft().use_peft)
    return fmt::format("{}model = {}.from_pretrained(folder)\n", start, model_class);

  std::string base = fmt::format("    {},\n", json_text(Json(options.model().model_name_or_path)));
  if (!facts.model_commit.empty())
    base += fmt::format("    revision={},\n", json_text(Json(facts.model_commit)));
  return fmt::format(
      "{}from peft import PeftModel\n{}{}base = {}.from_pretrained(\n{}{})\n{}model = "
      "PeftModel.from_pretrained(base, folder)\n",
      task.imports, start, task.set_up, model_class, base, task.base_arguments,
      facts.resized_vocabulary > 0
          ? fmt::format("base.resize_token_embeddings({})\n", facts.resized_vocabulary)
          : "");
}

std::string prompting(const DataOptions& data) {
  if (data.prompt_template.empty()) return "";
  return fmt::format(
      "## Prompt\n\nFill in the fields, as Python's `str.format` does{}.\n\n```yaml\n{}```\n\n",
      data.as_chat.value_or(false) ? ", and send that as the user's message through the chat template" : "",
      entry("prompt_template", data.prompt_template));
}

std::string results(const RunFacts& facts, const OrderedJson& summary) {
  std::string lines;
  for (const char* name : {"steps", "train_rows", "tokens", "trained_parameters", "last_loss"})
    lines += entry(name, summary.value(name, OrderedJson()));
  const OrderedJson evaluation = evaluation_of_result(facts.options, summary);
  for (const auto& [name, value] : evaluation.items()) {
    if (value.is_number() && name != "epoch" && name != "eval_runtime")
      lines += entry(name == "step" ? "eval_step" : name, value);
  }
  return lines;
}

std::string model_card(const RunFacts& facts, const OrderedJson& summary) {
  const FrozenOptions& options = facts.options;
  std::string settings;
  for (const char* name : kSettings) settings += entry(name, summary.at("options").at(name));
  if (options.peft().use_peft) {
    for (const char* name : kAdapterSettings) settings += entry(name, summary.at("options").at(name));
  }
  return fmt::format(
      "---\n{}---\n{}\n\n# A {} for {}\n\nTrained with ringtune {} on {}, in {}.\n\n## "
      "Loading\n\n```python\n{}```\n{}\n"
      "{}## Results\n\n```yaml\n{}```\n\n## Settings\n\nsummary.json has all of them.\n\n```yaml\n{}```\n",
      front_matter(facts), kMark, options.peft().use_peft ? "LoRA adapter" : "fine-tuned model",
      facts.task->purpose, build::kVersion, count_of(std::ssize(facts.ranks), "rank"),
      format_duration(summary.at("train_seconds").get<double>()), loading_lines(facts),
      options.peft().load_in_4bit
          ? "\nIt was trained over 4-bit weights, so its results differ a little over the "
            "original ones. `ringtune merge` writes a\nplain model from the latter, or with "
            "`--eval_file` from whichever scores better.\n"
          : "",
      prompting(options.data()), results(facts, summary), settings);
}

}  // namespace

OrderedJson evaluation_of_result(const FrozenOptions& options, const OrderedJson& summary) {
  return summary.value(options.evaluation().load_best_model_at_end ? "best_evaluation" : "last_evaluation",
                       OrderedJson::object());
}

void write_model_card(const RunFacts& facts, const OrderedJson& summary) {
  const Path path = Path(facts.options.output().output_dir) / kModelCardFile;
  try {
    if (std::error_code absent;
        std::filesystem::exists(path, absent) && read_file(path).find(kMark) == std::string::npos) {
      log::note(fmt::format("{} is not ringtune's, so it stays, and there is no model card.", path.string()));
      return;
    }
    write_file(path, model_card(facts, summary));
  } catch (const Error& error) {
    log::warn(fmt::format("{}. The result has no model card.", error.what()));
  }
}

}  // namespace ringtune
