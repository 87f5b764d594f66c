// The backend for NVIDIA GPUs of compute capability 8.0 and later.
#pragma once

#include <functional>
#include <memory>

#include "backend/devices.h"

namespace silt {

// Takes the first visible GPU. Fails with the cause: no driver, no GPU, too old a GPU, or no code for it in this build.
// `open_cpu` is called once, if a weight is loaded with Offload::cpu.
std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& options,
                                           std::function<std::unique_ptr<Backend>()> open_cpu);

}  // namespace silt
