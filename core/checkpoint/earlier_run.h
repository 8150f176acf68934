#pragma once

#include <nlohmann/json.hpp>

#include <span>

#include "core/options/frozen_options.h"
#include "core/support/json.h"
#include "core/tasks/task_data.h"

namespace ringtune {

// What a run trains, and on what.
struct RunInputs {
  const TaskData& train_data;
  const TaskData& eval_data;
  std::span<const std::string> classes;
  const nlohmann::json& config;  // the base model's
  std::string base_weights;      // their fingerprint
  std::string model_commit;
};

// The fingerprints leave out paths, file formats and caches, so they are equal on any machine and in any
// release. This reads every row.
nlohmann::ordered_json fingerprints_of(const RunInputs& inputs);

// The run that this one would continue, as a checkpoint or a summary describes it.
class EarlierRun {
 public:
  // `classes` is empty unless it trained a classifier whose labels were names.
  EarlierRun(std::string place, OrderedJson options, OrderedJson fingerprints,
             std::vector<std::string> classes);

  const std::string& place() const { return place_; }
  // An option's value in that run. Null if the run does not have it.
  OrderedJson recorded(const std::string& name) const { return options_.value(name, OrderedJson()); }
  const std::vector<std::string>& classes() const { return classes_; }
  // Whether a release has since corrected how rows become tokens.
  bool has_older_token_rules() const;

  // Rejects, in one message, all that must not change and has. Notes the other changes to the training.
  void require_same(const FrozenOptions& options, const OrderedJson& fingerprints) const;
  // Whether its evaluations can be compared with this run's.
  bool has_comparable_evaluations(const FrozenOptions& options, const OrderedJson& fingerprints) const;

 private:
  // Whether the data may differ only because the token rules were corrected.
  bool may_be_corrected(const std::string& key, const FrozenOptions& options,
                        const OrderedJson& fingerprints) const;
  std::vector<std::string> changes(const FrozenOptions& options, OptionPolicy policy) const;
  std::optional<std::string> change_of_data(const std::string& key, std::string_view title,
                                            const OrderedJson& fingerprints) const;
  std::string causes_of_other_data(const FrozenOptions& options) const;
  std::optional<std::string> change_of_base(const OrderedJson& fingerprints) const;

  std::string place_;
  OrderedJson options_;
  OrderedJson fingerprints_;
  std::vector<std::string> classes_;
};

}  // namespace ringtune
