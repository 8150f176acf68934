#include "core/tensor_files/safetensors.h"
#include "tests/fuzz/read_all.h"

void ringtune::fuzz(std::string_view input) {
  read_all(SafetensorsFile(as_file("model.safetensors", input)));
}
