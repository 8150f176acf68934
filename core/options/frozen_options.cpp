#include "core/options/frozen_options.h"

#include <nlohmann/json.hpp>

#include "core/options/describe.h"
#include "core/options/options.h"

namespace ringtune {

FrozenOptions::FrozenOptions(const Options& options) : all_(std::make_shared<const Options>(options)) {}

const ModelOptions& FrozenOptions::model() const { return *all_; }
const DataOptions& FrozenOptions::data() const { return *all_; }
const PeftOptions& FrozenOptions::peft() const { return *all_; }
const PreferenceOptions& FrozenOptions::preference() const { return *all_; }
const BatchOptions& FrozenOptions::batch() const { return *all_; }
const OptimizerOptions& FrozenOptions::optimizer() const { return *all_; }
const EvaluationOptions& FrozenOptions::evaluation() const { return *all_; }
const GenerationOptions& FrozenOptions::generation() const { return *all_; }
const DeviceOptions& FrozenOptions::device() const { return *all_; }
const MemoryOptions& FrozenOptions::memory() const { return *all_; }
const CheckpointOptions& FrozenOptions::checkpoint() const { return *all_; }
const WatchdogOptions& FrozenOptions::watchdog() const { return *all_; }
const SlurmOptions& FrozenOptions::slurm() const { return *all_; }
const OutputOptions& FrozenOptions::output() const { return *all_; }

bool FrozenOptions::is_given(const std::string& name) const { return all_->given.contains(name); }

bool FrozenOptions::is_flagged(const std::string& name) const { return all_->flagged.contains(name); }

std::vector<std::string> FrozenOptions::given_with(OptionPolicy policy) const {
  std::vector<std::string> names = options_with(policy);
  std::erase_if(names, [&](const std::string& name) { return !is_given(name); });
  return names;
}

nlohmann::ordered_json FrozenOptions::as_json() const { return options_as_json(*all_); }

std::vector<std::string> FrozenOptions::defaults_that_differ_from_trl() const {
  return ringtune::defaults_that_differ_from_trl(*all_);
}

}  // namespace ringtune
