#pragma once

#include "core/layers/parameters.h"
#include "core/support/folder_writer.h"
#include "core/tensor_files/tensor_file.h"

// An adapter's tensors, stored as peft stores them.
namespace ringtune {

// peft puts this before each parameter's name.
inline constexpr std::string_view kAdapterPrefix = "base_model.model.";

class SavedAdapter {
 public:
  explicit SavedAdapter(const Path& folder);

  // A saved tensor's shape, or nothing when the adapter has no such tensor.
  std::optional<std::vector<int64_t>> shape_of(const std::string& name) const;
  // The module's saved tensors are then neither expected nor loaded.
  void discard(const std::string& module) { discarded_ = module + "."; }
  std::string fingerprint() const;

  // Rejects a missing, extra or misshapen tensor.
  void check(const Parameters& parameters) const;
  // Loads the tensors into the parameters' float32 masters.
  void load(const Parameters& parameters, Device& device) const;

 private:
  bool is_discarded(const std::string& name) const;

  std::unique_ptr<TensorFile> file_;
  std::string discarded_;
};

// Initialises the masters as peft does: A is uniform within 1 / sqrt(inputs), and B stays zero.
void initialise_lora(uint64_t seed, const Parameters& parameters, Device& device);
// Saves in float32, and takes no extra device memory.
void save_adapter(FolderWriter& writer, const Parameters& parameters, Device& device);

}  // namespace ringtune
