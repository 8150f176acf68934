#include "core/weights/plain_model.h"

#include <algorithm>
#include <map>

#include "core/support/json.h"
#include "core/tensor_files/model_writer.h"
#include "core/weights/stored_tensor.h"
#include "core/weights/weight_names.h"

namespace ringtune {
namespace {

bool have_one_value(const Weight& first, const Weight& second) {
  return first.trained == second.trained && first.trained_rows == second.trained_rows &&
         first.stored_name == second.stored_name;
}

// The weights to save, by the name that each is stored under.
std::map<std::string, const Weight*> weights_to_store(const Layers& layers, bool tied) {
  std::map<std::string, const Weight*> stored;
  for (const Weight& weight : layers.weights) {
    if (weight.tied_names.empty() || !tied) stored[weight.name] = &weight;
    if (!weight.tied_names.empty()) stored.emplace(weight.tied_names.front(), &weight);
  }
  return stored;
}

void save_configs(FolderWriter& writer, const PlainModel& model, bool tied) {
  Json config = model.config;
  for (const char* key : {"quantization_config", "_name_or_path"}) config.erase(key);
  config["dtype"] = name_of(model.dtype);
  config["torch_dtype"] = name_of(model.dtype);
  // T5's outputs are scaled if its head was tied to begin with.
  if (!tied && config["model_type"] == "t5")
    config.emplace("scale_decoder_outputs", config.value("tie_word_embeddings", Json()) != false);
  if (!tied) config["tie_word_embeddings"] = false;
  if (config.contains("text_config") && config["text_config"].is_object()) {
    for (const char* key : {"dtype", "torch_dtype", "tie_word_embeddings"}) {
      if (config.contains(key) && config["text_config"].contains(key))
        config["text_config"][key] = config[key];
    }
  }
  writer.add_text("config.json", config.dump(2) + "\n");
}

}  // namespace

bool ties_hold(const Layers& layers) {
  if (std::ranges::any_of(layers.lm_heads, [](const LmHead& head) { return !head.lora.empty(); }))
    return false;
  std::map<std::string, const Weight*> firsts;
  return std::ranges::all_of(layers.weights, [&](const Weight& weight) {
    return weight.tied_names.empty() ||
           have_one_value(*firsts.emplace(weight.tied_names.front(), &weight).first->second, weight);
  });
}

Tensor in_dtype(const Tensor& value, const std::string& name, DType dtype) {
  Tensor converted = value.to(scalar_type_of(dtype)).contiguous();
  if (!std::isfinite(converted.max().item<float>()) || !std::isfinite(converted.min().item<float>())) {
    reject(
        "{} is not finite in {}.{}", name, name_of(dtype),
        dtype == DType::kFloat16 ? " Use --dtype bfloat16." : " Check the weights and the adapter for NaN.");
  }
  return converted;
}

void save_plain_model(FolderWriter& writer, const PlainModel& model, const Layers& layers,
                      const std::function<Tensor(const Weight&)>& value_of) {
  const bool tied = ties_hold(layers);
  std::vector<PlannedTensor> planned;
  std::vector<std::pair<const Weight*, int64_t>> pieces;
  for (const auto& [name, weight] : weights_to_store(layers, tied)) {
    Weight renamed = *weight;
    renamed.name = name;
    const std::vector<std::string> names = saved_names_of(layers, renamed);
    const std::vector<int64_t> shape = weight->is_in_pieces ? piece_shape_of(*weight) : weight->shape;
    for (int64_t piece = 0; const std::string& own : names) {
      planned.push_back({own, stored_name_of(model.dtype), shape});
      pieces.emplace_back(weight, piece++);
    }
  }
  for (const CarriedTensor& tensor : model.towers)
    planned.push_back({tensor.name, tensor.stored->dtype, tensor.stored->shape});

  const Weight* held = nullptr;
  Tensor current;
  std::vector<std::byte> carried;
  write_model_weights(
      writer, planned, model.max_shard_bytes, [&](size_t index) -> std::span<const std::byte> {
        if (index >= pieces.size()) return carried = model.towers[index - pieces.size()].bytes();
        const auto [weight, piece] = pieces[index];
        if (std::exchange(held, weight) != weight) {
          current.reset();
          current = in_dtype(value_of(*weight), weight->name, model.dtype);
        }
        const int64_t bytes = c10::multiply_integers(planned[index].shape) * size_of(model.dtype);
        return {static_cast<const std::byte*>(current.const_data_ptr()) + piece * bytes,
                static_cast<size_t>(bytes)};
      });
  save_configs(writer, model, tied);
}

}  // namespace ringtune
