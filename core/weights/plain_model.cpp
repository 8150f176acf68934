#include "core/weights/plain_model.h"

#include <algorithm>
#include <map>

#include "core/support/json.h"
#include "core/tensor_files/model_writer.h"
#include "core/weights/stored_tensor.h"

namespace ringtune {
namespace {

bool have_one_value(const Weight& first, const Weight& second) {
  return first.trained == second.trained && first.stored_name == second.stored_name;
}

// Training a tied module on its own parts it from the others.
bool ties_hold(const Layers& layers) {
  std::map<std::string, const Weight*> firsts;
  return std::ranges::all_of(layers.weights, [&](const Weight& weight) {
    return weight.tied_names.empty() ||
           have_one_value(*firsts.emplace(weight.tied_names.front(), &weight).first->second, weight);
  });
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
  if (!tied) config["tie_word_embeddings"] = false;
  writer.add_text("config.json", config.dump(2) + "\n");
}

}  // namespace

void save_plain_model(FolderWriter& writer, const PlainModel& model, const Layers& layers,
                      const std::function<Tensor(const Weight&)>& value_of) {
  const bool tied = ties_hold(layers);
  std::vector<PlannedTensor> planned;
  std::vector<const Weight*> weights;
  for (const auto& [name, weight] : weights_to_store(layers, tied)) {
    planned.push_back({name, stored_name_of(model.dtype), weight->shape});
    weights.push_back(weight);
  }

  Tensor current;
  write_model_weights(writer, planned, model.max_shard_bytes, [&](size_t index) {
    current.reset();
    current = value_of(*weights[index]).to(scalar_type_of(model.dtype)).contiguous();
    if (!std::isfinite(current.max().item<float>()) || !std::isfinite(current.min().item<float>())) {
      reject("{} is not finite in {}.{}", planned[index].name, name_of(model.dtype),
             model.dtype == DType::kFloat16 ? " Use --dtype bfloat16."
                                            : " Check the weights and the adapter for NaN.");
    }
    return std::span(static_cast<const std::byte*>(current.const_data_ptr()), current.nbytes());
  });
  save_configs(writer, model, tied);
}

}  // namespace ringtune
