#include "core/options/hand_over.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/options/settings.h"
#include "core/options/table.h"
#include "core/support/environment.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

Words as_flag(std::string_view name, const Words& values) {
  Words flag = values;
  flag.front() = fmt::format("--{}={}", name, values.front());
  Faults ignored;
  const Setting read = read_flags(flag, ignored).front();
  // A lone colon starts another program for srun and mpirun.
  const bool is_lost = std::ranges::any_of(
      flag, [](const std::string& word) { return word == ":" || word.find('\0') != std::string::npos; });
  if (is_lost || read.form != Setting::Form::kWords || read.words != values) {
    reject("{}: a command line cannot carry \"{}\". Choose another name, or give a column by its position.",
           name, fmt::join(values, " "));
  }
  return flag;
}

bool is_there(const std::string& path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable);
}

// Links and .. stay as they are: only the nodes know where their mounts lead.
void make_absolute(std::string& path) {
  if (!path.empty()) path = fs::absolute(path);
}

void make_pattern_absolute(std::string& pattern) {
  if (is_there(pattern) || pattern.starts_with('/') || pattern.find_first_of("*?[") == std::string::npos) {
    make_absolute(pattern);
    return;
  }
  std::string folder;
  for (const char letter : fs::current_path().string()) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) folder += '\\';
    folder += letter;
  }
  pattern = Path(folder) / pattern;
}

}  // namespace

Words options_as_flags(const Options& options) {
  const Options defaults;
  Words flags;
  for (const OptionGroup& group : option_table()) {
    for (const OptionSpec& option : group.options) {
      if (!option.field.load) continue;
      const OptionValue value = option.field.load(options);
      // The default rate depends on the task, which only the ranks may know.
      const bool is_set = options.given.contains(std::string(option.name)) ||
                          (value != option.field.load(defaults) && option.name != "learning_rate");
      if (const Words values = value_as_words(value); is_set && !values.empty())
        std::ranges::move(as_flag(option.name, values), std::back_inserter(flags));
    }
  }
  if (options.defaults != Defaults::kTrl) return flags;
  // If these two were left out, they would get TRL's defaults.
  if (options.given.contains("max_length") && !options.max_length) flags.emplace_back("--max_length=null");
  if (options.given.contains("lora_target_modules") && options.lora_target_modules.empty())
    flags.emplace_back("--lora_target_modules=all-linear");
  return flags;
}

Words reset_slurm_options(Options& options) {
  Words names;
  for (const OptionSpec& option : options_of_group(kSlurmGroup)) {
    option.field.store(options, option.field.load(Options{}));
    if (options.given.erase(std::string(option.name)) > 0) names.emplace_back(option.name);
  }
  return names;
}

Options with_absolute_paths(Options options) {
  for (std::string* path : {&options.cache_dir, &options.adapter, &options.output_dir}) make_absolute(*path);
  if (options.resume_from_checkpoint != kNewestCheckpoint) make_absolute(options.resume_from_checkpoint);
  // Otherwise these are a name on the Hub, and a template's text.
  options.chat_template = expand_home(options.chat_template);
  for (std::string* name :
       {&options.model_name_or_path, &options.tokenizer_name_or_path, &options.chat_template}) {
    if (is_there(*name)) make_absolute(*name);
  }
  for (Words* patterns : {&options.train_file, &options.eval_file, &options.predict_file})
    std::ranges::for_each(*patterns, make_pattern_absolute);
  return options;
}

}  // namespace ringtune
