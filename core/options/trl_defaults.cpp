#include "core/options/trl_defaults.h"

#include <algorithm>

#include "core/options/table.h"
#include "core/support/error.h"

namespace ringtune {

void apply_trl_defaults(Options& options) {
  if (options.defaults != Defaults::kTrl) return;
  const auto fill_in = [&](const char* name, auto& member, auto value) {
    if (!options.given.contains(name)) member = value;
  };
  // A saved adapter names its own task, and can only go on as an adapter.
  if (options.adapter.empty()) {
    if (options.task == kAutoTask && options.lora_task_type.empty()) options.task = "causal_lm";
    fill_in("use_peft", options.use_peft, false);
  }
  options.prefers_text_column = true;
  fill_in("assistant_only_loss", options.assistant_only_loss, false);
  fill_in("load_in_4bit", options.load_in_4bit, false);
  fill_in("bnb_4bit_use_double_quant", options.bnb_4bit_use_double_quant, false);
  fill_in("lora_dropout", options.lora_dropout, 0.05);
  fill_in("learning_rate", options.learning_rate, 2e-5);
  // TRL has none of these three, so whoever sets one wants what it does here.
  if (options.eval_file.empty() && options.eval_split == 0 && !options.early_stopping_patience)
    fill_in("eval_strategy", options.eval_strategy, EvalStrategy::kNever);
}

void apply_trl_defaults(Options& options, std::string_view model_type, int64_t max_positions) {
  if (options.defaults != Defaults::kTrl) return;
  constexpr int64_t kMaxLength = 1024;
  if (!options.max_length && !options.given.contains("max_length"))
    options.max_length = std::min(kMaxLength, max_positions);

  if (!options.use_peft || !options.adapter.empty() || options.given.contains("lora_target_modules")) return;
  // These are peft's default targets.
  options.lora_target_modules = {"q_proj", "v_proj"};
  if (model_type == "phi") options.lora_target_modules = {"q_proj", "v_proj", "fc1", "fc2"};
}

void require_method(const Options& options) {
  if (options.defaults == Defaults::kTrl || options.given.contains("defaults") ||
      options.given.contains("use_peft") || !options.adapter.empty())
    return;
  for (const std::string& key : data_set_keys()) {
    if (!options.given.contains(key) || options.flagged.contains(key)) continue;
    reject(
        "{} has TRL's key {} and no use_peft. TRL would train all weights, and ringtune's default is QLoRA. "
        "Choose one:\n  For TRL's meaning, run `ringtune sft`, or add `defaults: trl`.\n  For QLoRA, add "
        "`use_peft: true`, and check that learning_rate suits an adapter, as 2e-4 does.",
        options.config_file, key);
  }
}

}  // namespace ringtune
