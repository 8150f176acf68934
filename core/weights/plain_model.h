#pragma once

#include <nlohmann/json.hpp>

#include <functional>

#include "core/layers/layers.h"
#include "core/support/folder_writer.h"
#include "core/weights/stored_tensor.h"

namespace ringtune {

// A model folder that transformers loads by itself, apart from its tokenizer.
struct PlainModel {
  nlohmann::json config;  // the base model's, with the task's head described in it
  DType dtype;
  int64_t max_shard_bytes;
  std::span<const CarriedTensor> towers;
};

// Whether tied weights still have one value. Training only one of them unties it.
bool ties_hold(const Layers& layers);

// Rejects a tensor that is not finite in that dtype.
Tensor in_dtype(const Tensor& value, const std::string& name, DType dtype);

// Asks for one weight at a time, on the host. config.json comes last, so the folder is a model only when it
// is whole.
void save_plain_model(FolderWriter& writer, const PlainModel& model, const Layers& layers,
                      const std::function<Tensor(const Weight&)>& value_of);

}  // namespace ringtune
