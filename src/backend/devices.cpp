#include "backend/devices.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"

#ifdef SILT_WITH_CUDA
#include "backend/cuda/cuda_backend.h"
#endif

namespace silt {

std::unique_ptr<Backend> open_backend(std::string_view name, int threads) {
  if (name == "cpu") return make_cpu_backend(threads);
  if (name == "reference") return make_reference_backend(threads);
  if (name == "cuda") {
#ifdef SILT_WITH_CUDA
    return make_cuda_backend();
#else
    fail("this build has no CUDA backend; put nvcc on the PATH, remove the build folder and build again");
#endif
  }
  fail("this build has no backend for the device '{}'; use cpu, cuda or reference", name);
}

}  // namespace silt
