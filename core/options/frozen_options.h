#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <string>
#include <vector>

#include "core/options/policy.h"

namespace ringtune {

struct Options;
struct ModelOptions;
struct DataOptions;
struct PeftOptions;
struct PreferenceOptions;
struct BatchOptions;
struct OptimizerOptions;
struct EvaluationOptions;
struct GenerationOptions;
struct DeviceOptions;
struct MemoryOptions;
struct CheckpointOptions;
struct WatchdogOptions;
struct SlurmOptions;
struct OutputOptions;

// Options that can no longer change, handed out part by part. Include the header of each part that you read.
// Copies share the values, and references to the parts last as long as any copy does.
class FrozenOptions {
 public:
  explicit FrozenOptions(const Options& options);

  const ModelOptions& model() const;
  const DataOptions& data() const;
  const PeftOptions& peft() const;
  const PreferenceOptions& preference() const;
  const BatchOptions& batch() const;
  const OptimizerOptions& optimizer() const;
  const EvaluationOptions& evaluation() const;
  const GenerationOptions& generation() const;
  const DeviceOptions& device() const;
  const MemoryOptions& memory() const;
  const CheckpointOptions& checkpoint() const;
  const WatchdogOptions& watchdog() const;
  const SlurmOptions& slurm() const;
  const OutputOptions& output() const;
  const Options& all() const { return *all_; }

  // Whether the user set the option, by flag or in a file.
  bool is_given(const std::string& name) const;
  // Whether the command line names it.
  bool is_flagged(const std::string& name) const;
  // The names of the options with this policy that the user set.
  std::vector<std::string> given_with(OptionPolicy policy) const;

  // Every option under its current name, in a form that parse_options reads back from a file.
  nlohmann::ordered_json as_json() const;
  // One "name value (TRL: value)" for each default in force that differs from TRL's.
  std::vector<std::string> defaults_that_differ_from_trl() const;

 private:
  std::shared_ptr<const Options> all_;
};

}  // namespace ringtune
