#pragma once

#include <limits>

#include "core/support/json.h"
#include "core/text/token_id.h"

// What the readers of a tokenizer.json's stages share.
namespace ringtune::text {

inline std::string type_of(const JsonFields& stage) { return stage.require<std::string>("type"); }

[[noreturn]] inline void reject_unsupported(const JsonFields& stage, std::string_view what,
                                            std::string_view supported) {
  reject("{}: {} is not supported. Use a model whose tokenizer needs only {}.", stage.place(), what,
         supported);
}

[[noreturn]] inline void reject_type(const JsonFields& stage, std::string_view type,
                                     std::string_view supported) {
  reject_unsupported(stage, fmt::format("the type \"{}\"", type), supported);
}

inline const Json& array_at(const JsonFields& fields, std::string_view name) {
  const std::string key(name);
  if (!fields.has(key) || !fields.json()[key].is_array()) fields.reject_value(key, "a list");
  return fields.json()[key];
}

inline TokenId read_id(const Json& value, const JsonFields& owner, std::string_view token) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > std::numeric_limits<TokenId>::max()) {
    reject(
        "{}: the id of \"{}\" is {:.80}, but must be a whole number from 0 to 2^31 - 1. Restore the original "
        "file.",
        owner.place(), token, value.dump(-1, ' ', true));
  }
  return value.get<TokenId>();
}

}  // namespace ringtune::text
