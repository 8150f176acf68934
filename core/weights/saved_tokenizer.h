#pragma once

#include <array>
#include <map>
#include <string>

#include "core/support/folder_writer.h"
#include "core/support/json.h"

namespace ringtune {

// Those of a model's files that are saved beside its adapter.
inline constexpr std::array kTokenizerFiles{"tokenizer.json", "tokenizer_config.json",
                                            "special_tokens_map.json", "chat_template.jinja"};

// Those of a wrapper's files that say how images and sound are prepared.
inline constexpr std::array kProcessorFiles{"preprocessor_config.json", "processor_config.json",
                                            "video_preprocessor_config.json"};

// Saves the tokenizer's files, given by name, so that AutoTokenizer loads them without the model's `config`.
// They get this EOS and chat template, unless those are empty.
void save_tokenizer(FolderWriter& writer, const std::map<std::string, Path>& files, const JsonFields& config,
                    const std::string& eos_token, const std::string& chat_template);

}  // namespace ringtune
