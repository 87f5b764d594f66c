#include "backend/cuda/runtime/device.h"

namespace silt::cuda {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int most_threads = warpgroup_threads;
#else
constexpr int most_threads = 32;
#endif

__global__ void __launch_bounds__(most_threads) probe() {}

}  // namespace

const void* probe_kernel() { return reinterpret_cast<const void*>(probe); }

}  // namespace silt::cuda
