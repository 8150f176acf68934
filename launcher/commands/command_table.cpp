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
  static const std::vector<Command> table{
      {"train",
       "Fine-tunes a model with QLoRA, on every visible GPU or on the CPU.",
       kJob,
       train,
       true,
       {"Slurm"}},
      {"sft",
       "train with the task and the defaults of `trl sft`, so that its recipes keep their meaning.",
       " --config recipe.yaml",
       train,
       true,
       {"Slurm", "Preference"},
       {Defaults::kTrl}},
      {"dpo",
       "train with the task and the defaults of `trl dpo`: learns from chosen and rejected answers.",
       " --config recipe.yaml",
       train,
       true,
       {"Slurm"},
       {Defaults::kTrl, "dpo"}},
      {"plan",
       "Shows where train's memory would go, and whether it fits. Loads no weights.",
       kJob,
       plan,
       false,
       {"Checkpoints", "Slurm", "Upload"}},
      {"eval", "Prints the loss and the task's metrics, as JSON.", " --adapter out --eval_file test.jsonl",
       evaluate, true, of_training_and({"Output"})},
      {"predict", "Prints a label, a number or a text for each row, as JSON lines.",
       " --adapter out --predict_file new.jsonl", predict, true,
       of_training_and({"Data sets", "Preference", "Output"})},
      {"merge", "Writes a plain Hugging Face model with the adapter folded in.",
       " --adapter out --output_dir merged", merge, false,
       of_training_and({"Data sets", "Preference", "Generation"})},
      {"preview", "Shows what train would train on. With --json, every row's ids and labels.", kJob, preview,
       false, of_training_and({"QLoRA", "Generation", "Devices"})},
      {"download", "Fetches the model and the data sets into the cache, for nodes with no network.",
       " --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct", download, false,
       of_training_and({"Data", "QLoRA", "Preference", "Evaluation", "Generation", "Devices"})},
      {"upload",
       "Uploads a result to the Hub, as push_to_hub does.",
       " --output_dir out --hub_model_id OWNER/NAME",
       upload,
       false,
       {"Model", "Data", "QLoRA", "Preference", "Batch", "Optimiser", "Evaluation", "Generation", "Devices",
        "Checkpoints", "Slurm"}},
      {"submit",
       "Checks a job, and sends it to Slurm. It requeues and resumes by itself.",
       " job.yaml --nodes 2 --gpus_per_node 4 --time 12:00:00",
       submit,
       false,
       {}},
      {"doctor", "Checks each rank's device, a matrix product and an all-reduce.", " --nproc 2", doctor, true,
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
  return text + "\n`ringtune COMMAND --help` lists the options, and `ringtune --version` the libraries.\n";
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
  if (!has("--help") && !has("-h")) return std::nullopt;
  const Command* command = find_command(arguments.front());
  if (command == nullptr) return usage();
  return fmt::format(
      "{0}\n\nUsage:   ringtune {1} [CONFIG.yaml] [--option value]...\nExample: ringtune {1}{2}\n\n{3}{4}",
      command->summary, command->name, command->example, options_help(command->unused_groups),
      tasks_help(*command));
}

}  // namespace ringtune
