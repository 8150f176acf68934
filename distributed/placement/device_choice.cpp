#include "distributed/placement/device_choice.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/support/error.h"

namespace ringtune {
namespace {

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

bool is_hidden_on_purpose(const GpuSurvey& survey) {
  return survey.visible_devices == "" || survey.visible_devices == "-1";
}

std::string why_no_gpu(const GpuSurvey& survey) {
  if (!survey.has_hardware) return "no NVIDIA GPU was found. Run on a machine that has one";
  if (is_hidden_on_purpose(survey)) return "CUDA_VISIBLE_DEVICES hides every GPU. Unset it";
  if (!survey.cpu_only_because.empty()) {
    return fmt::format(
        "this machine has an NVIDIA GPU, but ringtune was built without GPU code because {}. "
        "Build it with a CUDA torch and nvcc",
        survey.cpu_only_because);
  }
  const int major = survey.built_cuda_version / 1000;
  const int least_driver = major >= 13 ? 580 : 525;
  if (survey.driver_cuda_version == 0) {
    return fmt::format(
        "this machine has an NVIDIA GPU, but no driver was found. Install driver {} or newer "
        "(in a container, pass the GPUs in)",
        least_driver);
  }
  if (survey.driver_cuda_version / 1000 < major) {
    return fmt::format(
        "the NVIDIA driver supports CUDA {}, and this build needs CUDA {}. Install driver {} or newer, "
        "build again with RINGTUNE_CUDA_MAJOR=12",
        version_text(survey.driver_cuda_version), major, least_driver);
  }
  return fmt::format(
      "this machine has an NVIDIA GPU, but CUDA says \"{}\"{}. Check nvidia-smi and what the job was granted",
      survey.cuda_error,
      survey.visible_devices ? " with CUDA_VISIBLE_DEVICES=" + *survey.visible_devices : "");
}

}  // namespace

bool uses_gpu(DeviceChoice choice, const GpuSurvey& survey) {
  if (choice == DeviceChoice::kCpu) return false;
  if (!survey.gpus.empty()) return true;
  if (choice == DeviceChoice::kAuto && (!survey.has_hardware || is_hidden_on_purpose(survey))) return false;
  reject("{}, or pass --device cpu.", why_no_gpu(survey));
}

void check_architecture(const Gpu& gpu, const GpuSurvey& survey) {
  const std::vector<int>& built = survey.built_architectures;
  // Machine code runs on later cards of its own generation, and the newest's PTX on any later card.
  const auto runs = [&](int code) { return code <= gpu.capability && code / 10 == gpu.capability / 10; };
  if (std::ranges::any_of(built, runs)) return;
  if (built.back() < gpu.capability) {
    // Machine code needs only the major release, but a driver compiles no PTX from a later nvcc than its own.
    if (survey.driver_cuda_version >= survey.compiler_cuda_version) return;
    reject(
        "the {} is sm_{}, for which this build has only PTX from nvcc {}, and the driver takes PTX up to "
        "CUDA {}. Run make on this machine, or update the driver.",
        gpu.name, gpu.capability, version_text(survey.compiler_cuda_version),
        version_text(survey.driver_cuda_version));
  }

  std::string fix = "Run make on this machine, or `make PRESET=release` for all GPUs";
  if (gpu.capability < 75 && survey.built_cuda_version >= 13000)
    fix = "CUDA 13 starts at sm_75: build with a CUDA 12 torch and nvcc";
  if (gpu.capability < 70) fix = "ringtune needs sm_70 or newer: use another GPU, or pass --device cpu";
  reject("the {} is sm_{}, and this build has code for sm_{} only. {}.", gpu.name, gpu.capability,
         fmt::join(built, ", sm_"), fix);
}

}  // namespace ringtune
