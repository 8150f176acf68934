#pragma once

#include <functional>
#include <string>

#include "core/data/store/token_file.h"

namespace ringtune {

Path token_cache_folder();
// Creates the cache's folder. Only its owner may enter it: the tokens spell out the data, which may be
// private.
void make_token_cache();

using TokenFileBuilder = std::function<void(TokenFileWriter&)>;

// The cached file for `key`. When there is no sound one, `build` writes and finishes it, in only one of the
// processes that ask at the same time. When the cache cannot be written, the file is private and temporary.
TokenFile cached_token_file(const std::string& key, int64_t embedding_rows, const TokenFileBuilder& build);

}  // namespace ringtune
