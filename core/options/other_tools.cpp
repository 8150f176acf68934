#include "core/options/other_tools.h"

#include <algorithm>
#include <array>

#include "core/support/words.h"

namespace ringtune {
namespace {

// A name, and keys separated by spaces.
struct Keys {
  std::string_view name;
  std::string_view keys;

  bool has(std::string_view key) const { return is_among(key, keys); }
};

// Only keys that set the same thing. train_on_inputs, for one, is the opposite of our option.
constexpr std::array kEquivalents{
    Keys{"model_name_or_path", "base_model model model_id model_name model_path base_model_name_or_path"},
    Keys{"adapter", "lora_model_dir adapter_name_or_path adapter_path"},
    Keys{"train_file", "dataset data data_path data_file data_files train_data train_dataset"},
    Keys{"eval_file", "eval_dataset eval_data val_file val_dataset valid_file"},
    Keys{"eval_split", "val_set_size val_size"},
    Keys{"max_length", "cutoff_len sequence_len max_seq_len max_len model_max_length"},
    Keys{"chat_template", "chat_template_jinja"},
    Keys{"load_in_4bit", "quantization_bit"},
    Keys{"bnb_4bit_use_double_quant", "double_quantization"},
    Keys{"lora_r", "rank lora_rank"},
    Keys{"lora_target_modules", "lora_target"},
    Keys{"lora_modules_to_save", "additional_target"},
    Keys{"use_rslora", "peft_use_rslora"},
    Keys{"per_device_train_batch_size", "micro_batch_size batch_size train_batch_size"},
    Keys{"per_device_eval_batch_size", "eval_batch_size"},
    Keys{"gradient_accumulation_steps", "gradient_accumulation grad_accum grad_accum_steps"},
    Keys{"num_train_epochs", "epochs num_epochs n_epochs max_epochs"},
    Keys{"max_steps", "steps iters max_train_steps"},
    Keys{"optim", "optimizer optimiser"},
    Keys{"learning_rate", "lr"},
    Keys{"lr_scheduler_type", "lr_scheduler scheduler"},
    Keys{"warmup_steps", "warmup num_warmup_steps"},
    Keys{"weight_decay", "wd"},
    Keys{"early_stopping_patience", "early_stopping_steps patience"},
    Keys{"resume_from_checkpoint", "resume"},
    Keys{"nproc", "nproc_per_node"},
    Keys{"output_dir", "output out_dir output_path"}};

constexpr std::array kTelltales{
    Keys{"Axolotl",
         "base_model sequence_len sample_packing pad_to_sequence_len val_set_size micro_batch_size "
         "dataset_prepared_path lora_model_dir lora_target_linear evals_per_epoch saves_per_epoch "
         "loss_watchdog_patience loss_watchdog_threshold train_on_inputs tokenizer_type"},
    Keys{"LLaMA-Factory",
         "stage finetuning_type lora_target cutoff_len plot_loss template max_samples dataset_dir "
         "adapter_name_or_path quantization_bit val_size"}};

}  // namespace

std::optional<std::string> equivalent_option(std::string_view key) {
  for (const Keys& entry : kEquivalents) {
    if (entry.has(key)) return std::string(entry.name);
  }
  return std::nullopt;
}

std::optional<std::string_view> tool_of(std::span<const Setting> file) {
  // One such key may be a slip of somebody who knows the tool.
  constexpr int kEnough = 2;
  for (const Keys& tool : kTelltales) {
    if (std::ranges::count_if(file, [&](const Setting& setting) { return tool.has(setting.name); }) >=
        kEnough)
      return tool.name;
  }
  return std::nullopt;
}

}  // namespace ringtune
