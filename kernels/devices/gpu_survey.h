#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ringtune {

struct Gpu {
  std::string name;
  std::string address;  // on the PCI bus: the same for every process, and for all MIG slices of a card
  int capability = 0;   // 90 for sm_90
};

// What this process sees of NVIDIA GPUs, and what this build needs of them.
// CUDA versions are 1000 * major + 10 * minor.
struct GpuSurvey {
  bool has_hardware = false;                   // whether or not CUDA can use it
  std::optional<std::string> visible_devices;  // CUDA_VISIBLE_DEVICES
  int driver_cuda_version = 0;                 // 0 without a driver
  std::string cuda_error;                      // why the runtime lists no GPU
  std::vector<Gpu> gpus;

  std::string cpu_only_because;  // empty when the build has GPU code
  int built_cuda_version = 0;
  int compiler_cuda_version = 0;         // nvcc's, which may be a later minor release
  std::vector<int> built_architectures;  // ascending; the last has PTX too
};

// Surveying creates no CUDA context.
GpuSurvey survey_gpus();

}  // namespace ringtune
