#pragma once

#include "core/layers/layers.h"
#include "core/support/folder_writer.h"
#include "core/weights/weight_source.h"

// An adapter's tensors, stored as peft stores them.
namespace ringtune {

// peft puts this before each parameter's name.
inline constexpr std::string_view kAdapterPrefix = "base_model.model.";

class SavedAdapter {
 public:
  explicit SavedAdapter(const Path& folder);
  explicit SavedAdapter(std::unique_ptr<TensorFile> file) : file_(std::move(file)) {}

  // A saved tensor's shape, or nothing when the adapter has no such tensor.
  std::optional<std::vector<int64_t>> shape_of(const std::string& name) const;
  // The module's saved tensors are then neither expected nor loaded.
  void discard(const std::string& module) { discarded_.push_back(module + "."); }
  std::string fingerprint() const;

  // The rows of its embedding or head, if it has one of its own.
  std::optional<int64_t> vocabulary() const;
  // peft saves a frozen embedding and head too, when they have grown or have LoRA. These are those copies.
  std::vector<CarriedTensor> frozen_tables(const Layers& layers) const;
  // Has the source read those in place of the base model's.
  void replace_tables(Layers& layers, WeightSource& source) const;

  // Rejects a missing, extra or misshapen tensor.
  void check(const Layers& layers, const Parameters& parameters) const;
  // Loads the tensors into the parameters' float32 masters.
  void load(const Parameters& parameters, Device& device) const;

 private:
  bool is_discarded(const std::string& name) const;
  // Its name in the file, in any spelling.
  std::optional<std::string> key_of(const std::string& name) const;
  FloatTensorInFile open(const Parameter& parameter) const;
  // The name of the weight's frozen copy, in the model's spelling.
  std::optional<std::string> frozen_copy_of(const Weight& weight) const;
  bool is_idle_in_a_tower(const std::string& key) const;

  std::unique_ptr<TensorFile> file_;
  std::vector<std::string> discarded_;
};

// Initialises the masters as peft does: A is uniform within 1 / sqrt(inputs), and B stays zero.
void initialise_lora(uint64_t seed, const Parameters& parameters, Device& device);
// Saves in float32, and takes no extra device memory.
void save_adapter(FolderWriter& writer, const Layers& layers, const Parameters& parameters,
                  std::span<const CarriedTensor> frozen_tables, Device& device);

}  // namespace ringtune
