// The backend for NVIDIA GPUs of compute capability 8.0 and later.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace silt {

// Takes the first visible GPU. Fails with the cause: no driver, no GPU, too old a GPU, or no code for it in this build.
std::unique_ptr<Backend> make_cuda_backend();

}  // namespace silt
