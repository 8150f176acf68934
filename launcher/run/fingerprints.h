#pragma once

#include "core/checkpoint/earlier_run.h"
#include "launcher/job/job_weights.h"

namespace ringtune {

// What tells this run's data and base model from another's. They take a pass over the data, so they are
// worked out when first needed: a fresh run can put that off until it saves.
class Fingerprints {
 public:
  Fingerprints(const Job& job, const JobWeights& weights) : job_(job), weights_(weights) {}

  const OrderedJson& get() {
    if (value_.is_null()) {
      value_ = fingerprints_of({job_.data, job_.eval_data, job_.task->output_names(), job_.config->json(),
                                weights_.base_fingerprint(), job_.files.commit()});
    }
    return value_;
  }

 private:
  const Job& job_;
  const JobWeights& weights_;
  OrderedJson value_;
};

}  // namespace ringtune
