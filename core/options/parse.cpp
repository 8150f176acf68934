#include "core/options/parse.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "core/options/deepspeed.h"
#include "core/options/foreign_keys.h"
#include "core/options/foreign_settings.h"
#include "core/options/other_tools.h"
#include "core/options/settings.h"
#include "core/options/settle.h"
#include "core/options/suggest.h"
#include "core/options/table.h"
#include "core/support/environment.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

using Form = Setting::Form;

bool is_foreign(std::string_view name) { return is_ignored_key(name) || is_refused_key(name); }

[[noreturn]] void reject_unknown(const Setting& setting) {
  if (const auto nearest = nearest_option(setting.name))
    reject("{} is an unknown option. Did you mean {}?", setting.place, *nearest);
  reject("{} is an unknown option. `ringtune train --help=all` lists the options.", setting.place);
}

// --no_NAME is --NAME false.
void resolve_negation(Setting& setting) {
  if (!setting.name.starts_with("no_") || find_option(setting.name) != nullptr) return;
  const std::string name = setting.name.substr(3);
  const OptionSpec* negated = find_option(name);
  if (negated ? negated->field.arity != Arity::kSwitch : !is_foreign(name)) return;
  if (setting.form != Form::kBare)
    reject("{} takes no value. Set {} to true or false instead.", setting.place, name);
  setting = {name, setting.place, Form::kWords, {"false"}};
}

// The schedule's entries become words of the form name=value.
void flatten_entries(Setting& setting) {
  const bool is_json = setting.words.size() == 1 && setting.words.front().starts_with('{');
  if (setting.name != "lr_scheduler_kwargs" || (setting.form != Form::kMapping && !is_json)) return;
  Words entries;
  for (const Setting& entry : mapping_of(setting)) {
    if (entry.form != Form::kNull)
      entries.push_back(fmt::format("{}={}", entry.name, fmt::join(entry.words, " ")));
  }
  setting = {setting.name, setting.place, entries.empty() ? Form::kNull : Form::kWords, entries,
             setting.line};
}

void add_to_layer(Setting setting, SettingMap& layer) {
  resolve_negation(setting);
  flatten_entries(setting);
  const OptionSpec* option = find_option(setting.name);
  if (option == nullptr && !is_foreign(setting.name)) reject_unknown(setting);

  const auto [entry, is_new] = layer.emplace(option ? std::string(option->name) : setting.name, setting);
  Setting& earlier = entry->second;
  if (is_new || (earlier.form == setting.form && earlier.words == setting.words)) return;
  if (earlier.name != setting.name || !setting.is_flag()) {
    // Dumped configurations hold an old name as null beside the new one.
    if (setting.form == Form::kNull) return;
    if (earlier.form != Form::kNull) reject_contradiction(earlier, setting);
  } else if (option && option->field.arity == Arity::kMany && option->name != "text_column") {
    // Scripts append flags to override earlier ones, but for a list that would lose files in silence.
    // text_column is usually one name.
    reject("{} is given twice. Give it once, followed by all of its values.", setting.place);
  }
  earlier = std::move(setting);
}

SettingMap by_current_name(const std::vector<Setting>& settings, Faults& faults) {
  SettingMap layer;
  for (const Setting& setting : lift_sections(settings, faults))
    faults.check(setting.line, [&] { add_to_layer(setting, layer); });
  return layer;
}

// Null stands for the default, where that is "work it out".
bool accepts_null(const OptionValue& fallback) {
  return fallback == OptionValue() || fallback == OptionValue(Words()) || fallback == OptionValue("") ||
         fallback == OptionValue("auto");
}

OptionValue value_of(const OptionSpec& option, const Setting& setting) {
  const Field& field = option.field;
  if (setting.form == Form::kNull) {
    OptionValue fallback = field.load ? field.load(Options{}) : OptionValue();
    if (option.may_be_null || accepts_null(fallback)) return fallback;
  }
  if (setting.form == Form::kNull || (setting.form == Form::kBare && field.arity != Arity::kSwitch)) {
    reject("{} needs a value: {}.", setting.place, field.accepts);
  }
  if (setting.form == Form::kMapping || setting.form == Form::kList) {
    reject("{} holds nested values, but must be {}.", setting.place, field.accepts);
  }
  const Words words = setting.form == Form::kBare ? Words{"true"} : setting.words;
  const std::string written = fmt::format("{}", fmt::join(words, " "));
  if (field.arity != Arity::kMany && words.size() != 1) {
    reject("{} takes one value, but has {}: \"{}\". It must be {}.", setting.place, words.size(), written,
           field.accepts);
  }
  if (const auto value = field.parse(words)) return *value;
  reject("{} is \"{}\", but must be {}.", setting.place, written, field.accepts);
}

// Applies one layer. Several of its settings may aim at one option, as bf16 and torch_dtype do.
class SettingWriter {
 public:
  explicit SettingWriter(Options& options) : options_(options) {}

  void write(const OptionSpec& option, const Setting& setting) {
    const OptionValue value = value_of(option, setting);
    if (!option.field.store && value == OptionValue()) return;
    // Scripts pass --do_eval beside a recipe whose eval_strategy says when.
    if (option.name == "do_eval" && options_.given.contains("eval_strategy")) return;
    const OptionSpec& target = option.sets.empty() ? option : *find_option(option.sets);
    if (target.field.store) {
      const OptionValue fallback = target.field.load(Options{});
      if (const auto rival = rivals_.find(target.name); rival != rivals_.end()) {
        // Dumped configurations restate defaults: warmup_ratio 0 beside warmup_steps 10 asks for nothing.
        if (value == fallback) return;
        if (!rival->second.yields && value != target.field.load(options_)) {
          reject_contradiction(*rival->second.setting, setting);
        }
      }
      target.field.store(options_, value);
      rivals_[target.name] = {&setting, option.yields || value == fallback};
    }
    if (setting.form == Form::kNull) {
      options_.given.erase(std::string(target.name));
    } else {
      options_.given.emplace(target.name);
    }
  }

 private:
  struct Rival {
    const Setting* setting = nullptr;
    bool yields = false;
  };
  Options& options_;
  std::map<std::string_view, Rival> rivals_;
};

void apply_layer(const SettingMap& layer, Options& options, Faults& faults) {
  SettingWriter writer(options);
  for (const OptionGroup& group : option_table()) {
    for (const OptionSpec& option : group.options) {
      if (const auto entry = layer.find(option.name); entry != layer.end() && option.field.parse)
        faults.check(entry->second.line, [&] { writer.write(option, entry->second); });
    }
  }
}

// Reduces report_to to the trackers that ringtune has, and notes the others as ignored.
void settle_trackers(Options& options, IgnoredNote& ignored) {
  const auto is_ours = [](const std::string& name) {
    return name == "tensorboard" || name == "mlflow" || name == "all";
  };
  if (!std::ranges::all_of(options.report_to, is_ours))
    ignored.add("report_to's other trackers", kOtherTrackers);
  Words ours;
  if (options.reports_to("tensorboard") || options.reports_to("all")) ours.emplace_back("tensorboard");
  if (options.reports_to("mlflow") || (options.reports_to("all") && environment("MLFLOW_TRACKING_URI")))
    ours.emplace_back("mlflow");
  options.report_to = std::move(ours);
}

// TRL's command line names the file with --config.
void take_config_flag(std::vector<Setting>& flags, Words& files, Faults& faults) {
  const auto is_config = [](const Setting& flag) { return flag.name == "config"; };
  for (const Setting& flag : flags) {
    if (!is_config(flag)) continue;
    if (flag.words.empty()) faults.add(kAfterFile, "--config needs a value: the path of a YAML file.");
    files.insert(files.end(), flag.words.begin(), flag.words.end());
  }
  std::erase_if(flags, is_config);
  if (files.size() > 1) {
    faults.add(kAfterFile,
               fmt::format("{} and {} are both given as the configuration. Keep one.", files[0], files[1]));
  }
}

void name_other_tool(const std::string& path, const std::vector<Setting>& file, Faults& faults) {
  const std::optional<std::string_view> tool = tool_of(file);
  if (!tool) return;
  faults.add(0,
             fmt::format("{} is a file for {}, and ringtune reads the names of Trainer and TRL. Rename the "
                         "keys that have an equivalent, give the data as train_file, and remove the rest.",
                         path, *tool));
}

// eval_file and eval_split exclude each other, so a flag for one also overrides the other in the file.
void override_evaluation_rows(const SettingMap& flags, SettingMap& file) {
  for (const auto& [name, other] : {std::pair("eval_file", "eval_split"), {"eval_split", "eval_file"}}) {
    const auto flag = flags.find(name);
    if (flag != flags.end() && !flag->second.is_empty() && flag->second.words != Words{"0"})
      file.erase(other);
  }
}

}  // namespace

Options parse_options(std::span<const std::string> arguments, const CommandDefaults& defaults,
                      const SettingsReader& read_the_rest) {
  Faults faults;
  Words files;
  if (!arguments.empty() && !arguments.front().starts_with('-')) files.push_back(arguments.front());
  std::vector<Setting> flag_settings = read_flags(arguments.subspan(files.size()), faults);
  take_config_flag(flag_settings, files, faults);
  std::vector<Setting> file_settings;
  if (!files.empty()) faults.check(0, [&] { file_settings = read_yaml(expand_home(files.front()), faults); });

  // What a flag overrides is never checked, so that a recipe can be mended without editing it. A flag that
  // names a section replaces all of it.
  std::erase_if(file_settings, [&](const Setting& setting) {
    return std::ranges::count(flag_settings, setting.name, &Setting::name) > 0;
  });
  if (!files.empty()) name_other_tool(files.front(), file_settings, faults);
  SettingMap flags = by_current_name(flag_settings, faults);
  SettingMap file = by_current_name(file_settings, faults);
  for (const auto& [name, setting] : flags) file.erase(name);
  override_evaluation_rows(flags, file);

  Options options;
  options.defaults = defaults.defaults;
  options.task = defaults.task;
  if (!files.empty()) options.config_file = files.front();
  for (const auto& [name, setting] : flags) options.flagged.insert(name);
  IgnoredNote ignored;
  for (SettingMap* layer : {&file, &flags}) {
    answer_foreign_settings(*layer, ignored, faults);
    apply_layer(*layer, options, faults);
  }
  SettingMap& settings = flags;
  settings.merge(file);
  for (const std::string& key : data_set_keys()) {
    if (settings.contains(key) && !settings.at(key).is_empty()) options.given.insert(key);
  }
  if (settings.contains("deepspeed")) answer_deepspeed(settings.at("deepspeed"), ignored, faults);
  settle_together(options, settings, faults);
  if (read_the_rest) read_the_rest(options, settings, ignored, faults);
  settle_trackers(options, ignored);
  faults.reject_if_any();

  if (!ignored.empty()) options.notes.push_back(ignored.text());
  return options;
}

std::string output_dir_of_file(const std::string& config_file) {
  Faults already_judged;
  for (const Setting& setting : read_yaml(expand_home(config_file), already_judged)) {
    if (setting.name == "output_dir" && setting.words.size() == 1) return expand_home(setting.words.front());
  }
  return Options{}.output_dir;
}

}  // namespace ringtune
