#pragma once

#include "core/layers/parameters.h"
#include "core/support/folder_writer.h"
#include "core/tensor_files/tensor_file.h"

// An adapter's tensors, stored as peft stores them.
namespace ringtune {

// Before each parameter's name.
inline constexpr std::string_view kAdapterPrefix = "base_model.model.";

class SavedAdapter {
 public:
  explicit SavedAdapter(const Path& folder);

  // Nothing when it holds no such tensor.
  std::optional<std::vector<int64_t>> shape_of(const std::string& name) const;
  // The module's saved tensors are then neither expected nor loaded.
  void discard(const std::string& module) { discarded_ = module + "."; }
  std::string fingerprint() const;

  // Rejects a missing, extra or misshapen tensor.
  void check(const Parameters& parameters) const;
  // Into the masters.
  void load(const Parameters& parameters, Device& device) const;

 private:
  bool is_discarded(const std::string& name) const;

  std::unique_ptr<TensorFile> file_;
  std::string discarded_;
};

// As peft does: A is uniform within 1 / sqrt(inputs), and B stays zero. Into the masters.
void initialise_lora(uint64_t seed, const Parameters& parameters, Device& device);
// Always float32. Takes no device memory.
void save_adapter(FolderWriter& writer, const Parameters& parameters, Device& device);

}  // namespace ringtune
