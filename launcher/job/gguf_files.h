#pragma once

#include "launcher/job/file_backed_model.h"

namespace ringtune {

// Saves the model with its adapter folded in, or the adapter alone, for llama.cpp and Ollama. Rejects what
// they would compute differently before it writes anything.
void save_as_gguf(FolderWriter& writer, const FileBackedModel& model, DType dtype);
void save_as_gguf_adapter(FolderWriter& writer, const FileBackedModel& model, DType dtype);

}  // namespace ringtune
