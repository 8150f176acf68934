#pragma once

#include "core/tensor_files/gguf_writer.h"
#include "models/decoder.h"

namespace ringtune {

// A decoder as llama.cpp's loader wants it described.
struct GgufArchitecture {
  // Rejects a model that llama.cpp lacks, or that it would compute differently.
  explicit GgufArchitecture(Model& model);

  // Whether its name is among these words.
  bool is(std::string_view names) const;

  const Layers& layers;
  const DecoderConfig& config;
  std::string name;
  GgufKeys keys;
  // Tensors that divide RoPE's frequencies, by name.
  std::map<std::string, std::vector<float>> rope_factors;
  std::vector<std::string> notes;
};

// "mlp.up_proj.weight" for that weight of any block, and "norm.weight" for the last norm, also within a
// wrapper.
struct PlaceInModel {
  explicit PlaceInModel(std::string_view weight_name);

  std::optional<int64_t> block;
  std::string name;
};

}  // namespace ringtune
