#pragma once

#include <functional>

#include "core/layers/parameters.h"
#include "core/support/folder_writer.h"

namespace ringtune {

// Beside an adapter that was tuned on preferences from another adapter: that other one's tensors.
inline constexpr const char* kReferenceAdapterFile = "reference_adapter.safetensors";

// The trained values as they once were. With these in their place, the model is its own reference.
class FrozenCopy {
 public:
  explicit FrozenCopy(const Parameters& parameters)
      : parameters_(parameters), values_(parameters.values().new_empty(parameters.values().sizes())) {
    renew();
  }

  // Takes the present values instead.
  void renew();
  // Whether every B of LoRA is zero, as in a new adapter.
  bool is_lora_zero() const { return is_lora_zero_; }
  // If `work` throws, the model is left with the frozen values, and must not be saved.
  void in_place_of_trained_values(const std::function<void()>& work) const;
  // Writes kReferenceAdapterFile, in float32 and with peft's names.
  void save(FolderWriter& writer, Device& device) const;

 private:
  void exchange() const;

  const Parameters& parameters_;
  Tensor values_;
  bool is_lora_zero_ = false;
};

}  // namespace ringtune
