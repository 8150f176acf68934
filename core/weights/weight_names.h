#pragma once

#include "core/layers/layers.h"

// transformers has moved a wrapper's text model between releases, and loads it with or without the wrapper.
// So files and adapters name one tensor in several ways.
namespace ringtune {

// As older releases name the text model of a wrapper, and as newer ones still store some.
inline constexpr std::string_view kOldWrappedPrefix = "language_model.model.";

// peft stores a table's trained rows under its module's name and this.
inline constexpr std::string_view kTrainedRowsSuffix = ".token_adapter.trainable_tokens_delta";

// The name itself, and then its other spellings.
std::vector<std::string> spellings_of(const std::string& name);

// The tensors that hold a weight in a saved model, which follows its base model's files.
std::vector<std::string> saved_names_of(const Layers& layers, const Weight& weight);

// The shape of each of those tensors, for a weight that is stored in pieces.
inline std::vector<int64_t> piece_shape_of(const Weight& weight) {
  return {weight.elements() / weight.shape.back() / std::ssize(weight.piece_names), weight.shape.back()};
}

// A name as far as its block's number, as in "model.layers.7". Empty outside the blocks.
std::string_view block_of(std::string_view name);

// "model.layers.0.mlp.up_proj" for "model.layers.0.mlp.up_proj.weight".
inline std::string module_of(const Weight& weight) { return weight.name.substr(0, weight.name.rfind('.')); }

}  // namespace ringtune
