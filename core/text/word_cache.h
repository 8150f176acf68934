#pragma once

#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "core/text/string_map.h"
#include "core/text/token_id.h"

namespace ringtune::text {

// Remembers the ids of short words, up to a fixed number. Safe to use from several threads at once.
class WordCache {
 public:
  // Appends the word's ids. Returns false when the word is not in the cache.
  bool append_ids(std::string_view word, std::vector<TokenId>& ids);
  void remember(std::string_view word, std::span<const TokenId> ids);

 private:
  struct alignas(64) Shard {
    std::mutex mutex;
    StringMap<std::vector<TokenId>> words;
  };
  Shard& shard_of(std::string_view word) { return shards_[StringHash()(word) % shards_.size()]; }

  std::vector<Shard> shards_ = std::vector<Shard>(128);
};

}  // namespace ringtune::text
