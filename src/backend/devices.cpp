#include "backend/devices.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/mlx/mlx_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"

#ifdef SILT_WITH_CUDA
#include "backend/cuda/cuda_backend.h"
#endif

namespace silt {

std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options) {
  const int threads = options.threads;
  if (options.kv_type != Type::f16 && name != "cpu" && name != "cuda") {
    fail("the {} device has no 8-bit KV cache; leave --kv-cache out", name);
  }
  if (options.fp8_prefill && name != "cuda") fail("the {} device has no FP8 products; leave --fp8-prefill out", name);
  if (name == "cpu")
    return make_cpu_backend(threads, {}, options.weights_in_file ? Residence::file : Residence::memory,
                            options.kv_type);
  if (name == "reference")
    return options.memory > 0 ? make_discrete_reference_backend(threads) : make_reference_backend(threads);
  if (name == "cuda") {
#ifdef SILT_WITH_CUDA
    return make_cuda_backend(options, [threads] { return make_cpu_backend(threads); });
#else
    fail("this build has no CUDA backend; put nvcc on the PATH, remove the build folder and build again");
#endif
  }
  if (name == "metal" || name == "mlx") return make_mlx_backend({.metal = name == "metal", .threads = threads});
  fail("there is no device '{}'; use cpu, cuda, metal, mlx or reference", name);
}

#ifndef SILT_WITH_MLX
std::unique_ptr<Backend> make_mlx_backend(const MlxOptions& options) {
  if (options.metal) fail("this build has no Metal backend: --device metal needs a Mac with Apple silicon");
  fail("this build has no MLX backend; build it with SILT_PRESET=mlx");
}
#endif

}  // namespace silt
