#pragma once

#include "core/tensor_files/tensor_file.h"

namespace ringtune {

// A state dict as torch.save writes it: a zip archive or, before PyTorch 1.6, a row of pickles. Nothing in
// the file is run. Tied weights appear under each of their names.
class TorchFile final : public TensorFile {
 public:
  explicit TorchFile(const Path& path);
};

}  // namespace ringtune
