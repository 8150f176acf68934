#include "core/weights/frozen_copy.h"

#include "core/tensor_files/safetensors.h"
#include "core/weights/adapter.h"

namespace ringtune {

void FrozenCopy::renew() {
  values_.copy_(parameters_.values());
  const Tensor has_values = values_.new_zeros({}, at::kBool);
  for (const Parameter& parameter : parameters_.all()) {
    if (parameter.name.ends_with(".lora_B.weight")) has_values.logical_or_(parameter.value.any());
  }
  is_lora_zero_ = !has_values.item<bool>();
}

// Layers hold views of the trained values, so the contents must change places. XOR needs no third buffer.
void FrozenCopy::exchange() const {
  const Tensor frozen = values_.view(at::kInt);
  const Tensor trained = parameters_.values().view(at::kInt);
  frozen.bitwise_xor_(trained);
  trained.bitwise_xor_(frozen);
  frozen.bitwise_xor_(trained);
}

void FrozenCopy::in_place_of_trained_values(const std::function<void()>& work) const {
  exchange();
  work();
  exchange();
}

void FrozenCopy::save(FolderWriter& writer, Device& device) const {
  const Tensor host = device.download(values_).to(at::kFloat);
  std::vector<TensorToStore> tensors;
  for (const Parameter& parameter : parameters_.all()) {
    const std::span values(host.const_data_ptr<float>() + parameter.value.storage_offset(),
                           parameter.value.numel());
    tensors.push_back(
        {std::string(kAdapterPrefix) + parameter.name, "F32", parameter.shape, std::as_bytes(values)});
  }
  writer.add(kReferenceAdapterFile, [&](const FolderWriter::Write& write) {
    stream_safetensors(writer.folder() / kReferenceAdapterFile, tensors, write);
  });
}

}  // namespace ringtune
