#pragma once

#include "launcher/job/job_weights.h"

namespace ringtune {

// A model whose blocks' weights stay in their files, so that one of any size fits.
class FileBackedModel {
 public:
  FileBackedModel(Communicator& world, const FrozenOptions& asked, JobKind kind, const Compute& compute);

  std::vector<CarriedTensor> towers() const { return weights_.source().towers(job_.model->layers()); }
  const Job& job() const { return job_; }

  // The model's logits for a few fixed texts.
  Tensor probe() const;
  // The mean loss on the evaluation rows.
  double loss() const;
  // A weight with the adapter folded in.
  Tensor merged(const Weight& weight) const;

 private:
  Job job_;
  JobWeights weights_;
  const Compute& compute_;
};

}  // namespace ringtune
