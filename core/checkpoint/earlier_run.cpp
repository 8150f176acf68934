#include "core/checkpoint/earlier_run.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/data/read/data_files.h"
#include "core/options/data_options.h"
#include "core/options/evaluation_options.h"
#include "core/options/peft_options.h"
#include "core/support/digest.h"
#include "core/support/error.h"
#include "core/support/json.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

// Raise this when a correction gives other tokens or masks for the same rows and settings.
constexpr int64_t kTokenRules = 2;

OrderedJson fingerprint_of(const TaskData& data, std::span<const std::string> classes) {
  Sha256 hash;
  hash.add(json_text(OrderedJson(classes)));
  const auto add_number = [&](int64_t number) { hash.add(std::as_bytes(std::span(&number, 1))); };
  for (int64_t index = 0; index < data.size(); ++index) {
    const Row row = data.row(index);
    add_number(row.label);
    // Stored fingerprints are of rows without values, so 0 must add nothing.
    if (row.value != 0) hash.add(std::as_bytes(std::span(&row.value, 1)));
    for (const Sequence& sequence : row.sequences) {
      add_number(std::ssize(sequence.ids));
      hash.add(std::as_bytes(sequence.ids));
      hash.add(std::as_bytes(sequence.trained));
    }
  }
  return {{"rows", data.size()}, {"tokens", data.rows.total_tokens()}, {"sha256", hash.finish()}};
}

// What an option means for the run, whichever way it was spelt.
OrderedJson meaning_of(const OrderedJson& options, const std::string& name) {
  OrderedJson value = options.value(name, OrderedJson());
  if (name == "data_seed" && value.is_null()) return options.value("seed", OrderedJson());
  if (name == "optim" && value == "paged_adamw_8bit") return "adamw_8bit";
  if (name == "optim" && value == "paged_adamw_32bit") return "adamw_torch";
  return value;
}

std::vector<Path> file_names(const std::vector<std::string>& paths) {
  std::vector<Path> names(paths.size());
  std::ranges::transform(paths, names.begin(), [](const Path& path) { return path.filename(); });
  return names;
}

bool are_older(const std::vector<std::string>& patterns, std::string_view option, const Path& than) {
  std::error_code unknown;
  const auto saved = last_write_time(than, unknown);
  return std::ranges::all_of(find_data_files(patterns, option).paths,
                             [&](const Path& file) { return last_write_time(file, unknown) <= saved; });
}

}  // namespace

OrderedJson fingerprints_of(const RunInputs& inputs) {
  nlohmann::json config = inputs.config;
  for (const char* bookkeeping : {"_name_or_path", "transformers_version", "use_cache"})
    config.erase(bookkeeping);
  return {{"train_data", fingerprint_of(inputs.train_data, inputs.classes)},
          {"eval_data", fingerprint_of(inputs.eval_data, inputs.classes)},
          {"base_weights", inputs.base_weights},
          {"base_config", digest_of_text(json_text(config)).substr(0, 12)},
          {"model_commit", inputs.model_commit},
          {"token_rules", kTokenRules}};
}

EarlierRun::EarlierRun(std::string place, OrderedJson options, OrderedJson fingerprints,
                       std::vector<std::string> classes)
    : place_(std::move(place)),
      options_(std::move(options)),
      fingerprints_(std::move(fingerprints)),
      classes_(std::move(classes)) {}

bool EarlierRun::has_older_token_rules() const {
  return fingerprints_.value<int64_t>("token_rules", 1) < kTokenRules;
}

// A checkpoint knows only the tokens, so the files' names and dates have to tell a correction from an edit.
bool EarlierRun::may_be_corrected(const std::string& key, const FrozenOptions& options,
                                  const OrderedJson& fingerprints) const {
  if (!has_older_token_rules() || !changes(options, OptionPolicy::kShapesData).empty()) return false;
  const bool has_own_files = key == "eval_data" && options.evaluation().eval_split == 0;
  const char* option = has_own_files ? "eval_file" : "train_file";
  const std::vector<std::string>& files =
      has_own_files ? options.data().eval_file : options.data().train_file;
  if (file_names(files) != file_names(options_.at(option).get<std::vector<std::string>>())) return false;
  return fingerprints_.at(key).at("rows") == fingerprints.at(key).at("rows") ||
         are_older(files, option, Path(place_) / "tokenizer.json");
}

std::vector<std::string> EarlierRun::changes(const FrozenOptions& options, OptionPolicy policy) const {
  const OrderedJson now = options.as_json();
  std::vector<std::string> found;
  for (const std::string& name : options_with(policy)) {
    const OrderedJson before = meaning_of(options_, name);
    const OrderedJson after = meaning_of(now, name);
    if (options_.contains(name) && before != after)
      found.push_back(fmt::format("{} was {}, and is {}", name, json_text(before), json_text(after)));
  }
  return found;
}

std::optional<std::string> EarlierRun::change_of_data(const std::string& key, std::string_view title,
                                                      const OrderedJson& fingerprints) const {
  const OrderedJson& before = fingerprints_.at(key);
  const OrderedJson& now = fingerprints.at(key);
  if (before == now) return std::nullopt;
  const auto size_of = [](const OrderedJson& data) {
    return fmt::format("{} rows with {} tokens", json_text(data.at("rows")), json_text(data.at("tokens")));
  };
  const std::string what = size_of(before) == size_of(now)
                               ? fmt::format("still has {}, but other ones or in another order", size_of(now))
                               : fmt::format("had {}, and has {}", size_of(before), size_of(now));
  return fmt::format("the {} data {}", title, what);
}

std::string EarlierRun::causes_of_other_data(const FrozenOptions& options) const {
  std::vector<std::string> causes = changes(options, OptionPolicy::kLocatesData);
  std::ranges::move(changes(options, OptionPolicy::kShapesData), std::back_inserter(causes));
  return causes.empty() ? "its files, the tokenizer or the chat template changed"
                        : fmt::format("{}", fmt::join(causes, "; "));
}

std::optional<std::string> EarlierRun::change_of_base(const OrderedJson& fingerprints) const {
  const auto differs = [&](const char* key) { return fingerprints_.at(key) != fingerprints.at(key); };
  if (!differs("base_weights") && !differs("base_config")) return std::nullopt;
  const auto commit = fingerprints_.at("model_commit").get<std::string>();
  return fmt::format("the base model has {} than {} had{}",
                     differs("base_weights") ? "other weights" : "another config.json",
                     options_.value("model_name_or_path", ""),
                     commit.empty() ? "" : fmt::format(" (--model_revision {} names that one)", commit));
}

bool EarlierRun::has_comparable_evaluations(const FrozenOptions& options,
                                            const OrderedJson& fingerprints) const {
  return changes(options, OptionPolicy::kChoosesBest).empty() &&
         fingerprints_.at("eval_data") == fingerprints.at("eval_data");
}

void EarlierRun::require_same(const FrozenOptions& options, const OrderedJson& fingerprints) const {
  std::vector<std::string> faults = changes(options, OptionPolicy::kDefinesRun);
  std::vector<std::string> harmless = changes(options, OptionPolicy::kTunable);
  std::vector<std::string> corrected;
  const auto compare_data = [&](const char* key, std::string_view title,
                                std::vector<std::string>& otherwise) {
    if (const auto change = change_of_data(key, title, fingerprints)) {
      if (may_be_corrected(key, options, fingerprints)) {
        corrected.push_back(*change);
      } else {
        otherwise.push_back(fmt::format("{} ({})", *change, causes_of_other_data(options)));
      }
    }
  };
  compare_data("train_data", "training", faults);
  if (const auto change = change_of_base(fingerprints)) faults.push_back(*change);
  std::vector<std::string>& of_evaluation =
      options.evaluation().load_best_model_at_end || options.evaluation().early_stopping_patience ? faults
                                                                                                  : harmless;
  std::ranges::move(changes(options, OptionPolicy::kChoosesBest), std::back_inserter(of_evaluation));
  compare_data("eval_data", "evaluation", of_evaluation);
  if (!faults.empty()) {
    reject(
        "this is not the run that wrote {}:\n  {}\nPut that back to resume it. For a new run, leave "
        "resume_from_checkpoint out and choose another output_dir; {} can start it from these weights.",
        place_, fmt::join(faults, "\n  "), options.peft().use_peft ? "adapter" : "model_name_or_path");
  }
  if (!corrected.empty()) {
    log::warn(
        fmt::format("{} is from a ringtune that encoded some rows wrongly, and the run goes on with the "
                    "corrected tokens: {}. If you have edited the data since, start a new run instead.",
                    place_, fmt::join(corrected, "; ")));
  }
  if (!harmless.empty()) log::note(fmt::format("Changed since {}: {}.", place_, fmt::join(harmless, "; ")));
}

}  // namespace ringtune
