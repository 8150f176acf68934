#include "core/options/settle.h"

#include <utility>

#include "core/options/trl_defaults.h"

namespace ringtune {
namespace {

void settle_columns(Options& options, const SettingMap& settings) {
  // transformers' summarisation script names its source with text_column.
  if (!options.completion_column.empty() && settings.at("completion_column").name == "summary_column" &&
      options.prompt_column.empty()) {
    options.prompt_column = std::exchange(options.text_column, "");
  }
  for (const auto& [name, column] : {std::pair("text_column", options.text_column),
                                     {"text_pair_column", options.text_pair_column},
                                     {"label_column", options.label_column}}) {
    if (column.empty() || (options.prompt_column.empty() && options.completion_column.empty())) continue;
    reject_contradiction(
        settings.at(name),
        settings.at(options.completion_column.empty() ? "prompt_column" : "completion_column"));
  }
  if (!options.label_column.empty() && !options.label_columns.empty())
    reject_contradiction(settings.at("label_column"), settings.at("label_columns"));
  if (!options.prompt_column.empty() && options.prompt_column == options.completion_column) {
    reject("{} and the prompt name the same column. To train on one column, set text_column instead.",
           settings.at("completion_column").place);
  }
}

// Only a LoraConfig has these names, and whoever passes one trains an adapter.
void settle_peft_config(Options& options, const SettingMap& settings) {
  for (const auto& [option, name] : {std::pair("lora_r", "r"), {"lora_target_modules", "target_modules"}}) {
    if (settings.contains(option) && settings.at(option).name == name) options.given.emplace("use_peft");
  }
}

void settle_full_fine_tuning(Options& options) {
  if (options.use_peft) return;
  options.load_in_4bit = false;
  if (options.defaults == Defaults::kRingtune && !options.given.contains("learning_rate"))
    options.learning_rate = 5e-5;
}

void find_contradictions(const Options& options, const SettingMap& settings, Faults& faults) {
  const auto forbid = [&](bool clash, const std::string& first, const std::string& second) {
    if (!clash) return;
    const Setting& blamed = settings.at(second);
    faults.check(blamed.line, [&] { reject_contradiction(settings.at(first), blamed); });
  };
  const bool never_evaluates = options.eval_strategy == EvalStrategy::kNever;
  forbid(options.eval_split > 0 && !options.eval_file.empty(), "eval_file", "eval_split");
  // Beside summary_column, it is text_column that names the prompt.
  const bool has_prompt_column =
      settings.contains("prompt_column") && !settings.at("prompt_column").is_empty();
  forbid(!options.prompt_template.empty() && !options.prompt_column.empty(),
         has_prompt_column ? "prompt_column" : "text_column", "prompt_template");
  forbid(!options.prompt_template.empty() && !options.text_column.empty(), "text_column", "prompt_template");
  forbid(never_evaluates && options.early_stopping_patience, "eval_strategy", "early_stopping_patience");
  forbid(options.max_new_tokens && options.min_new_tokens > options.max_new_tokens, "max_new_tokens",
         "min_new_tokens");
  forbid(options.gradient_checkpointing == false && options.recomputed_blocks > 0, "gradient_checkpointing",
         "recomputed_blocks");
  forbid(options.stream_weights == true && options.keep_expanded_weights == true, "keep_expanded_weights",
         "stream_weights");
  if (!options.use_peft && options.load_in_4bit && options.given.contains("load_in_4bit")) {
    const Setting& in_4bit = settings.at("load_in_4bit");
    forbid(settings.contains("use_peft"), "use_peft", "load_in_4bit");
    if (!settings.contains("use_peft")) {
      faults.add(in_4bit.line,
                 fmt::format("{} freezes the weights, and TRL's default is to train them all. Add "
                             "use_peft: true for QLoRA, or remove it.",
                             in_4bit.place));
    }
  }
  if (!options.use_peft && options.fp8) {
    const Setting& fp8 = settings.at("fp8");
    faults.add(
        fp8.line,
        fmt::format(
            "{} is for frozen weights, and this run trains them all. Set use_peft: true, or remove it.",
            fp8.place));
  }
  if (!options.use_peft && !options.adapter.empty()) {
    const Setting& use_peft = settings.at("use_peft");
    faults.add(
        use_peft.line,
        fmt::format(
            "{} trains all weights, so there is no place for {}. Fold it in with `ringtune merge` first.",
            use_peft.place, settings.at("adapter").place));
  }
}

// In TRL, null lifts the default limit.
void settle_null_max_length(Options& options, const SettingMap& settings) {
  if (options.defaults == Defaults::kTrl && settings.contains("max_length"))
    options.given.emplace("max_length");
}

}  // namespace

void settle_together(Options& options, const SettingMap& settings, Faults& faults) {
  faults.check(kAfterFile, [&] { settle_columns(options, settings); });
  settle_peft_config(options, settings);
  apply_trl_defaults(options);
  find_contradictions(options, settings, faults);
  settle_full_fine_tuning(options);
  settle_null_max_length(options, settings);
  // These are SFTConfig's names for the only loss that supervised tuning has here.
  if (options.loss_type == Words{"nll"} || options.loss_type == Words{"chunked_nll"})
    options.loss_type.clear();
  options.is_truncation_given = options.given.contains("truncation");
}

}  // namespace ringtune
