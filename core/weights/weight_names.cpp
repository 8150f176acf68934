#include "core/weights/weight_names.h"

#include <algorithm>

namespace ringtune {
namespace {

constexpr std::string_view kHead = "lm_head";

std::string in_old_wrapper(const std::string& name) {
  if (name.starts_with(kHead)) return "language_model." + name;
  return name.starts_with(kWrappedPrefix)
             ? std::string(kOldWrappedPrefix) + name.substr(kWrappedPrefix.size())
             : name;
}

// A model that was saved without a head leaves its prefix out, and old files call a norm's weights gamma and
// beta.
std::vector<std::string> with_own_prefix(const std::string& name) {
  std::vector<std::string> names{name};
  for (const auto& [ending, old] : {std::pair("LayerNorm.weight", "gamma"), {"LayerNorm.bias", "beta"}}) {
    if (name.ends_with(ending)) names.push_back(name.substr(0, name.rfind('.') + 1) + old);
  }
  for (const std::string& whole : std::vector(names)) names.push_back(whole.substr(whole.find('.') + 1));
  return names;
}

}  // namespace

std::vector<std::string> spellings_of(const std::string& name) {
  for (const char* prefix : {"bert.", "distilbert.", "roberta.", "transformer."}) {
    if (name.starts_with(prefix)) return with_own_prefix(name);
  }
  if (name.starts_with(kHead)) return {name, in_old_wrapper(name)};
  if (!name.starts_with(kBasePrefix)) return {name};
  const bool is_wrapped = name.starts_with(kWrappedPrefix);
  const std::string rest = name.substr((is_wrapped ? kWrappedPrefix : kBasePrefix).size());
  // A model that was saved without a head leaves the prefix out.
  return {name, std::string(is_wrapped ? kBasePrefix : kWrappedPrefix) + rest,
          std::string(kOldWrappedPrefix) + rest, name.substr(kBasePrefix.size())};
}

std::string_view block_of(std::string_view name) {
  for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    const size_t end = name.find_first_not_of("0123456789", dot + 1);
    if (end != std::string_view::npos && end > dot + 1 && name[end] == '.') return name.substr(0, end);
  }
  return {};
}

std::vector<std::string> saved_names_of(const Layers& layers, const Weight& weight) {
  std::vector<std::string> names = weight.is_in_pieces ? weight.piece_names : std::vector{weight.name};
  // The second weight shows the files' spelling. The first is the embedding, which may come from an adapter.
  const bool is_old = layers.is_wrapped && layers.weights.at(1).stored_name.starts_with(kOldWrappedPrefix);
  if (is_old) std::ranges::transform(names, names.begin(), in_old_wrapper);
  return names;
}

}  // namespace ringtune
