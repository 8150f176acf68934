#include "core/tensor_files/torch_file.h"
#include "tests/fuzz/read_all.h"

void ringtune::fuzz(std::string_view input) { read_all(TorchFile(as_file("pytorch_model.bin", input))); }
