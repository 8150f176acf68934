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

}  // namespace

std::vector<std::string> spellings_of(const std::string& name) {
  if (name.starts_with(kHead)) return {name, in_old_wrapper(name)};
  if (!name.starts_with(kBasePrefix)) return {name};
  const bool is_wrapped = name.starts_with(kWrappedPrefix);
  const std::string rest = name.substr((is_wrapped ? kWrappedPrefix : kBasePrefix).size());
  // A model that was saved without a head leaves the prefix out.
  return {name, std::string(is_wrapped ? kBasePrefix : kWrappedPrefix) + rest,
          std::string(kOldWrappedPrefix) + rest, name.substr(kBasePrefix.size())};
}

std::vector<std::string> saved_names_of(const Layers& layers, const Weight& weight) {
  std::vector<std::string> names = weight.is_in_pieces ? weight.piece_names : std::vector{weight.name};
  // The embedding is declared first, but an adapter may have brought its own.
  const bool is_old = layers.is_wrapped && layers.weights.at(1).stored_name.starts_with(kOldWrappedPrefix);
  if (is_old) std::ranges::transform(names, names.begin(), in_old_wrapper);
  return names;
}

}  // namespace ringtune
