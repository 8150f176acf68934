#include "distributed/slurm/slurm_request.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/support/error.h"
#include "core/support/units.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

constexpr int64_t kWarningSeconds = 300;
constexpr int64_t kNoLimit = INT64_MAX;
// Left alone, Slurm gives a task one core. A GPU's rank also tokenises, saves and drives NCCL.
constexpr int64_t kCoresBesideGpu = 4;
constexpr int64_t kCoresWithoutGpu = 8;
// What a rank holds besides its tensors: libraries, rows and the tokenizer, and CUDA's and NCCL's buffers.
constexpr int64_t kBytesBesideGpu = 8 * kGiB;
constexpr int64_t kBytesWithoutGpu = 2 * kGiB;

constexpr std::string_view kHidesGpus =
    "It hides a node's GPUs from each other, which breaks NCCL. Use --gpus_per_node.";

struct Reserved {
  std::string_view flag;
  std::string_view advice;
};

constexpr std::array kReserved{
    Reserved{"nodes", "Use ringtune's --nodes."},
    Reserved{"time", "Use ringtune's --time."},
    Reserved{"ntasks", "There is a task for each GPU: use --gpus_per_node, or on the CPU --nproc."},
    Reserved{"ntasks-per-node", "There is a task for each GPU: use --gpus_per_node, or on the CPU --nproc."},
    Reserved{"ntasks-per-gpu", "There is a task for each GPU: use --gpus_per_node."},
    Reserved{"gpus", "Use --gpus_per_node, and for a type of GPU also gpus-per-node=TYPE:COUNT here."},
    Reserved{"gpus-per-task", kHidesGpus},
    Reserved{"gpus-per-socket", "Use --gpus_per_node."},
    Reserved{"array", "Its tasks would share one output_dir. Submit each job by itself."},
    Reserved{"wrap", "ringtune writes the script. Put other commands in a file, and pass it as --setup."},
    Reserved{"wait", "Run `sbatch --wait` on the script that --dry_run prints."},
    Reserved{"test-only", "Run `sbatch --test-only` on the script that --dry_run prints."}};

std::string_view name_of(std::string_view flag) { return flag.substr(2, flag.find('=') - 2); }

// sbatch takes any beginning of a flag's name for the whole.
bool stands_for(std::string_view flag, std::string_view name) { return name.starts_with(name_of(flag)); }

bool binds_gpus_to_tasks(std::string_view flag) {
  const std::string_view value = flag.substr(std::min(flag.size(), flag.find('=')));
  const bool names_gpus = value.find("gpu") != std::string_view::npos;
  if (stands_for(flag, "tres-per-task")) return names_gpus;
  return (stands_for(flag, "gpu-bind") || (stands_for(flag, "tres-bind") && names_gpus)) &&
         !value.ends_with("none");
}

// Parses a time limit. Gives nothing unless it is in one of sbatch's six forms.
std::optional<int64_t> parse_time(const std::string& text) {
  if (const std::string word = ascii_lower(text); word == "unlimited" || word == "infinite") return kNoLimit;
  std::vector<int64_t> numbers;
  std::string marks;
  for (const char *next = text.data(), *const end = next + text.size();; marks += *next++) {
    uint32_t number = 0;
    const auto [after, failure] = std::from_chars(next, end, number);
    if (failure != std::errc{}) return std::nullopt;
    numbers.push_back(number);
    next = after;
    if (next == end) break;
  }
  constexpr std::array<int64_t, 4> kUnits{86400, 3600, 60, 1};
  constexpr std::array<std::pair<std::string_view, size_t>, 6> kFirstUnits{
      {{"", 2}, {":", 2}, {"::", 1}, {"-", 0}, {"-:", 0}, {"-::", 0}}};
  for (const auto& [form, first] : kFirstUnits) {
    if (form != marks) continue;
    int64_t seconds = 0;
    for (size_t i = 0; i < numbers.size(); ++i) seconds += numbers[i] * kUnits[first + i];
    return seconds == 0 ? kNoLimit : seconds;
  }
  return std::nullopt;
}

// A short job must not spend all its time stopping.
int64_t warning_seconds(const std::string& time) {
  const std::optional<int64_t> limit = time.empty() ? kNoLimit : parse_time(time);
  if (!limit) {
    reject(
        "time is \"{}\", but must be minutes, hours:minutes:seconds or days-hours, such as 90, 12:00:00 or "
        "2-0.",
        time);
  }
  return std::min(kWarningSeconds, std::max<int64_t>(*limit, 60) / 4);
}

int64_t ranks_per_node(const SlurmOptions& options, const DeviceOptions& devices) {
  if (devices.device == DeviceChoice::kCpu) {
    if (options.gpus_per_node) reject("gpus_per_node contradicts device cpu. Keep one of the two.");
    return devices.nproc.value_or(1);
  }
  if (!options.gpus_per_node)
    reject("gpus_per_node is not set. Pass it, or --device cpu for a job without GPUs.");
  check_nproc(options, devices);
  return *options.gpus_per_node;
}

void require_one_line(std::string_view option, const std::string& value) {
  if (std::ranges::none_of(value, [](unsigned char letter) { return letter < ' '; })) return;
  reject("{} holds a line break or another control character, which an #SBATCH line cannot. Remove it.",
         option);
}

std::string passed_flag(const std::string& word) {
  require_one_line("sbatch_args", word);
  std::string flag = word.starts_with("--") ? word : "--" + word;
  const std::string_view name = name_of(flag);
  const bool is_long_name =
      name.size() > 1 && name.front() >= 'a' &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos;
  if (!is_long_name || flag.find(" --") != std::string::npos) {
    reject(
        "sbatch_args: \"{}\" is not one of sbatch's long flags. Give each as a word of its own, as in "
        "--sbatch_args mem=64G exclusive.",
        word);
  }
  for (const Reserved& reserved : kReserved) {
    if (stands_for(flag, reserved.flag))
      reject("sbatch_args: {} cannot be passed on. {}", name, reserved.advice);
  }
  if (binds_gpus_to_tasks(flag)) reject("sbatch_args: {} cannot be passed on. {}", name, kHidesGpus);
  return flag;
}

// Whether the user's flag asks for GPUs, as on sites that want a type of GPU named.
bool asks_for_gpus(const std::string& flag) {
  return name_of(flag) == "gpus-per-node" ||
         (name_of(flag) == "gres" && flag.find("gpu:") != std::string::npos);
}

// Slurm refuses a second way of asking for cores or memory, and a job with whole nodes need not ask.
bool settles_cores(const std::string& flag) {
  return name_of(flag) == "cpus-per-gpu" || flag == "--exclusive" ||
         (name_of(flag) == "tres-per-task" && flag.find("cpu") != std::string::npos);
}

bool settles_memory(const std::string& flag) {
  const std::string_view name = name_of(flag);
  return name == "mem" || name == "mem-per-cpu" || name == "mem-per-gpu" || flag == "--exclusive";
}

}  // namespace

void check_nproc(const SlurmOptions& options, const DeviceOptions& devices) {
  if (devices.nproc && options.gpus_per_node && devices.nproc != options.gpus_per_node)
    reject("nproc contradicts gpus_per_node: there is one rank for each GPU. Leave nproc out.");
}

SlurmRequest::SlurmRequest(const SlurmOptions& options, const DeviceOptions& devices)
    : on_gpus(devices.device != DeviceChoice::kCpu), ranks_per_node_(ranks_per_node(options, devices)) {
  ranks = static_cast<int>(options.nodes * ranks_per_node_);
  std::vector<std::string> passed(options.sbatch_args.size());
  std::ranges::transform(options.sbatch_args, passed.begin(), passed_flag);

  // The user's own flag takes the place of ours.
  const auto add = [&](std::string_view name, const auto& value) {
    if (std::ranges::count(passed, name, name_of) == 0) flags.push_back(fmt::format("--{}={}", name, value));
  };
  const auto add_text = [&](std::string_view name, std::string_view option, const std::string& value) {
    require_one_line(option, value);
    if (!value.empty()) add(name, value);
  };
  add_text("job-name", "job_name", options.job_name.empty() ? "ringtune" : options.job_name);
  add("nodes", options.nodes);
  add("ntasks-per-node", ranks_per_node_);
  if (on_gpus && std::ranges::none_of(passed, asks_for_gpus)) add("gpus-per-node", ranks_per_node_);
  if (options.cpus_per_task || std::ranges::none_of(passed, settles_cores))
    add("cpus-per-task", options.cpus_per_task.value_or(on_gpus ? kCoresBesideGpu : kCoresWithoutGpu));
  add_text("partition", "partition", options.partition);
  add_text("account", "account", options.account);
  add_text("time", "time", options.time);
  add("signal", fmt::format("B:USR1@{}", warning_seconds(options.time)));
  flags.emplace_back("--requeue");
  add("open-mode", "append");
  is_memory_settled_ = std::ranges::any_of(passed, settles_memory);
  // A flag with an empty value only takes ours away, for sites that forbid it.
  std::ranges::copy_if(passed, std::back_inserter(flags),
                       [](const std::string& flag) { return flag.find('=') != flag.size() - 1; });
}

void SlurmRequest::ask_for_memory(int64_t tensor_bytes) {
  if (is_memory_settled_) return;
  const int64_t per_rank = tensor_bytes + tensor_bytes / 4 + (on_gpus ? kBytesBesideGpu : kBytesWithoutGpu);
  flags.push_back(fmt::format("--mem={}G", (ranks_per_node_ * per_rank + kGiB - 1) / kGiB));
}

bool SlurmRequest::has(std::string_view flag) const { return std::ranges::count(flags, flag, name_of) > 0; }

}  // namespace ringtune
