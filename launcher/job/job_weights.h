#pragma once

#include "core/checkpoint/reference_scores.h"
#include "core/memory/plan.h"
#include "core/support/shared_memory.h"
#include "core/weights/base_weights.h"
#include "core/weights/frozen_copy.h"
#include "core/weights/streamed_weights.h"
#include "launcher/job/job.h"

namespace ringtune {

// A job's base weights and parameters: first found and checked, and later loaded.
class JobWeights {
 public:
  // Collective. Finds and checks the weights, and loads none.
  JobWeights(Communicator& world, Job& job);

  const Parameters& parameters() const { return parameters_; }
  const WeightSource& source() const { return *source_; }
  const std::string& base_fingerprint() const { return base_fingerprint_; }
  WeightFormat format_on(const Compute& compute, WeightStorage storage) const;

  // In a job with a reference: its scores so far, and once an adapter is loaded, its frozen copy.
  ReferenceScores& reference_scores() { return reference_scores_; }
  const ReferenceScores& reference_scores() const { return reference_scores_; }
  FrozenCopy* frozen_copy() const { return frozen_copy_.get(); }

  // Collective, for a node's ranks load its streamed weights together.
  void load_to_host(Communicator& world, const Compute& compute, const Plan& plan);
  void load(const Compute& compute, WeightStorage storage, Shard shard = {});
  // Frees the dequantised copies of the base weights, if it holds any.
  void compact(const Compute& compute);

 private:
  // Collective. Trains the EOS token's rows too, if LoRA alone could not teach the model to stop.
  void make_eos_trainable(Communicator& world);
  void freeze_reference_of_result(Device& device);

  Job& job_;
  WeightStorage storage_ = WeightStorage::kCompact;
  std::string base_fingerprint_;
  Parameters parameters_;
  ReferenceScores reference_scores_;
  std::unique_ptr<FrozenCopy> frozen_copy_;
  std::unique_ptr<WeightSource> source_;
  // These are null unless a rank of this node streams.
  std::unique_ptr<SharedMemory> host_memory_;
  std::shared_ptr<void> pinning_;
  std::unique_ptr<StreamedWeights> streamed_;
};

// Collective. The most blocks that a rank of this node streams, which the node must hold. -1 if none streams
// anything, not even the embeddings.
int64_t blocks_on_node(Communicator& world, const Plan& plan);

WeightFormat weight_format(const PeftOptions& options, DType compute, bool on_gpu, WeightStorage storage);

// The dtype that config.json names.
DType stored_dtype_of(const Job& job);

}  // namespace ringtune
