#pragma once

#include "core/support/json.h"
#include "core/tensor_files/gguf_writer.h"
#include "core/text/tokenizer.h"

namespace ringtune {

// The keys with which llama.cpp gives this tokenizer's ids. `file` is its tokenizer.json, and `rows` those of
// the embedding. Rejects a tokenizer that llama.cpp has no equal of.
GgufKeys gguf_vocabulary(const Tokenizer& tokenizer, const JsonFields& file, int64_t rows,
                         std::string_view architecture);

}  // namespace ringtune
