#pragma once

#include <memory>

#include "core/layers/layers.h"
#include "core/optim/whole_state.h"
#include "core/ranks/communicator.h"
#include "core/support/folder_writer.h"
#include "core/tensor_files/tensor_file.h"

// The tensors that training changes, in a checkpoint. Each goes by its parameter's Hugging Face name.
namespace ringtune {

// Writes AdamW's state, from within WholeState::serve. It takes no extra device memory.
void save_moments(FolderWriter& writer, const WholeState& state, Device& device);

// A checksum of the trained values that every rank holds, which shows whether their copies have diverged.
std::string digest_of_replica(const Parameters& parameters, Device& device);

// A checkpoint's trained values and moments. Only rank 0 need see the files.
class SavedTensors {
 public:
  // Rejects a checkpoint that trained other tensors.
  SavedTensors(const Path& folder, bool is_adapter, const Layers& layers, const Parameters& parameters);

  // Collective. `saved` is null on all ranks but the first.
  static void load(const SavedTensors* saved, Communicator& ranks, const WholeState& state);
  // Collective in the same way. Loads the adapter that the run began with, if the checkpoint has kept it.
  static void load_reference(const SavedTensors* saved, Communicator& ranks, const Parameters& parameters);

 private:
  struct Place {
    const TensorFile* file;
    const StoredTensor* tensor;
  };

  void locate_model_weights(const Layers& layers);
  Place find(const std::string& name, const Tensor& like) const;
  void read(const std::string& name, const Tensor& like, std::span<std::byte> into, int64_t skip) const;
  void check_block_offset(const Parameter& parameter, int64_t offset) const;

  Path folder_;
  bool has_reference_ = false;
  std::vector<std::unique_ptr<TensorFile>> files_;
  std::map<std::string, Place> places_;  // by the names of the parameters, and of their moments
  std::map<std::string, std::vector<std::string>> pieces_;  // of the weights that are stored so
};

}  // namespace ringtune
