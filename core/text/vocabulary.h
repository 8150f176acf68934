#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/text/string_map.h"
#include "core/text/token_id.h"

namespace ringtune::text {

// Tokens and their ids, which need not be consecutive.
class Vocabulary {
 public:
  Vocabulary() = default;
  explicit Vocabulary(std::span<const std::pair<std::string, TokenId>> tokens) {
    for (const auto& [token, id] : tokens) add(token, id);
  }

  void add(const std::string& token, TokenId id) {
    ids_.insert_or_assign(token, id);
    tokens_.insert_or_assign(id, token);
  }

  size_t size() const { return ids_.size(); }
  size_t count_missing_from(const Vocabulary& other) const {
    size_t count = 0;
    for (const auto& [token, id] : ids_) count += other.ids_.contains(token) ? 0 : 1;
    return count;
  }
  bool has_shared_ids() const { return tokens_.size() < ids_.size(); }

  std::optional<TokenId> id_of(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }
  std::optional<std::string> token_of(TokenId id) const {
    const auto found = tokens_.find(id);
    return found == tokens_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  StringMap<TokenId> ids_;
  std::unordered_map<TokenId, std::string> tokens_;
};

}  // namespace ringtune::text
