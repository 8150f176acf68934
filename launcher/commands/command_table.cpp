#include "launcher/commands/command_table.h"

#include <fmt/core.h>
#include <fmt/format.h>

#include <algorithm>

#include "build_info.h"
#include "core/options/describe.h"
#include "core/tasks/task_table.h"
#include "distributed/collectives/nccl.h"
#include "distributed/collectives/world.h"

namespace ringtune {
namespace {

using Groups = std::vector<std::string_view>;

Groups of_training_and(Groups more) {
  more.insert(more.end(), {"Batch", "Optimiser", "Checkpoints", "Slurm", "Upload"});
  return more;
}

const std::vector<Command>& commands() {
  constexpr std::string_view kJob =
      " --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct --train_file data.jsonl";
  constexpr std::string_view kTraining =
      "model_name_or_path train_file dataset_name eval_file eval_split output_dir task num_train_epochs "
      "max_steps learning_rate global_batch_size max_length lora_r use_peft load_in_4bit "
      "resume_from_checkpoint nproc";
  constexpr std::string_view kRecipe =
      "model_name_or_path dataset_name dataset_config train_file output_dir use_peft load_in_4bit "
      "num_train_epochs learning_rate per_device_train_batch_size max_length packing resume_from_checkpoint "
      "push_to_hub";
  constexpr std::string_view kPreferences =
      "model_name_or_path adapter dataset_name train_file output_dir use_peft load_in_4bit beta loss_type "
      "num_train_epochs learning_rate per_device_train_batch_size max_length resume_from_checkpoint";
  static const std::vector<Command> table{
      {"train",
       "Fine-tunes a model with QLoRA, on every visible GPU or on the CPU.",
       kJob,
       train,
       true,
       kTraining,
       {"Slurm"}},
      {"sft",
       "train with the task and the defaults of `trl sft`, so that its recipes keep their meaning.",
       " --config recipe.yaml",
       train,
       true,
       kRecipe,
       {"Slurm", "Preference"},
       {Defaults::kTrl}},
      {"dpo",
       "train with the task and the defaults of `trl dpo`: learns from chosen and rejected answers.",
       " --config recipe.yaml",
       train,
       true,
       kPreferences,
       {"Slurm"},
       {Defaults::kTrl, "dpo"}},
      {"plan",
       "Shows where train's memory would go, and whether it fits. Loads no weights.",
       kJob,
       plan,
       false,
       "model_name_or_path train_file gpu memory_limit nodes gpus_per_node use_peft load_in_4bit lora_r "
       "max_length global_batch_size json",
       {"Checkpoints", "Slurm", "Upload"}},
      {"eval", "Prints the loss and the task's metrics, as JSON.", " --adapter out --eval_file test.jsonl",
       evaluate, true,
       "adapter model_name_or_path eval_file predict_with_generate max_eval_samples output_file device",
       of_training_and({"Output"})},
      {"predict", "Prints a label, a number or a text for each row, as JSON lines.",
       " --adapter out --predict_file new.jsonl", predict, true,
       "adapter model_name_or_path predict_file prompt keep_columns output_file as_chat max_new_tokens "
       "do_sample temperature num_beams device",
       of_training_and({"Data sets", "Preference", "Output"})},
      {"chat", "Talks with a model in the terminal.", " --adapter out", chat_with_model, false,
       "adapter model_name_or_path system_prompt as_chat max_new_tokens do_sample temperature top_p device",
       of_training_and({"Data sets", "Preference", "Evaluation", "Output"})},
      {"merge", "Writes a model with the adapter folded in, for transformers or for llama.cpp.",
       " --adapter out --output_dir merged", merge, false,
       "adapter output_dir format dtype eval_file max_shard_size overwrite_output_dir",
       of_training_and({"Data sets", "Preference", "Generation"})},
      {"preview", "Shows what train would train on. With --json, every row's ids and labels.", kJob, preview,
       false,
       "model_name_or_path train_file dataset_name task prompt_template as_chat chat_template max_length "
       "truncation json",
       of_training_and({"QLoRA", "Generation", "Devices"})},
      {"compare", "Writes one page with the curves, the results and the differing options of several runs.",
       " --runs first second --output_file runs.html", compare, false, "runs output_file",
       of_training_and({"Model", "Data", "QLoRA", "Preference", "Evaluation", "Generation", "Devices"})},
      {"download", "Fetches the model and the data sets into the cache, for nodes with no network.",
       " --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct", download, false,
       "model_name_or_path model_revision adapter dataset_name cache_dir json",
       of_training_and({"Data", "QLoRA", "Preference", "Evaluation", "Generation", "Devices"})},
      {"upload",
       "Uploads a result to the Hub, as push_to_hub does.",
       " --output_dir out --hub_model_id OWNER/NAME",
       upload,
       false,
       "output_dir hub_model_id hub_revision hub_private_repo",
       {"Model", "Data", "QLoRA", "Preference", "Batch", "Optimiser", "Evaluation", "Generation", "Devices",
        "Checkpoints", "Slurm"}},
      {"submit",
       "Checks a job, and sends it to Slurm. It requeues and resumes by itself.",
       " job.yaml --nodes 2 --gpus_per_node 4 --time 12:00:00",
       submit,
       false,
       "nodes gpus_per_node time partition account gpu dry_run output_dir",
       {}},
      {"doctor", "Checks each rank's device, a matrix product and an all-reduce.", " --nproc 2", doctor, true,
       "nproc device json",
       of_training_and({"Model", "Data", "QLoRA", "Preference", "Evaluation", "Generation"})}};
  return table;
}

std::string tasks_help(const Command& command) {
  return std::ranges::count(command.unused_groups, "Model") > 0
             ? ""
             : fmt::format("\nThe task is {}.\n", task_names());
}

}  // namespace

const Command* find_command(std::string_view name) {
  const auto command = std::ranges::find(commands(), name, &Command::name);
  return command == commands().end() ? nullptr : &*command;
}

std::string usage() {
  std::string text = "Usage: ringtune COMMAND [CONFIG.yaml] [--option value]...\n\n";
  for (const Command& command : commands())
    text += fmt::format("  {:<10}{}\n", command.name, command.summary);
  return text +
         "\n`ringtune COMMAND --help` lists its main options, and `ringtune --version` the libraries.\n";
}

std::optional<std::string> plain_answer(const std::vector<std::string>& arguments) {
  const auto has = [&](std::string_view flag) {
    return std::ranges::find(arguments, flag) != arguments.end();
  };
  if (has("--version")) {
    return fmt::format("ringtune {}\ntorch {}\nCUDA {}\nNCCL {}\n{}\n", build::kVersion, build::kTorchVersion,
                       RINGTUNE_HAS_CUDA == 1 ? build::kCudaVersion : "none", nccl_version(), mpi_version());
  }
  if (has("--help=markdown")) return options_markdown();
  if (!has("--help") && !has("-h") && !has("--help=all")) return std::nullopt;
  const Command* command = find_command(arguments.front());
  if (command == nullptr) return usage();
  return fmt::format(
      "{0}\n\nUsage:   ringtune {1} [CONFIG.yaml] [--option value]...\nExample: ringtune {1}{2}\n\nMain "
      "options:\n{3}\n{4}",
      command->summary, command->name, command->example,
      brief_options_help(command->common_options, command->defaults.defaults != Defaults::kTrl),
      has("--help=all") ? options_help(command->unused_groups) + tasks_help(*command)
                        : fmt::format("`ringtune {} --help=all` lists all its options.\n", command->name));
}

}  // namespace ringtune
