#pragma once

#include "core/options/device_options.h"
#include "kernels/devices/gpu_survey.h"

namespace ringtune {

// Whether a rank that sees `survey` computes on a GPU. One that is present but unusable is an error, never a
// reason to take the CPU.
bool uses_gpu(DeviceChoice choice, const GpuSurvey& survey);

// Rejects a GPU that this build has no code for.
void check_architecture(const Gpu& gpu, const GpuSurvey& survey);

}  // namespace ringtune
