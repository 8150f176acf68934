#pragma once

#include "kernels/device.h"

namespace ringtune {

// Binds the calling thread to the visible GPU `index`. Call it before any other CUDA work, or the process
// takes memory on GPU 0 as well.
std::unique_ptr<Device> open_cuda_device(int index);

bool has_opened_cuda_device();

}  // namespace ringtune
